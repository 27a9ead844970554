"""Code that Numba alone would get wrong. The expected values are Python's own."""

import math

import numpy as np
import pytest
from helpers import refusal

import mcrun

BYTES = np.array([200, 100], np.uint8)


def fractions_in_whole_numbers(s):
    prices = [10, 20]
    prices[0] *= 0.99
    return sum(prices)


def counts_in_truth_values(s):
    cells = [False] * 2
    cells[0] = s
    return cells[0]


def ties(s):
    return sorted([(i % s, i) for i in range(40)], key=lambda job: job[0])[1][1]


def sets(s):
    return list({s * 11, 17, 9})[0]  # noqa: RUF015


def powers(s):
    return 8 * 2**-s + pow(2, -s) + s**2 + 1.1**s


def rounding(s):
    return round(2.675 + 0 * s, 2) + round(s / 7, 3) + round(s / 2)


def branches(s):
    if s == 1:
        pay = 1
    elif s == 3:
        pay = 2
    return pay + math.sqrt(s) + len({s, 1})


def value(f, start=3, **keys):
    def step(state, action, rng):
        return state, f(state), True

    env = mcrun.simulator(step=step, start=start, actions=[0])
    return mcrun.predict(env=env, policy="uniform", episodes=2, **keys).summary


@pytest.mark.parametrize(
    ("f", "compiled"),
    [
        *((f, False) for f in (fractions_in_whole_numbers, counts_in_truth_values, ties, sets)),
        (lambda s: isinstance(1 if s else 2.5, int) + 0, False),
        (lambda s: float(BYTES[1] // s), False),
        *((f, True) for f in (powers, rounding, branches)),
    ],
)
@pytest.mark.slow
def test_the_reward_is_pythons(f, compiled):
    summary = value(f)
    assert (summary["start_value"]["estimate"], summary["compiled"]) == (f(3), compiled), summary[
        "notes"
    ]
    assert compiled or "line " in " ".join(summary["notes"]), summary["notes"]


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (branches, "UnboundLocalError"),
        (lambda s: max(0, math.sqrt(-s)), "ValueError"),
        (lambda s: max(-5, math.log(s - 2)), "ValueError"),
        (lambda s: max(0, (-s) ** 0.5), "TypeError"),
    ],
)
def test_the_exception_is_pythons(f, error):
    with pytest.raises(mcrun.SimulatorError, match=error):
        value(f, start=2)


def test_an_object_that_equals_only_itself_is_no_state():
    class Player:
        pass

    env = mcrun.simulator(lambda s, a, rng: (Player(), 1, False), Player(), [0])
    assert "equals nothing but itself" in refusal(mcrun.predict, env=env, gamma=0.5)


def test_later_steps_that_look_like_the_start_are_no_starts():
    env = mcrun.simulator(lambda t, a, rng: (t + 1, 1, t == 9), 0, [0], observe=lambda t: 0)
    result = mcrun.predict(env=env, algo="every-visit", episodes=10)
    assert (result.summary["start_value"]["estimate"], result.values["value"][0]) == (10, 5.5)


def test_a_policy_gets_a_logs_truth_values_as_the_simulator_has_them():
    env = mcrun.simulator(lambda s, a, rng: (None, a, True), (0, True), [0, 1])
    log = mcrun.sample(env=env, episodes=100).episodes
    result = mcrun.evaluate(log, env=env, policy=lambda s: int(s[1] is True))
    assert result.estimates.filter(policy="function", estimator="weighted")["value"][0] == 1
