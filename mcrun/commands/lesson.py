"""What one seed of control has learned, whatever the method, before it is judged."""

from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints
from mcrun.learning.learner import Conclusion
from mcrun.results.tables import Labels, Rows
from mcrun.worlds.states import StateTable

MOST_DEPARTURES = 100


class Effort(NamedTuple):
    """What the learning took."""

    episodes: int
    steps: int
    usual_limit: int = 0  # on an episode's steps
    cut: int = 0  # episodes, as are the next two
    late_cuts: int = 0  # since the checkpoint before the last
    truncated: int = 0
    largest_reward: tuple[float, int] = (0.0, 0)  # its size, and how many were about as large


class Lesson(NamedTuple):
    """Each array has an entry for each of the states or pairs."""

    states: StateTable
    conclusion: Conclusion
    given: Floats | None  # the policy that control was to improve on
    listed: Bools  # the pairs that get a row in the tables
    visits: Ints  # of each pair
    sizes: Floats  # how many equally weighted samples each pair's are worth
    traffic: Ints  # how often play comes to each state
    unestimated: int  # states
    effort: Effort
    curve: list[dict[str, float]]  # a row for each checkpoint
    columns: dict[str, Any]  # more of the seed's row in `runs`


def departures(seed: int, lesson: Lesson, labels: Labels) -> Rows:
    """Returns the states where leaving the given policy gains the most, over all their visits."""
    assert lesson.given is not None
    space = lesson.states.space()
    policy, _, action_values = lesson.conclusion
    change = policy - lesson.given
    gains = space.per_state(np.where(change != 0, change * action_values, 0))
    shares = lesson.traffic / max(lesson.traffic.sum(), 1)
    in_all = np.nan_to_num(gains * shares)
    states = np.argsort(-in_all, kind="stable")[:MOST_DEPARTURES]
    states = states[in_all[states] > 0]

    def likeliest(probability: Floats) -> Ints:
        return space.first_among(space.best(probability))[states]

    given = likeliest(lesson.given)
    given_action = labels.pairs["action"].gather(given)
    given_action = given_action.scatter(np.flatnonzero(lesson.given[given] < 1), None)
    names = labels.pairs[likeliest(policy)].with_columns(given_action=given_action)
    numbers = {"gain_per_visit": gains[states], "share_of_steps": shares[states]}
    return Rows(seed, numbers, names, np.arange(len(states)))
