"""Section 6.3: policy iteration in the model that a log's counts give, where they are firm.

It begins with the logger's policy, and judges each choice by a low estimate of its value. A state
departs from the logger for an action whose low estimate beats that of the logger's own mix. The
actions that were taken rarely keep their probabilities.

A simulator needs no such caution, since it can give more samples: see `sampling/rounds.py`.
"""

from mcrun.methods.arguments import FittedModel, Table
from mcrun.methods.method import Method, Need

OFTEN = 20  # the steps with a state and action after which its value counts as known
CAUTION = 1.5  # standard errors


def safe_policy_iteration(model: FittedModel) -> Table:
    """Returns a policy that departs from the logger's only where the log clearly supports that."""
    import numpy as np  # here, since `mcrun list` loads this file

    space = model.space
    logger = model.frequencies
    known = model.counts >= OFTEN
    state = space.pair_state
    free = space.per_state(logger * known)[state].clip(max=1)  # the probability that may move
    policy = logger
    solution = model.solve(logger)
    while True:
        Q = solution.action_values
        # What the known actions add to each state's value, under the logger and under the policy.
        usual = space.per_state(np.where(known, logger * Q, 0))[state]
        current = space.per_state(np.where(known, policy * Q, 0))[state]
        errors = model.standard_errors(solution)
        usual_error = np.sqrt(space.per_state(np.where(known, logger * errors, 0) ** 2))[state]
        at_least = Q - CAUTION * errors
        clearly_better = known & (
            free * at_least > usual - CAUTION * usual_error + _rounding(usual)
        )
        best = space.best(np.where(clearly_better, at_least, -np.inf))
        switch = best & clearly_better & (free * Q > current + _rounding(current))
        if not switch.any():
            return policy
        improved = np.where((space.per_state(switch) > 0)[state] & known, free * switch, policy)
        solution = model.solve(improved)
        if np.isnan(solution.values).any():  # noise has made a loop that pays for ever
            return policy
        policy = improved


def _rounding(values: Table) -> Table:
    """Returns a margin within which a difference may be only a rounding error."""
    return 1e-9 * abs(values) + 1e-300


METHOD = Method(
    "fitted-model",
    "fits a model to a log or to sampled steps, and solves it",
    safe_policy_iteration,
    needs=(Need.COUNTS, Need.PROBABILITIES),
    off_policy=True,
)
