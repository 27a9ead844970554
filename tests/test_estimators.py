"""The learners against their definitions in reference.py, and against one another."""

import numpy as np
import pytest
import reference
from helpers import by_label, start, write_log, write_policy
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import mcrun

OFF_POLICY = [
    "ordinary",
    "weighted",
    "per-decision",
    "discounting-ordinary",
    "discounting-weighted",
]
TARGET = {"A": {"x": 0.7, "y": 0.3}, "B": {"y": 1}, "C": {"x": 0.1, "y": 0.9}}
SOFT = TARGET | {"B": {"x": 0.4, "y": 0.6}}

steps = st.tuples(
    st.sampled_from("ABC"),
    st.sampled_from("xy"),
    st.integers(-5, 5),
    st.sampled_from([0.2, 0.45, 0.8]),
)
logs = st.lists(st.lists(steps, min_size=1, max_size=6), min_size=1, max_size=8)
gammas = st.sampled_from([0, 0.5, 0.9, 1])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["on-policy", *OFF_POLICY])
@given(logs, gammas, st.sampled_from(["first", "every"]))
def test_prediction_follows_its_definition(method, episodes, gamma, visit):
    keys = {"algo": f"offpolicy-{method}", "policy": write_policy(TARGET), "visit": visit}
    keys = {"algo": f"{visit}-visit"} if method == "on-policy" else keys
    result = mcrun.predict(log=write_log(*episodes), gamma=gamma, **keys)
    values, errors = reference.predict(method, episodes, TARGET, gamma, visit == "every")

    found = by_label(result.values) | by_label(result.action_values)
    assert found == pytest.approx(dict.fromkeys(found) | values)
    if method in ("on-policy", "weighted"):
        stated = by_label(result.values, "stderr") | by_label(result.action_values, "stderr")
        for key, error in errors.items():
            assert stated[key] == pytest.approx(error) or (stated[key] is None and error < 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ordinary", "weighted"])
@given(logs, gammas.filter(bool), st.sampled_from([0, 1.5, 3]))
def test_off_policy_control_follows_its_definition(method, episodes, gamma, recency):
    # Rewards that differ leave no tie for rounding to break.
    jitter = np.random.default_rng(0).random
    episodes = [[(s, a, r + jitter(), p / 2) for s, a, r, p in steps] for steps in episodes]
    episodes.append([("D", "x", 1, 0.1), ("D", "y", 2, 0.1)])
    keys = {"gamma": gamma, "recency": recency, "initial_value": 0}
    result = mcrun.control(log=write_log(*episodes), algo=f"offpolicy-{method}", **keys)
    found = by_label(result.action_values)
    definition = reference.mended_control if recency else reference.control
    expected = definition(episodes, "xy", gamma, recency, method == "weighted")
    assert found == pytest.approx(dict.fromkeys(found) | expected)


@pytest.mark.slow
@given(logs.filter(lambda episodes: len(episodes) > 3), gammas)
def test_weighted_per_decision_and_its_standard_error(episodes, gamma):
    result = mcrun.evaluate(write_log(*episodes), policy=write_policy(SOFT), gamma=gamma)
    row = result.estimates.filter(estimator="weighted-per-decision").row(-1, named=True)
    value = reference.weighted_per_decision(episodes, SOFT, gamma)
    assert row["value"] == pytest.approx(value)

    # The delta method by finite differences: how much each episode's count moves the estimate.
    n, nudge = len(episodes), 1e-6
    counts = [[1 + nudge * (i == j) for j in range(n)] for i in range(n)]
    slopes = [
        (reference.weighted_per_decision(episodes, SOFT, gamma, c) - value) / nudge for c in counts
    ]
    error = (sum(slope**2 for slope in slopes) * n / (n - 1)) ** 0.5
    assert (row["stderr"] or 0) == pytest.approx(error, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("method", OFF_POLICY)
@pytest.mark.parametrize("visit", ["first", "every"])
def test_a_behavior_equal_to_the_target_is_on_policy(method, visit):
    keys = {"env": "gridworld", "gamma": 0.9, "episodes": 2000}
    on = mcrun.predict(algo=f"{visit}-visit", **keys)
    off = mcrun.predict(algo=f"offpolicy-{method}", visit=visit, behavior="uniform", **keys)
    for table in ("values", "action_values", "curve"):
        assert_frame_equal(on[table], off[table], rel_tol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["ordinary", "weighted"])
def test_without_a_discount_the_discounting_aware_forms_are_the_plain_ones(form):
    plain = mcrun.predict(algo=f"offpolicy-{form}", episodes=20_000)
    aware = mcrun.predict(algo=f"offpolicy-discounting-{form}", episodes=20_000)
    assert_frame_equal(plain.action_values, aware.action_values, rel_tol=1e-9)


def test_off_policy_methods_see_the_same_episodes():
    results = [mcrun.predict(algo=f"offpolicy-{method}", episodes=5000) for method in OFF_POLICY]
    for result in results[1:]:
        assert result.curve["mean_return"].equals(results[0].curve["mean_return"])
        assert result.values["visits"].equals(results[0].values["visits"])


def test_a_constant_step_is_an_exponential_average():
    log = write_log(*([("A", "x", reward, 1)] for reward in (8, 4, 16)))
    result = mcrun.control(log=log, algo="offpolicy-weighted", step_size=0.25, initial_value=0)
    assert start(result) == pytest.approx(0.25 * (16 + 0.75 * 4 + 0.75**2 * 8))


def test_exploring_starts_values_the_actions_that_the_policy_never_takes():
    result = mcrun.predict(algo="es", policy="stick-20", episodes=400_000)
    for table in (result.values, result.action_values):
        known = table.drop_nulls("stderr")
        assert table["value"].null_count() == 0
        # The largest of 400 normal errors passes 4.5 standard errors once in 400 times.
        assert ((known["value"] - known["exact"]).abs() / known["stderr"]).max() < 4.5
