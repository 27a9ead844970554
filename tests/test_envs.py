"""Maps, tracks, Gymnasium and users' simulators."""

from pathlib import Path

import gymnasium
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from helpers import CONFIGS, STEPPED_CARDS, by_label, refusal, start, write, write_policy

import mcrun
from mcrun.problems.racetrack import Track

SIMULATOR = """
import random
import gymnasium
from gymnasium.spaces import Discrete

class Coin(gymnasium.Env):
    observation_space, action_space = Discrete(2, start=5), Discrete(2, start=-1)

    def reset(self, seed=None, options=None):
        self.steps = 0
        return 5, {}

    def step(self, action):
        self.steps += 1
        return STEP

def make_env():
    return WRAPPED
"""


def simulator(step="6, action + 2, random.random() < 0.5, False, {}", wrapped="Coin()"):
    return (
        write("sim.py", SIMULATOR.replace("STEP", step).replace("WRAPPED", wrapped)) + ":make_env"
    )


def grid(map, **parameters):
    return mcrun.solve(env={"name": "gridworld", "map": map, **parameters})


def test_walls_pits_and_cliffs():
    result = grid("S#G\n.C.\n...\nP..", goal_reward=10, pit_reward=-7, cliff_reward=-50)
    assert start(result, "exact") == 10 - 5
    actions = by_label(result.action_values)
    assert (actions[0, 0, "right"], actions[1, 0, "right"], actions[2, 0, "down"]) == (4, -45, -7)


def test_a_slip_goes_sideways():
    assert start(grid("SG", slip=0.2), "exact") == pytest.approx(-1 / 0.8)


def test_a_map_file_with_blanks_for_floor_and_a_sealed_pocket():
    path = write("maze.txt", "\ufeff#######\r\n#S G# #\r\n#######\r\n\r\n")
    assert by_label(grid(path).values) == {(1, 1): -2, (1, 2): -1}


@pytest.mark.parametrize(
    ("map", "problem"),
    [
        ("S.x\n..G", "line 1: 'X'"),
        ("S..\n.G", "line 2: this row has 2"),
        ("S . G", "line 1: ' '"),
        ("#G", "no cell"),
    ],
)
def test_bad_maps(map, problem):
    assert problem in refusal(grid, map)


def test_the_racetracks_rules():
    track = Track(["..F#", ".#..", "....", "SS.."])
    assert track.results((3, 0, 2, 0)) == [(1, 0, 2, 0)]
    assert track.results((3, 1, 3, 0)) == [(3, 0, 0, 0), (3, 1, 0, 0)]  # no jumping the wall
    assert track.results((2, 2, 4, 0)) == [None]  # it crosses the finish before it leaves the map
    assert track.move((3, 0, 2, 1)) == ((1, 1), "#")
    assert track.steer((2, 0, 1, 0), "r-1c+0") == (2, 0, 1, 0)
    assert track.steer((3, 0, 0, 0), "r-1c+0") == (3, 0, 0, 0)
    assert track.steer((2, 0, 4, 0), "r+1c+1") == (2, 0, 4, 1)


def test_a_straight_track_by_hand():
    """Speeds 1, 2 and 3 cover six cells. With noise, the one step to F is tried 1 / 0.9 times."""
    straight = mcrun.solve(env={"name": "racetrack", "track": "S.....F", "noise": 0})
    assert start(straight, "exact") == -3
    assert straight.trajectories["col"].to_list() == [0, 1, 3, 6]
    assert start(mcrun.solve(env={"name": "racetrack", "track": "SF"}), "exact") == pytest.approx(
        -1 / 0.9
    )


@pytest.mark.parametrize("track", ["bend", "hook"])
def test_the_optimal_policy_finishes_the_shipped_tracks(track):
    assert set(mcrun.solve(env={"name": "racetrack", "track": track}).trajectories["outcome"]) == {
        "finish"
    }


def test_gymnasium_parameters_from_yaml():
    config = write(
        "c.yaml", "env: {name: 'gym:FrozenLake-v1', is_slippery: no, map_name: 8x8}\ngamma: 0.5"
    )
    assert start(mcrun.solve(config), "exact") == 0.5**13


@pytest.mark.slow
def test_a_stepped_environment_agrees_with_its_table():
    source = (
        "import gymnasium\ndef make(): return gymnasium.Wrapper(gymnasium.make('FrozenLake-v1'))"
    )
    stepped = mcrun.predict(env=write("lake.py", source) + ":make", episodes=20_000)
    exact = start(mcrun.solve(env="gym:FrozenLake-v1", policy="uniform"), "exact")
    assert abs(start(stepped) - exact) < 4 * start(stepped, "stderr")
    assert start(stepped, "exact") is None


class Taxed(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 1, *rest


def test_a_table_that_is_not_the_whole_truth_is_not_used():
    gymnasium.register("Taxed-v0", Taxed)
    assert start(mcrun.predict(env="gym:Taxed-v0", episodes=200)) < -2
    for env in (
        "gym:Taxed-v0",
        {"name": "gym:Taxi-v4", "fickle_passenger": True},
        STEPPED_CARDS,
    ):
        assert "no model to solve" in refusal(mcrun.solve, env=env)


def test_what_gymnasium_cannot_give_is_refused():
    assert "continuous" in refusal(mcrun.predict, env="gym:CartPole-v1")
    assert "can't be placed" in refusal(mcrun.control, env=STEPPED_CARDS, algo="es")
    assert "can't make Tixa-v4" in refusal(mcrun.predict, env="gym:Tixa-v4")
    assert "slippy" in refusal(mcrun.predict, env={"name": "gym:FrozenLake-v1", "slippy": True})


def test_tuples_become_columns_and_seeds_repeat():
    first, again, other = (
        mcrun.control(env=STEPPED_CARDS, algo="onpolicy", episodes=500, seed=seed).values
        for seed in (1, 1, 2)
    )
    assert first.columns[1:4] == ["state_0", "state_1", "state_2"]
    assert first.equals(again)
    assert not first["value"].equals(other["value"])


@pytest.mark.parametrize("algo", ["first-visit", "offpolicy-weighted"])
def test_a_simulator_with_offset_spaces_and_global_randomness(algo):
    keys = {"env": simulator(), "policy": write_policy({5: -1, 6: {-1: 0.5, 0: 0.5}}), "algo": algo}
    result = mcrun.predict(**keys, episodes=10_000)
    assert abs(start(result) - (1 + 0.5 * 2 * 1.5)) < 4 * start(result, "stderr")
    assert result.values.equals(mcrun.predict(**keys, episodes=10_000).values)


@pytest.mark.parametrize("algo", ["es", "onpolicy", "offpolicy-weighted"])
def test_parking_finds_the_known_threshold(algo):
    """With c(-1) = 10 and c(d) = 0.3 min(d, c(d-1)) + 0.7 c(d-1), park wherever d < c(d-1):
    c is 7, 5.2, 4.24, 3.868, so park at 3 or nearer. The choice at 4 is too close to test."""
    policy = mcrun.control(CONFIGS / "examples" / "parking.yaml", algo=algo, episodes=30_000).policy
    parks = set(policy.filter(state_1=1, action=1)["state_0"])
    assert parks - {4} == {0, 1, 2, 3}


def test_a_simulator_that_can_be_placed_takes_a_start():
    config = CONFIGS / "examples" / "parking.yaml"
    assert start(mcrun.predict(config, start={"state_0": 0, "state_1": 0})) == -10


@pytest.mark.slow
def test_a_simulator_that_never_ends():
    env = simulator("6, 1, False, False, {}")
    assert start(mcrun.predict(env=env, gamma=0.5, episodes=3)) == pytest.approx(2, abs=1e-6)
    assert "cut: keep" in refusal(mcrun.predict, env=env, episodes=3)
    assert "never end" in refusal(mcrun.control, env=env, gamma=0.5, algo="offpolicy-weighted")


def test_a_simulators_truncation_is_a_cut():
    env = simulator("6, 1, False, self.steps == 4, {}")
    assert "truncated" in refusal(mcrun.predict, env=env)
    assert start(mcrun.predict(env=env, cut="keep", episodes=3)) == 4


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        ("7, 0, False, False, {}", "observation 7"),
        ("6, float('nan'), True, False, {}", "finite reward"),
        ("6, 2e50 * (self.steps == 1), self.steps == 4, False, {}", "finite reward"),
        ("6, 0, True, {}", "terminated, truncated"),
    ],
)
def test_a_simulator_that_breaks_the_rules(step, problem):
    assert problem in refusal(mcrun.predict, env=simulator(step))


def test_an_exception_shows_the_users_line_and_no_other():
    with pytest.raises(mcrun.SimulatorError) as caught:
        mcrun.predict(env=simulator("1 / 0"))
    message = str(caught.value)
    assert 'sim.py", line 15' in message
    assert "ZeroDivisionError" in message
    assert message.count("File ") == 1
    assert "Did you mean 'make_env'" in refusal(mcrun.predict, env="sim.py:makeenv")


def test_a_module_beside_the_simulator_is_part_of_the_experiment():
    env = simulator("6, prize, True, False, {}")
    write("sim.py", "from prizes import prize\n" + Path("sim.py").read_text())
    write("prizes.py", "prize = 3")
    assert start(mcrun.predict(env=env, episodes=2, out="out")) == 3
    write("prizes.py", "prize = 4")
    assert start(mcrun.predict(env=env, episodes=2)) == 4
    assert "another experiment" in refusal(mcrun.predict, env=env, episodes=2, out="out")


def test_a_reward_in_a_reused_array():
    env = simulator("6, np.add(total, 1, out=total), self.steps == 3, False, {}")
    write("sim.py", "import numpy as np\ntotal = np.zeros(())\n" + Path("sim.py").read_text())
    assert start(mcrun.predict(env=env, episodes=1)) == 1 + 2 + 3


@pytest.mark.parametrize(
    ("name", "key", "rows", "why"),
    [
        ("gridworld", "map", ["." * 1200] * 1200, "state-action pairs"),
        ("gridworld", "map", [".C" * 100] * 100, "Mark fewer starts"),
        ("racetrack", "track", ["F" * 300, *["." * 300] * 300, "S" * 300], "state-action pairs"),
    ],
)
def test_a_map_that_is_too_large_is_refused_before_it_is_tabulated(
    name, key, rows, why, monkeypatch
):
    monkeypatch.setattr(f"mcrun.problems.{name}.cells_of", None)
    assert why in refusal(mcrun.solve, env={"name": name, key: write("map.txt", "\n".join(rows))})
