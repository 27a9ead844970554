"""The commands and their flags. Nothing heavy is imported until a command needs it."""

import gc
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from mcrun import parsers
from mcrun.cli import session
from mcrun.cli.help_page import Command
from mcrun.cli.streams import guard_streams
from mcrun.config.commands import WITH_CANDIDATES
from mcrun.config.keys import KEYS, keys_for
from mcrun.config.options import OPTIONS, flag_of
from mcrun.version import __version__

app = typer.Typer(
    help="Monte Carlo reinforcement learning experiments, graded against exact answers.",
    epilog="Each command has its own --help, with an example. To begin, try: mcrun control",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Texts = list[str] | None  # a flag's values. All are kept, so that none is dropped in silence


def _parameter(name: str, kind: Any, default: Any, info: Any) -> inspect.Parameter:
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=Annotated[kind, info])


def _flag(name: str, help: str, hidden: bool = False) -> inspect.Parameter:
    info = typer.Option(
        flag_of(name), help=help, hidden=hidden, show_default=False, metavar="VALUE"
    )
    return _parameter(name, Texts, None, info)


def _switch(name: str, help: str) -> inspect.Parameter:
    return _parameter(name, bool, False, typer.Option(flag_of(name), help=help, show_default=False))


def _argument(name: str, help: str) -> inspect.Parameter:
    info = typer.Argument(help=help, metavar=name.upper(), show_default=False)
    return _parameter(name, str | None, None, info)


def _experiment_command(command: str, help: str) -> None:
    """Adds a command that takes every key as a flag. Its help has only those that it can use."""

    def run(**given: Any) -> None:
        raise typer.Exit(session.run_command(command, given))

    used = keys_for(command)
    flags = {
        name: _flag(name, key.help_in(command), name not in used) for name, key in KEYS.items()
    }
    if command in WITH_CANDIDATES:
        flags["policy"] = _flag("policy", "A policy to be judged. Give this flag once for each.")
    flags["set"] = _flag("set", "Set any key, also a nested one, as in env.slip=0.2.")
    if command == "evaluate":
        flags["log"] = _argument("log", "The logged episodes.")
        flags["config"] = _flag("config", "A YAML file of keys.")
    else:
        flags["config"] = _argument("config", "A YAML file of keys. Flags win over it.")
    for name, option in OPTIONS.items():
        if command in option.commands:
            make = _switch if option.parse is bool else _flag
            flags[name] = make(name, option.help)
    vars(run)["__signature__"] = inspect.Signature(list(flags.values()))
    app.command(command, help=help, cls=Command)(run)


_experiment_command("predict", "Estimate a policy's state and action values.")
_experiment_command("control", "Learn a policy.")
_experiment_command("compare", "Play several policies on the same luck, and find the best.")
_experiment_command("solve", "Work out a policy's exact values, or the optimal policy.")
_experiment_command("sweep", "Run a grid of experiments and compare them.")
_experiment_command("sample", "Play a policy and write its episodes as a log.")
_experiment_command("play", "Show a few episodes of a policy, step by step.")
_experiment_command("evaluate", "Score candidate policies from a log.")


@app.command(cls=Command)
def report(
    folder: Annotated[Path, typer.Argument(help="A results folder.", metavar="DIR")],
    quiet: Annotated[bool, typer.Option("--quiet", help=OPTIONS["quiet"].help)] = False,
    linear: Annotated[bool, typer.Option("--linear", help=OPTIONS["linear"].help)] = False,
) -> None:
    """Draw a results folder: PNG figures and report.html."""
    from mcrun import api

    _finish(lambda: api.report(folder, linear), quiet)


@app.command("list", cls=Command)
def list_names() -> None:
    """List the environments, their policies, and the algorithms."""
    from mcrun.cli.catalogue import catalogue

    _finish(catalogue)


@app.command(cls=Command)
def init(
    folder: Annotated[Path, typer.Argument(help="Where to put configs/.", metavar="DIR")] = Path(),
) -> None:
    """Copy the shipped configs and examples to DIR/configs."""
    from mcrun.cli.shipped import copy_configs

    _finish(lambda: copy_configs(folder))


def _finish(work: Callable[[], object], quiet: bool = False) -> None:
    """Does the work, prints what it returns, and exits with the fitting status."""

    def run() -> int:
        outcome = work()
        if not quiet:
            print(outcome)
        return 0

    raise typer.Exit(session.exit_status(run))


def _version(wanted: bool) -> None:
    if wanted:
        print(f"mcrun {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _with_bare_switches(arguments: list[str]) -> list[str]:
    """Returns the arguments with `=true` added to each true-or-false key that stands alone."""
    switches = [f"--{name}" for name, key in KEYS.items() if key.parse is parsers.truth]
    return [
        f"{word}=true" if word in switches and following.lower() not in parsers.TRUTHS else word
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


def main() -> None:
    """Runs the command that `sys.argv` names, and exits with its status."""
    # mcrun has its own threads, and a sum split over BLAS's would round by the number of cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    stdout = guard_streams()
    # Importing Numba makes many objects and no garbage; collecting takes a fifth of a short run.
    gc.set_threshold(400_000)
    try:
        app(_with_bare_switches(sys.argv[1:]), prog_name="mcrun")
    except SystemExit as ending:
        stdout.flush()
        if stdout.failure:
            session.say("error", f"can't write the output: {stdout.failure.strerror}.")
        sys.exit(ending.code or (session.FAILED if stdout.failure else 0))
    finally:
        gc.freeze()


# CPython keeps frames in chunks of 16 kB, and maps a new one whenever a call crosses an edge, as
# Numba's deep recursion does all the time. A first frame of over 512 kB gets a chunk of twice that,
# which saves a sixth of the first run.
main.__code__ = main.__code__.replace(co_stacksize=2**16)
