import compileall
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads would spin on the other worker's core

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def warm_command():
    """Makes $WARM_MCRUN a quick `mcrun`. Tests of signals and of settings start the real one."""
    here = Path(__file__).parent
    compileall.compile_dir(here.parent / "mcrun", quiet=2)
    with tempfile.TemporaryDirectory() as folder:
        warm, command = [str(here / "warm.py"), f"{folder}/socket"], Path(folder, "mcrun")
        command.write_text(
            f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", *warm])} mcrun "$@"'
        )
        command.chmod(0o755)
        os.environ["WARM_MCRUN"] = str(command)
        with subprocess.Popen([sys.executable, *warm], stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            yield
            server.kill()
