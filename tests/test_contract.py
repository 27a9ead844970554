"""Simulators and policies that keep something between calls. Each answer is worked out by hand."""

import itertools
import random
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import refusal, start, write

import mcrun


class Machine:
    def __init__(self):
        self.wear = 0


def work(machine, hard, rng):
    made = 10 - machine.wear if hard else 6
    machine.wear = min(machine.wear + hard, 9)
    return machine, made, False


ONE_MACHINE = Machine()


@pytest.mark.slow
@pytest.mark.parametrize("first", [ONE_MACHINE, lambda rng: ONE_MACHINE, lambda rng: Machine()])
def test_a_start_that_step_changes_begins_anew(first):
    env = mcrun.simulator(work, first, [0, 1], observe=lambda machine: machine.wear)
    result = mcrun.compare(env=env, policy=["always:0", "always:1"], horizon=3, episodes=100)
    assert result.estimates["value"].to_list() == [6 + 6 + 6, 10 + 9 + 8]
    assert ONE_MACHINE.wear == 0


def test_rollout_goes_back_to_an_object():
    class Tank:
        def __init__(self, rng):
            self.fuel, self.day, self.rng = 1, 0, rng

    def step(tank, sell, rng):
        sold = min(sell, tank.fuel)
        price = 5 if tank.day == 1 else 1
        tank.fuel -= sold
        tank.day += 1
        return tank, sold * price * tank.rng.uniform(0.5, 1.5), tank.day >= 3

    env = mcrun.simulator(step, Tank, [0, 1], observe=lambda tank: (tank.fuel, tank.day))
    worth = mcrun.control(env=env, episodes=4000, test_episodes=1000).summary["policy_value"]
    assert abs(worth["estimate"] - 5) < 4 * worth["stderr"]


@pytest.mark.parametrize("algo", ["rollout", "exploring-starts"])
def test_a_state_that_has_a_hash_may_change_too(algo):
    @dataclass(unsafe_hash=True)
    class Count:
        steps: int = 0

    def step(count, action, rng):
        count.steps += 1
        return count, float(action == count.steps % 2), count.steps == 4

    result = mcrun.control(env=mcrun.simulator(step, Count(), [0, 1]), algo=algo, episodes=500)
    assert (result.values.height, result.summary["policy_value"]["estimate"]) == (4, 4)


def test_a_state_may_point_to_what_step_knows_by_identity():
    class Town:
        def __init__(self, toll):
            self.toll = toll

    home, away = Town(1), Town(2)
    roads = {home: away, away: home}

    def step(trip, action, rng):
        trip.append(roads[trip[-1]])
        return trip, trip[-1].toll, len(trip) == 4

    assert start(mcrun.predict(env=mcrun.simulator(step, [home], [0], len), episodes=5)) == 5


def test_a_state_may_be_a_set_whose_copy_has_another_order():
    def draw(cards, action, rng):
        card = list(cards)[rng.integers(len(cards))]
        cards.remove(card)
        return cards, card, not cards

    env = mcrun.simulator(draw, set(range(0, 400, 8)), [0], observe=len)
    assert start(mcrun.predict(env=env, episodes=20)) == sum(range(0, 400, 8))


def test_a_state_that_cant_be_copied_is_played_as_it_is():
    def step(state, action, rng):
        return (state[0] + 1, state[1]), 1, state[0] == 2

    env = mcrun.simulator(step, lambda rng: (0, threading.Lock()), [0], observe=lambda s: s[0])
    assert start(mcrun.predict(env=env, episodes=5)) == 3


def with_a_deck():
    deck = []

    def shuffle(rng):
        deck[:] = rng.permutation(10) + 1
        return 0

    def step(drawn, draw, rng):
        if not (draw and deck):
            return drawn, -20 * draw, True
        return drawn + 1, int(deck.pop()) - 4, drawn == 9

    return mcrun.simulator(step, shuffle, [0, 1])


def with_an_iterator():
    demands = itertools.cycle([9, 9, 9, 1, 1, 1])

    def step(day, stock, rng):
        return day + 1, 3.0 * min(5 + stock, next(demands)) + rng.normal(0, 0.1), day == 2

    return mcrun.simulator(step, 0, [0, 1])


def with_a_secret_that_start_sets():
    secret = {}

    def begin(rng):
        secret["price"] = rng.random()
        return 0

    return mcrun.simulator(lambda s, a, rng: (s + 1, a * secret["price"], s == 2), begin, [0, 1])


def with_starts_from_an_iterator():
    days = itertools.cycle(range(7))
    return mcrun.simulator(lambda s, a, rng: (s, s * a, True), lambda rng: next(days), [0, 1])


def with_a_new_generator():
    return mcrun.simulator(lambda s, a, rng: (s, np.random.default_rng().random(), True), 0, [0, 1])


@pytest.mark.parametrize("command", [mcrun.control, mcrun.compare, mcrun.predict])
@pytest.mark.parametrize(
    "env",
    [
        with_a_deck,
        with_an_iterator,
        with_a_secret_that_start_sets,
        with_starts_from_an_iterator,
        with_a_new_generator,
    ],
)
def test_a_simulator_that_keeps_something_is_refused(env, command):
    keys = {} if command is mcrun.control else {"policy": "always:1"}
    assert "Put all that changes into the state" in refusal(command, env=env, episodes=500, **keys)


def test_being_witnessed_changes_no_draw():
    own = random.Random()

    def step(state, action, rng):
        drawn.append((random.random(), np.random.random(), own.random(), rng.random()))
        return state, 0.0, True

    drawn = []
    mcrun.predict(env=mcrun.simulator(step, 0, [0]), episodes=200, jobs=1, seed=5)
    stream = random.Random(5)
    assert len(drawn) > len(set(drawn)) >= 200
    assert {stream.random() for _ in range(200)} <= {first for first, *_ in drawn}


COINS = "import numpy\nrng = numpy.random.default_rng()\ndef coin(p): return rng.random() < p\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer", ["coins.coin(0.001)", "random.SystemRandom().random() < 0.2", "next(calls) > 40"]
)
def test_a_policy_that_draws_or_remembers_is_refused(answer):
    write("coins.py", COINS)
    header = "import coins, itertools, random\ncalls = itertools.count()\n"
    write("mine.py", f"{header}def policy(state): return int({answer})\n")
    env = mcrun.simulator(lambda s, a, rng: (1 - s, a, rng.random() < 0.1), 0, [0, 1])
    for seed in range(3):
        keys = {"policy": "mine.py:policy", "episodes": 100, "seed": seed, "jobs": 1}
        assert "draws random numbers" in refusal(mcrun.compare, env=env, **keys)


def test_an_object_that_equals_only_itself_is_no_state():
    env = mcrun.simulator(lambda s, a, rng: (Machine(), 1, False), Machine(), [0])
    assert "equals nothing but itself" in refusal(mcrun.predict, env=env, gamma=0.5)


def test_later_steps_that_look_like_the_start_are_no_starts():
    env = mcrun.simulator(lambda t, a, rng: (t + 1, 1, t == 9), 0, [0], observe=lambda t: 0)
    result = mcrun.predict(env=env, algo="every-visit", episodes=10)
    assert (start(result), result.values["value"][0]) == (10, 5.5)


def test_too_many_actions_are_refused_at_once():
    assert "the limit is" in refusal(mcrun.simulator, step=work, start=0, actions=range(10**9))
