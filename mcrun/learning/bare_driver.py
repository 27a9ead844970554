"""The kernels that call a rule with bare tables.

They reach it through a function pointer. So they are compiled once for all rules, and a rule in
plain Python gets exactly the calls that a compiled one would. A rule may write anything into what
it is given, so nothing is read back from there but Q's numbers.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Record, Records
from mcrun.episodes.acting import Actor, act
from mcrun.episodes.model_sampler import ModelSampler, draw_opening
from mcrun.episodes.rng import STRIDE, draw, uniform
from mcrun.episodes.steps import CUT, ENDED, GOES_ON
from mcrun.jit import Kernel, inline, kernel
from mcrun.learning.exploration import count_visit
from mcrun.learning.idling import observe
from mcrun.learning.schedule import Schedule, count_episode, second_half

VISITS = np.dtype([("count", np.int64), ("episode", np.int64)])  # the latest to visit
CURSOR = np.dtype(
    [
        # The action that is being taken. Between episodes, `pair` is `undecided`.
        ("state", np.int64),
        ("pair", np.int64),
        ("probability", np.float64),
        ("ratio", np.float64),
        # The episode so far.
        ("length", np.int64),
        ("G", np.float64),
        ("discount", np.float64),
        # The whole run.
        ("calls", np.int64),
        ("uncounted", np.int64),
        ("failed", np.bool_),
    ],
    align=True,
)


class Rule(NamedTuple):
    # Function pointers, which take the six arrays below. They call the rule on each stretch of
    # steps in a batch, and return how many came before any exception.
    usual: Any
    in_python: Any
    python_call: int  # the number of the one call that goes to `in_python`
    call: Records
    parameters: Any
    steps: Records
    ends: Ints  # of the stretches
    by_state: Floats  # [tables, states + 1]
    by_pair: Floats  # [tables, states + 1, the most actions of a state]
    stepwise: bool
    looks_ahead: bool  # it reads the next action, so that is chosen before the update, as in Sarsa


class Agent(NamedTuple):
    rule: Rule
    Q: Floats  # in control, the target is greedy on it
    target: Actor
    behavior: Actor
    off_policy: bool
    states: Ints  # the latest episode to visit each
    pairs: Records  # VISITS
    schedule: Schedule
    counts: Records
    cursor: Records
    successors: Records


@cache
def replayer(stepwise: bool, control: bool) -> Kernel[..., None]:
    """With these two known, the branches for the other cases compile away."""

    def replay(agent: Agent, steps: Records) -> None:
        """Learn from episodes that others have played."""
        at, target = agent.cursor[0], agent.target
        t, G, discount, gamma = 0, 0.0, 1.0, agent.rule.call[0].gamma
        for index in range(len(steps)):
            step = steps[index]
            if step.pair == target.undecided:
                _settle(agent, step.reward)
                continue
            if control:
                _make_greedy(agent, step.state)
            seen = agent.rule.steps[np.uint64(0 if stepwise else t)]
            _note(
                agent, stepwise, seen, step, step.reward, step.next_state, step.after, step.counted
            )
            seen.ratio = target.probability[step.pair] / step.probability if agent.off_policy else 1
            if agent.rule.looks_ahead:
                seen.next_action = _next_action(agent, steps, index)
            t, G, discount = t + 1, G + discount * step.reward, discount * gamma
            _pass_on(agent, stepwise, control, t, G, step.next_state, step.after)
            if step.after != GOES_ON:
                t, G, discount = 0, 0.0, 1.0
            if at.failed:
                return

    return kernel(replay, f"_{stepwise}_{control}")


@inline
def _next_action(agent: Agent, steps: Records, index: int) -> int:
    """Where an episode stops before its end, it is one that might have come."""
    step, now, pair = steps[index], agent.counts[0], agent.target.undecided
    if step.after == GOES_ON:
        pair = steps[index + 1].pair
    elif _is_state(agent, step.next_state):
        now.counter += STRIDE
        pair, _ = act(agent.behavior, step.next_state, 0.0, uniform(now.counter))
    return (
        0
        if pair == agent.target.undecided
        else int(pair - agent.target.first_pair[step.next_state])
    )


@kernel
def play(agent: Agent, sampler: ModelSampler, until: int, most_steps: int) -> None:
    """Play a model until there are `until` episodes, or for about `most_steps`."""
    now, at = agent.counts[0], agent.cursor[0]
    for _ in range(most_steps):
        if now.episodes == until or at.failed:
            return
        now.counter += STRIDE
        if at.pair == agent.target.undecided:
            opening = sampler.outcomes[draw_opening(sampler, now.counter)[0]]
            if opening.after == ENDED:
                _settle(agent, opening.reward)
            else:
                _choose(agent, opening.next_state)
        else:
            outcome = sampler.outcomes[draw(sampler.slots, sampler.rows[at.pair], now.counter)]
            _advance(agent, outcome.reward, outcome.next_state, outcome.after)


@kernel
def advance(agent: Agent, reward: float, state: int, after: int) -> int:
    """A simulator has come to `state`, by a step or by a reset. Returns the pair to take."""
    at = agent.cursor[0]
    if at.pair == agent.target.undecided:
        _choose(agent, state)
    else:
        _advance(agent, reward, state, after)
    pair: int = agent.target.undecided if at.failed else at.pair
    return pair


@inline
def _advance(agent: Agent, reward: float, next_state: int, after: int) -> None:
    now, at, rule = agent.counts[0], agent.cursor[0], agent.rule
    if after == GOES_ON and at.length + 1 == now.limit:
        after = agent.schedule.after_limit
    seen, counted = (
        rule.steps[0 if rule.stepwise else at.length],
        at.length < agent.schedule.counted,
    )
    _note(agent, rule.stepwise, seen, at, reward, next_state, after, counted)
    seen.ratio, seen.next_action = at.ratio, 0
    at.length += 1
    at.G += at.discount * reward
    at.discount *= rule.call[0].gamma
    if rule.looks_ahead and _is_state(agent, next_state):
        _choose(agent, next_state)
        seen.next_action = at.pair - agent.target.first_pair[next_state]
    _pass_on(agent, rule.stepwise, True, at.length, at.G, next_state, after)
    if after != GOES_ON:
        at.pair, at.length, at.G, at.discount = agent.target.undecided, 0, 0.0, 1.0
    elif not rule.looks_ahead:
        _choose(agent, next_state)


@inline
def _choose(agent: Agent, state: int) -> None:
    now, at = agent.counts[0], agent.cursor[0]
    _make_greedy(agent, state)
    now.counter += STRIDE
    at.state = state
    at.pair, at.probability = act(agent.behavior, state, now.epsilon, uniform(now.counter))
    at.ratio = agent.target.probability[at.pair] / at.probability
    if agent.schedule.exploration.visits:
        count_visit(agent.schedule.exploration, agent.behavior, state)


@inline
def _make_greedy(agent: Agent, state: int) -> None:
    """A rule may have changed any estimate, so this is done afresh at each visit."""
    target, first = agent.target, agent.target.first_pair[state]
    actions, best, ties = range(target.first_pair[state + 1] - first), -np.inf, 0
    for action in actions:
        if target.allowed[first + action] and agent.Q[state, action] > best:
            best = agent.Q[state, action]
    # Written so that NaN ties with the best, and some action always does.
    for action in actions:
        ties += target.allowed[first + action] and not agent.Q[state, action] < best
    for action in actions:
        greedy = target.allowed[first + action] and not agent.Q[state, action] < best
        target.probability[first + action] = greedy / ties
        if greedy:
            target.only_action[state] = first + action if ties == 1 else target.undecided


@inline
def _note(
    agent: Agent,
    stepwise: bool,
    seen: Record,
    taken: Record,
    reward: float,
    next_state: int,
    after: int,
    counted: bool,
) -> None:
    """Write down a step as the rule will see it. `taken` has its state, pair and probability."""
    state, pair, episode = (
        np.uint32(taken.state),
        np.uint32(taken.pair),
        agent.counts[0].episodes + 1,
    )
    seen.state, seen.action = state, pair - agent.target.first_pair[state]
    seen.next_state, seen.reward, seen.probability = next_state, reward, taken.probability
    seen.done, seen.counted = after == ENDED, counted
    used = _is_passed(agent, next_state, after) if stepwise else counted
    visits = agent.pairs[pair]
    seen.first_visit = counted & (visits.episode != episode)
    seen.first_state_visit = counted & (agent.states[state] != episode)
    visits.count += used
    visits.episode = agent.states[state] = episode
    if len(agent.successors):
        observe(agent.successors[pair], reward, next_state, after, len(agent.states))
    if not counted:
        agent.cursor[0].uncounted += 1


@inline
def _pass_on(
    agent: Agent, stepwise: bool, control: bool, length: int, G: float, next_state: int, after: int
) -> None:
    if stepwise and _is_passed(agent, next_state, after):
        _call_once(agent, 1)
    if after != GOES_ON:
        if not stepwise:
            if control and after == CUT:
                _uncount_second_half(agent, length)
            _call_once(agent, length)
        count_episode(agent.schedule, agent.counts[0], length, after, G)


@inline
def _call_once(agent: Agent, length: int) -> None:
    agent.rule.ends[0] = length
    call_rule(agent, 1)


@inline
def call_rule(agent: Agent, batch: int) -> None:
    rule, now, at = agent.rule, agent.counts[0], agent.cursor[0]
    call = rule.call[0]
    call.batch, call.n, call.epsilon = batch, now.episodes - now.dropped + 1, now.epsilon
    pointer = rule.in_python if at.calls + 1 == rule.python_call else rule.usual
    succeeded = pointer(
        rule.call.ctypes,
        rule.parameters.ctypes,
        rule.steps.ctypes,
        rule.ends.ctypes,
        rule.by_state.ctypes,
        rule.by_pair.ctypes,
    )
    at.failed = succeeded != batch
    at.calls += succeeded + at.failed


@inline
def _uncount_second_half(agent: Agent, length: int) -> None:
    for t in second_half(length):
        step = agent.rule.steps[t]
        agent.pairs[agent.target.first_pair[step.state] + step.action].count -= step.counted
        agent.cursor[0].uncounted += step.counted
        step.counted = step.first_visit = step.first_state_visit = False


@inline
def _settle(agent: Agent, reward: float) -> None:
    """An episode with no decision."""
    count_episode(agent.schedule, agent.counts[0], 0, ENDED, reward)


@inline
def _is_state(agent: Agent, state: int) -> bool:
    return state < len(agent.states)


@inline
def _is_passed(agent: Agent, next_state: int, after: int) -> bool:
    """A step at which a log stops, without saying where it led, would pass for an ending."""
    return after == ENDED or _is_state(agent, next_state)
