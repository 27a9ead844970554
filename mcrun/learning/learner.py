"""A learner that takes its episodes in order, as all of control does, and what it comes to."""

import time
from array import array
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Record, Records, copied
from mcrun.compiling.callbacks import raise_pending
from mcrun.episodes.acting import Actor, pairs_of, room_for, write_row
from mcrun.episodes.found import Entry, Full
from mcrun.episodes.masks import restrict
from mcrun.episodes.steps import Episodes
from mcrun.jit import by_name, inline, kernel
from mcrun.learning.action_values import make_greedy
from mcrun.learning.functions import HELPERS, Bind, CompiledCallFailed
from mcrun.learning.idling import without_idling
from mcrun.learning.loop import player
from mcrun.learning.noting import Form
from mcrun.learning.replay import batch_replayer, replayer
from mcrun.learning.setup import Setup, grown, new_tables
from mcrun.learning.signature import Signature
from mcrun.learning.tables import WATCHED, Tables
from mcrun.progress import Progress, Stop

Feed = Callable[[int], None]  # gives a learner some episodes, toward this many in all

CALL_SECONDS = 0.02  # Ctrl-C is noticed only between calls of a kernel


class Conclusion(NamedTuple):
    """NaN stands for what was never tried."""

    policy: Floats
    values: Floats
    action_values: Floats


@inline
def through_pointer(tables: Tables) -> None:
    tables.rule.call(tables.now)


@cache
def _inlined(rule: Any, signature: Signature, in_tournament: bool, all_count: bool) -> Any:
    spelled = signature.expressions(True, in_tournament, all_count)
    return inline(
        by_name(inline(rule), "_tables", spelled, HELPERS), f"_{in_tournament}_{all_count}"
    )


def form_of(setup: Setup, rule: Any = None, explores_by_function: bool = False) -> Form:
    """A `rule` that is given becomes part of the loop. With none, the loop calls its pointer."""
    signature, control, in_tournament = setup.signature, setup.control, setup.in_tournament
    return Form(
        learn=_inlined(rule, signature, in_tournament, setup.all_count)
        if rule
        else through_pointer,
        stepwise=signature.stepwise,
        control=control,
        arrays="Q" not in signature.averages or not control,
        follows_Q=control and "policy" not in signature.names,
        in_tournament=in_tournament,
        complete=not rule or explores_by_function or setup.epsilon.visits > 0,
        ratios=setup.off_policy or (control and not rule),
        all_count=setup.all_count,
        may_idle=setup.may_idle,
        averages=bool(signature.averages),
    )


class Learner:
    def __init__(
        self,
        setup: Setup,
        seed: int,
        form: Form,
        explore: tuple[Any, Any] = (None, None),
        functions: Mapping[str, Bind] = {},
    ) -> None:
        """`explore` has the loop's `begin` and `choose`."""
        self.setup, self.form, self._explore = setup, form, explore
        self.space = setup.space  # the tables may have room for more
        bound: Any = {slot: bind(lambda: self.tables) for slot, bind in functions.items()}
        self.tables = new_tables(setup, seed)._replace(**bound)
        self.now = self.tables.now
        self._first_policy = array("d", setup.target.tobytes()) if setup.has_policy else None
        self.late_cuts = 0  # since the checkpoint before the last
        self._work = 8  # the steps of one call, which follow how long they take

    @property
    def allowed(self) -> Bools:
        return self.tables.target.allowed[: self.space.pairs]

    @property
    def pairs(self) -> Records:
        return self.tables.pairs[: self.space.pairs]

    @property
    def episodes(self) -> int:
        return int(self.now["episodes"])

    def play(self, source: Any, stop: Stop, episodes: int, steps: int = 2**62) -> None:
        """Play and learn, toward so many `episodes` or `steps` in all. It may return sooner."""
        kind: Any = type(source)
        loop, began = self.setup.loop, time.perf_counter()
        play = loop(kind) if loop else player(self.form, *self._explore, kind)
        stop.abandoning(self._run, play, source, self.tables, episodes, steps, self._work)
        quick = time.perf_counter() - began < CALL_SECONDS
        self._work = min(4 * self._work, 2**20) if quick else max(self._work // 2, 1)

    def replay(self, episodes: Episodes, stop: Stop | None = None) -> None:
        """Learn from episodes that others have played."""

        def work(rest: Records) -> None:
            while len(rest):
                rest = rest[self._run(replay, rest, self.tables) :]

        replay = (batch_replayer if self.setup.in_batches else replayer)(self.form)
        (stop or Stop()).abandoning(work, np.ascontiguousarray(episodes.steps))

    def _run(self, loop: Any, *arguments: Any) -> Any:
        result, now, steps = loop.quickly(*arguments), self.now, self.tables.steps
        raise_pending()
        if now["failed"]:
            raise CompiledCallFailed(now.calls)
        if now["first"] + now["length"] >= len(steps) and not self.form.stepwise:
            self.tables = self.tables._replace(steps=copied(steps, 2 * len(steps)))
        return result

    def add_state(self, state: int, first: int, entry: Entry) -> bool:
        """A simulator has come to a new one. Returns whether the tables have moved."""
        old, actions = self.tables, len(entry.actions)
        room, width = room_for(old.target, state, first + actions), old.choice.shape[1]
        if room or actions > width:
            room = room or (len(old.states) - 1, len(old.target.allowed) - 1)
            wider = max(actions, width + width // 4) if actions > width else width
            self.tables = grown(old, self.setup, *room, wider)
        tables = self.tables
        write_row(tables.target, state, first, entry.behavior if self.form.keeps else entry.target)
        if tables.behavior is not tables.target:
            write_row(tables.behavior, state, first, entry.behavior)
        tables.actions[state] = actions
        if self._first_policy is not None:
            self._first_policy.frombytes(entry.target.probability.tobytes())
        for index in self.setup.signature.like_Q:
            tables.by_pair[index, state, :actions] = self.setup.initial_value
        return tables is not old

    def restrict(self, state: int, allowed: Bools) -> None:
        """A simulator has shown which of a state's actions it allows."""
        tables = self.tables
        restrict(self.space, tables.target, state, allowed)
        if tables.behavior is not tables.target:
            restrict(self.space, tables.behavior, state, allowed)
        tables.actions[state] = allowed.sum()
        if len(tables.pairs):
            tables.pairs["Q"][self.space.first_pair[state] + np.flatnonzero(~allowed)] = -np.inf
        for index in self.setup.signature.like_Q:
            tables.by_pair[index, state, ~allowed] = -np.inf

    def through(
        self, checkpoints: list[int], feed: Feed, progress: Progress
    ) -> Iterator[tuple[int, float]]:
        """Learn up to each checkpoint, or to a stop: the episodes, and their recent mean return."""
        now, full = self.now, False
        for checkpoint in checkpoints:
            first, cut, now["return_sum"] = self.episodes, now["cut"], 0
            while (played := self.episodes) < checkpoint and not (full or progress.stop.requested):
                try:
                    feed(checkpoint)
                except Full:
                    full = True
                progress.advance(self.episodes - played)
            if played == first:
                return
            self.late_cuts = int(now["cut"] - cut)
            yield played, now["return_sum"] / (played - first)

    def has_read(self) -> set[str]:
        """Those of a step's watched fields that the rule has looked at."""
        return {name for name in WATCHED if self.tables.steps[f"read_{name}"].any()}

    def arrays(self) -> dict[str, Floats]:
        signature, tables = self.setup.signature, self.tables
        names = (*signature.by_state, *signature.by_pair)
        return dict(zip(names, (*tables.by_state, *tables.by_pair), strict=True))

    def visits(self) -> Ints:
        return np.array(self.pairs["visits"])

    def seen_states(self) -> Bools:
        return self.space.per_state(self.visits() + self.pairs["episode"]) > 0

    def first_policy(self) -> Floats:
        assert self._first_policy is not None
        return np.array(self._first_policy[: self.space.pairs])

    def estimated_states(self) -> Bools:
        return self.space.per_state(~np.isnan(self.action_values())) > 0

    def action_values(self) -> Floats:
        """NaN where there is no estimate."""
        if not self.form.arrays:
            return known(self.pairs["Q"], self.pairs["visits"])
        if "Q" not in self.setup.signature.by_pair:
            return np.full(self.space.pairs, np.nan)
        return known(self.tables.by_pair[0][self.space.cells], self.visits())

    def diverged(self) -> int:
        """How many visited action values are NaN or infinite."""
        has_Q = self.setup.control or "Q" in self.setup.signature.by_pair
        if not has_Q or self.form.learn is not through_pointer:  # our averages can't diverge
            return 0
        return int((np.isnan(self.action_values()) & (self.visits() > 0)).sum())

    @np.errstate(all="ignore")
    def effective_sizes(self) -> Floats:
        pairs = self.pairs
        sizes = np.where(pairs["visits"] > 0, pairs["C"] ** 2 / pairs["CC"], 0)
        return np.full(len(pairs), np.nan) if self.form.arrays else sizes

    def conclude(self, mended: bool = True) -> Conclusion:
        """The greedy policy, with its values. Unless it is `mended`, it may wait for ever."""
        setup, tables, action_values = self.setup, self.tables, self.action_values()
        pairs = self.space.pairs
        final = self.episodes == setup.episodes or setup.epsilon.visits
        epsilon = 0.0 if setup.off_policy else setup.epsilon.end if final else self.now.epsilon
        greedy = Actor(
            copied(tables.target.rows), np.empty(len(tables.pairs)), tables.target.allowed
        )
        values, Q = np.empty(self.space.states), np.empty((len(tables.pairs), 2))[:, 0]
        np.fmax(action_values, -np.inf, out=Q[:pairs])  # spaced like a field, to compile one search
        _conclude.quickly(greedy, copied(tables.states), Q, float(epsilon), values)
        policy = greedy.probability[:pairs]
        if self._first_policy is not None:  # it goes on acting where nothing was learned
            unseen = np.isnan(values)[self.space.pair_state]
            policy[unseen] = self.first_policy()[unseen]
        if setup.may_idle and mended:
            policy = without_idling(self.space, policy, action_values, tables.successors[:pairs])
        # A round's estimates may still be young, and rollouts leave a given policy with caution.
        if 0 < self.now["rounds_done"] < setup.rounds or (setup.cautious and setup.has_policy):
            policy = tables.target.probability[:pairs].copy()
        return Conclusion(policy, values, action_values)


def known(estimates: Floats, visits: Ints) -> Floats:
    return np.where((visits > 0) & np.isfinite(estimates), estimates, np.nan)


@kernel
def _conclude(greedy: Actor, states: Records, Q: Floats, epsilon: float, values: Floats) -> None:
    for state in range(len(values)):
        values[state] = _greedy_value(greedy, np.uint32(state), states[state], Q, epsilon)


@inline
def _greedy_value(greedy: Actor, number: Any, state: Record, Q: Floats, epsilon: float) -> float:
    """Untried actions have -inf. So it is greedy among the tried ones, or else uniform."""
    make_greedy(greedy, number, state, Q)
    best, total, tried = -np.inf, 0.0, 0
    for pair in pairs_of(greedy, np.int64(number)):
        if Q[pair] > -np.inf:
            best, total, tried = max(best, Q[pair]), total + Q[pair], tried + 1
    return float((1 - epsilon) * best + epsilon * total / tried) if tried else np.nan
