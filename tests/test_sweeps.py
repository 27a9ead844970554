"""Sweeps give the same tables wherever and however often they run, and lose nothing."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from helpers import (
    CONFIGS,
    HARD_13,
    ROOT,
    cli,
    refusal,
    spawn,
    summary_of,
    tables_in,
    wait_for,
    write,
)
from scipy import stats

import mcrun
from mcrun.parallel import cluster as dask_cluster
from mcrun.sweeps import entry
from mcrun.sweeps.compare import Outcome, ranking

MODEL = "state,action,next_state,probability,reward\nA,x,A,0.5,{}\nA,x,,0.5,0\nA,y,,1,0.5\n"
CONFIG = """
command: control
env: model.csv
episodes: 400000
runs: 12
checkpoints: 5
sweep: {algo: [es, onpolicy, offpolicy-weighted], gamma: [0.9, 1]}
"""
# Dies with seed 1 as many times as the file `lives` has characters.
FRAGILE = """
import os, pathlib, gymnasium
class Env(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    def __init__(self, prize): self.prize = prize
    def reset(self, seed=None):
        super().reset(seed=seed)
        lives = pathlib.Path(LIVES)
        if seed == 1 and self.prize == 2 and lives.read_text():
            lives.write_text(lives.read_text()[1:])
            os._exit(9)
        return 0, {}
    def step(self, action): return 0, self.np_random.random() / self.prize, True, False, {}
def make(prize): return Env(prize)
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    write(folder / "model.csv", MODEL.format(1))
    mcrun.sweep(write(folder / "c.yaml", CONFIG), out=folder / "out", jobs=1)
    return tables_in(folder / "out")


@pytest.fixture
def config():
    write("model.csv", MODEL.format(1))
    return write("c.yaml", CONFIG)


def fragile(deaths, prizes=(1, 2)):
    lives = Path(write("lives", "x" * deaths)).absolute()
    write("sim.py", FRAGILE.replace("LIVES", repr(str(lives))))
    return write(
        "f.yaml", f"env: sim.py:make\nepisodes: 50\nruns: 3\nsweep: {{env.prize: {list(prizes)}}}"
    )


def parts():
    return list(Path("out").glob(".mcrun-parts/*/*.zip"))


@pytest.mark.slow
def test_processes_give_the_same_tables(config, unbroken):
    cli("sweep", config, "--jobs", 2, "--out", "out")
    assert tables_in("out") == unbroken


def test_each_combination_is_an_ordinary_results_folder():
    result = mcrun.sweep(episodes=500, runs=3, sweep={"policy": ["stick-17", "stick-20"]}, jobs=1)
    folder = result.folder / result.sweep["folder"][-1]
    mcrun.predict(folder / "config.yaml", out="alone")
    assert tables_in(folder) == tables_in("alone")
    assert result.sweep.columns == [
        "policy",
        "seed",
        "start_value",
        "rmse",
        "regret",
        "policy_value",
        "folder",
        *("q_rmse", "squared_error", "mean_rmse", "mean_regret", "mean_return"),
    ]
    assert mcrun.sweep(result.folder / "config.yaml").summary["runs_computed"] == 0


@pytest.mark.slow
def test_the_curves_and_the_paired_comparison():
    algos = ["offpolicy-ordinary", "offpolicy-weighted"]
    result = mcrun.sweep(start=HARD_13, episodes=6, runs=200, sweep={"algo": algos}, jobs=1)
    exact = -0.2772041918
    estimates = [result.sweep.filter(algo=algo)["start_value"] for algo in algos]
    weighted = estimates[1].fill_null(0).to_numpy()
    last = result.curves.row(-1, named=True)
    assert last["n_estimated"] == estimates[1].count() < 200
    assert (last["bias"], last["variance"]) == pytest.approx(
        (weighted.mean() - exact, weighted.var())
    )
    assert last["mse"] == pytest.approx(np.mean((weighted - exact) ** 2))
    result = mcrun.sweep(start=HARD_13, episodes=60, runs=200, sweep={"algo": algos}, jobs=1)
    ordinary, weighted = (
        result.sweep.filter(algo=algo)["start_value"].to_numpy() for algo in algos
    )
    paired = stats.ttest_rel((ordinary - exact) ** 2, (weighted - exact) ** 2).confidence_interval()
    assert result.ranking["difference_low", "difference_high"].row(0) == pytest.approx(
        tuple(paired)
    )
    assert result.ranking["verdict"].to_list() == ["worse" if paired.low > 0 else "unclear", "best"]


def test_noise_is_not_a_ranking():
    result = mcrun.sweep(
        command="control", episodes=5000, runs=8, sweep={"recency": [1, 1.01]}, jobs=1
    )
    assert sorted(result.ranking["verdict"]) == ["best", "unclear"]


def test_a_sweep_of_solve_shows_where_the_policy_changes():
    """A patient job seeker holds out: at 0.5 an offer of 30 is taken, and at 0.99 it isn't."""
    config = CONFIGS / "examples" / "job-search.yaml"
    result = mcrun.sweep(config, command="solve", sweep={"gamma": [0.5, 0.99]}, jobs=1)
    accepted = [
        set(mcrun.load(result.folder / f).policy.filter(action="accept")["state"])
        for f in result.sweep["folder"]
    ]
    assert "offer-30" in accepted[0] - accepted[1]
    assert result.ranking["changed_states"].to_list() == [0, len(accepted[0] - accepted[1])]


def test_every_combination_is_checked_before_any_runs():
    assert "gamma: got 1.5" in refusal(mcrun.sweep, episodes=1e12, sweep={"gamma": [0.5, 1.5]})
    message = refusal(
        mcrun.sweep, episodes=1e12, env="gridworld", sweep={"policy": ["uniform", "up"]}
    )
    assert "with policy=up" in message
    assert "limit" in refusal(
        mcrun.sweep, sweep={"gamma": [n / 200 for n in range(200)], "episodes": range(1, 99)}
    )
    assert not Path("results").exists()


def test_a_dry_run_lists_and_writes_nothing(config):
    printed = cli("sweep", config, "--dry-run", "--gamma", 0.5).stdout
    assert "3 combinations" in printed  # the flag wins over the file's list
    assert "offpolicy-weighted" in printed
    assert not Path("results").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_sweep_resumes(how, config, unbroken):
    command = spawn("sweep", config, "--jobs", 2, "--out", "out")
    wait_for(lambda: len(parts()) >= 2)
    children = psutil.Process(command.pid).children(recursive=True)
    os.killpg(command.pid, how) if how == signal.SIGINT else command.kill()
    errors = command.communicate(timeout=60)[1]  # it returns once no worker holds the pipes
    assert command.returncode == (130 if how == signal.SIGINT else -9)
    assert "Traceback" not in errors
    assert children
    assert mcrun.load("out").summary["complete"] is False
    assert 0 < summary_of("sweep", config, "--out", "out")["runs_computed"] < 72
    assert tables_in("out") == unbroken


@pytest.mark.slow
def test_a_full_disk_and_a_damaged_part(config, unbroken, monkeypatch):
    write_whole = entry.write_whole

    def nearly_full(path, content):
        if len(parts()) == 4:
            raise OSError(28, "No space left on device")
        write_whole(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(entry, "write_whole", nearly_full)
        mcrun.sweep(config, out="out", jobs=1)
    for part in parts():
        part.write_bytes(part.read_bytes()[:100])
    assert mcrun.sweep(config, out="out", jobs=1).summary["runs_computed"] == 60
    assert tables_in("out") == unbroken


@pytest.mark.slow
def test_more_values_and_seeds_run_only_the_new_ones(config, unbroken):
    fewer = mcrun.sweep(config, runs=5, sweep={"algo": ["onpolicy"], "gamma": [0.9, 1]}, jobs=1)
    grown = mcrun.sweep(config, jobs=1)
    assert grown.folder == fewer.folder
    assert grown.summary["runs_computed"] == 72 - 10
    assert tables_in(grown.folder) == unbroken


def test_changed_files_and_other_versions_are_never_mixed_in(monkeypatch):
    keys = {"episodes": 100, "runs": 2, "sweep": {"env": ["a.csv", "b.csv"]}, "jobs": 1}
    for name in ("a.csv", "b.csv"):
        write(name, MODEL.format(ord(name[0])))
    mcrun.sweep(**keys)
    write("b.csv", MODEL.format(-1000))
    changed = mcrun.sweep(**keys)
    assert changed.summary["runs_computed"] == 2
    assert changed.sweep.filter(env="b.csv")["start_value"].max() < 0
    monkeypatch.setattr(entry, "build", lambda: "9.9")
    assert mcrun.sweep(**keys).summary["runs_computed"] == 4


@pytest.mark.slow
def test_a_failing_combination_does_not_stop_the_rest():
    done = cli("sweep", fragile(0, [0, 1]), "--out", "out", "--jobs", 1, status=1)
    assert "env.prize=0 failed" in done.stderr
    assert "ZeroDivisionError" in done.stderr
    assert pl.read_csv("out/sweep.csv")["env.prize"].to_list() == [1, 1, 1]


@pytest.mark.slow
def test_a_dead_worker():
    cli("sweep", fragile(0), "--out", "unbroken", "--jobs", 1)
    assert "died twice" in cli("sweep", fragile(3), "--out", "out", "--jobs", 2, status=1).stderr
    cli("sweep", "f.yaml", "--out", "out", "--jobs", 2)  # it dies once more, and is retried
    assert tables_in("out") == tables_in("unbroken")


ODD = """
from gymnasium.spaces import Discrete
class Strange(BaseException): pass
class Odd:
    observation_space = action_space = Discrete(1)
    def reset(self, seed=None): return 0, {}
    def step(self, action): raise Strange("not an Exception")
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def cluster(workers, **environment):
    """A real scheduler and workers on loopback, in a folder of their own."""
    from distributed import Client

    port, away = free_port(), Path("away")
    away.mkdir(exist_ok=True)
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", str(port), *local]]
    commands += [["worker", address, "--nthreads", "1", "--no-nanny", *local]] * workers
    processes = []
    with ExitStack() as stack:
        for command in commands:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *command],
                cwd=away,
                env=os.environ | environment,
                stderr=subprocess.DEVNULL,
            )
            processes.append(process)
            stack.callback(process.wait)
            stack.callback(process.kill)
        with Client(address, timeout=120) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address, processes[0]


@pytest.mark.slow
def test_dask_gives_the_same_tables_with_no_shared_disk(config, unbroken):
    cli("sweep", fragile(0), "--out", "here", "--jobs", 1)
    rule = write("mine.py", (ROOT / "tests" / "own_rules.py").read_text()) + ":constant_alpha"
    own = (
        "--env",
        "random-walk",
        "--episodes",
        50,
        "--runs",
        4,
        "--sweep",
        f"{{algo: [{rule}, td0]}}",
    )
    cli("sweep", *own, "--out", "own-here")
    with cluster(2) as (address, _):
        cli("sweep", *own, "--scheduler", address, "--out", "own-there")
        command = spawn("sweep", config, "--scheduler", address, "--out", "out")
        wait_for(lambda: Path("out").exists())
        Path("model.csv").unlink()  # from here on, only the client has it
        assert command.wait(300) == 0, command.communicate()[1]
        cli("sweep", fragile(1), "--scheduler", address, "--out", "there")  # kills one worker
    assert tables_in("out") == unbroken
    assert Path("lives").read_text() == ""
    assert tables_in("there") == tables_in("here")
    assert tables_in("own-there") == tables_in("own-here")


@pytest.mark.slow
def test_workers_with_another_version_are_refused(config):
    shutil.copytree(ROOT / "mcrun", "other/mcrun")
    write("other/mcrun/version.py", '__version__ = "0.0.1"')
    with cluster(1, PYTHONPATH=str(Path("other").absolute())) as (address, _):
        assert "version 0.0.1" in cli("sweep", config, "--scheduler", address, status=2).stderr
    assert not Path("results").exists()


@pytest.mark.slow
def test_a_workers_exception_is_itself_and_a_lost_scheduler_is_no_traceback(config):
    write("odd.py", ODD)
    odd = ("sweep", "--env", "odd.py:Odd", "--episodes", 1, "--out", "odd")
    assert "Strange: not an Exception" in cli(*odd, status=1).stderr
    with cluster(1) as (address, scheduler):
        assert "Strange: not an Exception" in cli(*odd, "--scheduler", address, status=1).stderr
        command = spawn("sweep", "--runs", 10_000, "--scheduler", address, "--out", "out")
        wait_for(lambda: list(Path("out").rglob("*.zip")))
        scheduler.kill()
        errors = command.communicate(timeout=120)[1]
    assert (command.returncode, "Traceback" in errors) == (1, False), errors
    assert "lost the scheduler" in errors


@pytest.mark.parametrize(("place", "other"), [(1, "3.99"), (2, "Windows")])
def test_an_unlike_worker_runs_nothing(place, other):
    setup = list(dask_cluster._setup())
    setup[place] = other
    names = dask_cluster._names(b"no pickle") | {"expected": tuple(setup)}
    assert eval(dask_cluster.RUN, names)[1] is None
    assert other in refusal(dask_cluster._check_setup, setup, "a worker")


@pytest.mark.slow
def test_an_unreachable_scheduler(config):
    address = f"tcp://127.0.0.1:{free_port()}"
    assert f"answers at {address}" in cli("sweep", config, "--scheduler", address, status=2).stderr


@pytest.mark.slow
def test_all_are_ranked_on_the_same_states_and_divergence_is_worst():
    def broken(episode, V):
        V[:-1] = np.nan
        V[2] = 0.5

    def blown(episode, V):
        V[:-1] = np.inf

    keys = {"env": "random-walk", "episodes": 200, "runs": 10, "jobs": 1}
    for rank_by, algo in (("rmse", broken), ("mse", blown)):
        result = mcrun.sweep(sweep={"algo": [algo, "first-visit"]}, rank_by=rank_by, **keys)
        assert result.ranking["verdict"].to_list() == ["worse", "best"]
        assert result.curves.filter(algo=algo.__name__)[rank_by].count() == 0

    # One episode of td0 with a tiny step leaves every value at 0.5, visited or not.
    keys |= {"episodes": 1, "algo": "td0", "step_size": 1e-12, "initial_value": 0.5}
    errors = np.arange(1, 6) / 6 - 0.5
    found = mcrun.sweep(**keys, rank_by="rmse").sweep["rmse"].to_list()
    assert found == pytest.approx([np.sqrt(np.mean(errors**2))] * 10)


def verdicts_of(scores):
    outcomes = [
        Outcome({}, 0, {}, pl.DataFrame({"regret": row}), None, None, number)
        for number, row in enumerate(scores)
    ]
    return [row["verdict"] for row in ranking("control", "regret", outcomes)]


@pytest.mark.parametrize("seeds", [3, 5, 20])
@pytest.mark.parametrize(
    "noise", [np.ones(12), np.geomspace(1, 30, 12), np.repeat([1, 10], [11, 1])]
)
@pytest.mark.slow
def test_among_equal_combinations_any_verdict_is_rare(seeds, noise):
    random = np.random.default_rng(0)
    false = sum(
        "worse"
        in verdicts_of(random.normal(size=seeds) + noise[:, None] * random.normal(size=(12, seeds)))
        for _ in range(200)
    )
    assert false <= 0.07 * 200


def test_few_seeds_still_show_a_clear_difference():
    """It is 7.9 standard errors. On its own, a pair of five seeds would need over 11."""
    scores = np.random.default_rng(0).normal(size=(12, 5)) + 5 * (np.arange(12) >= 6)[:, None]
    assert [verdict == "worse" for verdict in verdicts_of(scores)] == [False] * 6 + [True] * 6


def test_a_warning_is_said_once():
    warnings = mcrun.sweep(
        episodes=40, sweep={"gamma": [0.8, 0.9, 1], "policy": ["stick-17", "uniform"]}, jobs=1
    ).summary["warnings"]
    assert sum("No estimate for" in warning for warning in warnings) == 1


@pytest.mark.slow
def test_policies_are_ranked_by_value_and_rounding_is_a_tie():
    policies = mcrun.sweep(episodes=2000, runs=5, sweep={"policy": ["stick-20", "optimal"]}, jobs=1)
    assert policies.ranking["verdict"].to_list() == ["worse", "best"]
    sizes = {"env.size": [3, 9, 21]}
    walks = mcrun.sweep(command="solve", env="random-walk", sweep=sizes, rank_by="start_value")
    assert sorted(walks.ranking["verdict"]) == ["best", "tied", "tied"]


def test_flags_win_inside_and_around_swept_keys():
    keys = {"command": "solve", "jobs": 1}
    config = write(
        "a.yaml", "sweep: {env: [{name: gridworld, map: SG}, {name: gridworld, map: S.G}]}"
    )
    inside = mcrun.sweep(config, **keys, **{"env.slip": 0.5})
    assert inside.sweep["start_value"].to_list() == pytest.approx([-2, -4])
    config = write("b.yaml", "env: gridworld\nsweep: {env.slip: [0, 0.2], max-steps: [5, 9]}")
    around = mcrun.sweep(config, **keys, env={"name": "gridworld", "slip": 0.5}, max_steps=7)
    assert around.summary["combinations"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "start: {player: 13, dealer: 2, usable_ace: 1}\nsweep: {start.player: [13, 14]}",
        "sweep: {env.name: [gridworld, random-walk]}",
        "start: 010\nsweep: {env: [m.csv, {file: m.csv}], gamma: [0.5, 1]}",
        "env: gym:FrozenLake-v1\nsweep: {env.is_slippery: [no, yes]}",
    ],
)
def test_a_saved_sweep_reruns_as_the_same_sweep(text):
    write("in/m.csv", MODEL.format(1).replace("A", "010"))
    mcrun.sweep(write("in/c.yaml", f"command: solve\n{text}"), out="out", jobs=1)
    before = mcrun.load("out").sweep["start_value", "folder"]
    again = mcrun.sweep("out/config.yaml", out="out", seed=0)
    assert again.summary["runs_computed"] == 0
    assert again.sweep["start_value", "folder"].equals(before)


@pytest.mark.slow
def test_an_edited_table_is_rebuilt_and_a_copied_folder_is_left_alone(config, unbroken):
    result = mcrun.sweep(config, out="out", jobs=1)
    folder = result.folder / result.sweep["folder"][0]
    copy = shutil.copytree(folder, folder.with_name(f"backup-{folder.name}"))
    pl.read_csv(folder / "curve.csv").sort("episode").write_csv(folder / "curve.csv")
    assert mcrun.sweep(config, out="out", jobs=1).summary["runs_computed"] == 0
    shutil.rmtree(copy)
    aside = folder.with_name(f"{folder.name}-earlier-1")
    assert pl.read_csv(aside / "curve.csv")["episode"].is_sorted()
    shutil.rmtree(aside)
    assert tables_in("out") == unbroken


@pytest.mark.slow
def test_a_failed_attempt_to_grow_keeps_the_tables():
    cli("sweep", fragile(0), "--out", "out", "--runs", 1, "--jobs", 1)
    before = Path("out/sweep.csv").read_text()
    cli("sweep", fragile(2), "--out", "out", "--jobs", 1, status=1)
    assert Path("out/sweep.csv").read_text() == before


def test_combinations_share_a_model_only_while_it_is_the_same():
    """Its one step pays what a file of the user's says, which mcrun doesn't know of."""
    source = """
import mcrun

def paying(factor=1):
    with open("made.txt", "a") as made:
        made.write(".")
    reward = factor * float(open("reward.txt").read())
    return mcrun.model(outcomes=lambda state, action: [(1, None, reward)], actions=[0], start=0)
"""
    write("paying.py", source)

    def values(reward, **lists):
        write("reward.txt", str(reward))
        write("made.txt", "")
        keys = {"env": "paying.py:paying", "episodes": 5, "jobs": 1, "force": True}
        return mcrun.sweep(**keys, sweep=lists, out="out")["sweep"]["start_value"].to_list()

    assert values(1, gamma=[0.5, 0.8, 0.9, 1]) == [1] * 4
    assert Path("made.txt").read_text() == ".."  # once for the checks, and once for the runs
    assert values(2, gamma=[0.5, 1]) == [2] * 2
    assert values(2, **{"env.factor": [1, 3]}) == [2, 6]


RULES_THAT_SET = """
LEVEL = float(open("level.txt").read())
calls = []

def compiled(episode, V, factor=1, sign="plus"):
    V[episode[0].state] = LEVEL * factor * (1 if sign == "plus" else -1)

def counting(episode, V, factor=1):
    calls.append(1)
    V[episode[0].state] = len(calls) * factor
"""


@pytest.mark.slow
def test_combinations_that_share_a_rule_get_nothing_from_one_another():
    write("setting.py", RULES_THAT_SET)

    def values(rule, level, lists):
        write("level.txt", str(level))
        keys = {"env": "random-walk", "algo": f"setting.py:{rule}", "episodes": 5, "jobs": 1}
        result = mcrun.sweep(**keys, sweep=lists, out=f"{rule}-{level}")
        return result["sweep"]["start_value"].to_list()

    lists = {"algo.factor": [1, 2], "algo.sign": ["plus", "minus"]}
    assert values("compiled", 3, lists) == [3, -3, 6, -6]
    assert values("compiled", 4, lists) == [4, -4, 8, -8]
    assert values("counting", 0, {"algo.factor": [1, 2, 3]}) == [5, 10, 15]
