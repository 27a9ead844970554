"""Weighted doubly robust (Thomas and Brunskill, 2016): a fitted model's value, corrected by
importance sampling of its errors. So a wrong model costs precision, and never makes it wrong.

Each fold's episodes get a model fitted to the other folds, since a model fits its own too well.
"""

import numpy as np

from mcrun.estimators.candidate import Candidate
from mcrun.estimators.estimate import Estimate
from mcrun.estimators.fit import Fit, all_but
from mcrun.estimators.importance_sampling import weighed
from mcrun.estimators.sample import FOLDS
from mcrun.estimators.weighted_per_decision import weighted_sum
from mcrun.mdp.linear import TooCostly


def estimate(candidate: Candidate) -> Estimate | None:
    if not candidate.tables:
        return None
    sample, space = candidate.sample, candidate.sample.log.space
    Q, V = np.zeros((FOLDS, space.pairs + 1)), np.zeros((FOLDS, space.states + 1))
    for fold in range(FOLDS):
        policy = candidate.tables[fold % len(candidate.tables)]
        try:
            Q[fold, :-1] = np.nan_to_num(Fit(sample, all_but(fold)).solve(policy).action_values)
        except TooCostly:
            return Estimate(doubt="no_value")
        V[fold, :-1] = space.per_state(policy * Q[fold, :-1])

    folds, first = sample.step_folds, sample.log.episodes.offsets[:-1]
    errors = V[folds, sample.column("state")]
    predicted = errors[first]
    errors[:-1] = sample.gamma * errors[1:]  # the next state's value, within an episode
    errors[first - 1] = 0
    errors += sample.column("reward")
    errors -= Q[folds, sample.column("pair")]
    correction, influence = weighted_sum(candidate, errors)
    influence += (predicted - predicted.mean()) / sample.count
    return weighed(
        candidate, predicted.mean() + correction, influence, candidate.discounted_weights
    )
