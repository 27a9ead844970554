"""Gymnasium's contracts, and what identifies a simulator. simulators.py gives the answers."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from helpers import (
    ROOT,
    by_label,
    cli,
    refusal,
    spawn,
    start,
    summary_of,
    wait_for,
    write,
    write_policy,
)

import mcrun
from mcrun.methods import METHODS
from mcrun.methods.method import Need

REGISTERS = """
import gymnasium
class Prize(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    def reset(self, seed=None, options=None): return 0, {}
    def step(self, action): return 0, PRIZE, True, False, {}
gymnasium.register("Prize-v0", Prize)
"""


@pytest.fixture(autouse=True)
def copied(in_empty_folder):
    shutil.copy(ROOT / "tests" / "simulators.py", "sims.py")


def sim(name, **parameters):
    return {"name": f"sims.py:{name}", **parameters}


@pytest.mark.parametrize("env", [sim("limited"), sim("Clock", max_episode_steps=5)])
def test_the_users_time_limit_is_a_cut(env):
    assert "truncated" in refusal(mcrun.predict, env=env)
    assert start(mcrun.predict(env=env, cut="keep", episodes=3)) == 5
    learned = mcrun.control(env=env, algo="onpolicy", episodes=3)
    assert by_label(learned.values) == {0: 5, 1: 4, 2: 3, 3: 2, 4: 1}
    assert learned.summary["cut_episodes"] == 3
    assert "max_steps" not in str(learned.summary["warnings"])


def test_control_plays_up_to_a_long_time_limit():
    env = sim("limited", steps=3000, length=5000)
    assert start(mcrun.control(env=env, algo="onpolicy", episodes=2)) == 3000


@pytest.mark.parametrize("name", ["gym:FrozenLake-v1", "sims.py:lake", "sims.py:stepped_lake"])
def test_only_a_registered_time_limit_is_removed(name):
    """On this lake, moving up never leaves the top row, so only a limit ends an episode."""
    keys = {"policy": write_policy(dict.fromkeys(range(16), 3)), "episodes": 1, "max_steps": 300}
    stepped = name.endswith("stepped_lake")
    free = mcrun.sample(env=name, **keys) if stepped else mcrun.solve(env=name)
    assert "time limit of 100 steps was removed" in free.summary["notes"][0]
    assert free.summary.get("steps") == (300 if stepped else None)
    for steps in (7, 100):
        kept = mcrun.sample(env={"name": name, "max_episode_steps": steps}, **keys).summary
        assert (kept["steps"], kept["notes"]) == (steps, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "algo", [m.name for m in METHODS["control"] if not (m.is_fitted or Need.BRANCHING in m.needs)]
)
def test_control_keeps_to_the_action_mask(algo):
    result = mcrun.control(env=sim("Doors"), algo=algo, episodes=2000)
    assert by_label(result.policy, "probability") == {(0, 1): 1, (1, 2): 1}
    assert set(by_label(result.action_values)) == {(0, 0), (0, 1), (1, 1), (1, 2)}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["first-visit", "es", "offpolicy-ordinary"])
def test_a_random_policy_spreads_over_the_allowed_actions(algo):
    soft = {"base": write_policy({0: 1, 1: 2}), "epsilon": 0.5}
    for policy, value in (("uniform", 0.5 + 1.5), (soft, 0.75 + 1.75)):
        result = mcrun.predict(env=sim("Doors"), algo=algo, policy=policy, episodes=10_000)
        assert abs(start(result) - value) < 4 * start(result, "stderr")


def test_a_log_has_the_probabilities_under_the_mask():
    assert set(mcrun.sample(env=sim("Doors"), episodes=20).episodes["probability"]) == {0.5}


def test_what_a_mask_rules_out():
    assert "rules out" in refusal(mcrun.predict, env=sim("Doors"), policy=write_policy({0: 2}))
    assert "always the same" in refusal(mcrun.predict, env=sim("Fickle"))
    assert "set_state" in refusal(mcrun.predict, env=sim("Doors"), start=1)


def test_an_environment_with_a_table_keeps_all_its_actions():
    write("taxi.py", "import gymnasium\ndef make(): return gymnasium.make('Taxi-v4')")
    assert mcrun.predict(env="taxi.py:make", episodes=2).action_values.height == 500 * 6


def test_the_spaces_are_seeded():
    first, again, other = (
        mcrun.predict(env=sim("wrapped", wrapper="Halved"), episodes=200, seed=seed).values
        for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first["value"].equals(other["value"])


def test_the_outermost_set_state_is_used():
    def values(wrapper):
        env = sim("wrapped", wrapper=wrapper)
        return mcrun.predict(env=env, algo="es", episodes=200).values["value"].to_list()

    assert values("PlacedHalved") == [2, 7]
    assert values("Doubled") == list(range(0, 20, 2))
    for wrapper in ("Halved", "Mirrored"):
        assert f"{wrapper} changes the observations" in refusal(values, wrapper)


def test_a_box_of_truth_values():
    assert by_label(mcrun.predict(env=sim("Switches"), episodes=1).values)[1, 0] == 3


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_simulator_imports_what_python_would():
    write("lib/far.py", "hundreds = 100")
    write("project/rules/tens.py", "tens = 20")  # a folder with no __init__.py
    write("project/late.py", "ones = 3")
    write(
        "project/sim.py",
        "import pathlib, sys\nsys.path.append(str(pathlib.Path(__file__).parents[1] / 'lib'))\n"
        "from far import hundreds\nfrom rules.tens import tens\n"
        + REGISTERS.replace("PRIZE", "hundreds + tens + late()")
        + "def late():\n    import late\n    return late.ones\n",
    )
    keys, path = {"env": "project/sim.py:Prize", "episodes": 1}, list(sys.path)
    assert start(mcrun.predict(**keys, out="out")) == 123
    assert (sys.path, "late" in sys.modules) == (path, False)
    write("project/late.py", "ones = 4")
    assert "another experiment" in refusal(mcrun.predict, **keys, out="out")
    assert start(mcrun.predict(**keys)) == 124


@pytest.mark.slow
def test_a_module_in_the_working_directory_registers_an_environment():
    assert "gym:module:Prize-v0" in cli("predict", "--env", "gym:Prize-v0", status=2).stderr
    assert "no module 'prizes'" in refusal(mcrun.predict, env="gym:prizes:Prize-v0")
    for prize, runs in ((1, 2), (100, 3)):
        write("prizes.py", REGISTERS.replace("PRIZE", str(prize)))
        arguments = (
            "--env",
            "gym:prizes:Prize-v0",
            "--episodes",
            5,
            "--runs",
            runs,
            "--out",
            "out",
        )
        assert summary_of("sweep", *arguments, "--jobs", 2)["runs_reused"] == 0
        assert mcrun.load("out").sweep["start_value"].to_list() == [prize] * runs


@pytest.mark.slow
def test_an_environment_of_the_calling_script_in_a_sweep():
    sweep = "import mcrun\nmcrun.sweep(env='gym:Prize-v0', episodes=5, jobs=2, out='out', "
    sweep += "runs={}, resume={})"
    for prize, runs, reused in ((1, 2, 0), (1, 3, 2), (100, 4, 0)):
        write(
            "script.py", REGISTERS.replace("PRIZE", str(prize)) + sweep.format(runs, bool(reused))
        )
        subprocess.run([sys.executable, "script.py"], check=True)
        result = mcrun.load("out")
        assert result.sweep["start_value"].to_list() == [prize] * runs
        assert result.summary["runs_reused"] == reused


def test_a_table_from_gymnasium_is_the_problems_identity():
    random_map = {"name": "gym:FrozenLake-v1", "map_name": None}
    assert "random map" in refusal(mcrun.solve, env=random_map)
    for rows in (["SFG"], ["SHG"]):
        gymnasium.registry.pop("Lake-v0", None)
        gymnasium.register(
            "Lake-v0", "gymnasium.envs.toy_text:FrozenLakeEnv", kwargs={"desc": rows}
        )
        result = mcrun.sweep(command="solve", env="gym:Lake-v0", jobs=1)
        assert result.sweep["start_value"][0] == pytest.approx(float("F" in rows[0]))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["solve", "sweep"])
def test_a_saved_config_says_when_an_input_has_changed(command):
    model = "state,action,next_state,probability,reward\nA,x,,1,{}\n"
    cli(command, "--env", write("m.csv", model.format(1)), "--command", "solve", "--out", "r")
    assert "changed" not in cli(command, "r/config.yaml").stderr
    write("m.csv", model.format(2))
    assert "m.csv has changed" in cli(command, "r/config.yaml").stderr
    assert "m.csv has changed" in cli(command, "r/config.yaml", "--out", "r", status=2).stderr


@pytest.mark.slow
def test_a_folder_of_format_1_says_so_too():
    shutil.copytree(ROOT / "tests" / "format-1", "old")
    rerun = ("evaluate", "--config", "old/evaluate/config.yaml")
    assert "changed" not in cli(*rerun).stderr
    write("old/log.csv", Path("old/log.csv").read_text() + "\n")
    assert "an input has changed" in cli(*rerun).stderr


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["predict"], ["control", "--algo", "onpolicy"]])
def test_ctrl_c_in_a_blocked_step_keeps_the_finished_episodes(arguments):
    command = spawn(*arguments, "--env", "sims.py:Hanging", "--out", "out")
    try:
        wait_for(Path("hanging").exists)
        command.send_signal(signal.SIGINT)
        command.communicate(timeout=60)
    finally:
        command.kill()
    assert command.returncode == 130
    assert mcrun.load("out").summary["episodes_played"] == 3


def test_a_simulator_need_not_derive_from_gymnasiums_class():
    class Plain:
        observation_space = action_space = gymnasium.spaces.Discrete(1)

        def reset(self, seed=None):
            return 0, {}

        def step(self, action):
            return 0, 3, True, False, {}

    for command in (mcrun.predict, mcrun.control):
        assert start(command(env=Plain, episodes=5)) == 3
    assert mcrun.play(env=Plain).summary["steps"] == 3


class Noise(gymnasium.Env):
    """It goes from state 0 to 1 and stays there, until its own time limit."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 1, self.np_random.random(), False, self.time == 3, {}


def test_no_block_repeats_another():
    rewards = mcrun.sample(env=Noise, episodes=2000, cut="keep", jobs=1).episodes["reward"]
    assert rewards.n_unique() == 6000


def test_under_a_time_limit_no_episode_begins_with_a_detour():
    result = mcrun.control(env=Noise, algo="offpolicy-ordinary", episodes=400)
    assert result.values["visits"][0] == 400
