"""Timing whole commands."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BASELINES = ROOT / "benchmarks" / "baselines"
MCRUN = os.environ.get("MCRUN_COMMAND") or str(Path(sys.executable).with_name("mcrun"))


@dataclass
class Run:
    seconds: float
    megabytes: float  # the peak of the command's largest process
    output: str

    @property
    def summary(self):
        return json.loads(self.output)


def once(command, status=0, **environment):
    began = time.perf_counter()
    with open("stderr.txt", "w+") as errors:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=os.environ | environment,
        )
        output = process.stdout.read()
        _, code, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if os.waitstatus_to_exitcode(code) != status:
            sys.exit(f"{command} failed:\n{Path('stderr.txt').read_text()}")
    return Run(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output)


def once_as_new(command):
    """Times a command whose own functions are compiled again, as they are after an edit."""
    shutil.rmtree(folder_of_functions(), ignore_errors=True)
    return once(command)


@cache
def folder_of_functions():
    """Another process is asked, so that this one stays small."""
    code = "from mcrun.compiling import cache; print(cache.cache_folder() / cache.FUNCTIONS)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def fastest(command, repeats, status=0):
    """Other work on the machine only ever adds time, so the least is the best estimate."""
    return min((once(command, status) for _ in range(repeats)), key=lambda run: run.seconds)


@contextmanager
def on_one_core():
    """Keeps the commands that are started inside to one core, where the system can do that."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
