"""What a way to explore is. There are two kinds.

The simpler is a `function` of a state's estimates, as a user would write it: see `softmax.py`. The
other has a `begin` or a `choose` of its own, which become part of the loop: see `epsilon.py`, and
`detours.py` for one that keeps a memory.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Struct
from mcrun.compiling.helpers import address_of
from mcrun.episodes.rng import random_number
from mcrun.episodes.steps import FAILED, NONE
from mcrun.episodes.stopping import StopRule
from mcrun.errors import InputError, shown
from mcrun.jit import inline
from mcrun.learning.agent import NO_FUNCTION, Agent, Episode, Function
from mcrun.learning.learner import Acting
from mcrun.learning.loop import Begin, Choose, control_loop
from mcrun.learning.own_functions import Passing
from mcrun.learning.recording import reward_scale
from mcrun.user_code.function import UserFunction
from mcrun.worlds.states import Room
from mcrun.worlds.world import Handle

TOLERANCE = 1e-6  # of a sum of probabilities


@inline
def from_the_start(world: Handle, agent: Agent, memory: Any, episode: Episode) -> None:
    """Begins an episode in the usual way."""
    episode.G, episode.state, episode.status = world.reset(episode.rng)


def no_memory(room: Room, stop_rule: StopRule) -> None:
    """Stands for the memory of a way that keeps none."""


@dataclass(frozen=True)
class Exploration:
    """A way to explore.

    Attributes:
        choose: `choose(agent, memory, episode)` returns a pair of `episode.state`, and the
            probability with which it was chosen. It draws from `episode.rng`.
            It isn't called for a pair that `begin` has set.
        begin: `begin(world, agent, memory, episode)` resets the world, and sets the episode's
            `state` and `status`, and its `G` if there is a reward. It may set the first `pair`
            to one that it has drawn evenly, or to ANY_PAIR.
        memory: `memory(room, stop_rule)` returns a NamedTuple of the tables that it keeps, each
            large enough for the `room`. When more room is needed, it is called again, and the old
            contents are copied into the new tables.
        reads_visits: Whether it reads `StateRecord.visits` or `PairRecord.taken`. Otherwise the
            loop saves time by leaving those at 0.
        places: Whether it needs a world that can begin in any state.
        function: The function behind a way that `by_function` has made.
    """

    name: str
    choose: Choose
    begin: Begin = from_the_start
    memory: Callable[[Room, StopRule], Any] = no_memory
    reads_visits: bool = False
    places: bool = False
    function: UserFunction | None = None

    @property
    def acting(self) -> Acting:
        return Acting(partial(control_loop, self.begin, self.choose), self.memory)


def by_function(name: str, function: UserFunction) -> Exploration:
    """Returns the way that asks a function for the probability of each of a state's actions."""
    return Exploration(
        name, ask_function, memory=new_question, reads_visits=True, function=function
    )


class Where(Struct):
    """Where and when a function is asked."""

    state: int
    actions: int  # how many are legal
    n: int  # the number of the episode
    scale: float  # of the rewards so far


class Question(NamedTuple):
    """A function's arguments and its answer. The arrays begin with an entry for each action."""

    function: Function
    where: Where
    q: Floats
    visits: Floats
    answer: Floats


def new_question(room: Room, stop_rule: StopRule) -> Question:
    return Question(NO_FUNCTION, Where.new(), *np.zeros((3, room.width)))


@inline
def ask_function(agent: Agent, question: Question, episode: Episode) -> tuple[int, float]:
    """Shows the function a state's legal actions, and draws one by its answer."""
    policy = agent.behavior
    place = 0
    for pair in policy.pairs_of(episode.state):
        if policy.legal[pair]:
            record = agent.estimates.pairs[pair]
            question.q[place] = record.Q if abs(record.Q) < np.inf else 0.0  # otherwise unknown
            question.visits[place] = record.taken
            place += 1
    question.where.state = episode.state
    question.where.actions = place
    question.where.n = agent.counts.episodes + 1
    question.where.scale = reward_scale(agent.counts)
    if not question.function.succeeds(address_of(question)):
        episode.status = FAILED
        return NONE, 1.0

    u = random_number(episode.rng)
    chosen = NONE
    probability = 1.0
    place = 0
    for pair in policy.pairs_of(episode.state):
        if policy.legal[pair]:
            if u >= 0 and question.answer[place] > 0:
                chosen = pair
                probability = question.answer[place]
                u -= probability
            place += 1
    return chosen, probability


@inline
def keep_answer(question: Question, given: Any) -> None:
    """Copies what a function has returned, and raises ValueError unless those are probabilities."""
    actions = question.where.actions
    total = 0.0
    for place in range(min(len(given), actions)):
        question.answer[place] = probability = float(given[place])
        total += probability if probability >= 0 else np.nan
    if len(given) != actions or not abs(total - 1) <= TOLERANCE:
        raise ValueError


def keep_answer_or_explain(question: Question, given: Any) -> None:
    """Does the same in Python, where every failing call is made again."""
    try:
        keep_answer(question, given if isinstance(given, list | tuple | np.ndarray) else ())
    except (TypeError, ValueError):
        q = question.q[: question.where.actions].tolist()
        answer = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
        raise InputError(
            f"explore: for q = {shown(q)} it returned {shown(answer)}. It must return a "
            f"probability for each of these {len(q)} actions, with a sum of 1."
        ) from None


# What such a function may ask for, as expressions in the `Question`.
OFFERED = {
    "q": "_.q[: _.where.actions]",
    "visits": "_.visits[: _.where.actions]",
    "n": "_.where.n",
    "state": "_.where.state",
    "scale": "_.where.scale",
}
PASSING = Passing(
    function="_.function",
    expressions=OFFERED,
    names={"keep": keep_answer},
    names_in_python={"keep": keep_answer_or_explain},
    result="keep(_, {})",
)
