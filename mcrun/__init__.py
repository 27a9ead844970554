"""Monte Carlo reinforcement learning experiments, graded against exact answers.

>>> import mcrun
>>> result = mcrun.predict(env="blackjack", episodes=10_000)
>>> result.summary["start_value"], result.values  # doctest: +SKIP
"""

from mcrun.api import (
    compare,
    control,
    evaluate,
    load,
    model,
    play,
    policy,
    predict,
    report,
    sample,
    simulator,
    solve,
    sweep,
)
from mcrun.errors import InputError, Interrupted, McrunError, SimulatorError, UserCodeError
from mcrun.methods.arguments import Averages
from mcrun.version import __version__

__all__ = [
    "Averages",
    "InputError",
    "Interrupted",
    "McrunError",
    "SimulatorError",
    "UserCodeError",
    "__version__",
    "compare",
    "control",
    "evaluate",
    "load",
    "model",
    "play",
    "policy",
    "predict",
    "report",
    "sample",
    "simulator",
    "solve",
    "sweep",
]
