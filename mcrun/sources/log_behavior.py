"""The policy that wrote a log, as far as the log shows it."""

import numpy as np

from mcrun.arrays import Floats
from mcrun.episodes.log import Log
from mcrun.errors import InputError
from mcrun.files.probabilities import rounding_allowance

ROUNDING = 0.02  # a logged probability may differ this much, relatively, from the stated one


def check_stated(log: Log, behavior: Floats) -> None:
    """The log must be one that this behavior could have written."""
    space, steps = log.space, log.episodes.steps
    stated = np.append(behavior, 1.0)[steps["pair"]]
    if (stated == 0).any():
        step = int(np.argmax(stated == 0))
        action = space.name_pair(steps["pair"][step])
        raise log.error(step, f"the behavior never takes {action}. Give the policy that acted.")
    differs = np.abs(stated - steps["probability"]) > ROUNDING * stated + 0.005
    if log.has_probabilities and differs.any():
        step = int(differs.argmax())
        raise log.error(
            step,
            f"the probability is {steps['probability'][step]:g}, but the behavior gives "
            f"{stated[step]:g}. Remove `behavior` or the column, whichever is wrong.",
        )
    visits = space.per_state(log.counts)[space.pair_state]
    if len(never := np.flatnonzero((log.counts == 0) & ((1 - behavior) ** visits < 1e-12))):
        raise InputError(
            f"it takes {space.name_pair(never[0])}, which {log.name} never shows in "
            f"{visits[never[0]]:,.0f} visits. Give the policy that acted, or `behavior: estimate`."
        )


def stated_by_rows(log: Log) -> Floats | None:
    """The logging policy, for grading, if the probabilities are those of one fixed policy."""
    space, steps = log.space, log.episodes.steps
    policy = log.mean_probabilities()
    if np.abs(np.append(policy, 1.0)[steps["pair"]] - steps["probability"]).max() > 1e-6:
        return None
    sums = space.per_state(policy)[space.pair_state]
    allowance = rounding_allowance(space.pair_state, policy, space.states)[space.pair_state]
    return np.where(
        np.abs(sums - 1) < np.maximum(allowance, 1e-3), policy / np.maximum(sums, 0.5), 0.0
    )
