"""A stepped simulator on several processes gives what it gives on one."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from helpers import cli, spawn, tables_in, wait_for, write

import mcrun
from mcrun.files.inputs import Inputs
from mcrun.user_code.workspace import Workspace

SIMULATOR = """
import os, random, time
from pathlib import Path
import gymnasium, numpy as np
from gymnasium.spaces import Discrete

class Walk(gymnasium.Env):
    "It draws from every generator that mcrun seeds, and waits until a second process steps it."
    observation_space, action_space = Discrete(6), Discrete(3)

    def __init__(self, fails=0, hides=False):
        self.steps, self.fails = 0, fails
        self.own, self.hidden = np.random.default_rng(0), [np.random.default_rng(0)] * hides

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        return self.state, self.info()

    def info(self):
        return {"action_mask": np.array([1, 1, self.state % 2], np.int8)}

    def step(self, action):
        self.steps += 1
        if self.steps % 50 == 1:
            with open(f"stepped-{os.getpid()}", "a") as tally:  # a stop may come at any line
                tally.write("." * 50)
        if self.steps % 10 == 0 and os.path.exists("wait"):
            time.sleep(0.1 * (len(list(Path().glob("stepped-*"))) < 2))
        if os.path.exists("block") and self.steps > 200:
            Path(f"blocked-{os.getpid()}").touch()
            time.sleep(600)
        if self.fails and random.random() < self.fails:
            raise ValueError(f"in state {self.state} at {random.random()}")
        self.state = (self.state + action + int(self.action_space.sample())) % 6
        reward = sum(source.random() for source in (random, np.random, self.own, *self.hidden))
        return self.state, reward, self.np_random.random() < 0.2, False, self.info()
"""


def steps_by_process():
    return [file.stat().st_size for file in Path().glob("stepped-*")]


def on_one_and_two(*arguments, status=0):
    arguments = [*arguments, "--env", write("sim.py", SIMULATOR) + ":Walk"]
    one = cli(*arguments, "--jobs", 1, "--out", "one", status=status)
    for file in Path().glob("stepped-*"):
        file.unlink()
    write("wait", "")
    return one, cli(*arguments, "--jobs", 2, "--out", "two", status=status)


@pytest.mark.parametrize(
    "arguments",
    [
        ("predict", "--episodes", 10_000),
        ("predict", "--episodes", 10_000, "--algo", "td0"),
        ("control", "--episodes", 1000, "--runs", 3),
    ],
)
@pytest.mark.slow
def test_two_processes_give_the_same_tables(arguments):
    on_one_and_two(*arguments)
    assert tables_in("one") == tables_in("two")
    assert len(steps := steps_by_process()) == 2
    assert min(steps) > 2000  # more than the block that a helper replays first


@pytest.mark.slow
def test_a_simulator_with_a_generator_that_no_seed_reaches_stays_in_one_process():
    _, two = on_one_and_two("predict", "--episodes", 10_000, "--set", "env.hides=true")
    assert "stepped on one core" in two.stderr
    assert tables_in("one") == tables_in("two")


@pytest.mark.slow
def test_a_run_that_ends_while_a_helper_is_tried_casts_no_doubt_on_the_simulator():
    slow = """
import multiprocessing

class Slow(Walk):
    def step(self, action):
        outcome = super().step(action)
        time.sleep(60 * bool(multiprocessing.parent_process()))
        return outcome
"""
    write("wait", "")
    env = write("sim.py", SIMULATOR + slow) + ":Slow"
    run = cli("predict", "--env", env, "--episodes", 1000, "--jobs", 2)
    assert len(steps_by_process()) == 2
    assert "stepped on one core" not in run.stderr


@pytest.mark.slow
def test_the_error_is_the_first_in_playing_order():
    one, two = on_one_and_two("predict", "--set", "env.fails=3e-5", status=1)
    assert "ValueError: in state" in one.stderr
    assert one.stderr.splitlines()[-1] == two.stderr.splitlines()[-1]


def blocked_on_two(*arguments):
    write("block", "")
    command = spawn(*arguments, "--env", write("sim.py", SIMULATOR) + ":Walk", "--jobs", 2)
    wait_for(lambda: len(list(Path().glob("blocked-*"))) == 2)
    return command


@pytest.mark.slow
def test_ctrl_c_keeps_what_a_helper_has_learned():
    command = blocked_on_two("control", "--runs", 2, "--out", "out")
    os.killpg(command.pid, signal.SIGINT)
    assert command.wait(60) == 130
    assert "Traceback" not in command.communicate()[1]
    runs = mcrun.load("out").runs
    assert runs["seed"].to_list() == [0, 1]
    assert runs["steps"].is_between(150, 200).all()


@pytest.mark.parametrize("command", ["control", "sweep"])
@pytest.mark.slow
def test_workers_end_when_their_parent_is_killed(command):
    parent = blocked_on_two(command, "--runs", 2)
    children = psutil.Process(parent.pid).children(recursive=True)
    parent.kill()
    parent.communicate(timeout=60)  # they hold its pipes until they end
    assert children


def test_a_users_files_can_be_run_while_another_thread_imports():
    """As helpers' threads do when they start."""
    workspace, done = Workspace(Path.cwd(), Inputs()), threading.Event()

    def keep_importing():
        while not done.is_set():
            sys.modules["passing.by"] = sys
            time.sleep(0)
            del sys.modules["passing.by"]
            time.sleep(0)

    before, switch = (list(sys.path), list(sys.meta_path)), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    (thread := threading.Thread(target=keep_importing)).start()
    try:
        for _ in range(200):
            with workspace.active():
                assert workspace in sys.meta_path
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(switch)
    assert (sys.path, sys.meta_path) == before
