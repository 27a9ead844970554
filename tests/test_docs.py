"""Every `sh` and `python` block of the README and the docs runs, page by page and in order."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import CONFIGS, ROOT, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INSTALL, TEST = re.findall(r"^python3 -m venv .*", PAGES[0].read_text("utf-8"), re.MULTILINE)

# Stands in for SLURM: it runs the job here, and its number is the process group's.
SBATCH = (
    '#!/bin/sh\ncp "$1" job.sh\nsetsid bash job.sh >job.log 2>&1 &\necho "Submitted batch job $!"\n'
)
SCANCEL = '#!/bin/bash\nkill -9 -- "-$1"\n'


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def run(*command, **environment):
    path = os.pathsep.join(
        [str(Path("bin").absolute()), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    environment |= {"PATH": path, "DASK_JOBQUEUE__SLURM__INTERFACE": "lo"}
    environment = os.environ | {"MCRUN_COMMAND": os.environ["WARM_MCRUN"]} | environment
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", env=environment, timeout=1800
    )
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


def squeezed(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem != "book"], ids=lambda page: page.stem
)
@pytest.mark.slow
def test_a_page(page):
    shutil.copytree(CONFIGS, "configs")
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    for name, script in {"sbatch": SBATCH, "scancel": SCANCEL}.items():
        Path(write(f"bin/{name}", script)).chmod(0o755)
    if page.stem != "README":
        Path("bin/mcrun").symlink_to(os.environ["WARM_MCRUN"])
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])

    printed = ""
    for language, code in blocks(page):
        if language == "sh" and code.strip() not in (INSTALL, TEST):
            code = code.replace("8786", port).replace("run.py", "run.py --size 0.01 --repeats 1")
            printed = run("bash", "-e", "-o", "pipefail", "-c", code)
        elif language == "python":
            run(sys.executable, "-c", code)
        elif language == "text" and printed:  # what the commands above it print
            assert squeezed(code) in squeezed(printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_ci_runs_the_readmes_test_command():
    assert {TEST, ".venv/bin/pytest -m slow"} <= {*(ROOT / ".ci" / "run").read_text().splitlines()}


@pytest.mark.slow
def test_the_readmes_install_command_and_an_install_away_from_the_checkout(monkeypatch):
    ignored = shutil.ignore_patterns(".*", "__pycache__")
    monkeypatch.chdir(shutil.copytree(ROOT, "clone", ignore=ignored))
    shown = next(code for language, code in blocks(PAGES[0]) if language == "text")
    assert squeezed(shown) in squeezed(run("bash", "-c", INSTALL, PIP_COMPILE="false"))

    installed = str(Path(".venv/bin/mcrun").absolute())
    for source in ("mcrun", "configs"):
        shutil.rmtree(source)
    run(installed, "init", "elsewhere")
    monkeypatch.chdir("elsewhere")
    assert "Optimal in every state" in run(installed, "control", "configs/examples/inventory.yaml")
    assert "6 of 6 finish" in run(installed, "solve", "--env", "racetrack")
