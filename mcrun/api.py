"""The commands as functions. Each takes a config file, the config's keys, or both.

`out`, `force`, `format` and `jobs` work as the flags do, but nothing is written without `out`.
The heavy libraries load only once the keys have been checked.
"""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcrun.config.keys import WITH_CANDIDATES
from mcrun.config.objects import wrapped
from mcrun.config.options import OPTION_NAMES, Options, parse_options
from mcrun.config.request import Request
from mcrun.config.settings import configure
from mcrun.errors import InputError, Interrupted, TooManyStates
from mcrun.notebook import shown_in_notebook
from mcrun.parsers import about
from mcrun.progress import Progress

if TYPE_CHECKING:
    from mcrun.envs.problem import Problem
    from mcrun.episodes.functions import Functions
    from mcrun.reports.drawable import DrawableResult
    from mcrun.results.result import Result

File = str | PathLike[str]


def predict(config: File | None = None, **keys: Any) -> "DrawableResult":
    """Estimate a policy's state values and action values."""
    return _call("predict", config, keys)


def control(config: File | None = None, **keys: Any) -> "DrawableResult":
    """Learn a policy."""
    return _call("control", config, keys)


def compare(config: File | None = None, **keys: Any) -> "DrawableResult":
    """Play each `policy` of a list on the same random numbers, and say which is best."""
    return _call("compare", config, keys)


def solve(config: File | None = None, **keys: Any) -> "DrawableResult":
    """The exact values of `policy`; with none, the optimal values and an optimal policy."""
    return _call("solve", config, keys)


def sample(config: File | None = None, **keys: Any) -> "DrawableResult":
    """Play `policy`, and give its episodes as a log."""
    return _call("sample", config, keys)


def play(config: File | None = None, **keys: Any) -> "DrawableResult":
    """A few episodes of `policy`, step by step."""
    return _call("play", config, keys)


def model(
    P: Any = None,
    R: Any = None,
    start: Any = None,
    terminal: Any = (),
    *,
    outcomes: Any = None,
    actions: Any = None,
    layout: str | None = None,
) -> "Problem":
    """A problem to give as `env`: from arrays, or from a function that lists outcomes.

    The arrays are `P[state, action, next]`, and `R[state, action]` or `R[state, action, next]`.
    With `layout="action-first"`, P is `P[action, state, next]`; say which where both fit.
    `outcomes(state, action)` yields (probability, next state or None, reward), and `actions` is a
    list or a function of the state. Its states are those that `start` leads to.
    """
    if (outcomes is None) == (P is None and R is None):
        raise InputError(
            "model: give either the arrays P and R, or `outcomes`, `actions` and `start`."
        )
    with about("model"):
        if outcomes is None:
            from mcrun.envs.array_model import array_model

            return array_model(P, R, start, terminal, layout)
        from mcrun.envs.outcome_model import outcome_model

        return outcome_model(outcomes, actions, start, terminal)


def simulator(
    step: Callable[[Any, Any, Any], tuple[Any, Any, bool]],
    start: Any,
    actions: Any,
    observe: Callable[[Any], Any] | None = None,
) -> "Functions":
    """A problem to give as `env`, from plain functions. mcrun compiles them where it can.

    `step(state, action, rng)` returns the next state, the reward, and whether the episode has
    ended. `start` is a state, or a function of `rng`. `actions` is a list, or a function of the
    state that gives one. `observe(state)` is what policies and tables see, if not the state.

    >>> def step(total, action, rng):
    ...     if action == "stop":
    ...         return total, total, True
    ...     roll = rng.integers(1, 7)
    ...     return total + roll, 0, roll == 1
    >>> pig = simulator(step=step, start=0, actions=["stop", "roll"])
    """
    from mcrun.episodes.functions import checked_functions

    with about("simulator"):
        return checked_functions(step, start, actions, observe)


def evaluate(log: Any = None, config: File | None = None, **keys: Any) -> "DrawableResult":
    """Score `policy`, one candidate or a list of them, from a log."""
    return _call("evaluate", config, keys | ({} if log is None else {"log": log}))


def sweep(config: File | None = None, **keys: Any) -> "DrawableResult":
    """Run a grid of experiments and compare them. A sweep always writes a folder."""
    return _call("sweep", config, keys)


def load(folder: File) -> "DrawableResult":
    """Open a results folder."""
    from mcrun.results.result import Result

    return _drawable(Result.open(Path(folder)))


def report(folder: File, linear: bool = False) -> Path:
    """Draw a results folder, with `linear` axes for its curves if wanted. Returns report.html."""
    from mcrun.reports.backend import import_matplotlib

    import_matplotlib()
    from mcrun.reports.report import write_report

    return write_report(load(folder), linear)


def _call(command: str, config: File | None, keys: dict[str, Any]) -> "DrawableResult":
    options = parse_options(**{key: keys.pop(key) for key in OPTION_NAMES if key in keys})
    request = Request() if config is None else Request.from_file(config)
    for key, value in keys.items():
        several = command in WITH_CANDIDATES and key == "policy" and isinstance(value, list | tuple)
        value = [wrapped(key, one) for one in value] if several else wrapped(key, value)
        request = request.override(key, value, "")
    with shown_in_notebook(progress := Progress()):
        try:
            return _drawable(run(command, request, options, progress))
        except (Interrupted, TooManyStates) as interruption:
            interruption.result = interruption.result and _drawable(interruption.result)
            raise


def _drawable(result: "Result") -> "DrawableResult":
    from mcrun.reports.drawable import DrawableResult

    return DrawableResult(**vars(result))


def run(command: str, request: Request, options: Options, progress: Progress) -> "Result":
    if command == "sweep":
        from mcrun.sweeps.grid import expand

        grid = expand(request)
        from mcrun.sweeps.sweep import run_sweep

        return run_sweep(grid, options, progress)
    config = configure(command, request)
    from mcrun.commands.execute import execute

    if not (command == "compare" and options.scheduler):
        return execute(config, options, progress)
    from mcrun.sweeps.workers import paired_on

    with paired_on(options.scheduler) as elsewhere:
        return execute(config, options, progress, elsewhere)
