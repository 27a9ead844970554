"""Configs: bad ones are refused with the file, the cause and the fix, and good ones rerun."""

from pathlib import Path

import pytest
from helpers import CONFIGS, refusal, tables_in, write

import mcrun
from mcrun.config.request import Request
from mcrun.config.settings import configure
from mcrun.methods import METHODS

BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 15)
)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("env: blackjack\nepisods: 5", ["line 2", "Did you mean 'episodes'"]),
        ("algo: frist-visit", ["line 1", "Did you mean 'first-visit'"]),
        ("algo: onpolicy", ["mcrun control"]),
        ("gamma: 1.5", ["gamma", "'1.5'", "0 to 1"]),
        ("gamma: .nan", ["'.nan'"]),
        ("gamma: 0,9", ["'0,9'"]),
        ("episodes: 0", ["episodes", "from 1"]),
        ("episodes: 2.5", ["whole number"]),
        ("episodes: 1e999", ["whole number"]),
        ("seed: -1", ["seed"]),
        ("env:", ["no value"]),
        ("env: blakjack", ["Did you mean 'blackjack'"]),
        ("env: Taxi-v4", ["gym:Taxi-v4"]),
        ("env: {name: gridworld, slop: 1}", ["Did you mean 'slip'"]),
        ("env: missing.csv", ["can't read missing.csv"]),
        ("policy: stick20x", ["Did you mean 'stick-20'"]),
        ("command: control", ["mcrun control"]),
        ("out: here", ["--out"]),
        ("runs: 1000000", ["limit"]),
        ("max_steps: 5\nmax-steps: 6", ["line 2", "twice"]),
        ("env: [unclosed", ["valid YAML"]),
        ("env:\n\tname: x", ["line 2", "valid YAML"]),
        ("# nothing yet\n", ["is empty"]),
        ("- a list", ["key: value"]),
        ("seed: 1\n---\nseed: 2", ["second document"]),
        ("env: !!python/object/apply:os.getcwd []", ["tag"]),
        ("env: &a [*a]", ["isn't defined"]),
        ("env: " + "[" * 99 + "]" * 99, ["20 levels"]),
        ("env: " + "[" * 50_000, ["nest"]),
        (BOMB, ["limit"]),
        ("#" * 1_000_001, ["limit of 1 MB"]),
        ("# café".encode("cp1252"), ["UTF-8"]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_configs(text, parts):
    message = refusal(mcrun.predict, write("bad.yaml", text), out="out")
    for part in ["bad.yaml", *parts]:
        assert part in message
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "keys", [{"episodes": True}, {"gamma": float("nan")}, {"seed": [1]}, {"env": 3}]
)
def test_the_api_checks_as_strictly(keys):
    assert next(iter(keys)) in refusal(mcrun.predict, **keys)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_configs_as_windows_saves_them(encoding):
    config = write("c.yaml", "---\r\n# é\r\nepisodes: 1_000\r\n".encode(encoding))
    assert mcrun.predict(config).summary["episodes"] == 1000


def test_names_match_whatever_their_case_and_hyphens():
    names = {
        "Off-Policy_Weighted": "offpolicy-weighted",
        "On_Policy": "onpolicy",
        "ES": "exploring-starts",
    }
    assert {
        name: str(configure("control", Request({"algo": name})).algo) for name in names
    } == names


def test_an_unused_key_is_named_and_left_out(caplog):
    mcrun.control(algo="es", epsilon=0.2, episodes=10, out="out")
    assert "`epsilon` isn't used with exploring-starts" in caplog.text
    assert "epsilon" not in Path("out/config.yaml").read_text()


@pytest.mark.parametrize(
    ("command", "algo"), [(command, a.name) for command, known in METHODS.items() for a in known]
)
@pytest.mark.slow
def test_every_algorithm_has_a_config_and_its_saved_config_reruns(command, algo):
    requests = {path: Request.from_file(path) for path in sorted(CONFIGS.glob("*.yaml"))}
    path = next(
        path
        for path, request in requests.items()
        if (request.given.get("command", "predict"), request.given.get("algo")) == (command, algo)
    )
    run = getattr(mcrun, command)
    logged = "log" in requests[path].given
    first = run(path, episodes=None if logged else 3000, out="first")
    assert (
        first.summary["comparisons"][0]["verdict"] == "better"
        if logged
        else first.summary["rmse"] > 0
    )
    run("first/config.yaml", out="second")
    assert tables_in("first") == tables_in("second")
    run("first/config.yaml", out="first")  # the same experiment, so it needs no --force


def test_paths_are_relative_to_their_config_also_once_saved(monkeypatch):
    write("project/data/m.csv", "state,action,next_state,probability,reward\n1e3,no,,1,7\n")
    mcrun.predict(
        write("project/c.yaml", "env: data/m.csv\nstart: 1e3\nepisodes: 5"), out="project/out"
    )
    Path("project").rename("moved")
    monkeypatch.chdir("moved/data")
    assert mcrun.predict("../out/config.yaml").values["state", "value"].rows() == [("1e3", 7)]


def test_yaml_merges_a_list_of_mappings_and_the_first_wins():
    text = "sweep: {env: [&a {name: random-walk, size: 3}, {<<: [{size: 1}, *a]}]}\ncommand: solve"
    assert mcrun.sweep(write("c.yaml", text), jobs=1).sweep["env"][1].count("size: 1") == 1
