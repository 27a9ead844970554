"""A learner that takes its episodes in order, as all of control does.

It is Python's side of an `Agent`: it makes the tables, grows them, calls the loops, and reads off
what has been learned.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records, copied, with_room
from mcrun.compiling.helpers import raise_pending
from mcrun.episodes import policy_table as tables
from mcrun.episodes.policy_table import PolicyTable, policy_table
from mcrun.episodes.rng import Rng, stream
from mcrun.episodes.steps import Episodes
from mcrun.episodes.stopping import StopRule
from mcrun.jit import Kernel, by_name, inline, kernel
from mcrun.learning.action_values import Node, PairRecord, StateRecord, make_greedy
from mcrun.learning.agent import (
    FIRST,
    NO_FUNCTION,
    Agent,
    Counts,
    Episode,
    Estimates,
    Finished,
    RuleArrays,
    RuleStep,
    Settings,
)
from mcrun.learning.averages import NO_AVERAGES
from mcrun.learning.idling import Successors, without_idling
from mcrun.learning.loop import replay_loop
from mcrun.learning.own_functions import HELPERS, Bind, CompiledCallFailed
from mcrun.learning.recording import Switches
from mcrun.learning.schedules import Schedules
from mcrun.learning.signature import Signature
from mcrun.learning.snapshots import NO_SNAPSHOTS, Snapshots
from mcrun.mdp.space import Space
from mcrun.progress import Pace, Stop
from mcrun.worlds.states import Options, Room, StateTable, TableFull
from mcrun.worlds.world import World

FIRST_STEPS = 512  # of room for an episode. It doubles when an episode fills it
MAX_CELLS = 100_000_000  # of a rule's arrays


class FirstPolicies(NamedTuple):
    """The policies that a learner begins with, over the states that are known beforehand."""

    space: Space
    target: Floats
    behavior: Floats | None  # None where the target acts
    is_given: bool  # whether the user gave control this target, to improve on


class Acting(NamedTuple):
    """How control acts: by a way to explore, or by a method's own loop."""

    loop: Callable[[Switches, type], Kernel[..., None]]  # for a type of world
    memory: Callable[[Room, StopRule], Any]  # makes its own tables: see `Exploration.memory`
    # Given those tables, it returns what to add to each state's reported values, or NaN for none.
    corrections: Callable[[Any, int, float], Floats] | None = None


class Recipe(NamedTuple):
    """All that it takes to make a learner for any seed."""

    policies: FirstPolicies
    settings: Settings
    schedules: Schedules  # each learner gets a copy
    signature: Signature
    switches: Switches
    acting: Acting
    initial_value: float  # -inf keeps an untried action from being greedy
    off_policy: bool  # otherwise its values include the random actions
    is_cautious: bool  # it leaves a given policy only where that is clearly worse


class Conclusion(NamedTuple):
    """What control has learned. NaN stands for what was never tried."""

    policy: Floats
    values: Floats
    action_values: Floats


@inline
def by_address(agent: Agent, address: int) -> bool:
    """Calls a rule that is compiled apart from the loop."""
    return agent.rule.succeeds(address)


@cache
def inlined(rule: Any, signature: Signature, in_tournament: bool, every_visit_counts: bool) -> Any:
    """Returns a call of one of our rules of control, which becomes part of the loop."""
    expressions = signature.expressions(True, in_tournament, every_visit_counts)
    always_succeeds = "({}, True)[1]"  # a lambda's way to make the call, and then return True
    call = by_name(inline(rule), "_, address", expressions, HELPERS, result=always_succeeds)
    return inline(call, f"_{in_tournament}_{every_visit_counts}")


def new_agent(recipe: Recipe) -> Agent:
    """Returns the tables of a learner that has seen nothing yet."""
    space, first_target, first_behavior, _ = recipe.policies
    switches = recipe.switches
    target = policy_table(space, first_target)
    estimates = Estimates(
        states=StateRecord.array(space.states + 1),
        pairs=PairRecord.array(space.pairs + 1),
        successors=Successors.array(space.pairs + 1 if switches.may_idle else 0),
        tournaments=Node.array(2 * (space.pairs + 1) if switches.in_tournament else 0),
    )
    _initialise(estimates.states, estimates.pairs, recipe.initial_value)
    by_state, by_pair = _rule_arrays(recipe, space.states, max(space.width, 1))
    for place in recipe.signature.like_Q:
        by_pair[place][space.cells] = recipe.initial_value
    # Where no state comes twice, this is room for any episode, and the loop doesn't check.
    steps = FIRST + space.states if switches.every_visit_counts else FIRST_STEPS
    return Agent(
        settings=recipe.settings,
        schedules=recipe.schedules.clone(),
        counts=Counts.new(),
        steps=RuleStep.array(steps + 1),
        finished=Finished.new(),
        target=target,
        behavior=target if first_behavior is None else policy_table(space, first_behavior),
        estimates=estimates,
        averages=NO_AVERAGES,
        arrays=RuleArrays(by_state, by_pair, target.rows["legal_actions"].astype(np.int64)),
        rule=NO_FUNCTION,
    )


def _initialise(states: Records, pairs: Records, initial_value: float) -> None:
    states["runner_up"] = np.inf
    if initial_value:  # zeros take no memory until they are used
        pairs["Q"] = initial_value


def _rule_arrays(recipe: Recipe, states: int, width: int) -> tuple[Floats, Floats]:
    """Returns a rule's own arrays. In those like Q, no state has any action yet."""
    signature = recipe.signature
    by_state = np.zeros((len(signature.by_state), states + 1))
    if "V" in signature.by_state:
        by_state[signature.by_state.index("V"), :-1] = recipe.initial_value
    by_pair = np.zeros((len(signature.by_pair), states + 1, width))
    for place in signature.like_Q:
        by_pair[place, :-1] = -np.inf
    return by_state, by_pair


def _grown(agent: Agent, recipe: Recipe, room: Room) -> Agent:
    old = agent.estimates
    estimates = old._replace(
        states=with_room(old.states, room.states),
        pairs=with_room(old.pairs, room.pairs),
        successors=with_room(old.successors, room.pairs),
    )
    new_states = estimates.states[len(old.states) - 1 :]
    _initialise(new_states, estimates.pairs[len(old.pairs) - 1 :], recipe.initial_value)

    by_state, by_pair = _rule_arrays(recipe, room.states, room.width)
    _, states, width = agent.arrays.by_pair[:, :-1].shape
    by_state[:, :states] = agent.arrays.by_state[:, :-1]
    by_pair[:, :states, :width] = agent.arrays.by_pair[:, :-1]
    arrays = RuleArrays(by_state, by_pair, with_room(agent.arrays.actions, room.states))

    target = behavior = tables.grown(agent.target, room.states, room.pairs)
    if agent.behavior is not agent.target:
        behavior = tables.grown(agent.behavior, room.states, room.pairs)
    return agent._replace(target=target, behavior=behavior, estimates=estimates, arrays=arrays)


def _carried_over(old: Any, new: Any) -> Any:
    """Returns a larger memory with all that the old one held. Only its arrays are replaced."""
    if old is None:
        return None
    larger = {}
    for name, table in old._asdict().items():
        if isinstance(table, np.ndarray):
            larger[name] = getattr(new, name)
            larger[name][tuple(map(slice, table.shape))] = table
    return old._replace(**larger)


class Learner:
    """One seed's learner. `functions` has any of the user's, by the roles `rule` and `explore`."""

    def __init__(self, recipe: Recipe, seed: int, functions: Mapping[str, Bind] = {}) -> None:
        policies = recipe.policies
        stop_rule = recipe.settings.stop_rule
        self.recipe = recipe
        self.states = StateTable(policies.space)
        self.agent = new_agent(recipe)
        self.counts = self.agent.counts
        self.memory = recipe.acting.memory(self.states.room, stop_rule)
        rng = Rng.new(counter=stream(seed))
        limit = max(stop_rule.limit, stop_rule.probe)
        self.episode = Episode.new(rng=rng, discount=1, limit=limit, usual_limit=stop_rule.limit)
        self._given = policy_table(policies.space, policies.target) if policies.is_given else None
        self._pace = Pace()

        self._functions = {}
        if "rule" in functions:
            self._functions["rule"] = functions["rule"](lambda: self.agent)
            self.agent = self.agent._replace(rule=self._functions["rule"])
        if "explore" in functions:
            self._functions["explore"] = functions["explore"](lambda: self.memory)
            self.memory = self.memory._replace(function=self._functions["explore"])

    @property
    def calls_python(self) -> bool:
        """Whether any of its functions runs as plain Python."""
        return any(function.usual == function.in_python for function in self._functions.values())

    # Learning.

    def play(self, world: World, stop: Stop, episodes: int) -> None:
        """Plays and learns for a moment, until there are at most so many episodes in all."""
        loop = self.recipe.acting.loop(self.recipe.switches, world.kind)
        arguments = self.agent, self.memory, self.episode, episodes
        with self._pace.timing() as work:
            world.run(loop, *arguments, work, stop=stop)
        self._after_loop()

    def replay(
        self, episodes: Episodes, stop: Stop | None = None, snapshots: Snapshots = NO_SNAPSHOTS
    ) -> None:
        """Learns from episodes that others have played, and fills in any `snapshots`."""

        def work(rest: Records) -> None:
            while len(rest):
                taken = loop.quickly(rest, self.agent, self.episode, snapshots)
                raise_pending()
                self._after_loop()
                rest = rest[taken:]

        loop = replay_loop(self.recipe.switches)
        (stop or Stop()).abandoning(work, np.ascontiguousarray(episodes.steps))

    def _after_loop(self) -> None:
        for role, function in self._functions.items():
            # In Python, a failure has raised its own exception, or else it was Ctrl-C.
            if function.calls.has_failed and function.usual != function.in_python:
                raise CompiledCallFailed(role, function.calls.made)
        steps = self.agent.steps
        if not self.recipe.switches.by_step and FIRST + self.episode.length >= len(steps):
            self.agent = self.agent._replace(steps=copied(steps, 2 * len(steps)))

    # Following a table of states.

    def follow(self, states: StateTable) -> None:
        """Gives the learner a row for each state that this table finds from now on."""
        self.states = states
        states.lead(self)

    def resize(self, room: Room) -> None:
        if len(self.recipe.signature.by_pair) * room.states * room.width > MAX_CELLS:
            raise TableFull
        self.agent = _grown(self.agent, self.recipe, room)
        larger = self.recipe.acting.memory(room, self.recipe.settings.stop_rule)
        self.memory = _carried_over(self.memory, larger)
        if self._given:
            self._given = tables.grown(self._given, room.states, room.pairs)

    def write(self, states: range, first_pair: int, options: Options) -> None:
        agent = self.agent
        tables.write_rows(agent.target, states, first_pair, options.target)
        if agent.behavior is not agent.target:
            tables.write_rows(agent.behavior, states, first_pair, options.behavior)
        if self._given:
            tables.write_rows(self._given, states, first_pair, options.target)
        if self.recipe.switches.full_steps:  # then a rule may look at its arrays
            rows = slice(states.start, states.stop)
            actions = len(options.actions)
            agent.arrays.actions[rows] = actions
            for place in self.recipe.signature.like_Q:
                agent.arrays.by_pair[place, rows, :actions] = self.recipe.initial_value

    def restrict(self, state: int, legal: Bools, options: Options) -> None:
        agent = self.agent
        tables.restrict_row(agent.target, state, legal, options.target)
        if agent.behavior is not agent.target:
            tables.restrict_row(agent.behavior, state, legal, options.behavior)
        if self._given:
            tables.restrict_row(self._given, state, legal, options.target)
        agent.arrays.actions[state] = legal.sum()
        agent.estimates.pairs["Q"][self.states.first_pair[state] + np.flatnonzero(~legal)] = -np.inf
        for place in self.recipe.signature.like_Q:
            agent.arrays.by_pair[place, state, ~legal] = -np.inf

    # What it has learned. Each array has an entry for each state or pair so far.

    @property
    def space(self) -> Space:
        return self.states.space()

    @property
    def episodes(self) -> int:
        return self.counts.episodes

    @property
    def legal(self) -> Bools:
        return self.agent.target.legal[: self.states.pairs]

    @property
    def _pairs(self) -> Records:
        return self.agent.estimates.pairs[: self.states.pairs]

    def has_read(self, fields: Iterable[str]) -> bool:
        """Says whether the rule has looked at any of these watched fields of a step."""
        return any(np.count_nonzero(self.agent.steps[f"read_{name}"]) for name in fields)

    def arrays(self) -> dict[str, Floats]:
        """Returns the rule's own arrays, by their names."""
        signature = self.recipe.signature
        names = (*signature.by_state, *signature.by_pair)
        arrays = (*self.agent.arrays.by_state, *self.agent.arrays.by_pair)
        return dict(zip(names, arrays, strict=True))

    def visits(self) -> Ints:
        return np.array(self._pairs["visits"])

    def state_visits(self) -> Ints:
        return np.add.reduceat(self.visits(), self.space.first_pair[:-1])

    def seen_states(self) -> Bools:
        """Returns which states an episode has acted in, even if that visit didn't count."""
        return self.space.per_state(self.visits() + self._pairs["episode"]) > 0

    def estimated_states(self) -> Bools:
        return self.space.per_state(~np.isnan(self.action_values())) > 0

    def given_policy(self) -> Floats:
        assert self._given
        return self._given.probability[: self.states.pairs].copy()

    def action_values(self) -> Floats:
        """Returns Q, with NaN where there is no estimate."""
        if not self.recipe.switches.counts_visits:
            return known(self._pairs["Q"], self._pairs["visits"])
        if "Q" not in self.recipe.signature.by_pair:
            return np.full(self.states.pairs, np.nan)
        return known(self.agent.arrays.by_pair[0][self.space.cells], self.visits())

    def diverged(self) -> int:
        """Returns how many visited action values are NaN or infinite. Our averages never are."""
        switches = self.recipe.switches
        has_Q = switches.control or "Q" in self.recipe.signature.by_pair
        if not has_Q or switches.learn is not by_address:
            return 0
        return int((np.isnan(self.action_values()) & (self.visits() > 0)).sum())

    @np.errstate(all="ignore")
    def effective_sizes(self) -> Floats:
        """Returns how many equally weighted episodes each average is worth."""
        pairs = self._pairs
        if self.recipe.switches.counts_visits:
            return np.full(len(pairs), np.nan)
        return np.where(pairs["visits"] > 0, pairs["C"] ** 2 / pairs["CC"], 0)

    def conclude(self, mended: bool = True) -> Conclusion:
        """Returns the greedy policy, with its values. Unless it is `mended`, it may idle."""
        agent = self.agent
        space = self.space
        action_values = self.action_values()

        target = agent.target
        rows = copied(target.rows, space.states)
        greedy = PolicyTable(rows, np.empty(space.pairs), target.legal)
        states = copied(agent.estimates.states, space.states)
        # Spaced like a field of records, so that `make_greedy` is compiled only once.
        Q = np.empty((max(space.pairs, 2), 2))[:, 0]
        np.fmax(action_values, -np.inf, out=Q[: space.pairs])
        values = np.empty(space.states)
        _greedy_values.quickly(greedy, states, Q, self._valued_epsilon(), values)

        policy = greedy.probability
        if self._given:  # it goes on acting where nothing was learned
            unseen = np.isnan(values)[space.pair_state]
            policy[unseen] = self.given_policy()[unseen]
        if self.recipe.switches.may_idle and mended:
            successors = agent.estimates.successors[: space.pairs]
            policy = without_idling(space, policy, action_values, successors)
        # A round's estimates may still be young, and rollouts leave a given policy with caution.
        rounds = agent.schedules.rounds
        if 0 < rounds.done < rounds.planned or (self.recipe.is_cautious and self._given):
            policy = target.probability[: space.pairs].copy()
        if corrections := self.recipe.acting.corrections:
            shift = corrections(self.memory, space.states, agent.settings.gamma)
            return Conclusion(policy, values + shift, action_values + shift[space.pair_state])
        return Conclusion(policy, values, action_values)

    def _valued_epsilon(self) -> float:
        """Returns the share of random actions in the policy whose values are learned."""
        if self.recipe.off_policy:
            return 0.0
        schedules = self.agent.schedules
        epsilon = schedules.epsilon
        is_final = self.episodes == schedules.episodes or epsilon.visits
        return float(epsilon.end if is_final else epsilon.value)


def known(estimates: Floats, visits: Ints) -> Floats:
    """Returns the estimates with NaN for those that were never visited, or aren't finite."""
    return np.where((visits > 0) & np.isfinite(estimates), estimates, np.nan)


@kernel
def _greedy_values(
    greedy: PolicyTable, states: Records, Q: Floats, epsilon: float, values: Floats
) -> None:
    """Fills in a policy and its values. Untried actions have -inf, so they lose to tried ones."""
    for state in range(len(values)):
        make_greedy(greedy, np.uint32(state), states[state], Q)
        best = -np.inf
        total = 0.0
        tried = 0
        for pair in greedy.pairs_of(np.uint32(state)):
            if Q[pair] > -np.inf:
                best = max(best, Q[pair])
                total += Q[pair]
                tried += 1
        values[state] = (1 - epsilon) * best + epsilon * total / tried if tried else np.nan
