"""The command line: streams, exit statuses, gates, Ctrl-C and the kernel cache."""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import CONFIGS, MCRUN, ROOT, cli, summary_of, wait_for, write

import mcrun
from mcrun.methods import METHODS
from mcrun.problems.registry import ENVIRONMENTS


def test_control_says_what_the_policy_is_worth_beside_the_best_possible():
    lines = cli("control", "--algo=onpolicy", "--episodes=3000").stdout.splitlines()
    assert lines[1].split()[:2] == ["policy", "value"]
    assert lines[2].split()[:3] == ["best", "possible", "-0.04311"]


def test_an_rmse_says_how_many_states_it_covers():
    done = cli("predict", "--env=racetrack", "--episodes=10", "--out=out")
    estimated = mcrun.load("out").values["value"].count()
    assert f"only the {estimated:,} of 1,634 states" in done.stdout


@pytest.mark.slow
def test_what_no_setting_would_change_is_no_warning():
    summary = mcrun.predict(algo="exploring-starts").summary
    assert len(summary["notes"]) == 2 and not summary["warnings"]


def test_help_begins_with_the_usual_flags_and_shows_switches_as_switches():
    text = cli("control", "--help").stdout
    assert text.index("Most used") < text.index("--episodes") < text.index("--horizon")
    assert "--book  " in text and "--book VALUE" not in text


def test_the_main_job():
    done = cli("predict", CONFIGS / "blackjack.yaml")
    folder = done.stdout.split()[-1]
    assert folder.startswith("results/blackjack-")
    assert "exact          -0.3501" in done.stdout and "over all 200 states" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    summary = mcrun.load(folder).summary
    assert (summary["algo"], summary["policy"], summary["episodes"]) == (
        "first-visit",
        "stick-20",
        500_000,
    )


@pytest.mark.slow
def test_the_chart_marks_what_differs_from_the_optimal_policy():
    printed = cli("control", "--episodes", 20_000, "--out", "out").stdout
    result = mcrun.load("out")
    wrong = result.policy.join(result.optimal, result.optimal.columns, "anti")
    count = wrong.select("player", "dealer", "usable_ace").n_unique()
    assert sum(printed.count(f"{symbol}*") for symbol in "SH?") == count > 0
    assert f"({count} of 200 states)" in printed


@pytest.mark.slow
def test_arrows_even_where_only_ascii_prints():
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = ("solve", "--env", "gridworld", "--set", "env.map=S.G")
    assert "→  →  G" in cli(*arguments).stdout
    assert ">  >  G" in cli(*arguments, **plain).stdout


def test_flags_win_and_set_reaches_inside():
    config = write("sub/c.yaml", "env: {name: random-walk, size: 3}\nepisodes: 5\nseed: 4")
    summary = summary_of(
        "predict", config, "--episodes", "1e3", "--set", "env.size=7", "--start", "[1, 2]"
    )
    assert (summary["episodes"], summary["seed"]) == (1000, 4)
    assert summary["start_value"]["exact"] == pytest.approx(1.5 / 8)


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        (["predict", "--gamma", "1.5"], "--gamma: got '1.5'"),
        (["control", "--algo", "reinforce"], "--algo: 'reinforce' is unknown"),
        (["predict", "--set", "env.slip"], "KEY=VALUE"),
        (["predict", "--format", "xml"], "--format"),
        (["predict", "--jobs", "0"], "--jobs"),
        (["predict", "--max-rmse", "low"], "--max-rmse"),
        (["predict", "missing.yaml"], "can't read missing.yaml"),
        (["predict", "--trace"], "--log"),
        (["evaluate", "log.csv"], "--policy"),
        (["report", "nowhere"], "isn't a results folder"),
    ],
)
def test_bad_input_is_one_message_and_status_2(arguments, part):
    done = cli(*arguments, status=2)
    assert part in done.stderr
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_gates_judge_the_worst_seed():
    runs = mcrun.control(episodes=20_000, runs=3).runs
    arguments = ("control", "--episodes", 20_000, "--runs", 3, "--quiet")
    assert cli(*arguments, "--max-regret", runs["regret"].max(), "--max-rmse", 1).stdout == ""
    assert "worst seed" in cli(*arguments, "--max-regret", runs["regret"].mean(), status=3).stderr


@pytest.mark.slow
def test_what_is_unknown_fails_a_gate():
    assert "no estimate" in cli("predict", "--episodes", 50, "--max-rmse", 9, status=3).stderr
    assert "unknown" in cli("predict", "--episodes", 50, "--max-regret", 9, status=3).stderr


def test_labels_cannot_steer_the_terminal():
    rows = "".join(f"{label},x,,1,0\n" for label in ("[red]a[/]", "\x1b[2Jb", ":smile:"))
    printed = cli(
        "solve", "--env", write("m.csv", "state,action,next_state,probability,reward\n" + rows)
    ).stdout
    assert "[red]a[/]" in printed
    assert ":smile:" in printed
    assert "\\x1b[2Jb" in printed


def test_a_simulators_prints_stay_out_of_the_json():
    source = "import gymnasium\nprint('hello')\ndef make(): return gymnasium.make('FrozenLake-v1')"
    done = cli("predict", "--env", write("sim.py", source) + ":make", "--episodes", 5, "--json")
    assert json.loads(done.stdout)["episodes"] == 5
    assert "hello" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["predict"],
        ["control", "--runs", "4"],
        ["predict", "--env", "{name: gym:Blackjack-v1, max_episode_steps: 100}"],
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_the_progress_bar_and_ctrl_c(arguments):
    terminal, device = pty.openpty()
    command = subprocess.Popen(
        [*MCRUN, *arguments, "--episodes", "1e12", "--out", "out"],
        stdout=subprocess.PIPE,
        stderr=device,
        env=os.environ | {"NO_COLOR": "1", "TERM": "xterm", "COLUMNS": "120"},
    )
    shown = bytearray()
    try:
        wait_for(lambda: shown.extend(os.read(terminal, 4096)) or b" left" in shown)
        command.send_signal(signal.SIGINT)
        assert b"(incomplete)" in command.communicate(timeout=60)[0]
    finally:
        command.kill()
        os.close(terminal)
        os.close(device)
    assert command.returncode == 130
    assert b"/s" in shown
    assert b"\x1b[38" not in shown
    result = mcrun.load("out")
    assert result.summary["complete"] is False
    assert result.values["visits"].sum() > 0


def test_list_names_everything():
    printed = cli("list").stdout
    for name in [*ENVIRONMENTS, *(a.name for known in METHODS.values() for a in known), "slip"]:
        assert name in printed


def test_init_keeps_the_users_changes():
    cli("init", "work")
    write("work/configs/blackjack.yaml", "mine")
    Path("work/configs/examples/maze.txt").unlink()
    assert "Copied 1 file" in cli("init", "work").stdout
    assert Path("work/configs/blackjack.yaml").read_text() == "mine"


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["predict", "--gamma", "2"]])
def test_quick_answers_import_nothing_heavy(arguments):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *MCRUN[1:], *arguments], capture_output=True
    )
    assert b"mcrun.cli.main" in imports.stderr
    assert b"numpy" not in imports.stderr
    assert b"polars" not in imports.stderr


@pytest.mark.slow
def test_a_changed_helper_is_compiled_afresh(tmp_path):
    shutil.copytree(ROOT / "mcrun", "mcrun")  # `python -m` finds this copy first
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    arguments = ("predict", "--episodes", 100, "--json")
    first, warm = cli(*arguments, **cache), cli(*arguments, **cache)
    assert "Compiling" in first.stderr
    assert "Compiling" not in warm.stderr
    helper = Path("mcrun/episodes/rng.py")
    helper.write_text(helper.read_text().replace("0xBF58476D1CE4E5B9", "0xBF58476D1CE4E5BB"))
    changed = cli(*arguments, **cache)
    assert json.loads(changed.stdout)["rmse"] != json.loads(first.stdout)["rmse"]


@pytest.mark.slow
def test_it_runs_with_nowhere_to_cache():
    done = cli("solve", NUMBA_CACHE_DIR=write("file", "") + "/cache")
    assert "-0.04311" in done.stdout
    assert "NUMBA_CACHE_DIR" in done.stderr


@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: content[::-1]])
@pytest.mark.slow
def test_a_damaged_cache_costs_only_a_compilation(damage, tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    first = cli("solve", **cache)
    kernels = list(Path("cache").rglob("*.kernel"))
    for kernel in kernels:
        kernel.write_bytes(damage(kernel.read_bytes()))
    kernels[0].unlink()
    kernels[0].mkdir()  # it can be neither read nor written
    again = cli("solve", **cache)
    assert "Compiling" in again.stderr
    assert again.stdout == first.stdout


@pytest.mark.parametrize("form", [["--json"], []])
@pytest.mark.parametrize(
    ("redirection", "passing"),
    [("| true", 0), ("2>&1 | true", 0), (">&- 2>&-", 0), (">/dev/full", 1)],
)
@pytest.mark.slow
def test_the_exit_status_does_not_depend_on_the_reader(form, redirection, passing):
    for limit, status in (("0", 3), ("9", passing)):
        command = shlex.join([*MCRUN, "control", "--episodes=1000", "--max-regret", limit, *form])
        script = f"{command} {redirection}; exit ${{PIPESTATUS[0]}}"
        done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
        assert done.returncode == status
        assert "Traceback" not in done.stderr
        assert "Exception" not in done.stderr


@pytest.mark.slow
def test_figures_draw_whatever_matplotlibs_settings():
    settings = write("matplotlibrc", "text.usetex: True\nbackend: TkAgg\nfont.size: 90")
    cli("solve", "--plot", "--out", "odd", MPLBACKEND="inline", MATPLOTLIBRC=settings)
    Path(settings).unlink()
    cli("solve", "--plot", "--out", "plain")
    assert Path("odd/values.png").read_bytes() == Path("plain/values.png").read_bytes()


@pytest.mark.slow
def test_each_commands_help_has_topics_and_an_example_that_runs():
    commands = cli("--help").stdout.split("Commands:\n")[1].split("\n\n")[0].splitlines()
    pages = {line.split()[0]: cli(line.split()[0], "--help").stdout for line in commands}
    assert len(pages) == 11
    for page in pages.values():
        cli(*shlex.split(page.split("Example:")[1])[1:])
        assert set(re.findall(r"--[a-z-]+", page.split("Other:")[1].split("Example:")[0])) <= {
            *("--set", "--config", "--help")
        }
    assert "The algorithm:" in pages["control"]
    assert "The algorithm:" not in pages["solve"]
