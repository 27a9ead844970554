"""The results folder: its files, and that it never costs a user anything."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, refusal, spawn, summary_of, tables_in, wait_for, write

import mcrun
from mcrun.api import run
from mcrun.config.options import Options
from mcrun.config.request import Request
from mcrun.errors import McrunError
from mcrun.progress import Progress
from mcrun.results.writer import TableWriter

MODEL = "state,action,next_state,probability,reward\nA,x,,1,{}\n"
ESTIMATES = "value,stderr,ci_low,ci_high,visits,ess,exact"


def header(path):
    return Path(path).read_text().splitlines()[0]


def test_the_columns():
    mcrun.control(env="gridworld", episodes=10, out="c")
    assert header("c/values.csv") == f"seed,row,col,{ESTIMATES}"
    assert header("c/action_values.csv") == f"seed,row,col,action,{ESTIMATES}"
    assert header("c/policy.csv") == "seed,row,col,action,probability"
    assert (
        header("c/curve.csv")
        == "seed,episode,mean_return,start_value,rmse,regret,q_rmse,mean_length"
    )
    mcrun.solve(env="gridworld", out="s")
    assert header("s/values.csv") == "row,col,value"


def test_what_is_unknown_is_empty_and_json_holds_the_same():
    in_memory = mcrun.predict(episodes=20)
    as_csv, as_json = (mcrun.predict(episodes=20, out=f, format=f) for f in ("csv", "json"))
    for name, table in in_memory.tables.items():
        assert as_csv[name].equals(table)
        assert as_json[name].equals(table)
    records = json.loads(Path("json/values.json").read_text(), parse_constant=pytest.fail)
    unvisited = [record for record in records if not record["visits"]]
    assert len(records) == 200
    assert {record["value"] for record in unvisited} == {None}
    assert len(unvisited) == in_memory.summary["unestimated_states"]
    assert "nan" not in Path("csv/values.csv").read_text().lower()


@pytest.mark.slow
def test_equal_experiments_share_a_folder_and_different_ones_do_not():
    def folder(*arguments):
        return summary_of("predict", "--episodes", 10, *arguments)["out"]

    write("m.csv", MODEL.format(1))
    first = folder("--env", "m.csv")
    assert first.startswith("results/m-first-visit-")
    assert folder(write("named.yaml", "env: m.csv\nseed: 0\ngamma: 1.0"), "--jobs", 1) == first
    write("m.csv", MODEL.format(2))
    assert folder("--env", "m.csv") != first


@pytest.mark.slow
def test_force_replaces_only_what_mcrun_wrote():
    mcrun.control(episodes=10, out="out")
    mcrun.report("out")
    write("out/notes.txt", "mine")
    before = tables_in("out")
    assert "another experiment" in refusal(mcrun.predict, episodes=10, out="out")
    assert tables_in("out") == before
    mcrun.solve(out="out", force=True, format="json")
    assert {path.name for path in Path("out").iterdir()} == {
        *("notes.txt", "config.yaml", "manifest.json", "summary.json"),
        *("values.json", "action_values.json", "policy.json", "optimal.json"),
    }


@pytest.mark.parametrize("name", ["config.yaml", "values.csv", "manifest.json"])
def test_force_never_overwrites_a_users_file(name):
    write(f"out/{name}", "mine")
    assert "other files" in refusal(mcrun.predict, episodes=10, out="out")
    assert name in refusal(mcrun.predict, episodes=10, out="out", force=True)
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]


def test_a_manifest_cannot_point_outside_its_folder():
    mcrun.solve(out="out")
    manifest = json.loads(Path("out/manifest.json").read_text())
    write(
        "out/manifest.json",
        json.dumps(manifest | {"files": [write("keep.txt", "mine"), "../keep.txt"]}),
    )
    refusal(mcrun.predict, episodes=10, out="out", force=True)
    assert Path("keep.txt").exists()


def test_an_unwritable_folder_is_refused():
    write("file", "")
    assert "can't write to file/out" in refusal(mcrun.predict, episodes=1e12, out="file/out")
    assert "can't write to file" in refusal(mcrun.predict, episodes=1e12, out="file")


def test_a_failure_while_writing_leaves_nothing(monkeypatch):
    def full(self):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(TableWriter, "finish", full)
    with pytest.raises(OSError, match="No space"):
        mcrun.predict(episodes=10, out="out")
    assert not list(Path().iterdir())


class StopsEarly(Progress):
    def advance(self, amount):
        super().advance(amount)
        self.stop.request()


@pytest.mark.parametrize("command", ["predict", "control"])
def test_an_incomplete_result_is_marked_and_never_replaces_a_complete_one(command):
    request, options = Request({"episodes": 100_000}), Options(out=Path("out"))
    with pytest.raises(mcrun.Interrupted):
        run(command, request, options, StopsEarly())
    stopped = mcrun.load("out")
    assert stopped.summary["complete"] is False
    assert stopped.curve["episode"][-1] == stopped.summary["episodes_played"] < 100_000
    run(command, request, options, Progress())
    complete = tables_in("out")
    with pytest.raises(mcrun.Interrupted):
        run(command, request, options, StopsEarly())
    assert tables_in("out") == complete
    assert mcrun.load("out").summary["complete"]


@pytest.mark.slow
def test_twenty_commands_at_once():
    commands = [spawn("predict", "--episodes", 1000, "--seed", n % 4, "--json") for n in range(20)]
    folders = {json.loads(command.communicate()[0])["out"] for command in commands}
    assert {command.returncode for command in commands} == {0}
    assert sorted(map(str, Path("results").iterdir())) == sorted(folders)
    for folder in folders:
        result = mcrun.load(folder)
        assert result.values.equals(
            mcrun.predict(episodes=1000, seed=result.summary["seed"]).values
        )
        assert not list(Path(folder).glob(".*"))


@pytest.mark.parametrize("kind", ["control", "sweep", "evaluate"])
def test_folders_of_format_1_still_open_and_rerun(kind):
    """These were written by the first release. Never regenerate them."""
    shutil.copytree(ROOT / "tests" / "format-1", "old")
    old = mcrun.load(f"old/{kind}")
    assert old.summary["format"] == 1
    assert mcrun.report(f"old/{kind}").stat().st_size > 10_000
    again = getattr(mcrun, kind)(config=f"old/{kind}/config.yaml", out="again")
    for name, table in old.tables.items():
        assert set(table.columns) <= set(again[name].columns)


FOLDERS_OF_0_3_0 = [
    *("predict", "predict-log", "control", "compare", "solve"),
    *("sample", "play", "evaluate", "sweep"),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", FOLDERS_OF_0_3_0)
def test_folders_of_every_command_of_0_3_0_still_open_and_rerun(name):
    """These were written by 7e4776e. Never regenerate them."""
    shutil.copytree(ROOT / "tests" / "format-1-0.3.0", "old")
    old = mcrun.load(f"old/{name}")
    command = getattr(mcrun, name.partition("-")[0])
    again = command(config=f"old/{name}/config.yaml", out="again")
    assert old.names
    for table in old.names:
        assert old[table].height == again[table].height
        assert set(old[table].columns) <= set(again[table].columns)
    if name != "sample":  # a log has nothing to draw
        assert mcrun.report(f"old/{name}").stat().st_size > 1000


def test_force_never_removes_the_runs_own_input():
    mcrun.sample(episodes=10, out="out")
    message = refusal(mcrun.predict, log="out/episodes.csv", env="blackjack", out="out", force=True)
    assert "would remove it" in message
    assert Path("out/episodes.csv").exists()


def test_a_stopped_run_with_force_loses_neither_result():
    mcrun.solve(out="out")
    with pytest.raises(mcrun.Interrupted) as caught:
        run("predict", Request(), Options(out=Path("out"), force=True), StopsEarly())
    assert mcrun.load("out").summary["command"] == "solve"
    assert mcrun.load(caught.value.result.summary["out"]).values["visits"].sum() > 0


@pytest.mark.slow
def test_a_later_run_clears_the_draft_of_a_killed_one_but_not_of_a_running_one():
    command = spawn("predict", "--episodes", "1e12", "--jobs", 1)
    try:
        wait_for(lambda: list(Path().glob("results/.mcrun-*/")))
        summary_of("solve")
        assert len(list(Path().glob("results/.mcrun-*/"))) == 1
    finally:
        command.kill()
        command.communicate()
    summary_of("solve")
    assert not list(Path().glob("results/.mcrun-*"))


@pytest.mark.parametrize("earlier", [None, mcrun.predict])
def test_force_takes_no_file_whose_name_differs_only_in_case(earlier):
    if earlier:
        earlier(episodes=10, out="out")
    write("out/Policy.csv", "mine")
    assert "Policy.csv" in refusal(mcrun.control, episodes=10, out="out", force=True)
    assert Path("out/Policy.csv").read_text() == "mine"


@pytest.fixture
def excel(monkeypatch):
    """Files that can't be renamed or replaced, as Windows has it of those that are open."""
    opened = set()
    for name in ("rename", "replace"):

        def move(source, target, original=getattr(os, name)):  # noqa: B008
            if opened & {Path(source), Path(target)}:
                raise PermissionError(13, "The file is being used by another process")
            original(source, target)

        monkeypatch.setattr(os, name, move)
    return opened


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("seed", [0, 1])
def test_an_open_table_costs_neither_the_old_results_nor_the_new(excel, seed):
    mcrun.control(episodes=100, out="out")
    before = files_in("out")
    excel.add(Path("out/values.csv"))
    result = mcrun.control(episodes=100, seed=seed, out="out", force=True)
    assert files_in("out") == before
    assert "values.csv can't be replaced" in result.summary["warnings"][-1]
    mcrun.control(episodes=100, seed=seed, out="plain")
    assert tables_in(result.folder) == tables_in("plain")
    assert mcrun.load(result.folder).names == mcrun.load("plain").names


def test_a_sweep_waits_for_an_open_table(excel):
    keys = {"episodes": 100, "sweep": {"gamma": [0.5, 1]}, "jobs": 1, "out": "out"}
    before = mcrun.sweep(**keys, runs=2).ranking
    excel.add(Path("out/ranking.csv"))
    with pytest.raises(McrunError, match="Close it"):
        mcrun.sweep(**keys, runs=3)
    assert mcrun.load("out").ranking.equals(before)
    excel.clear()
    assert mcrun.sweep(**keys, runs=3).summary["runs_computed"] == 0


def test_no_lock_is_left_behind():
    for _ in range(2):
        mcrun.solve(out="out")
    assert not list(Path().rglob(".mcrun-*"))
