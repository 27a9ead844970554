"""One problem means the same in every world, and the size of a table changes nothing."""

import os
import subprocess
import sys
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from helpers import assert_same_tables, by_label, in_python, refusal, start

import mcrun
from mcrun.episodes import stopping
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, GOES_ON, TRUNCATED
from mcrun.exploration import EXPLORATIONS
from mcrun.exploration.way import Exploration
from mcrun.jit import inline
from mcrun.worlds import states

# Three rooms in a row. Door d pays d, and each room lacks one of the doors 0, 1 and 2.
DOORS = {0: [0, 1], 1: [1, 2], 2: [0, 2]}


def doors_of(room):
    if room == 0:
        return [0, 1]
    if room == 1:
        return [1, 2]
    return [0, 2]


def go_through(room, door, rng):
    return room + 1, float(door), room == 2


class Rooms(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(3)

    def seen(self):
        return self.room, {"action_mask": np.isin(range(3), DOORS[self.room]).astype(np.int8)}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.room = 0
        return self.seen()

    def step(self, door):
        assert door in DOORS[self.room]
        ended = self.room == 2
        self.room = min(self.room + 1, 2)
        room, info = self.seen()
        return room, float(door), ended, False, info


def rooms(world):
    if world == "model":
        rows = [[r, d, r + 1 if r < 2 else None, 1, d] for r in DOORS for d in DOORS[r]]
        return {"env": {"transitions": rows}, "start": 0}
    if world == "gymnasium":
        return {"env": Rooms}
    step = go_through if world == "compiled" else in_python(go_through)
    return {"env": mcrun.simulator(step, 0, doors_of)}


WORLDS = ["model", "compiled", "python", "gymnasium"]
EPISODES = 2000
TOLERANCE = 4 * (1.5 / EPISODES) ** 0.5  # no return's variance is above 1/4 + 1/4 + 1


def highest_door(room):
    return max(DOORS[room])


# Each value is the sum over the three rooms of the mean door there.
POLICIES = {
    "always": ("always:2", 0.5 + 2 + 2),
    "uniform": ("uniform", 0.5 + 1.5 + 1),
    "function": (highest_door, 1 + 2 + 2),
    "dict": ({0: 0, 1: {1: 0.25, 2: 0.75}, 2: 2}, 0 + 1.75 + 2),
    "softened": ({"base": "always:0", "epsilon": 0.5}, 0.25 + 1.5 + 0.5),
}


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("form", POLICIES)
def test_a_policy_means_the_same_in_every_world(form, world):
    policy, value = POLICIES[form]
    result = mcrun.predict(**rooms(world), policy=policy, episodes=EPISODES)
    assert start(result) == pytest.approx(value, abs=TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("world", WORLDS)
def test_a_comparison_reads_policies_as_prediction_does(world):
    policies, values = zip(*POLICIES.values(), strict=True)
    result = mcrun.compare(**rooms(world), policy=list(policies), episodes=EPISODES)
    assert result.estimates["value"].to_list() == pytest.approx(values, abs=TOLERANCE)


@pytest.mark.parametrize("world", WORLDS)
def test_an_action_that_no_state_has_is_refused(world):
    assert "there is no action" in refusal(mcrun.predict, **rooms(world), policy="always:3")


def climb(height, action, rng):
    """Action 0 cashes in the height. Action 1 climbs, and falls off one time in twenty."""
    if action == 0:
        return height, float(height), True
    return height + 1, 0.0, rng.random() < 0.05


METHODS = {
    "detours": {"algo": "onpolicy"},
    "softmax": {"algo": "onpolicy", "explore": {"name": "softmax", "temperature": 5}},
    "q-learning": {"algo": "q-learning"},
    "rollout": {"algo": "rollout"},
}


@pytest.mark.parametrize("step", [climb, in_python(climb)], ids=["compiled", "python"])
@pytest.mark.parametrize("method", METHODS)
def test_tables_that_grow_in_mid_episode_learn_what_large_ones_do(method, step, monkeypatch):
    def learned(spare_states):
        monkeypatch.setattr(states, "SPARE_STATES", spare_states)
        keys = METHODS[method] | {"policy": "always:1", "episodes": 3000, "test_episodes": 0}
        return mcrun.control(env=mcrun.simulator(step, 0, [0, 1]), **keys)

    grown = learned(spare_states=2)
    assert grown.values.height > 5
    assert_same_tables(grown, learned(spare_states=10_000))


def halve(size, action, rng):
    return (size // 2 if action else size / 2), 1.0, size < 0.75


def test_a_whole_number_is_spelled_alike_whichever_type_came_first():
    def written(policy):
        env = mcrun.simulator(in_python(halve), 4, [0, 1])
        mcrun.predict(env=env, policy=policy, episodes=50, out=policy[-1])
        with open(f"{policy[-1]}/values.csv") as file:
            return {line.split(",")[1] for line in file}

    assert written("always:0") == {"state", "4", "2", "1", "0.5"}
    assert written("always:1") == {"state", "4", "2", "1", "0"}


def test_compiling_a_simulator_leaves_numba_as_it_was_for_the_users_own_code():
    import numba

    def rotate(state, action, rng):
        return (*state[1:], state[0]), 1.0, rng.random() < 0.5

    result = mcrun.predict(env=mcrun.simulator(rotate, (1, 2, 3), [0]), episodes=100)
    assert len(by_label(result.values)) == 3
    assert not any("Python" in note for note in result.summary["notes"])

    @numba.njit
    def tail_of(values, first):
        return values[first:]

    with pytest.raises(numba.TypingError):  # plain Numba slices a tuple only at constant places
        tail_of((1, 2, 3), 1)
    assert tail_of(np.arange(3), 1).tolist() == [1, 2]


@pytest.mark.slow
def test_the_engine_runs_as_plain_python_for_a_debugger():
    keys = {"env": "random-walk", "episodes": 100}
    code = f"import mcrun; print(mcrun.predict(**{keys}).summary['rmse'])"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert float(printed) == pytest.approx(mcrun.predict(**keys).summary["rmse"])


def test_what_the_stop_rule_makes_of_a_step():
    cutting = stopping.cut_after(5)
    assert cutting.status_after(4, 5, GOES_ON) == GOES_ON
    assert cutting.status_after(5, 5, GOES_ON) == CUT
    assert cutting.status_after(5, 5, ENDED) == ENDED
    assert cutting.status_after(3, 5, TRUNCATED) == CUT

    discounted = stopping.for_control(0.5, 0, stopping.Extent(longest=1000), by_step=False)
    limit = discounted.limit
    assert discounted.status_after(limit, limit, GOES_ON) == DISCOUNTED_AWAY
    assert discounted.status_after(3, limit, TRUNCATED) == TRUNCATED


@pytest.mark.parametrize("gamma", [0.1, 0.5, 0.9, 0.999])
def test_the_tail_is_the_shortest_after_which_rewards_are_negligible(gamma):
    def rest(steps):
        return gamma**steps / (1 - gamma)  # the geometric series

    assert rest(stopping.tail(gamma)) <= stopping.NEGLIGIBLE < rest(stopping.tail(gamma) - 1)


@pytest.mark.slow
def test_a_new_way_to_explore_keeps_its_tables_as_they_grow(monkeypatch):
    class Tries(NamedTuple):
        counts: np.ndarray  # [state, action]

    @inline
    def least_tried(agent, tries, episode):
        pairs = agent.behavior.pairs_of(episode.state)
        counts = tries.counts[episode.state]
        action = 0 if counts[0] < counts[1] else 1
        counts[action] += 1
        return pairs.start + action, 1.0

    def new_tries(room, stop_rule):
        return Tries(np.zeros((room.states, room.width)))

    way = Exploration("least-tried", choose=least_tried, memory=new_tries)
    monkeypatch.setitem(EXPLORATIONS, way.name, way)
    monkeypatch.setattr(states, "SPARE_STATES", 2)
    keys = {"env": mcrun.simulator(climb, 0, [0, 1]), "algo": "onpolicy", "episodes": 1000}
    result = mcrun.control(**keys, explore="least_tried")

    visits = result.action_values["visits"].to_numpy().reshape(-1, 2)
    assert len(visits) > 5
    assert np.abs(visits[:, 0] - visits[:, 1]).max() <= 1  # the two actions take turns
    with_parameter = {"name": "least-tried", "bonus": 1}
    assert "It takes none" in refusal(mcrun.control, **keys, explore=with_parameter)
