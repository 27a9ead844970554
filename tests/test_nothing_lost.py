"""No result is lost or taken for another, and no setting is dropped in silence."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import write_typed_keys
from helpers import cli, refusal, summary_of, write

import mcrun
from mcrun.config.commands import EXPERIMENTS
from mcrun.config.keys import KEYS
from mcrun.exploration import EXPLORATIONS

WALK = {"env": "random-walk", "episodes": 200, "jobs": 1}


@pytest.mark.slow
def test_a_result_keeps_its_own_tables_when_its_folder_is_replaced():
    first = mcrun.predict(**WALK, seed=1, out="run")
    loaded = mcrun.load("run")
    mcrun.predict(**WALK, seed=2, out="run", force=True)
    assert first.values["seed"][0] == loaded.values["seed"][0] == 1
    assert "no longer holds this result" in refusal(first.report)
    assert not list(Path("run").glob("*.png"))
    assert "seed: 1" in first.report("page.html").read_text("utf-8")


def edit(table):
    table.write_text(edited := table.read_text().replace("up", "left", 1))
    return edited


def is_kept(text):
    return any(path.read_text() == text for path in Path().rglob("policy.csv"))


@pytest.mark.parametrize("again", [{}, {"format": "json"}, {"gamma": 0.5, "force": True}], ids=str)
def test_an_edited_table_is_kept(again):
    mcrun.solve(env="gridworld", out="run")
    edited = edit(Path("run/policy.csv"))
    result = mcrun.solve(env="gridworld", out="run", **again)
    assert Path("run-earlier-1/policy.csv").read_text() == edited
    assert "your changes to policy.csv" in result.summary["notes"][-1]
    mcrun.solve(env="gridworld", out="run", **again)
    assert not Path("run-earlier-2").exists()


@pytest.mark.parametrize("again", [{}, {"horizon": 9, "force": True}], ids=str)
def test_an_edited_table_inside_a_sweep_is_kept(again):
    keys = {"command": "solve", "env": "gridworld", "sweep": {"gamma": [0.5, 0.9]}, "jobs": 1}
    mcrun.sweep(**keys, out="run")
    edited = edit(min(Path("run").glob("*/policy.csv")))
    mcrun.sweep(**keys, out="run", **again)
    assert is_kept(edited)


def test_a_sweep_with_other_lists_keeps_the_earlier_ranking():
    def rankings():
        folders = sorted(path.parent for path in Path().rglob("ranking.csv"))
        return [mcrun.load(folder).ranking["gamma"].to_list() for folder in folders]

    mcrun.sweep(**WALK, sweep={"gamma": [0.5, 0.6]})
    mcrun.sweep(**WALK, sweep={"gamma": [0.5, 0.6, 1]}, runs=2)
    assert rankings() == [[0.5, 0.6, 1]]  # it has only grown
    later = mcrun.sweep(**WALK, sweep={"gamma": [0.8, 0.9]})
    assert rankings() == [[0.8, 0.9], [0.5, 0.6, 1]]
    assert mcrun.load(f"{later.folder}-earlier-1").plot("rmse").axes


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return value


RULE = "def learn(step, V, a=0.1, b=0.0):\n    V[step.state] += a * (step.reward + b)\n"
LAKE = {"name": "gym:FrozenLake-v1", "map_name": "4x4", "is_slippery": False}
ALIKE = [
    ("sweep", {"env": "random-walk", "gamma": 0.9, "sweep": {"algo": ["td0"], "horizon": [9]}}),
    ("sweep", {"env": LAKE, "sweep": {"env.is_slippery": [True]}}),
    ("predict", {"env": LAKE}),
    ("predict", {"start": {"player": 13, "dealer": 2, "usable_ace": 1}}),
    ("predict", {"env": "random-walk", "algo": {"name": "rule.py:learn", "a": 0.2, "b": 1.0}}),
    ("control", {"algo": "onpolicy", "epsilon": {"start": 1, "end": 0.1}}),
]


@pytest.mark.parametrize(("command", "keys"), ALIKE)
def test_the_order_of_keys_makes_no_other_experiment(command, keys):
    write("rule.py", RULE)
    run = getattr(mcrun, command)
    run(**keys, episodes=20, out="run", jobs=1)
    run(episodes=20, **reversed_keys(keys), out="run", jobs=1)  # another would be refused
    assert os.listdir().count("run-earlier-1") == 0


SETS = """
import mcrun
from mcrun.config.objects import wrapped

WET = {"rain", "snow", "hail", "sleet"}

def policy(weather):
    return int(weather in WET or weather in {"fog", "mist", "haze"})

print(wrapped("policy", policy).digest, wrapped("policy", dict.fromkeys(WET, 1)).digest)
"""


def test_the_order_of_a_set_makes_no_other_experiment():
    def digests(seed, script=SETS):
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        return subprocess.check_output([sys.executable, "-c", script], env=environment).split()

    assert digests(1) == digests(2)
    assert not set(digests(1)) & set(digests(1, SETS.replace("hail", "gale")))


@pytest.mark.parametrize("command", EXPERIMENTS)
@pytest.mark.parametrize("option", ["dry_run", "resume"])
def test_another_commands_option_is_refused(command, option):
    message = refusal(getattr(mcrun, command), out="out", **{option: True})
    assert message == f"{command} has no option `{option}`. It belongs to sweep."
    assert not Path("out").exists()


def test_an_unused_key_is_in_the_summary_and_is_said_once():
    summary = mcrun.predict(**WALK, epsilon=0.5).summary
    assert summary["warnings"][0] == "`epsilon` isn't used with first-visit."
    assert summary["warning_kinds"][0] == "unused"
    swept = mcrun.sweep(**WALK, epsilon=0.5, sweep={"gamma": [0.5, 1]}).summary
    assert swept["warning_kinds"].count("unused") == 1
    assert cli("predict", "--episodes", 10, "--epsilon", 0.5).stderr.count("isn't used") == 1


@pytest.mark.parametrize(
    "flags",
    [
        ["--policy", "stick-17", "--policy", "stick-20"],
        ["--out", "a", "--out", "b"],
        ["--set", "gamma=0.5", "--set", "gamma=0.9"],
        ["--sweep", "{gamma: [1]}", "--sweep", "{gamma: [0.5]}"],
    ],
    ids=lambda flags: flags[0],
)
def test_a_flag_with_two_values_is_refused(flags):
    assert "is given twice" in cli("solve", *flags, status=2).stderr


def test_two_sweep_flags_both_count():
    flags = ["--sweep", "{gamma: [0.5, 1]}", "--sweep", "{algo: [td0, first-visit]}"]
    assert summary_of("sweep", *flags, "--dry-run")["combinations"] == 4


def test_each_commands_help_has_its_own_default():
    for command, episodes in {"predict": 500_000, "compare": "10000, or more", "play": 3}.items():
        page = " ".join(cli(command, "--help").stdout.split())
        assert f"Episodes in each run. The default is {episodes}" in page


def test_the_typed_keys_and_the_help_are_up_to_date():
    written = write_typed_keys.FILE.read_text("utf-8")
    assert written == write_typed_keys.source(), "run tests/write_typed_keys.py"
    assert ", ".join(EXPLORATIONS) in KEYS["explore"].help


def test_the_mean_length_is_that_of_the_episodes_since_the_last_checkpoint():
    log = mcrun.sample(env="random-walk", episodes=300).episodes
    lengths = log.group_by("episode", maintain_order=True).len()["len"]
    expected = [lengths[:7].mean(), lengths[7:100].mean(), lengths[100:].mean()]
    for run, algo in [
        (mcrun.predict, "first-visit"),
        (mcrun.predict, "td0"),
        (mcrun.control, None),
    ]:
        curve = run(log=log, algo=algo, checkpoints=[7, 100]).curve
        assert curve["mean_length"].to_list() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["predict", "control"])
def test_where_each_step_costs_one_the_mean_length_is_the_mean_cost(command):
    keys = {"env": "gridworld", "episodes": 3000, "runs": 2, "jobs": 1}
    curves = mcrun.sweep(**keys, command=command).curves
    assert (
        curves.select(pl.col("mean_length") + pl.col("mean_return")).to_series().abs().max() < 1e-9
    )
