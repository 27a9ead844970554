"""When stored seeds may be reused, and that no result is lost. Each value is a prize in a file."""

import errno
import fcntl
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from helpers import cli, spawn, start, summary_of, tables_in, wait_for, write
from scipy import stats

import mcrun

SHOP = """
import pathlib, time, gymnasium, mcrun, pandas, polars

def model():
    price = polars.read_csv("price.csv")["price"][0]  # Python never sees this file opened
    return mcrun.model(outcomes=lambda s, a: [(1, None, price)], actions=["sell"], start="s")

class Shop:
    "Only its late episodes read the price."
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    def __init__(self, waits=False): self.played, self.waits = 0, waits
    def reset(self, seed=None): return 0, {}
    def step(self, action):
        self.played += 1
        while self.waits and pathlib.Path("wait").exists():
            pathlib.Path("waiting").touch()
            time.sleep(0.05)
        price = float(open("price.csv").read().split()[1]) if self.played > 90 else 0
        return 0, 10 * price, True, False, {}

def rule(episode, V):
    V[0] = float(open("price.csv").read().split()[1])
"""
ONE_STATE = {"transitions": [["s", "sell", None, 1, 0]]}
OWN_CODE = [{"env": "shop.py:Shop"}, {"env": ONE_STATE, "algo": "shop.py:rule"}]


@pytest.fixture(autouse=True)
def shop(in_empty_folder):
    write("shop.py", SHOP)


def sweep(price, runs, **keys):
    write("price.csv", f"price\n{price}\n")
    result = mcrun.sweep(episodes=100, runs=runs, jobs=1, out="out", **keys)
    return result.sweep["start_value"].to_list(), result.summary["runs_reused"]


@pytest.mark.slow
def test_a_model_is_known_by_its_finished_table():
    assert sweep(1, 2, env="shop.py:model") == ([1] * 2, 0)
    assert sweep(1, 3, env="shop.py:model") == ([1] * 3, 2)
    assert sweep(50, 4, env="shop.py:model") == ([50] * 4, 0)


def test_a_policy_is_known_by_its_finished_table():
    """Always south costs 1 a step, and a wrong pickup 10. A Series' repr hides the change."""
    best = pd.Series(np.zeros(500, int))
    for action, value in (0, -10), (4, -99.6):
        best[5:495] = action
        keys = {"command": "solve", "env": "gym:Taxi-v4", "gamma": 0.9, "jobs": 1}
        result = mcrun.sweep(policy=lambda s: int(best[s]), **keys)
        assert result.sweep["start_value"][0] == pytest.approx(value, abs=0.1)
    for policy in (best.to_dict(), best.to_numpy()):  # one experiment, however it is written
        mcrun.solve(env="gym:Taxi-v4", gamma=0.9, policy=policy, out="same")


@pytest.mark.parametrize("keys", OWN_CODE)
@pytest.mark.slow
def test_a_users_code_is_played_again_unless_they_vouch_for_it(keys, caplog):
    assert sweep(1, 2, **keys) == ([1] * 2, 0)
    assert not caplog.text
    assert sweep(1, 3, **keys, resume=True) == ([1] * 3, 2)
    assert sweep(1, 3, **keys) == ([1] * 3, 0)
    assert "would reuse 3 stored seeds" in caplog.text
    assert not list(Path("out").glob("*-earlier-*"))

    assert sweep(50, 2, **keys) == ([50] * 2, 0)
    (earlier,) = Path("out").glob("*-earlier-1")
    assert mcrun.load(earlier).runs["start_value"].to_list() == [1] * 3
    assert sweep(50, 3, **keys, resume=True) == ([50] * 3, 2)  # the old third seed is known stale


@pytest.mark.slow
def test_a_change_that_was_seen_outdates_the_combinations_that_were_left_out():
    keys = {"env": "shop.py:Shop", "runs": 1}
    sweep(1, sweep={"gamma": [1, 0.9]}, **keys)
    sweep(2, sweep={"gamma": [1]}, **keys)
    assert sweep(2, sweep={"gamma": [1, 0.9]}, resume=True, **keys) == ([2, 2], 1)


@pytest.mark.parametrize(("price", "reused"), [(1, 4), (50, 2)])
@pytest.mark.slow
def test_a_stopped_replay_keeps_the_stored_seeds_that_may_still_be_true(price, reused):
    write("s.yaml", "{env: 'shop.py:Shop', episodes: 100, runs: 2, sweep: {env.waits: [no, yes]}}")
    arguments = "sweep", "s.yaml", "--jobs", 1, "--out", "out"
    write("price.csv", "price\n1\n")
    cli(*arguments)
    write("price.csv", f"price\n{price}\n")
    write("wait", "")
    command = spawn(*arguments)
    wait_for(Path("waiting").exists)
    command.send_signal(signal.SIGINT)
    assert "--resume" in command.communicate(timeout=60)[1]
    Path("wait").unlink()
    assert summary_of(*arguments, "--resume")["runs_reused"] == reused
    assert mcrun.load("out").sweep["start_value"].to_list() == [price] * 4


@pytest.mark.slow
def test_a_scripts_own_objects_resume_in_the_next_process():
    script = SHOP + (
        "\nresult = mcrun.sweep(env=Shop(), episodes=100, runs=2, resume=True, out='out', jobs=1)"
        "\nprint(result.summary['runs_reused'])"
    )
    write("price.csv", "price\n1\n")
    for blank_lines, reused in (0, "0"), (3, "2"):
        command = [sys.executable, write("script.py", "\n" * blank_lines + script)]
        assert subprocess.check_output(command, text=True).strip() == reused


@pytest.mark.slow
def test_objects_that_print_alike_are_told_apart():
    class Shop(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(1)

        def __init__(self, demand):
            self.demand = demand

        def reset(self, seed=None):
            return super().reset(seed=seed) or (0, {})

        def step(self, action):
            return 0, self.demand.rvs(random_state=self.np_random), True, False, {}

    shops = [Shop(stats.poisson(3)), Shop(stats.poisson(30))]
    found = mcrun.sweep(sweep={"env": shops}, episodes=100, jobs=1).sweep
    assert found["env"].to_list() == ["Shop 1", "Shop 2"]
    assert found["start_value"].to_list() == pytest.approx([3, 30], abs=4 * 0.3**0.5)


def test_a_result_with_other_numbers_is_moved_aside():
    def run(price, **keys):
        write("price.csv", f"price\n{price}\n")
        return mcrun.predict(env="shop.py:Shop", episodes=100, out="out", **keys)

    assert run(1).summary["notes"] == run(1, format="json").summary["notes"] == []
    run(1)
    first = tables_in("out")
    for number, price in enumerate((50, 7), 1):
        assert f"out-earlier-{number}" in run(price).summary["notes"][0]
    assert tables_in("out-earlier-1") == first
    assert [start(mcrun.load(name)) for name in ("out-earlier-2", "out")] == [50, 7]
    assert "out-earlier-2" in mcrun.load("out").summary["notes"][0]


@pytest.mark.slow
def test_a_model_file_that_imports_a_library_can_be_swept():
    write("price.csv", "price\n1\n")
    write("s.yaml", "{env: 'shop.py:model', episodes: 100, runs: 2, sweep: {gamma: [0.8, 0.9]}}")
    assert summary_of("sweep", "s.yaml")["complete"]


def test_a_disk_without_locks(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    for _ in range(2):
        mcrun.predict(episodes=10, out="out")
    assert mcrun.load("out").summary["complete"]
    assert not list(Path().rglob(".mcrun*"))
