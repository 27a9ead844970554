"""`mcrun.policy`, and actions that come back as numbers."""

import pickle
from collections import Counter, namedtuple
from pathlib import Path

import polars as pl
import pytest
from helpers import cli, refusal

import mcrun

SIMULATOR = """
import mcrun

def step(state, move, rng):
    return ((state[0] + move[0]) % 3, 0), float(state[0] == 2) - 0.1 * move[0], False

ring = mcrun.simulator(step, (0, 0), [(0, 0), (1, 0)])

def onward(state):
    return (1, 0)
"""


@pytest.mark.slow
def test_a_result_brings_along_who_acts_in_unseen_states():
    Path("ring.py").write_text(SIMULATOR)
    keys = {"env": "ring.py:ring", "policy": "ring.py:onward", "gamma": 0.9, "episodes": 100}
    result = mcrun.control(**keys, out="out")
    for same in (result, mcrun.load("out"), pickle.loads(pickle.dumps(result))):
        act = mcrun.policy(same)
        assert [act(state) for state in [(0, 0), (2, 0), (2, 7)]] == [(1, 0), (0, 0), (1, 0)]
    assert mcrun.policy("out/policy.csv", env="ring.py:ring")((2, 0)) == (0, 0)
    assert "no action for" in refusal(mcrun.policy("out/policy.csv", env="ring.py:ring"), (2, 7))
    shown = cli("control", "--env=ring.py:ring", "--policy=ring.py:onward", "--gamma=0.9").stdout
    assert "gain at each visit" in shown and "states." not in shown


def test_a_random_policy_follows_its_seed():
    env = mcrun.simulator(lambda s, a, rng: (s, 0, True), 0, ["x", "y"])

    def drawn(seed):
        act = mcrun.policy(lambda state: {"x": 0.25, "y": 0.75}, env=env, seed=seed)
        return [act(0) for _ in range(1200)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert Counter(drawn(1))["x"] == pytest.approx(300, abs=4 * 15)


def test_it_takes_the_whole_state_and_shows_the_policy_its_part():
    env = mcrun.simulator(lambda s, a, rng: (s, 0, True), (0, 0.5), [0, 1], lambda s: s[0])
    assert mcrun.policy({0: 1, 1: 0}, env=env)((1, 0.25)) == 0


def test_models():
    def outcomes(state, action):
        yield 1, None, action[0] * state[1]

    env = mcrun.model(outcomes=outcomes, actions=[(1, "up"), (-1, "down")], start=[("a", -2)])
    assert mcrun.policy("optimal", env=env)(("a", -2)) == (-1, "down")
    assert "no state" in refusal(mcrun.policy("optimal", env=env), ("b", 1))
    assert mcrun.policy("stick-17", env="blackjack")((16, 10, False)) == "hit"
    assert mcrun.policy(mcrun.solve(env="gym:CliffWalking"))(36) == 0  # up, away from the cliff


@pytest.mark.parametrize("command", [mcrun.solve, mcrun.control])
def test_with_a_horizon_it_needs_the_time(command):
    """Saving pays 3 a step later, so it is best except at the last step."""

    def step(saved, saves, rng):
        return saves, 3 * saved + 1 - saves, False

    def outcomes(saved, saves):
        yield 1, *step(saved, saves, None)[:2]

    env = mcrun.simulator(step, 0, [0, 1])
    if command is mcrun.solve:
        env = mcrun.model(outcomes=outcomes, actions=[0, 1], start=0)
    act = mcrun.policy(command(env=env, horizon=3))
    assert [act(0, time=time) for time in range(3)] == [1, 1, 0]
    assert "`time`" in refusal(act, 0)


def test_a_continuous_observation():
    act = mcrun.policy(lambda seen: int(seen[2] > 0), env="gym:CartPole-v1")
    assert [act([0, 0, angle, 0]) for angle in (-0.1, 0.1)] == [0, 1]


@pytest.mark.parametrize(
    ("actions", "kind"),
    [([1, 2], pl.Int64), ([0.5, 2], pl.Float64), (["1", "2"], pl.String), ([2, "stop"], pl.String)],
)
@pytest.mark.parametrize("out", [None, "out"])
def test_actions_that_are_numbers_come_back_as_numbers(actions, kind, out):
    env = mcrun.simulator(lambda s, a, rng: (s, 1.0, True), 0, actions)
    result = mcrun.control(env=env, episodes=10, out=out)
    assert result.action_values["action"].dtype == kind
    assert result.plot() and result.report("page.html")
    assert mcrun.solve(env="gym:FrozenLake-v1").policy["action"].dtype == pl.Int64


def test_a_plain_tuple_stands_for_a_named_one():
    Stock = namedtuple("Stock", "here coming")
    env = mcrun.simulator(lambda s, a, rng: (s, 0, True), Stock(0, 0), lambda s: [s.here, 9])
    assert mcrun.policy(lambda state: state.here, env=env)((3, 1)) == 3
