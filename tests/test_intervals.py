"""Coverage over seeds. Pooled, 93% to 97% of the 95% intervals must hold the exact value.

With some thousands of intervals, the standard error of a coverage of 95% is under 0.5%.
"""

import re

import numpy as np
import polars as pl
import pytest
from helpers import HARD_13, start, write_log, write_policy
from scipy import stats

import mcrun

SOFT = {"base": "optimal", "epsilon": 0.6}


def coverage(table):
    stated = table.drop_nulls("ci_low")
    return stated["exact"].is_between(stated["ci_low"], stated["ci_high"]).mean(), stated.height


@pytest.mark.parametrize(
    "keys",
    [
        {"algo": "first-visit", "episodes": 50_000, "runs": 30},
        {"algo": "es", "episodes": 100_000, "runs": 30},
        {"algo": "offpolicy-ordinary", "episodes": 300_000, "runs": 30},
        {"algo": "offpolicy-weighted", "episodes": 300_000, "runs": 30},
        {"algo": "offpolicy-per-decision", "episodes": 300_000, "runs": 30},
        {"env": "gridworld", "algo": "first-visit", "episodes": 1000, "runs": 600},
        {"env": "gridworld", "algo": "every-visit", "episodes": 1000, "runs": 600},
        *(
            {
                "env": "gridworld",
                "gamma": 0.8,
                "policy": SOFT,
                "algo": algo,
                "episodes": 10_000,
                "runs": 300,
            }
            for algo in ("offpolicy-discounting-ordinary", "offpolicy-discounting-weighted")
        ),
    ],
    ids=lambda keys: f"{keys.get('env', 'blackjack')}-{keys['algo']}",
)
@pytest.mark.slow
def test_pooled_coverage(keys):
    result = mcrun.predict(checkpoints=1, **keys)
    for table in (result.values, result.action_values):
        covered, count = coverage(table)
        assert count > 2500
        assert 0.93 <= covered <= 0.97


@pytest.mark.parametrize("algo", ["first-visit", "offpolicy-weighted"])
@pytest.mark.slow
def test_coverage_of_the_start_value(algo):
    result = mcrun.predict(algo=algo, episodes=2000, runs=2000, checkpoints=1)
    covered, count = coverage(result.runs.with_columns(exact=start(result, "exact")))
    assert count == 2000
    assert 0.93 <= covered <= 0.97


def chain(length):
    """Each step pays 1 for `a`, which the target takes four times in five."""
    states = [f"s{i}" for i in range(length)]
    moves = zip(states, [*states[1:], None], strict=True)
    rows = [[s, a, to, 1, int(a == "a")] for s, to in moves for a in "ab"]
    policy = write_policy({state: {"a": 0.8, "b": 0.2} for state in states})
    return {"env": {"transitions": rows}, "policy": policy, "start": "s0"}


@pytest.mark.parametrize("algo", ["offpolicy-ordinary", "offpolicy-weighted"])
def test_heavy_weights_get_no_interval_and_mild_ones_keep_theirs(algo):
    result = mcrun.predict(**chain(20), algo=algo, episodes=3000, runs=500, checkpoints=1)
    assert result.values.filter(state="s0")["ci_low"].count() == 0
    covered, count = coverage(result.values)
    assert count >= 6 * 500
    assert 0.93 <= covered <= 0.97
    assert any("too heavy" in warning for warning in result.summary["warnings"])


def test_a_log_is_judged_by_the_expected_weights_too():
    keys = chain(20)
    mcrun.sample(env=keys["env"], start="s0", episodes=3000, out="log")
    result = mcrun.predict(log="log/episodes.csv", policy=keys["policy"])
    assert result.values["ci_low"].is_null().to_list()[::19] == [True, False]


@pytest.mark.slow
def test_mild_weights_keep_their_interval_where_the_third_moment_is_infinite():
    """A loop that goes on with chance 0.9 b, where 0.9 Σπ²/b = 0.63 and 0.9 Σπ³/b² = 1.1."""
    policy = write_policy({0: {"left": 0.4, "right": 0.6}})
    behavior = write_policy({0: {"left": 0.229, "right": 0.771}}, "behavior.csv")
    keys = {"env": "infinite-variance", "policy": policy, "behavior": behavior, "checkpoints": 1}
    result = mcrun.predict(**keys, algo="offpolicy-weighted", episodes=20_000, runs=1500)
    covered, count = coverage(result.values)
    assert count == 1500
    assert 0.93 <= covered <= 0.97


@pytest.mark.parametrize("runs", [1, 5])
def test_infinite_variance_gets_no_interval(runs):
    result = mcrun.predict(env="infinite-variance", algo="offpolicy-ordinary", runs=runs)
    assert start(result, "ci_low") is None
    assert result.values["ci_low"].count() == result.values["stderr"].count() == 0
    assert "infinite variance" in result.summary["warnings"][0]


def test_weighted_sampling_is_exact_in_example_5_5():
    assert (
        start(mcrun.predict(env="infinite-variance", algo="offpolicy-weighted", episodes=1000)) == 1
    )


def test_few_episodes_and_equal_returns_get_no_interval():
    values = mcrun.predict(episodes=5000).values
    assert values.filter(pl.col("visits") < 30)["ci_low"].count() == 0
    equal = mcrun.predict(env="gridworld", policy="optimal", episodes=5000)
    assert equal.values["ci_low"].count() == 0
    assert "all returns were equal" in equal.summary["notes"][0]


def test_most_off_policy_intervals_are_kept_on_blackjack():
    values = mcrun.predict(algo="offpolicy-weighted", episodes=2_000_000).values
    assert values["ci_low"].count() >= 190


def test_a_mean_over_seeds_has_a_t_interval_and_needs_every_seed():
    result = mcrun.predict(episodes=1000, runs=4)
    estimates = result.runs["start_value"]
    shift = result.runs["shift_up"].mean() / 4  # of one more episode among all 4,000
    assert 0.5 / 4000 < shift < 2 / 4000
    margin = 3.182446 * np.hypot(estimates.std() / 2, shift)  # Student's t at 3 degrees of freedom
    assert start(result, "ci_high") == pytest.approx(estimates.mean() + shift + margin)
    few = mcrun.predict(algo="offpolicy-weighted", start=HARD_13, episodes=3, runs=20)
    assert 0 < few.runs["start_value"].count() < 20
    assert start(few) is None


JACKPOT = {"transitions": [["A", "x", None, 0.0005, 1000], ["A", "x", None, 0.9995, 1]]}
BIG_LAKE = {"name": "gym:FrozenLake-v1", "map_name": "8x8"}


@pytest.mark.parametrize(
    "keys",
    [
        {"env": JACKPOT, "episodes": 1000, "runs": 1000},
        {"env": BIG_LAKE, "gamma": 0.9, "episodes": 5000, "runs": 200},
        {"env": BIG_LAKE, "gamma": 0.9, "episodes": 5000, "runs": 200, "algo": "every-visit"},
    ],
)
@pytest.mark.slow
def test_intervals_survive_rare_rewards(keys):
    result = mcrun.predict(**keys, checkpoints=1)
    covered, count = coverage(result.runs.with_columns(exact=start(result, "exact")))
    assert (count, covered >= 0.93) == (keys["runs"], True)
    assert coverage(result.values)[0] >= 0.93


def test_a_jackpot_that_never_came_is_allowed_for_by_the_rule_of_three():
    result = mcrun.predict(env=JACKPOT, episodes=100)
    assert start(result) == 1
    assert start(result, "ci_high") == pytest.approx(1 + 3 * 999 / 100, rel=0.03)


def test_a_log_allows_for_the_most_extreme_return_that_it_shows_anywhere():
    log = write_log(*[[("A", "x", 0)]] * 100, [("B", "x", 50)])
    values = mcrun.predict(log=log).values.row(0, named=True)
    assert (values["ci_low"], values["ci_high"]) == (0, pytest.approx(3 * 50 / 100, rel=0.03))


def test_large_samples_widen_by_under_five_percent():
    rewards = np.random.default_rng(0).normal(size=10_000)
    pl.DataFrame({"action": "x", "reward": rewards}).write_csv("log.csv")
    for result in (mcrun.predict(), mcrun.predict(log="log.csv", bandit=True)):
        widths = result.values.select((pl.col("ci_high") - pl.col("ci_low")) / pl.col("stderr"))
        assert 1 < widths.to_series().median() / (2 * 1.96) < 1.05


def test_a_withheld_interval_says_how_many_episodes_would_give_one():
    keys = {"algo": "offpolicy-weighted", **chain(8)}
    warning = mcrun.predict(**keys, episodes=100).summary["warnings"][0]
    needed = int(re.search(r"About ([\d,]+) episodes", warning)[1].replace(",", ""))
    assert start(mcrun.predict(**keys, episodes=needed), "ci_low")
    assert start(mcrun.predict(**keys, episodes=needed // 2), "ci_low") is None


def test_repeated_visits_leave_fewer_degrees_of_freedom():
    """The example of docs/intervals.md. One more episode at the highest return adds 1 / 101."""
    log = write_log(*[[("A", "x", 0), ("A", "x", paid)] for paid in (1, -1) * 50])
    row = mcrun.predict(log=log, algo="every-visit").values.row(0, named=True)
    margin = stats.t.ppf(0.975, 99 / 5) * np.hypot(99**-0.5, 1 / 101)
    assert row["ci_high"] == pytest.approx(1 / 101 + margin)


@pytest.mark.parametrize("timed", [False, True])
def test_the_last_steps_of_long_episodes_are_no_possible_totals(timed):
    """30 totals of 400 normal rewards. Student's interval is the yardstick."""
    rewards = np.random.default_rng(0).normal(-35, 11, (30, 400))
    episode, day = np.indices(rewards.shape).reshape(2, -1)
    log = pl.DataFrame({"episode": episode, "state": day * timed, "reward": rewards.ravel()})
    result = mcrun.predict(log=log.with_columns(action=0))
    student = 2.045 * rewards.sum(axis=1).std(ddof=1) / 30**0.5
    for found in (result.summary["start_value"], result.values.row(0, named=True)):
        assert 1 < (found["ci_high"] - found["ci_low"]) / 2 / student < 4 / 3
