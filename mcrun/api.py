"""The commands as functions. Each takes a config file, the config's keys, or both.

`out`, `force`, `format` and `jobs` work as the flags do, but nothing is written without `out`.
The heavy libraries load only once the keys have been checked.
"""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcrun.config.options import OPTION_NAMES, Options, parse_options
from mcrun.config.request import Request
from mcrun.config.settings import configure
from mcrun.progress import Progress

if TYPE_CHECKING:
    from mcrun.results.result import Result

File = str | PathLike[str]


def predict(config: File | None = None, **keys: Any) -> "Result":
    """Estimate a policy's state values and action values."""
    return _call("predict", config, keys)


def control(config: File | None = None, **keys: Any) -> "Result":
    """Learn a policy."""
    return _call("control", config, keys)


def solve(config: File | None = None, **keys: Any) -> "Result":
    """The exact values of `policy`; with none, the optimal values and an optimal policy."""
    return _call("solve", config, keys)


def sample(config: File | None = None, **keys: Any) -> "Result":
    """Play `policy`, and give its episodes as a log."""
    return _call("sample", config, keys)


def evaluate(log: File | None = None, config: File | None = None, **keys: Any) -> "Result":
    """Score `policy`, one candidate or a list of them, from a log."""
    return _call("evaluate", config, keys | ({} if log is None else {"log": log}))


def sweep(config: File | None = None, **keys: Any) -> "Result":
    """Run a grid of experiments and compare them. A sweep always writes a folder."""
    return _call("sweep", config, keys)


def load(folder: File) -> "Result":
    """Open a results folder."""
    from mcrun.results.result import Result

    return Result.open(Path(folder))


def report(folder: File) -> Path:
    """Draw a results folder. Returns the path of its report.html."""
    from mcrun.reports.backend import import_matplotlib

    import_matplotlib()
    from mcrun.reports.report import write_report

    return write_report(load(folder))


def _call(command: str, config: File | None, keys: dict[str, Any]) -> "Result":
    options = parse_options(**{key: keys.pop(key) for key in OPTION_NAMES if key in keys})
    request = Request() if config is None else Request.from_file(Path(config))
    for key, value in keys.items():
        request = request.override(key, value, "")
    return run(command, request, options, Progress())


def run(command: str, request: Request, options: Options, progress: Progress) -> "Result":
    if command == "sweep":
        from mcrun.sweeps.grid import expand

        grid = expand(request)
        from mcrun.sweeps.sweep import run_sweep

        return run_sweep(grid, options, progress)
    config = configure(command, request)
    from mcrun.commands.execute import execute

    return execute(config, options, progress)
