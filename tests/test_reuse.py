"""Users' machine code on disk: a later run finds it, and an edited function never does."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_tables, start, tables_in, write

import mcrun
from mcrun.compiling import cache
from mcrun.compiling.users import reuse
from mcrun.compiling.users.compiler import Compilable
from mcrun.compiling.users.obstacles import collecting

TANK = """
from typing import NamedTuple
import numpy as np
import mcrun
from prices import price

LEAKS = np.loadtxt("leaks.txt")

class Tank(NamedTuple):
    level: int
    day: int

class Paid(NamedTuple):
    profit: float
    lost: float

def step(tank, action, rng):
    lost = LEAKS[tank.day] + 0 * rng.normal()
    return tank._replace(day=tank.day + 1), Paid(price() - lost, lost), tank.day == 1

def tank():
    return mcrun.simulator(step, Tank(3, 0), ["wait"])

def last_return(episode, V):
    V[episode[0].state] = sum(step.reward for step in episode)
"""
COUNTING = """
import sys, mcrun
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    keys = {"env": "tank.py:tank", "algo": "tank.py:last_return", "episodes": 50}
    result = mcrun.predict(**keys, out=sys.argv[1], jobs=1)
assert result.summary["compiled"] and not result.summary["notes"], result.summary
print(len(compilations.buffer), result.summary["start_value"]["estimate"])
"""


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """An empty folder for users' functions, beside the usual kernels."""
    monkeypatch.setattr(cache, "FUNCTIONS", str(tmp_path / "functions"))
    monkeypatch.setattr(reuse, "_attempts", {})
    return tmp_path / "functions"


def write_tank(price=10, leaks="1 2"):
    write("tank.py", TANK)
    write("prices.py", f"def price():\n    return {price}\n")
    write("leaks.txt", leaks)


@pytest.mark.slow
def test_another_process_compiles_only_what_was_edited(tmp_path):
    """An episode has two steps, and each pays the price less that day's leak."""

    def run(number):
        own = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONHASHSEED": str(number)}
        command = [sys.executable, "-c", COUNTING, f"out{number}"]
        compilations, value = subprocess.check_output(command, env=os.environ | own).split()
        return int(compilations) > 0, float(value)

    write_tank()
    assert run(1) == (True, 17)
    assert run(2) == (False, 17)
    assert tables_in("out1") == tables_in("out2")
    write_tank(price=20)
    assert run(3) == (True, 37)
    write_tank(price=20, leaks="1 5")
    assert run(4) == (True, 34)
    write_tank()
    assert run(5) == (False, 17)


BODY = """
import math, random
from typing import NamedTuple
import numpy as np
LIMIT = 3
TABLE = np.arange(2000.0)
class Pair(NamedTuple):
    a: int
    b: int = 0
class Other(NamedTuple):
    a: int
    b: int = 0
def helper(x, by=2):
    return x * by
def function(x):
    pair = Pair(x) if x else Pair(1)
    x += pair.a + np.zeros(2, float)[0] + TABLE[x]
    return math.floor(helper(x)) + (x in [1, 2]) + LIMIT + random.random() + 0.0
"""


def key_of(source):
    names = {"__name__": "users"}
    exec(compile(source, "users.py", "exec"), names)
    with collecting():
        return reuse._key_of([Compilable(names["function"], 1).fingerprint]).text


def test_running_a_file_again_changes_no_key():
    assert key_of(BODY) == key_of(BODY + "UNUSED = 1  # nor does this\n")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "LIMIT = 4"),
        ("LIMIT = 3", "LIMIT = 3.0"),
        ("LIMIT = 3", "LIMIT = np.int64(4)"),
        ("np.arange(2000.0)", "np.arange(2000.0); TABLE[1000] = 0"),
        ("np.arange(2000.0)", "np.arange(2000)"),
        ("np.arange(2000.0)", "np.arange(2000.0).reshape(-1, 1)"),
        ("by=2", "by=3"),
        ("x * by", "x + by"),
        ("x +=", "x -="),
        ("math.floor", "math.ceil"),
        ("math.floor", "np.floor"),
        ("random.random", "np.random.random"),
        ("2, float", "2, int"),
        ("[1, 2]", "[1, 3]"),
        ("+ 0.0", "+ -0.0"),
        ("pair.a", "pair.b"),
        ("Pair(1)", "Other(1)"),
        (
            "Pair(NamedTuple):\n    a: int\n    b: int = 0",
            "Pair(NamedTuple):\n    b: int\n    a: int = 0",
        ),
        ("b: int = 0\nclass", "b: int = 1\nclass"),
    ],
)
def test_an_edit_changes_the_key(old, new):
    assert old in BODY
    assert key_of(BODY.replace(old, new)) != key_of(BODY)


@pytest.mark.slow
def test_stored_code_gives_the_classes_of_the_file_as_it_has_just_run(stored):
    write_tank()
    keys = {"env": "tank.py:tank", "episodes": 50, "jobs": 1}
    first = mcrun.predict(**keys)
    (file,) = stored.iterdir()
    written = file.stat().st_mtime_ns
    reuse._attempts.clear()
    again = mcrun.predict(**keys)
    assert again.summary["compiled"]
    assert_same_tables(first, again)
    assert file.stat().st_mtime_ns == written
    for key, attempt in reuse._attempts.items():
        shapes = attempt.built.shapes
        assert {type(shapes.state), type(shapes.reward)} <= set(key.classes)

    file.write_bytes(file.read_bytes()[:-9])
    reuse._attempts.clear()
    assert_same_tables(first, mcrun.predict(**keys))
    assert file.stat().st_mtime_ns != written


@pytest.mark.slow
def test_code_that_has_an_arrays_address_is_not_stored(stored):
    large = np.arange(200_000.0)

    def step(state, action, rng):
        return state, large[state], True

    result = mcrun.predict(env=mcrun.simulator(step, 7, ["go"]), episodes=50)
    assert (start(result), result.summary["compiled"]) == (7, True)
    assert not stored.exists()


def test_the_oldest_functions_make_room_and_only_the_user_can_read_any(stored, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES_OF_FUNCTIONS", 3500)
    for number in range(5):
        cache.save(number, bytes(1000), cache.FUNCTIONS)
        os.utime(cache._path(number, cache.FUNCTIONS), (number, number))
    assert [number for number in range(5) if cache.load(number, cache.FUNCTIONS)] == [2, 3, 4]
    assert os.name == "nt" or Path(stored).stat().st_mode & 0o077 == 0
