"""A user's function gives Python's answer, compiled or not. Python gives the expected values."""

import math
import operator
import random
import string
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import generated_functions
import numba
import numpy as np
import pytest
from helpers import assert_same_tables, in_python, refusal, start

import mcrun
from mcrun.compiling.users import stand_ins

JOBS = [10, 20, 35, 50, 70]
WALLS = [[1, 1], [2, 2]]
SMALL = np.int8(100)
TENTH = np.float32(0.1)
BYTES = np.array([200, 100], np.uint8)
COSTS = {"repair": 5, "replace": 20.5}


class Stock(NamedTuple):
    on_hand: int
    coming: int = 7


class Backward(NamedTuple):
    rank: int

    def __lt__(self, other):
        return self.rank > other.rank


@dataclass
class Settings:
    price: float = 2.5

    def income(self, units):
        return self.price * units


SETTINGS = Settings()


def mixture(first, second, third):
    return first * second - third


def fraction_joins_a_list(x, action):
    costs = [1, 2]
    costs += [(x + 6) / 4]
    return sum(costs)


def fraction_in_whole_numbers(x, action):
    prices = [10, 20]
    prices[0] *= 0.99
    return sum(prices)


def count_in_truth_values(x, action):
    cells = [False] * 2
    cells[0] = x
    return cells[0]


def overlapping_slices(x, action):
    sold = np.array([3.0, 7.0, 12.0, 18.0])
    sold[1:] -= sold[:-1]
    return sold.sum()


def inner_function_writes(x, action):
    load = np.zeros(2)

    def book(room):
        load[room] = 5.0
        fees = [2 * n for n in [1, 2]]
        return fees[0]

    return book(1) + load[1]


def own_except(x, action):
    try:
        return 2**x
    except Exception:
        return 0


def wealth_passes_64_bits(x, action):
    wealth = 1000
    for _ in range(250):
        wealth += wealth * 20 // 100
    return math.log(max(wealth, 1))


def whole_number_held_as_a_float(x, action):
    wealth = 1 if x else 0.5
    for _ in range(40):
        wealth = 3 * wealth + 1
    return wealth % 10


def numpy_truth_values(x, action):
    stock = np.array([3, 1])
    return 1 * ((stock[0] > x) + (stock[1] > x))


def array_of_whole_numbers_or_floats(x, action):
    level = 1 if x > 0 else 0.5
    levels = np.array([level, level])
    levels[0] = 0.75
    return levels[0]


def list_changes_while_reversed(x, action):
    items = [1, 2, 3]
    total = 0
    for item in reversed(items):
        items[0] = x
        total += item
    return total


def latest_of_a_loop(x, action):
    for day in range(5):
        stock = x + day
        if day == 2:
            noted = stock
    return noted


def ruled_out(x, action, limit=None):
    if limit is not None:
        print(min(x, limit))
    return x


def branches(x, action):
    if x < 3:
        pay = 1
    return pay


def shorter_array(x, action):
    stock = np.zeros(3)
    stock += np.ones(2) * x
    return stock[2]


COMPILED = {
    "the length of a slice": lambda x, action: len(JOBS[: x % 5]),
    "a starred tuple": lambda x, action: mixture(*(x, 2.5), x % 3),
    "NumPy's sign": lambda x, action: float(np.sign(x - 1)) + np.floor(x / 4),
    "the truth of a slice": lambda x, action: 1 if JOBS[x + 6 :] else 0,
    "an action as a key": lambda x, action: {"repair": -5, "replace": -20}.get(action, 0),
    "a constant dict": lambda x, action: COSTS[action] + COSTS["replace"],
    "a fraction in a dict of tuples": lambda x, action: {0: (0, 0), 1: (0.3, 2.5)}[x % 2][1],
    "a fraction sought in a set": lambda x, action: 1 * (x / 2 in {0, 1, 2}),
    "the float of a truth value": lambda x, action: float(x > 0 and x < 4),
    "ties": lambda x, action: sorted([(n % 3, n) for n in range(40)], key=lambda j: j[0])[x][1],
    "powers": lambda x, action: 8 * 2**-x + pow(2, -x) + x**2 + 1.1**x,
    "rounding": lambda x, action: round(2.675 + 0 * x, 2) + round(x / 7, 3) + round(x / 2),
    "ten tenths": lambda x, action: 1 * (sum([0.1] * 10) >= 1),
    "a generator": lambda x, action: sum(job for job in JOBS if job > 5 * x),
    "a field's default": lambda x, action: Stock(x).coming,
    "a settings object": lambda x, action: SETTINGS.income(x),
    "a tuple of varying length": lambda x, action: sum((1, 2, 3)[:x]),
    "wealth passes 64 bits": wealth_passes_64_bits,
    "a whole number held as a float": whole_number_held_as_a_float,
    "the latest of a loop": latest_of_a_loop,
    "a branch that is ruled out": ruled_out,
}
# Each comes with some words of the advice.
IN_PYTHON = {
    "a starred tuple and a default": (lambda x, action: Stock(*(x,)).coming, "arguments out"),
    "a fraction joins a list": (fraction_joins_a_list, "Begin with 0.0"),
    "a fraction in whole numbers": (fraction_in_whole_numbers, "Begin with 0.0"),
    "a count in truth values": (count_in_truth_values, "0 for False"),
    "a tuple sought among lists": (lambda x, action: 1 * ((x, x) in WALLS), "isn't compiled for"),
    "overlapping slices": (overlapping_slices, "`.copy()`"),
    "an inner function writes": (inner_function_writes, "Move it out"),
    "its own except": (own_except, "Test with an `if`"),
    "small NumPy numbers": (
        lambda x, action: float(SMALL) * x + float(TENTH * x + 16777216),
        "the class int8",
    ),
    "an array of bytes": (lambda x, action: float(BYTES[1] // 3), "`dtype=float`"),
    "NumPy's truth values": (numpy_truth_values, "Put `int` around it"),
    "an array of either kind": (array_of_whole_numbers_or_floats, "`dtype=float`"),
    "a list changes while reversed": (list_changes_while_reversed, "Loop over its places"),
    "a set's order": (lambda x, action: list({x * 11, 17, 9})[0], "Use a list"),  # noqa: RUF015
    "a type": (lambda x, action: isinstance(1 if x else 2.5, int) + 0, "`isinstance`"),
    "its own order": (lambda x, action: 1 * (Backward(x) < Backward(0)), "class Backward"),
}


def played(reward):
    def step(x, action, rng):
        return x + 1, reward(x, action), x == 6

    env = mcrun.simulator(step=step, start=-6, actions=["repair"])
    return mcrun.predict(env=env, episodes=2, jobs=1)


def pythons(reward):
    return pytest.approx(sum(reward(x, "repair") for x in range(-6, 7)), rel=1e-12)


@pytest.mark.parametrize("case", COMPILED)
@pytest.mark.slow
def test_what_is_compiled_gives_pythons_reward(case):
    result = played(COMPILED[case])
    assert result.summary["compiled"], result.summary["notes"]
    assert start(result) == pythons(COMPILED[case])


@pytest.mark.parametrize("case", IN_PYTHON)
def test_all_else_runs_as_python_and_says_what_to_write(case):
    reward, advice = IN_PYTHON[case]
    result = played(reward)
    assert start(result) == pythons(reward)
    (note,) = result.summary["notes"]
    assert not result.summary["compiled"] and "line " in note and advice in note


@pytest.mark.parametrize(
    ("reward", "error"),
    [
        (branches, "UnboundLocalError"),
        (shorter_array, "ValueError"),
        (lambda x, action: max(0, math.sqrt(x)), "ValueError"),
        (lambda x, action: max(0, x**0.5), "TypeError"),
        (lambda x, action: len(list(range((x + 7) / 2))), "TypeError"),
        (lambda x, action: 1 * (int(120 / x if x else math.inf) < 3), "OverflowError"),
        (lambda x, action: [1 / x, 2][1], "ZeroDivisionError"),
    ],
)
def test_the_exception_is_pythons(reward, error):
    with pytest.raises(mcrun.SimulatorError, match=error):
        played(reward)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_generated_functions_agree_with_python(seed):
    counts = Counter()
    for own in range(9 * seed, 9 * seed + 9):
        assert not generated_functions.try_one(own, counts)
    assert counts["calls answered"]


def test_all_obstacles_are_named_at_once():
    def step(state, action, rng):
        label = str(state)
        seen = [0] * 3
        seen[0] = 0.5
        return state, len(label) + random.gauss(0, 1), True

    def begin(rng):
        return Settings().price

    (note,) = mcrun.predict(env=mcrun.simulator(step, begin, [0]), episodes=2).summary["notes"]
    line = step.__code__.co_firstlineno
    assert f"line {line + 1}: text can only be compared" in note
    assert f"line {line + 3}: it would round" in note
    assert f"line {line + 4}: this generator isn't compiled" in note
    assert f"line {line + 7}: the class Settings isn't compiled. Use a NamedTuple" in note


def test_a_constant_of_an_installed_module_is_read_anew(monkeypatch):
    env = mcrun.simulator(step=lambda s, a, rng: (s, string.PRICE, True), start=0, actions=[0])
    for price in (1.0, 2.0):
        monkeypatch.setattr(string, "PRICE", price, raising=False)
        result = mcrun.predict(env=env, episodes=50)
        assert (start(result), result.summary["compiled"]) == (price, True)


def test_frequent_hand_overs_end_in_python():
    env = mcrun.simulator(lambda s, a, rng: (s, 3**40 % 7 + 3 ** (40 + s) % 7, True), 0, [0])
    result = mcrun.predict(env=env, episodes=5000)
    assert start(result) == 2 * (3**40 % 7) and not result.summary["compiled"]
    assert "often does what only Python can" in result.summary["notes"][-1]


def test_a_state_that_outgrows_a_word_is_pythons():
    env = mcrun.simulator(lambda s, a, rng: (3 * s, s % 7, s > 10**30), 1, [0], observe=lambda s: 0)
    assert start(mcrun.predict(env=env, episodes=2)) == sum(3**n % 7 for n in range(64))


@pytest.fixture
def wrong_maximum(monkeypatch):
    """A fault in the compiler, which only the witness can catch."""
    monkeypatch.setitem(stand_ins.WITH_TWO_ARGUMENTS, max, stand_ins.lesser)


def test_the_witness_catches_a_wrong_simulator_and_a_wrong_policy(wrong_maximum):
    env = mcrun.simulator(lambda s, a, rng: (s + 1, max(s, 500), s == 999), 0, [0])
    for _ in range(2):  # the second run is past the witness's first calls
        result = mcrun.predict(env=env, episodes=3)
        assert start(result) == sum(max(s, 500) for s in range(1000))
        assert "gave another answer than in Python" in result.summary["notes"][0]

    env = mcrun.simulator(lambda s, a, rng: (s, a, True), 0, [0, 1])
    result = mcrun.compare(env=env, policy=lambda s: max(s, 1), episodes=100)
    assert result.estimates["value"][0] == 1 and not result.summary["compiled"]


def test_the_witness_catches_a_wrong_rule(wrong_maximum):
    def highest(episode, V):
        for step in episode:
            V[step.state] = max(V[step.state], episode[-1].reward)

    result = mcrun.predict(env="random-walk", algo=highest, episodes=200)
    assert result.values["value"].to_list() == [1] * 5
    assert "gave another answer than in Python" in result.summary["notes"][0]


def returns_in_a_list(episode, V):
    returns = [0] * len(episode)
    G = 0.0
    for t in reversed(range(len(episode))):
        G = 0.9 * G + episode[t].reward
        returns[t] = G
    for t in range(len(episode)):
        V[episode[t].state] += 0.01 * (returns[t] - V[episode[t].state])


def tosses_coins(step, V):
    if random.random() < 0.5 and np.random.random() < 0.5:
        V[step.state] += 0.1 * (step.reward + V[step.next_state] - V[step.state])


def divides_by_zero(episode, V, N):
    for step in episode:
        V[step.state] = min(1 / N[step.state], 3.0)


def asks_for_identity(step, V):
    if step.done is True:
        V[step.state] += 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "is_compiled"),
    [
        (returns_in_a_list, False),
        (tosses_coins, True),
        (divides_by_zero, False),
        (asks_for_identity, False),
    ],
)
def test_a_rule_gives_pythons_tables(rule, is_compiled):
    keys = {"env": "random-walk", "episodes": 300, "runs": 2, "jobs": 1}
    result = mcrun.predict(algo=rule, **keys)
    assert_same_tables(result, mcrun.predict(algo=in_python(rule), **keys))
    assert result.values["value"].max() > 0
    assert is_compiled == (not result.summary["notes"])


def test_a_rule_that_inverts_a_truth_value_is_refused():
    def rule(step, V):
        V[step.state] = step.reward + V[step.next_state] * ~step.done

    assert "Write `not`" in refusal(mcrun.predict, algo=rule)


@pytest.mark.slow
def test_numba_is_as_it_was_for_a_users_own_code():
    played(COMPILED["a tuple of varying length"])
    with pytest.raises(numba.TypingError):
        numba.njit(lambda items, stop: operator.getitem(items, slice(stop)))((1, 2, 3), 2)


@pytest.mark.slow
def test_a_policy_gets_a_logs_truth_values_as_the_simulator_has_them():
    env = mcrun.simulator(lambda s, a, rng: (None, a, True), (0, True), [0, 1])
    log = mcrun.sample(env=env, episodes=100).episodes
    result = mcrun.evaluate(log, env=env, policy=lambda s: int(s[1] is True))
    assert result.estimates.filter(policy="function", estimator="weighted")["value"][0] == 1
