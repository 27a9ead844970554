"""`fitted-model` where states have no bound. Exact answers are from value iteration, here."""

from typing import NamedTuple

import numpy as np
import pytest
from helpers import refusal

import mcrun

pytestmark = pytest.mark.slow


def wearing(state, mends, rng):
    day, wear = state
    if mends:
        return (day + 1, 0), -5.0, False
    return (day + 1, min(wear + (rng.random() < 0.3), 9)), -1.0 * wear, False


def wearing_optimum():
    wear, V = np.arange(10), np.zeros(10)
    for _ in range(1000):
        worn = 0.7 * V + 0.3 * V[np.minimum(wear + 1, 9)]
        V = np.maximum(-5 + 0.95 * V[0], -wear + 0.95 * worn)
    return V[0]


def ferry(waiting, hurries, rng):
    """Most steps bring a passenger, and a ferry takes ten."""
    reward = -waiting - 8.0 * hurries
    if rng.random() < (0.2 if hurries else 0.12):
        return max(waiting - 10, 0), reward, False
    return waiting + 1, reward, False


def ferry_optimum():
    n, V = np.arange(600), np.zeros(600)
    for _ in range(5000):
        down, up = V[np.maximum(n - 10, 0)], V[np.minimum(n + 1, 599)]
        best = np.maximum(-n + 0.12 * down + 0.88 * up, -n - 8 + 0.2 * down + 0.8 * up)
        rate, V = (best - V)[0], (best + V) / 2
    return rate


def streak(wins, is_bold, rng):
    return wins + 1, 0.2 * wins if is_bold else 1.0, rng.random() < (0.2 if is_bold else 0.1)


def streak_optimum():
    value = 0
    for wins in range(1000, -1, -1):
        value = max(0.2 * wins + 0.8 * value, 1 + 0.9 * value)
    return value


def fork(day, works, rng):
    """To stop at once pays 3. To work for ever pays a half each day."""
    if day == 0 and not works:
        return None, 3.0, True
    return day + 1, rng.random() * works, False


@pytest.mark.parametrize(
    ("step", "start", "keys", "optimum"),
    [
        (wearing, (0, 0), {"gamma": 0.95}, wearing_optimum),
        (ferry, 0, {"per": "step"}, ferry_optimum),
        (streak, 0, {}, streak_optimum),
        (fork, 0, {"gamma": 0.95}, lambda: 0.5 / 0.05),
    ],
)
def test_a_system_that_mostly_moves_on_to_new_states_is_solved(step, start, keys, optimum):
    summary = mcrun.control(env=mcrun.simulator(step, start, [0, 1]), **keys).summary
    value = summary["policy_value"]
    assert value["estimate"] == pytest.approx(optimum(), abs=4 * value["stderr"])
    assert summary["start_value"]["estimate"] == pytest.approx(optimum(), rel=0.01)
    assert not summary["warnings"]


class Event(NamedTuple):
    reward: float
    minutes: float


def routing(arrivals):
    """A customer is sent to a server of rate 2, or to one of rate 0.7."""

    def step(state, to_slow, rng):
        fast, slow = state
        rate = arrivals + 2.0 * (fast > 0) + 0.7 * (slow > 0)
        minutes = rng.exponential(1 / rate)
        event = Event(-(fast + slow) * minutes, minutes)
        u = rng.random() * rate
        if u < arrivals:
            return (fast + 1 - to_slow, slow + to_slow), event, False
        if u < arrivals + 2.0 * (fast > 0):
            return (fast - 1, slow), event, False
        return (fast, slow - 1), event, False

    return mcrun.simulator(step, (0, 0), [0, 1])


def shorter(state):
    return int(state[0] > state[1])


def routing_values(arrivals, size=60):
    """Returns the relative values. An idle server's events change nothing."""
    waiting, V = np.add(*np.mgrid[:size, :size]), np.zeros((size, size))
    for _ in range(8000):
        padded = np.pad(V, 1, "edge")
        joining = np.maximum(padded[2:, 1:-1], padded[1:-1, 2:])
        served = 2 * padded[:-2, 1:-1] + 0.7 * padded[1:-1, :-2]
        V = (arrivals * joining + served - waiting) / (arrivals + 2.7)
        V -= V[0, 0]
    return V


def test_two_queues_have_true_gains_and_a_table_beyond_all_walks():
    result = mcrun.control(env=routing(2.0), policy=shorter, per="minutes", runs=6)
    V = routing_values(2.0)
    for fast, slow in [(2, 1), (3, 2)]:
        gains = result.departures.filter(state_0=fast, state_1=slow, action=0)["gain_per_visit"]
        exact = (V[fast + 1, slow] - V[fast, slow + 1]) * 2 / 4.7
        assert len(gains) == 6 and gains.std() < exact / 5
        assert gains.mean() == pytest.approx(exact, abs=4 * gains.std() / 6**0.5)
    # Each further customer is about 2 / 2.7 times as likely, so 60 come once in 10**8 steps.
    states = set(result.policy.filter(seed=0).select("state_0", "state_1").rows())
    assert all((fast, 60 - fast) in states for fast in range(61))
    assert not result.summary["warnings"]


def test_a_queue_that_is_nearly_full_asks_for_a_rule_to_fall_back_on():
    result = mcrun.control(env=routing(2.6), per="minutes", episodes=40_000)
    assert any("fall back" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize(
    ("env", "per"), [(routing(3.0), "minutes"), (mcrun.simulator(wearing, (0, 0), [0, 1]), "step")]
)
def test_a_system_that_never_comes_back_has_no_long_run(env, per):
    assert "still moving on to new states" in refusal(mcrun.control, env=env, per=per)


def test_a_value_without_an_interval_says_why():
    env = mcrun.simulator(lambda s, a, rng: (s, (1 - rng.random()) ** -2.0, True), 0, [0])
    summary = mcrun.control(env=env, episodes=1000).summary
    assert summary["policy_value"]["ci_low"] is None
    assert any("a few huge returns" in warning for warning in summary["warnings"])
