"""The estimators of `evaluate`: each gives a policy's value from a log, with its influences."""

from mcrun.estimators import doubly_robust, fitted_model, importance_sampling, weighted_per_decision

ESTIMATORS = {
    "ordinary": importance_sampling.ordinary,
    "weighted": importance_sampling.weighted,
    "per-decision": importance_sampling.per_decision,
    "weighted-per-decision": weighted_per_decision.estimate,
    "doubly-robust": doubly_robust.estimate,
    "fitted-model": fitted_model.estimate,
}

# Those that may decide a verdict, and what it then rests on.
RESTS_ON = {
    "weighted-per-decision": "the logged probabilities being right",
    "doubly-robust": "the logged probabilities being right",
    "fitted-model": "the state holding all that matters. The log shows no sign against that",
}
