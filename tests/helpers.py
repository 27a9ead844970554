"""What the tests share."""

import functools
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import mcrun
from mcrun.commands.plan import make_plan
from mcrun.config.request import Request
from mcrun.config.settings import configure
from mcrun.files.inputs import Inputs
from mcrun.logs.candidate import Candidate
from mcrun.logs.verdicts import score
from mcrun.progress import Progress

ROOT = Path(__file__).resolve().parents[1]
CONFIGS = ROOT / "configs"
MCRUN = [sys.executable, "-m", "mcrun"]
HARD_13 = {"player": 13, "dealer": 2, "usable_ace": 1}
# A limit of one's own makes mcrun step it, in place of taking its model.
STEPPED_CARDS = {"name": "gym:Blackjack-v1", "max_episode_steps": 100}

# `stay` loops and `go` ends, and both pay -1.
STAY_OR_GO = {"transitions": [["A", "stay", "A", 1, -1], ["A", "go", None, 1, -1]]}


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


def write_log(*episodes, name="log.csv"):
    """Each episode is a list of (state, action, reward), with a probability or without."""
    header = "episode,state,action,reward" + ",probability" * (len(episodes[0][0]) == 4)
    rows = [",".join(map(str, (n, *step))) for n, steps in enumerate(episodes) for step in steps]
    return write(name, "\n".join([header, *rows]) + "\n")


def write_policy(choices, name="target.csv"):
    """Each state has an action, or a mapping of actions to probabilities."""
    rows = [
        f"{state},{action},{probability}"
        for state, choice in choices.items()
        for action, probability in (choice if isinstance(choice, dict) else {choice: 1}).items()
    ]
    return write(name, "\n".join(["state,action,probability", *rows]) + "\n")


def by_label(table, column="value"):
    """A column by state, or by (state, action)."""
    others = {
        "seed",
        "value",
        "stderr",
        "ci_low",
        "ci_high",
        "visits",
        "ess",
        "exact",
        "probability",
    }
    keys = table.select(name for name in table.columns if name not in others).rows()
    return {key if len(key) > 1 else key[0]: v for key, v in zip(keys, table[column], strict=True)}


def start(result, part="estimate"):
    return result.summary["start_value"][part]


def refusal(function, *arguments, **keys):
    with pytest.raises(mcrun.InputError) as caught:
        function(*arguments, **keys)
    return str(caught.value)


def cli(*arguments, status=0, **environment):
    command = MCRUN if environment.keys() - {"COLUMNS"} else [os.environ["WARM_MCRUN"]]
    done = subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | environment,
        timeout=600,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def summary_of(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def spawn(*arguments):
    """A command in its own process group, as a terminal would start it."""
    return subprocess.Popen(
        [*MCRUN, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def tables_in(folder):
    """The bytes of every table in a folder and the folders inside it."""
    found = {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*.csv")}
    assert found
    return found


def scorer(log, **keys):
    """Reads a log once. The function gives the candidates' scores on some of its episodes."""
    log.write_parquet("log.parquet")
    config = configure("evaluate", Request({"log": "log.parquet", **keys}))
    source = make_plan(config, Inputs(), Progress()).source
    whole = source.sample()

    def scores(episodes):
        sample = replace(whole, log=whole.log.only(episodes))
        return [score(Candidate.of_tables(sample, [target])) for target in source.targets]

    return scores


def in_python(function):
    """The same function, in a form that isn't compiled."""
    return functools.wraps(function)(lambda *arguments, **named: function(*arguments, **named))


def assert_same_tables(one, other):
    assert one.names == other.names
    for name in one.names:
        assert one[name].equals(other[name]), name
