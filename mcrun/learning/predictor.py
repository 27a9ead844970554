"""The tables of prediction: an average for whole episodes, for each state and for each pair."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records, as_bytes, copied
from mcrun.episodes import policy_table as tables
from mcrun.episodes.policy_table import PolicyTable, policy_table
from mcrun.episodes.steps import FOR_STATE, Episodes
from mcrun.jit import kernel
from mcrun.learning import averages, block_driver
from mcrun.learning.averages import FIRST_STATE, START, Average, AverageTables
from mcrun.learning.block_driver import BlockTables
from mcrun.learning.learner import Learner, Recipe, known
from mcrun.learning.snapshots import MOST_BYTES, NO_SNAPSHOTS, Snapshots
from mcrun.mdp.space import Space
from mcrun.progress import Stop
from mcrun.worlds.states import Options, Room, StateTable

MOST_PAIRS_IN_A_CURVE = 100_000


class Learned(NamedTuple):
    """The estimates in some snapshots. Each array has a row for each, and NaN for the unknown."""

    V: Floats
    visits: Ints  # of each state
    Q: Floats | None
    diverged: Ints  # how many estimates aren't finite


class Predictor:
    """Learns by one of our rules with averages, which can take its episodes in any order.

    Args:
        average: What the rule's tables make of its returns, as in `Method.average`.
        watches_returns: Whether it notes the extreme returns, which intervals need with no model.
        target: The table of the recipe's target, if there is one already.
    """

    merges = True  # whether it may learn blocks apart, and then merge them

    def __init__(
        self,
        recipe: Recipe,
        rule: Any,
        average: str,
        watches_returns: bool,
        target: PolicyTable | None = None,
    ) -> None:
        self.recipe = recipe
        self.states = StateTable(recipe.policies.space)
        self.target = target or policy_table(recipe.policies.space, recipe.policies.target)
        self.watches_returns = watches_returns
        self._rule = rule
        self._average = average
        self._clear()

    def _clear(self) -> None:
        self.episodes = 0
        self.return_sum = 0.0
        self._steps = 0
        self._watched = 0  # the episodes whose visits have been marked
        self._is_incomplete = False  # whether some sums are still to be inferred from others
        self._new_tables()

    def _new_tables(self) -> None:
        self._first_pair = FIRST_STATE + len(self.target.rows)
        size = self._first_pair + len(self.target.legal)
        self._values = self._weights = Average.array(size)
        if self._average in ("ordinary", "any"):
            self._weights = Average.array(size)
        self._latest_visit = np.zeros(size, np.int64)
        # The lowest and the highest return of each average, and last of all those of the rewards.
        self.extremes = np.empty((size + 1 if self.watches_returns else 0, 2))
        self.extremes[:] = np.inf, -np.inf

    @property
    def space(self) -> Space:
        return self.states.space()

    @property
    def values(self) -> Records:
        """All the averages. `state_places` and `pair_places` say which are whose."""
        if self._is_incomplete:  # it takes a pass over the table, so it waits until that is read
            averages.complete(self._values)
            self._is_incomplete = False
        return self._values

    @property
    def weights(self) -> Records:
        """The averages that have the importance weights, which may be `values` itself."""
        return self.values if self._weights is self._values else self._weights

    @property
    def state_places(self) -> slice:
        return slice(FIRST_STATE, FIRST_STATE + self.states.count)

    @property
    def pair_places(self) -> slice:
        return slice(self._first_pair, self._first_pair + self.states.pairs)

    @property
    def decisions(self) -> int:
        """The steps that it has itself learned from, without episodes that were settled at once."""
        return self._steps - int(self._values["visits"][self._first_pair - 1])

    # Following a table of states.

    def follow(self, states: StateTable) -> None:
        """Gives the predictor a row for each state that this table finds from now on."""
        self.states = states
        states.lead(self)

    def resize(self, room: Room) -> None:
        self._move_to(tables.grown(self.target, room.states, room.pairs))

    def write(self, states: range, first_pair: int, options: Options) -> None:
        tables.write_rows(self.target, states, first_pair, options.target)

    def restrict(self, state: int, legal: Bools, options: Options) -> None:
        tables.restrict_row(self.target, state, legal, options.target)

    def _move_to(self, target: PolicyTable) -> None:
        """Makes the averages as large as a new target. Those of the pairs must move up."""
        old = copy.copy(self)
        self.target = target
        self._new_tables()
        moves = [(old._values, self._values)]
        if self._weights is not self._values:
            moves.append((old._weights, self._weights))
        if self.watches_returns:
            moves.append((old.extremes[:-1], self.extremes))
            self.extremes[-1] = old.extremes[-1]
        for before, after in moves:
            states = before[: old._first_pair]
            pairs = before[old._first_pair :]
            as_bytes(after)[: states.nbytes] = as_bytes(states)
            as_bytes(after[self._first_pair :])[: pairs.nbytes] = as_bytes(pairs)

    # Learning.

    def learn(self, episodes: Episodes, clusters: Ints | None = None) -> Self:
        """Adds some episodes. Neighbours with one number in `clusters` are one unit of sampling."""
        settings = self.recipe.settings
        is_marked = self._watch(episodes)
        revisits = settings.every_visit or clusters is not None
        driver = block_driver.driver(self._rule, revisits, self._average, is_marked)
        cluster_of_step = np.empty(0, np.int64)
        if clusters is not None:
            cluster_of_step = np.repeat(clusters + 1, episodes.lengths)
        block = BlockTables(
            averages=AverageTables(self._values, self._weights, self._first_pair),
            target=self.target.probability,
            gamma=settings.gamma,
            earlier_steps=self._steps,
            clusters=cluster_of_step,
        )
        self.return_sum += driver.quickly(np.ascontiguousarray(episodes.steps), block)
        self._steps += len(episodes.steps)
        self.episodes += episodes.count
        self._is_incomplete = self._average != "weighted" and not revisits
        return self

    def _watch(self, episodes: Episodes) -> bool:
        """Notes the extreme returns. Returns whether the visits that count had to be marked."""
        steps = episodes.steps
        settings = self.recipe.settings
        has_pairs = len(self._values) > self._first_pair
        is_marked = not (episodes.every_visit_counts and has_pairs)
        if is_marked:
            block_driver.mark_visits(
                steps, self._latest_visit, self._watched, self._first_pair, settings.every_visit
            )
            self._watched += episodes.count
        if not has_pairs:
            steps["counts_for"] &= FOR_STATE
        if self.watches_returns:
            block_driver.note_extremes(
                steps, settings.gamma, self._first_pair, is_marked, self.extremes
            )
        return is_marked

    def blank(self) -> Self:
        """Returns a predictor of the same method, with nothing learned."""
        twin = copy.copy(self)
        twin._clear()
        return twin

    def for_curve(self) -> Self:
        """Returns a copy that goes on alone, without the pairs' averages if they are very many."""
        twin = copy.copy(self)
        kept = None if self.states.pairs <= MOST_PAIRS_IN_A_CURVE else self._first_pair
        twin._values = copied(self._values, kept)
        twin._weights = copied(self._weights, kept)
        twin._latest_visit = np.zeros(len(self._latest_visit), np.int64)
        twin.watches_returns = False
        return twin

    def merge(self, other: Self) -> Self:
        """Adds all that another predictor has learned from other episodes."""
        averages.merge(self.values, other.values, None if self._average == "plain" else True)
        if self._average == "ordinary":
            averages.merge(self.weights, other.weights, True)
        self.episodes += other.episodes
        self.return_sum += other.return_sum
        np.minimum(self.extremes[:, 0], other.extremes[:, 0], out=self.extremes[:, 0])
        np.maximum(self.extremes[:, 1], other.extremes[:, 1], out=self.extremes[:, 1])
        return self

    # Snapshots.

    def _tables(self, with_Q: bool) -> list[Any]:
        """Returns the tables that a snapshot has. Without Q, they are quicker to have."""
        if with_Q:
            return [self.values]
        before_pairs = self._values[: self._first_pair]
        if self._is_incomplete:
            averages.complete(before_pairs)
        return [before_pairs]

    def snapshot(self, with_Q: bool) -> Snapshots:
        """Returns the tables as they are now. They aren't copied."""
        return Snapshots.of(self.episodes, self.decisions, self.return_sum, self._tables(with_Q))

    def most_snapshots(self) -> int:
        """Returns how many snapshots it may take in one go."""
        return MOST_BYTES // int(self._values.nbytes)

    def learn_with_snapshots(
        self, episodes: Episodes, after: Sequence[int], with_Q: bool
    ) -> Snapshots | None:
        """Learns episodes, and takes a snapshot `after` so many of them. The last is after all.

        It returns None if it is broken off before the first.
        """
        before = self.episodes
        snapshots = Snapshots.blank([before + count for count in after], self._tables(with_Q))
        for row, (first, stop) in enumerate(pairwise([0, *after])):
            self.learn(episodes.part(first, stop))
            snapshots.steps[row] = self.decisions
            snapshots.return_sum[row] = self.return_sum
            as_bytes(snapshots.averages[row])[:] = as_bytes(self._tables(with_Q)[0])
        return snapshots

    # What it has learned.

    def learned(self, snapshots: Snapshots) -> Learned:
        """Returns the estimates that some of its own snapshots hold."""
        V, visits, diverged = self._averaged_V(snapshots)
        return Learned(V, visits, self._averaged_Q(snapshots), diverged)

    def _averaged_V(self, snapshots: Snapshots) -> tuple[Floats, Ints, Ints]:
        kept = snapshots.averages[:, self.state_places]
        V = averages.means(kept)
        diverged = np.isnan(V) & (kept["w"] != 0)
        return V, kept["visits"], diverged.sum(axis=1)

    def _averaged_Q(self, snapshots: Snapshots) -> Floats | None:
        kept = snapshots.averages[:, self.pair_places]
        return averages.means(kept) if kept.size else None

    def start_place(self, only_state: int | None, exploring: bool) -> int | None:
        """Returns which average is for the start value, unless several must be weighted."""
        if only_state is not None:
            return FIRST_STATE + only_state
        return None if exploring else START

    def holds_start(self, snapshots: Snapshots, place: int) -> Bools:
        """Says for each snapshot whether the average in that place is the start value indeed."""
        return np.ones(len(snapshots.episodes), np.bool_)

    def reach(self) -> Floats:
        """Returns how far below and above each estimate one more return may lie.

        It may be as extreme as that estimate's own returns were. Or it may hold a reward that was
        seen elsewhere, as far as that stays within all the returns.
        """
        sides = np.array([[-1], [1]])
        means = averages.means(self.values)
        own = self.extremes[:-1].T
        anywhere = np.array([[own[0, START:].min()], [own[1, START:].max()]])
        range_of_rewards = np.ptp(np.append(self.extremes[-1], 0))
        elsewhere = np.fmin(sides * (anywhere - means), range_of_rewards)
        return np.asarray(np.fmax(np.fmax(sides * (own - means), elsewhere), 0))


class OrderedPredictor(Predictor):
    """Learns by a rule that takes its episodes in order: a user's, or one of ours with arrays."""

    merges = False

    def __init__(self, learner: Learner, watches_returns: bool, stop: Stop) -> None:
        super().__init__(learner.recipe, None, "any", watches_returns, learner.agent.target)
        self.learner = learner
        self._stop = stop
        self._share_averages()

    def _share_averages(self) -> None:
        shared = AverageTables(self._values, self._weights, self._first_pair)
        self.learner.agent = self.learner.agent._replace(averages=shared)

    @property
    def decisions(self) -> int:
        return self.learner.counts.steps

    def follow(self, states: StateTable) -> None:
        self.learner.states = states
        super().follow(states)

    def resize(self, room: Room) -> None:
        self.learner.resize(room)
        self._move_to(self.learner.agent.target)
        self._share_averages()

    def write(self, states: range, first_pair: int, options: Options) -> None:
        self.learner.write(states, first_pair, options)

    def restrict(self, state: int, legal: Bools, options: Options) -> None:
        self.learner.restrict(state, legal, options)

    def learn(self, episodes: Episodes, clusters: Ints | None = None) -> Self:
        self._learn(episodes, clusters)
        return self

    def _learn(
        self, episodes: Episodes, clusters: Ints | None = None, snapshots: Snapshots = NO_SNAPSHOTS
    ) -> None:
        learner = self.learner
        if self.watches_returns:
            self._watch(episodes)
        if clusters is None:
            learner.replay(episodes, self._stop, snapshots)
        else:
            bounds = np.flatnonzero(np.diff(clusters, prepend=-1, append=-1))
            for first, stop in pairwise(bounds.tolist()):
                learner.agent.finished.cluster = clusters[first] + 1
                learner.replay(episodes.part(first, stop))
        self.episodes = learner.episodes
        self.return_sum = float(learner.counts.return_sum)

    def _tables(self, with_Q: bool) -> list[Any]:
        agent = self.learner.agent
        return [self._values, agent.estimates.pairs, agent.arrays.by_state, agent.arrays.by_pair]

    def most_snapshots(self) -> int:
        if self.learner.calls_python:  # it may be slow, so each checkpoint counts as progress
            return 0
        return MOST_BYTES // sum(table.nbytes for table in self._tables(with_Q=True))

    def learn_with_snapshots(
        self, episodes: Episodes, after: Sequence[int], with_Q: bool
    ) -> Snapshots | None:
        snapshots = Snapshots.blank([self.episodes + n for n in after], self._tables(with_Q))
        self._learn(episodes, snapshots=snapshots)
        return snapshots.up_to(self.episodes)

    def learned(self, snapshots: Snapshots) -> Learned:
        """For a rule that has no V, a state's value is the target's mean of Q."""
        signature = self.recipe.signature
        space = self.space
        pair_visits = snapshots.pairs["visits"][:, : space.pairs]
        visits = np.add.reduceat(pair_visits, space.first_pair[:-1], axis=1)

        Q = None
        diverged = np.zeros(len(visits), np.int64)
        if "Q" in signature.averages:
            Q = averages.means(snapshots.averages[:, self.pair_places])
        elif "Q" in signature.names:
            states, actions = space.cells
            Q = snapshots.by_pair[:, 0, states, actions].copy()
            _hide_unknown(Q, pair_visits.copy(), diverged)

        if "V" in signature.averages:
            V, visits, diverged_in_V = self._averaged_V(snapshots)
            diverged += diverged_in_V
        elif "V" in signature.names:
            V = snapshots.by_state[:, signature.by_state.index("V"), : space.states].copy()
            _hide_unknown(V, visits, diverged)
        else:
            assert Q is not None
            policy = self.target.probability[: space.pairs]
            shares = np.where(policy > 0, policy * Q, 0)
            V = known(np.array(list(map(space.per_state, shares))), visits)
        return Learned(V, visits, Q, diverged)

    def start_place(self, only_state: int | None, exploring: bool) -> int | None:
        if "V" not in self.recipe.signature.averages:
            return None
        return super().start_place(only_state, exploring)

    def holds_start(self, snapshots: Snapshots, place: int) -> Bools:
        if place != START:
            return super().holds_start(snapshots, place)
        # The rule may not have added each episode's first step.
        return np.asarray(snapshots.averages["visits"][:, START] == snapshots.episodes)


@kernel
def _hide_unknown(estimates: Floats, visits: Ints, diverged: Ints) -> None:
    """Writes NaN over what wasn't visited or isn't finite, and counts the latter for each row."""
    for row, place in np.ndindex(estimates.shape):
        if not visits[row, place]:
            estimates[row, place] = np.nan
        elif not np.isfinite(estimates[row, place]):
            estimates[row, place] = np.nan
            diverged[row] += 1
