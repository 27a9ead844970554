"""Simulators of plain functions: the same numbers compiled or not, and errors that say where."""

import random
import signal
from collections import namedtuple
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import polars as pl
import pytest
from helpers import (
    assert_same_tables,
    by_label,
    cli,
    in_python,
    refusal,
    spawn,
    start,
    summary_of,
    wait_for,
    write,
)

import mcrun
from mcrun.methods import METHODS
from mcrun.worlds.compiled_generator import SAMPLERS, rng_at
from mcrun.worlds.generator import BitGenerator


class Climber(NamedTuple):
    height: int
    tired: bool


def moves(state):
    return ["rest", "climb", "leap"] if not state.tired else ["rest", "climb"]


def outcomes(state, action):
    if action == "rest":
        yield 0.5, None, state.height
        yield 0.5, state._replace(tired=False), -0.25
    else:
        gain, risk = (2, 0.4) if action == "leap" else (1, 0.1)
        yield risk, None, -1
        after = Climber(state.height + gain, action == "leap")
        yield 1 - risk, after if after.height < 4 else None, 4 * (after.height >= 4)


def climb(state, action, rng):
    u = rng.random()
    if action == "rest":
        return state._replace(tired=False), state.height if u < 0.5 else -0.25, u < 0.5
    gain, risk = (2, 0.4) if action == "leap" else (1, 0.1)
    if u < risk:
        return None, -1, True
    after = Climber(state.height + gain, action == "leap")
    return after, 4 * (after.height >= 4), after.height >= 4


def begin(rng):
    return Climber(rng.integers(2), False)


def careful(state):
    return {"climb": 0.7, "rest": 0.3} if state.height < 3 else "climb"


CLIMB = mcrun.simulator(step=climb, start=begin, actions=moves)
SLOWLY = mcrun.simulator(step=in_python(climb), start=begin, actions=moves)
TABLE = mcrun.model(outcomes=outcomes, actions=moves, start=[Climber(0, False), Climber(1, False)])
PLAYED = [method.name for method in METHODS["control"] if not method.is_fitted]


@cache
def exact(**keys):
    return mcrun.solve(env=TABLE, gamma=0.9, **keys)


@pytest.mark.parametrize("algo", [method.name for method in METHODS["predict"]])
def test_a_function_and_its_table_agree_in_prediction(algo):
    keys = {"algo": algo, "policy": careful, "gamma": 0.9}
    keys |= {"step_size": 0.001} if algo == "td0" else {}
    result, truth = mcrun.predict(env=CLIMB, episodes=200_000, **keys), exact(policy=careful)
    assert result.summary["compiled"] is True
    for name in ("values", "action_values")[: 1 + (algo != "td0")]:
        errors, expected = by_label(result[name], "stderr"), by_label(truth[name])
        estimates = {key: v for key, v in by_label(result[name]).items() if v is not None}
        assert len(estimates) >= 4
        for key, value in estimates.items():
            # A constant step leaves sqrt(step / 2) of the deviation, which is under 2.
            assert abs(value - expected[key]) <= 4.5 * (errors[key] or 2 * 0.0005**0.5), key
    keys["episodes"] = 3000
    assert_same_tables(mcrun.predict(env=CLIMB, **keys), mcrun.predict(env=SLOWLY, **keys))


@pytest.mark.parametrize("algo", PLAYED)
def test_a_function_and_its_table_agree_in_control(algo):
    keys = {"algo": algo, "gamma": 0.9}
    keys |= {"step_size": 0.005} if algo in ("sarsa", "expected-sarsa", "q-learning") else {}
    result = mcrun.control(env=CLIMB, episodes=200_000, **keys)
    worth = start(mcrun.solve(env=TABLE, gamma=0.9, policy=result.policy), "exact")
    measured = result.summary["policy_value"]
    assert abs(measured["estimate"] - worth) < 4 * measured["stderr"]
    assert worth > 0.98 * start(exact(), "exact")
    keys["episodes"] = 2000
    slowly = mcrun.control(env=SLOWLY, **keys)
    assert_same_tables(mcrun.control(env=CLIMB, **keys), slowly)
    assert slowly.summary["compiled"] is False


def wander(state, action, rng):
    here = (state[0] + action + rng.integers(-9, 10), rng.poisson(40.0))
    return here, rng.normal(here[0] / 50, 1), rng.random() < 0.1


WANDER = mcrun.simulator(step=wander, start=(0, 0), actions=[-1, 1])


@pytest.mark.parametrize(
    "keys",
    [{}, {"algo": "offpolicy-weighted", "policy": {"base": "always:1", "epsilon": 0.8}}],
    ids=["on-policy", "off-policy"],
)
@pytest.mark.slow
def test_any_number_of_cores_and_checkpoints_gives_the_same_tables(keys):
    one = mcrun.predict(env=WANDER, episodes=100_000, jobs=1, **keys)
    assert one.values.height > 5000
    assert_same_tables(one, mcrun.predict(env=WANDER, episodes=100_000, jobs=3, **keys))
    assert one.values.equals(
        mcrun.predict(env=WANDER, episodes=100_000, checkpoints=1, **keys).values
    )


@pytest.mark.slow
def test_so_do_processes_where_it_runs_as_python():
    slowly = mcrun.simulator(step=in_python(wander), start=(0, 0), actions=[-1, 1])
    keys = {"episodes": 70_000, "jobs": 2}
    assert_same_tables(mcrun.predict(env=WANDER, **keys), mcrun.predict(env=slowly, **keys))


def test_a_users_rule_gets_arrays_that_grow():
    def first_visit(episode, V, N, gamma):
        G = 0.0
        for step in reversed(episode):
            G = gamma * G + step.reward
            if step.first_state_visit:
                N[step.state] += 1
                V[step.state] += (G - V[step.state]) / N[step.state]

    ours, theirs = (mcrun.predict(env=WANDER, episodes=5000, algo=a) for a in (None, first_visit))
    assert ours.values.height > 2000
    np.testing.assert_allclose(theirs.values["value"], ours.values["value"], atol=1e-9)


def test_a_log_of_it_gives_what_prediction_does():
    keys = {"env": CLIMB, "episodes": 20_000, "seed": 4}
    log = mcrun.sample(**keys, out="log").episodes
    assert log.columns[:5] == ["episode", "step", "height", "tired", "action"]
    returns = log.group_by("episode").agg(pl.col("reward").sum())["reward"]
    assert returns.mean() == pytest.approx(start(mcrun.predict(**keys)))
    scored = mcrun.evaluate("log/episodes.csv", env=CLIMB, policy=careful).estimates
    best = scored.filter(policy="careful", estimator="doubly-robust").row(0, named=True)
    truth = start(mcrun.solve(env=TABLE, policy=careful), "exact")
    assert abs(best["value"] - truth) < 4 * best["stderr"]


@pytest.mark.parametrize(
    "keys", [{"horizon": 3}, {"start": {"height": 2, "tired": 1}}, {"horizon": 2, "algo": "es"}]
)
def test_a_horizon_and_a_start_mean_what_they_do_in_a_model(keys):
    result = mcrun.predict(env=CLIMB, policy=careful, episodes=100_000, **keys)
    problem = {key: value for key, value in keys.items() if key != "algo"}
    truth = by_label(mcrun.solve(env=TABLE, policy=careful, **problem).values)
    errors = by_label(result.values, "stderr")
    for state, value in by_label(result.values).items():
        assert abs(value - truth[state]) <= 4.5 * errors[state]
    keys = {**keys, "policy": careful, "episodes": 1000}
    assert_same_tables(mcrun.predict(env=CLIMB, **keys), mcrun.predict(env=SLOWLY, **keys))


def test_a_long_horizon_costs_only_what_is_visited():
    result = mcrun.control(env=CLIMB, horizon=1_000_000, episodes=1000, algo="onpolicy")
    assert result.values.height < 200 and result.values.columns[1:4] == ["height", "tired", "time"]


DRAWS = [
    *("random()", "random(3)", "uniform(2, 5)", "uniform(high=3.0)", "integers(13)"),
    *("integers(1, 6, endpoint=True)", "integers(1, 7, size=2)", "integers(5, 6)"),
    *("integers(2**40)", "integers(3 * 2**30)", "choice(5)", "choice(range(2, 9))"),
    *("choice([1.5, 2.0], p=[0.3, 0.7])", "choice(6, 3, replace=False)", "choice(('a', 'b'))"),
    *("choice(3, size=4, p=(0.2, 0.3, 0.5))", "normal(1, 2)", "standard_normal()", "lognormal()"),
    *("exponential(3)", "poisson(5)", "poisson(0)", "poisson(lam=50.0)", "poisson(0.3, 2)"),
    *("binomial(10, 0.3)", "binomial(1000, 0.7)", "geometric(0.2)", "gamma(2.0, 3)", "beta(1, 2)"),
    *("weibull(2)", "triangular(0, 1, 3)", "negative_binomial(3, 0.4)", "permutation(6)"),
]


@pytest.mark.slow
def test_compiled_draws_are_numpys_own():
    assert set(SAMPLERS) <= {draw.partition("(")[0] for draw in DRAWS}
    bits = BitGenerator()
    for draw in DRAWS:
        compiled, rng = (
            numba.njit(eval(f"lambda at: rng_at(at).{draw}", {"rng_at": rng_at})),
            bits.generator(),
        )
        bits.luck.counter = 7
        ours = [compiled(bits.address) for _ in range(300)]
        bits.luck.counter = 7
        assert np.array_equal(ours, [eval(f"rng.{draw}", {"rng": rng}) for _ in range(300)]), draw


Pair = namedtuple("Pair", "add place")  # as methods of ours are called
Gain = namedtuple("Gain", "profit sold")
PRICES = [1.0, 2.5, 4.0]


def sliced(board, cell, rng):
    after = board[:cell] + (1,) + board[cell + 1 :]  # noqa: RUF005
    return after, after.count(1), all([mark == 1 for mark in after]) or rng.random() < 0.3  # noqa: C419


COMPILED = {
    "a whole start that leads to fractions": (
        lambda s, a, rng: (s + a / 2, s, rng.random() < 0.4),
        0,
        [0, 1],
    ),
    "fields, and a list": (
        lambda s, a, rng: (Pair(s.add + 1, a), PRICES[s.place], s.add > 2),
        Pair(0, 0),
        range(3),
    ),
    "sums of truth values": (
        lambda s, a, rng: (s, (rng.integers(2) == 1) + (rng.choice([0, 1]) == 1), True),
        0,
        [0],
    ),
    "slices": (sliced, (0, 0, 0), range(3)),
    "nested tuples": (
        lambda s, a, rng: ((s[0] + 1, (s[1][1], a[0] - a[1])), s[1][0], s[0] == 3),
        (0, (0, 0)),
        [(0, 1), (2, 0)],
    ),
    "a reward with fields": (
        lambda s, a, rng: (s, Gain(a * rng.random(), a), 1),
        0,
        [0.5, 2],
    ),
    "a sampler's edge, which only NumPy knows": (
        lambda s, a, rng: (s + 1, rng.normal(1, a), s == 2),
        0,
        [0, 1],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", COMPILED)
def test_what_is_compiled(case):
    step, first, actions = COMPILED[case]
    fast, slow = (
        mcrun.predict(env=mcrun.simulator(step=f, start=first, actions=actions), episodes=500)
        for f in (step, in_python(step))
    )
    assert fast.summary["compiled"] and not slow.summary["compiled"], fast.summary["notes"]
    assert_same_tables(fast, slow)


@dataclass(frozen=True)
class Room:
    name: str
    keys: frozenset


UNCOMPILED = {
    "text": (lambda s, a, rng: (s + a, 1, len(s) == 2), "", ["c", "r"], 7),
    "blanks": (lambda s, a, rng: (s + a, 1, len(s) == 3), " ", [" ", "x"], 7),
    "an object": (
        lambda s, a, rng: (Room(s.name + a, s.keys | {a}), 1, len(s.name) == 6),
        Room("hall", frozenset()),
        ["x", "y"],
        7,
    ),
    "a tuple that grows": (lambda s, a, rng: ((*s, a), 1, len(s) == 3), (5,), [0, 1], 7),
    "a tuple that shrinks, as only play shows": (
        lambda s, a, rng: (s[:a] + s[a + 1 :], 1, len(s) == 1),
        (4, 5, 6),
        lambda s: range(len(s)),
        7,
    ),
    "an action of another kind, as only play shows": (
        lambda s, a, rng: (s + 1, 1 + 0 * a, s == 2),
        0,
        lambda s: [1, 2] if s == 0 else [0.5],
        3,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", UNCOMPILED)
def test_what_runs_as_python(case):
    step, first, actions, states = UNCOMPILED[case]
    env = mcrun.simulator(step=step, start=first, actions=actions)
    result = mcrun.predict(env=env, episodes=200)
    assert result.summary["compiled"] is False and "plain Python" in result.summary["notes"][0]
    assert (result.values.height, start(result)) == (states, 3)
    again = mcrun.predict(env=env, episodes=200, policy=mcrun.control(env=env, episodes=500).policy)
    assert start(again) == 3


def test_global_generators_are_seeded_too():
    def step(state, action, rng):
        return state, random.random() + np.random.random(), True

    env = mcrun.simulator(step=step, start=0, actions=["go"])
    one, again, other = (mcrun.predict(env=env, episodes=3000, seed=seed) for seed in (1, 1, 2))
    assert "only from `rng`" in one.summary["notes"][0]
    assert start(one) == start(again) != start(other)


SCRIPT = """
import mcrun
PRICES = (1.0, 2.0, 3.0)

def price(day):
    return {price}

def step(day, action, rng):
    return {returned}

env = mcrun.simulator(step=step, start=0, actions=["wait"])
"""


def script(price="1.0", returned="day + 1, price(day), day == 5"):
    return write("sim.py", SCRIPT.format(price=price, returned=returned)) + ":env"


def test_the_note_gives_the_line_that_numba_cant_compile():
    summary = summary_of("predict", "--env", script("float(str(day))"), "--episodes", 50)
    assert summary["compiled"] is False and summary["start_value"]["estimate"] == 15
    assert "sim.py runs as plain Python" in summary["notes"][0] and "line 6" in summary["notes"][0]
    assert summary_of("predict", "--episodes", 50)["compiled"] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("price", "error"),
    [("PRICES[day]", "IndexError"), ("1 / (day - 4)", "ZeroDivisionError")],
)
def test_an_exception_shows_the_users_line(price, error):
    shown = cli("control", "--env", script(price), status=1).stderr
    assert f"line 6, in price\n    return {price}" in shown and error in shown


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("day + 1, 1.0", "It must return the next state, the reward, and whether"),
        ("day + 1, day == 5, 2.0", "it is True or False"),
        ("day + 1, day == 5, 1", "it is True or False"),
        ("day + 1, 1.0, 2 * day", "step(1, 'wait', rng) returned (2, 1.0, 2)"),
        ("day + 1, (1.0 if day < 3 else 1e400 - 1e400), False", "returned (4, nan, False)"),
        ("day + 1, 'win', True", "The second is the reward"),
        ("(day + 1.0 if day < 3 else 1e400 - 1e400), 0.0, False", "NaN can't be in a state"),
        ("(day + 1 if day < 3 else None), 0.0, False", "None only where the episode has ended"),
        ("[day], 0.0, False", "[0] can't be a state"),
    ],
)
def test_a_wrong_answer_is_refused(returned, cause):
    assert cause in refusal(mcrun.predict, env=script(returned=returned), episodes=10)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"step": lambda state, action: 0}, "must be a function step(state, action, rng)"),
        ({"start": lambda: 0}, "must be a function start(rng)"),
        ({"actions": 3}, "Give a list or a range"),
        ({"actions": []}, "empty"),
        ({"actions": [1, "1"]}, "Each must be another"),
    ],
)
def test_wrong_arguments_are_refused_at_once(keys, cause):
    assert cause in refusal(mcrun.simulator, **{"step": climb, "start": 0, "actions": [0]} | keys)


def test_other_refusals():
    assert "outcomes" in refusal(mcrun.solve, env=CLIMB)
    lacking = refusal(mcrun.predict, env=CLIMB, policy=lambda state: "leap")
    assert "tired 1), function takes the action 'leap', which that state lacks" in lacking
    assert "no numbers before" in refusal(mcrun.predict, env=CLIMB, policy=np.zeros(5, int))
    assert "`observe`" in refusal(mcrun.predict, env=CLIMB, bins=[[0, 1, 2]])
    stuck = mcrun.simulator(step=climb, start=begin, actions=lambda s: ["climb"] * (s.height < 2))
    assert "let `step` end the episode there" in refusal(mcrun.control, env=stuck)
    never = refusal(mcrun.predict, env=CLIMB, algo="offpolicy-weighted", behavior="always:climb")
    assert "it never takes action 'rest'" in never


def peek(state, action, rng):
    return state, 1.0 if action == state else 0.0, True


def toss(rng):
    return rng.integers(2)


@pytest.mark.slow
@pytest.mark.parametrize("step", [peek, in_python(peek)], ids=["compiled", "python"])
def test_what_observe_hides_stays_hidden(step):
    keys = {"step": step, "start": toss, "observe": lambda coin: 0}
    env = mcrun.simulator(**keys, actions=[0, 1])
    result = mcrun.control(env=env, episodes=20_000)
    assert result.values.height == 1
    assert result.action_values["value"].to_list() == pytest.approx([0.5, 0.5], abs=0.08)
    assert "Remove `observe`" in refusal(mcrun.control, env=env, algo="exploring-starts")
    telling = mcrun.simulator(**keys, actions=lambda coin: [0, 1 + coin])
    assert "Let `observe` show all" in refusal(mcrun.predict, env=telling)


ENDLESS = """
import pathlib, mcrun
def step(state, action, rng):
    return (state + 1) % 50, rng.random(), state == 49
def policy(state):
    pathlib.Path("begun").touch()
    return 0
env = mcrun.simulator(step=step, start=0, actions=[0, 1])
"""


@pytest.mark.parametrize("command", ["predict", "control"])
@pytest.mark.slow
def test_ctrl_c_keeps_what_was_learned(command):
    write("sim.py", ENDLESS)
    mcrun.api.__dict__[command](env="sim.py:env", episodes=2000)  # compiles our own kernels
    flags = ["--policy=sim.py:policy", "--episodes=1e12", "--out=out"]
    process = spawn(command, "--env=sim.py:env", *flags)
    wait_for(Path("begun").exists)
    with pytest.raises(Exception, match="timed out"):
        process.wait(3)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    result = mcrun.load("out")
    assert not result.summary["complete"] and result.values.height == 50
    assert result.values["value"][0] == pytest.approx(25, abs=1)


@pytest.mark.slow
def test_a_sweep_of_parameters_with_labels():
    source = (Path(__file__).parents[1] / "configs/examples/lost_sales.py").read_text()
    write("shop.py", source)
    lists = "{policy.level: [14, 19], env: [{name: shop.py:shop, mean: 4, label: quiet}]}"
    flags = ["--policy=shop.py:order_up_to", "--gamma=0.9", "--episodes=300", "--runs=2"]
    ranking = summary_of("sweep", *flags, "--sweep", lists)["ranking"]
    assert [(row["policy.level"], row["env"]) for row in ranking] == [(14, "quiet"), (19, "quiet")]
    alone = mcrun.predict(
        env={"name": "shop.py:shop", "mean": 4},
        policy={"name": "shop.py:order_up_to", "level": 14},
        gamma=0.9,
        episodes=300,
        runs=2,
    )
    assert ranking[0]["mean"] == pytest.approx(start(alone))
