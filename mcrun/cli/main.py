"""The commands and their flags. Nothing heavy is imported until a command needs it."""

import gc
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from mcrun import parsers
from mcrun.cli import session
from mcrun.cli.help_page import Command
from mcrun.cli.streams import guard_streams
from mcrun.config.keys import COMMAND_KEYS, KEYS, WITH_CANDIDATES
from mcrun.config.options import OPTIONS
from mcrun.methods import keys_of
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

# Each flag's type, default and help. Values come as text, and get the config's own checks.
FLAGS: dict[str, tuple[Any, Any, str]] = {
    "set": (list[str] | None, None, "KEY=VALUE, also for nested keys: env.slip=0.2."),
    "config": (str | None, None, "A YAML file of keys."),
    "out": (str | None, None, OPTIONS["out"]),
    "force": (bool, False, OPTIONS["force"]),
    "format": (str, "csv", OPTIONS["format"]),
    "json": (bool, False, "Print the summary, alone, as JSON."),
    "quiet": (bool, False, "Print only warnings and errors."),
    "plot": (bool, False, "Also draw the figures and report.html."),
    "linear": (bool, False, "Draw curves on linear axes."),
    "jobs": (str | None, None, OPTIONS["jobs"]),
    "trace": (bool, False, OPTIONS["trace"]),
    "max_rmse": (str | None, None, "Exit with 3 if the worst seed's rmse is higher or unknown."),
    "max_regret": (str | None, None, "Exit with 3 if its regret is higher or unknown."),
    "dry_run": (bool, False, OPTIONS["dry_run"]),
    "resume": (bool, False, OPTIONS["resume"]),
    "scheduler": (str | None, None, OPTIONS["scheduler"]),
}
COMMON = ("set", "out", "force", "format", "json", "quiet", "plot", "linear", "jobs")
GATES = ("max_rmse", "max_regret")


def _parameter(name: str, kind: Any, default: Any, info: Any) -> inspect.Parameter:
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=Annotated[kind, info])


def _flag(name: str, kind: Any, default: Any, help: str, hidden: bool = False) -> inspect.Parameter:
    info = typer.Option(
        f"--{name.replace('_', '-')}",
        help=help,
        hidden=hidden,
        show_default=False,
        metavar=None if kind is bool else "VALUE",
    )
    return _parameter(name, kind, default, info)


def _experiment_command(command: str, help: str, flags: Iterable[str]) -> None:
    """Adds a command that takes every config key as a flag, and these other `flags`.

    The keys that the command has no use for stay out of its help.
    """

    def run(**given: Any) -> None:
        raise typer.Exit(session.run_command(command, given))

    useful = {*COMMAND_KEYS.get(command, KEYS), *keys_of(command)}
    argument, meaning = "config", "A YAML file of keys. Flags win over it."
    keys: dict[str, Any] = {
        name: (str | None, None, key.help, name not in useful) for name, key in KEYS.items()
    }
    if command == "evaluate":
        argument, meaning = "log", "The logged episodes."
        del keys["log"]
    if command in WITH_CANDIDATES:
        keys["policy"] = (list[str] | None, None, "A candidate; give one or more.", False)
    info = typer.Argument(help=meaning, metavar=argument.upper(), show_default=False)
    run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            _parameter(argument, str | None, None, info),
            *(_flag(name, *details) for name, details in keys.items()),
            *(_flag(name, *FLAGS[name]) for name in (*COMMON, *flags)),
        ]
    )
    app.command(command, help=help, cls=Command)(run)


_experiment_command("predict", "Estimate a policy's state and action values.", ("trace", *GATES))
_experiment_command("control", "Learn a policy.", ("trace", *GATES))
_experiment_command(
    "compare", "Play several policies on the same luck, and find the best.", ("scheduler",)
)
_experiment_command("solve", "Exact values of a policy, or an optimal policy.", ("max_regret",))
_experiment_command(
    "sweep",
    "Run a grid of experiments and compare them.",
    ("dry_run", "resume", "scheduler", *GATES),
)
_experiment_command("sample", "Play a policy and write its episodes as a log.", ())
_experiment_command("play", "Show a few episodes of a policy, step by step.", ())
_experiment_command("evaluate", "Score candidate policies from a log.", ("config",))


@app.command(cls=Command)
def report(
    folder: Annotated[Path, typer.Argument(help="A results folder.", metavar="DIR")],
    quiet: Annotated[bool, typer.Option("--quiet", help=FLAGS["quiet"][2])] = False,
    linear: Annotated[bool, typer.Option("--linear", help=FLAGS["linear"][2])] = False,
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
    gc.set_threshold(200_000)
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
