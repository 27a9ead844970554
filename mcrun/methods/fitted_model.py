"""Section 6.3: policy iteration in the model that a log's counts give, where they are firm.

It begins with the logger's policy. A state departs from that only for an action that was taken
often, and is clearly better. The actions that were taken rarely keep their probabilities.
"""

from mcrun.methods.arguments import FittedModel, Table
from mcrun.methods.method import Method, Need

OFTEN = 20  # steps
CLEARLY = 2  # standard errors


def safe_policy_iteration(model: FittedModel) -> Table:
    import numpy as np  # here, since `mcrun list` loads this file

    space, logger, known = model.space, model.frequencies, model.counts >= OFTEN
    state = space.pair_state
    free = space.per_state(logger * known)[state].clip(max=1)  # the probability that may move
    policy, solution = logger, model.solve(logger)
    while True:
        Q = solution.action_values
        usual, current = (
            space.per_state(np.where(known, p * Q, 0))[state] for p in (logger, policy)
        )
        at_least = Q - CLEARLY * model.standard_errors(solution)
        clearly_better = known & (free * at_least > usual + _rounding(usual))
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
    return 1e-9 * abs(values) + 1e-300


METHOD = Method(
    "fitted-model",
    "from a log: solve its fitted model, where the data support that",
    safe_policy_iteration,
    needs=(Need.LOG, Need.PROBABILITIES),
    off_policy=True,
)
