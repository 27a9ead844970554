"""The commands as functions. Each takes a config file, the config's keys, or both.

The heavy libraries load only once the keys have been checked.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, get_args

from mcrun.config.commands import WITH_CANDIDATES
from mcrun.config.keys import KEYS
from mcrun.config.objects import wrapped
from mcrun.config.options import OPTIONS, Options, parse_options
from mcrun.config.request import Request
from mcrun.config.settings import configure
from mcrun.config.typed_keys import (
    CompareKeys,
    ControlKeys,
    EvaluateKeys,
    PlayKeys,
    PredictKeys,
    SampleKeys,
    SolveKeys,
    SweepKeys,
)
from mcrun.errors import InputError, Interrupted, TooManyStates, shown, suggest
from mcrun.notebook import shown_in_notebook
from mcrun.parsers import about
from mcrun.progress import Progress

if TYPE_CHECKING:
    from mcrun.problems.problem import Problem
    from mcrun.reports.drawable import DrawableResult
    from mcrun.results.result import Result
    from mcrun.worlds.functions import Functions

File = str | PathLike[str]
Command = TypeVar("Command", bound=Callable[..., Any])


def with_keys(command: Command) -> Command:
    """Spells out a command's `**keys` in its signature and docstring, for `help` and notebooks."""
    signature = inspect.signature(command)
    *parameters, keys = signature.parameters.values()
    lines = [inspect.getdoc(command) or "", "", "Keys:"]
    for name, kind in get_args(keys.annotation)[0].__annotations__.items():
        parameters.append(inspect.Parameter(name, keys.KEYWORD_ONLY, default=None, annotation=kind))
        meaning = KEYS[name].help_in(command.__name__) if name in KEYS else OPTIONS[name].help
        lines.append(textwrap.fill(f"{name}: {meaning}", 88, subsequent_indent="    "))
    command.__doc__ = "\n".join(lines)
    vars(command)["__signature__"] = signature.replace(parameters=parameters)
    return command


@with_keys
def predict(config: File | None = None, **keys: Unpack[PredictKeys]) -> "DrawableResult":
    """Estimate a policy's state values and action values, from a config file, keys, or both.

    >>> result = mcrun.predict(env="blackjack", policy="stick-17", episodes=10_000)
    >>> start_value, table = result.summary["start_value"], result.values
    """
    return _call("predict", config, keys)


@with_keys
def control(config: File | None = None, **keys: Unpack[ControlKeys]) -> "DrawableResult":
    """Learn a policy, and measure what it is worth.

    >>> result = mcrun.control(env="gridworld", algo="onpolicy", episodes=10_000)
    >>> worth, table = result.summary["policy_value"], result.policy
    """
    return _call("control", config, keys)


@with_keys
def compare(config: File | None = None, **keys: Unpack[CompareKeys]) -> "DrawableResult":
    """Play each `policy` of a list on the same random numbers, and say which is best.

    >>> result = mcrun.compare(env="blackjack", policy=["stick-17", "stick-20"], precision=0.01)
    >>> result.summary["best"]
    'stick-17'
    """
    return _call("compare", config, keys)


@with_keys
def solve(config: File | None = None, **keys: Unpack[SolveKeys]) -> "DrawableResult":
    """The exact values of `policy`; with none, the optimal values and an optimal policy.

    >>> mcrun.solve(env="gym:CliffWalking").summary["start_value"]["exact"]
    -13.0
    """
    return _call("solve", config, keys)


@with_keys
def sample(config: File | None = None, **keys: Unpack[SampleKeys]) -> "DrawableResult":
    """Play `policy`, and give its episodes as a log.

    >>> log = mcrun.sample(env="blackjack", policy="uniform", episodes=1000).episodes
    """
    return _call("sample", config, keys)


@with_keys
def play(config: File | None = None, **keys: Unpack[PlayKeys]) -> "DrawableResult":
    """A few episodes of `policy`, step by step. A notebook shows them.

    >>> steps = mcrun.play(env="gridworld", policy="optimal").episodes
    """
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

    >>> def outcomes(capital, stake):
    ...     for chance, after in ((0.4, capital + stake), (0.6, capital - stake)):
    ...         yield chance, after if 0 < after < 4 else None, after >= 4
    >>> gambler = mcrun.model(outcomes=outcomes, actions=[1, 2], start=2)
    """
    if (outcomes is None) == (P is None and R is None):
        raise InputError(
            "model: give either the arrays P and R, or `outcomes`, `actions` and `start`."
        )
    with about("model"):
        if outcomes is None:
            from mcrun.problems.array_model import array_model

            return array_model(P, R, start, terminal, layout)
        from mcrun.problems.outcome_model import outcome_model

        return outcome_model(outcomes, actions, start, terminal)


def simulator(
    step: Callable[[Any, Any, Any], tuple[Any, Any, bool]],
    start: Any,
    actions: Any = None,
    observe: Callable[[Any], Any] | None = None,
) -> "Functions":
    """A problem to give as `env`, from plain functions. mcrun compiles them where it can.

    `step(state, action, rng)` returns the next state, the reward, and whether the episode has
    ended. `start` is a state, or a function of `rng`. `actions` is a list, or a function of the
    state that gives one. Without it, `step` gets whatever a policy returns, and only `compare` can
    play it. `observe(state)` is what policies and tables see, if not the state.

    >>> def step(total, action, rng):
    ...     if action == "stop":
    ...         return total, total, True
    ...     roll = rng.integers(1, 7)
    ...     return total + roll, 0, roll == 1
    >>> pig = mcrun.simulator(step=step, start=0, actions=["stop", "roll"])
    """
    from mcrun.worlds.functions import checked_functions

    with about("simulator"):
        return checked_functions(step, start, actions, observe)


@with_keys
def evaluate(
    log: Any = None, config: File | None = None, **keys: Unpack[EvaluateKeys]
) -> "DrawableResult":
    """Score `policy`, one candidate or a list of them, from a `log`: a file or a DataFrame.

    >>> log = mcrun.sample(env="blackjack", policy="uniform", episodes=1000).episodes
    >>> verdicts = mcrun.evaluate(log, env="blackjack", policy="stick-17").comparisons
    """
    return _call("evaluate", config, {**keys, **({} if log is None else {"log": log})})


@with_keys
def sweep(config: File | None = None, **keys: Unpack[SweepKeys]) -> "DrawableResult":
    """Run a grid of experiments and compare them. A sweep always writes a folder.

    >>> grid = {"step_size": [0.01, 0.1]}
    >>> result = mcrun.sweep(env="random-walk", algo="td0", episodes=100, runs=5, sweep=grid)
    >>> table = result.ranking
    """
    return _call("sweep", config, keys)


def policy(
    policy: Any, env: Any = None, seed: int | None = None, **keys: Any
) -> Callable[..., Any]:
    """A function from a state to an action, for your own program.

    `policy` is a result of `control` or `solve`, or any form that the key `policy` takes. A random
    one draws by the `seed`. Other keys are those that shape the problem, such as `gamma` or `bins`.

    >>> act = mcrun.policy(mcrun.solve(env="blackjack"))
    >>> act((20, 10, 0))
    'stick'
    """
    from mcrun.commands.take_away import SETTING, function_of, request_of
    from mcrun.results.result import Result

    given = {"env": env, "seed": seed, **keys}
    if isinstance(policy, Result):
        request = request_of(Result(**vars(policy)))
    else:
        request = Request()
        given["policy"] = policy
    for key, value in given.items():
        if key.partition(".")[0] not in (*SETTING, "seed"):
            raise InputError(f"policy: unknown key {shown(key)}. {suggest(key, SETTING)}")
        if value is not None:
            request = request.override(key, wrapped(key, value), "")
    return function_of(request)


def load(folder: File) -> "DrawableResult":
    """Open a results folder."""
    from mcrun.results.result import Result

    return _drawable(Result.open(Path(folder)))


def report(folder: File, linear: bool = False) -> Path:
    """Draw a results folder, with `linear` axes for its curves if wanted. Returns report.html."""
    return load(folder).report(linear=linear)


def _call(command: str, config: File | None, given: Mapping[str, Any]) -> "DrawableResult":
    keys = dict(given)
    chosen = {name: keys.pop(name) for name in given if name in OPTIONS and OPTIONS[name].typed}
    options = parse_options(command, chosen)
    request = Request() if config is None else Request.from_file(config)
    # In the order of the flags, so that the order of the arguments doesn't matter.
    whole_keys = [key for key in KEYS if key in keys]
    dotted_keys = [key for key in keys if key not in KEYS]
    for key in whole_keys + dotted_keys:
        value = keys[key]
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

    return DrawableResult(**vars(result.held()))


def run(command: str, request: Request, options: Options, progress: Progress) -> "Result":
    """Runs a command, for Python and for the command line alike."""
    if command == "sweep":
        from mcrun.sweeps.grid import expand

        grid = expand(request)
        from mcrun.sweeps.sweep import run_sweep

        return run_sweep(grid, options, progress)
    config = configure(command, request)
    from mcrun.commands.execute import execute

    return execute(config, options, progress)
