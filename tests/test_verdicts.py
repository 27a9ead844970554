"""Verdicts from logs: the stronger estimators, clusters, columns, and learning from a log."""

import shutil

import logs
import numpy as np
import polars as pl
import pytest
from helpers import by_label, cli, refusal, scorer, start, write, write_log, write_policy
from scipy.stats import binom

import mcrun


def estimates(result, policy="target"):
    return {
        row["estimator"]: row for row in result.estimates.filter(policy=policy).rows(named=True)
    }


@pytest.mark.parametrize(
    ("kind", "count", "least_true"),
    [
        ("clicks at 0.5%, no effect", 60, 0),
        ("rare large losses, no effect", 60, 0),
        ("200 customers, no effect", 60, 0),
        ("a state that hides a debt", 10, 0),
        ("the best 20% always get the offer, no effect", 20, 0),
        ("the best 4%, no effect", 20, 0),
        ("a fixed rule, no effect", 10, 0),
        ("a launch in stages, no effect", 20, 0),
        ("the same from 5%, with an effect", 30, 0.85),
        ("coupons pull sales forward, no effect", 30, 0),
        ("coupons with an effect, `markov`", 30, 0.55),
        ("an arm is barred to some, no effect", 10, 0),
        ("eight equal candidates", 30, 0),
        ("control on noise, then evaluate", 3, 0),
        ("thin data", 2, 0),
        ("FrozenLake", 15, 0.9),
        ("rainy Taxi", 5, 0.9),
        ("control on noise", 60, 0),
        ("the same by offpolicy-weighted", 60, 0),
        ("control on uniform FrozenLake", 3, 0.9),
    ],
)
@pytest.mark.slow
def test_a_part_of_the_benchmark(kind, count, least_true):
    """Each bound is passed by chance in under 1% of the seeds' choices."""
    false, true, covered = logs.tally([logs.KINDS[kind][0](seed) for seed in range(count)])
    assert round(false * count) <= binom.ppf(0.99, count, 0.05)
    assert round(true * count) >= binom.ppf(0.01, count, least_true)
    assert covered is None or covered * count >= binom.ppf(0.01, count, 0.95)
    if kind in ("a state that hides a debt", "thin data"):
        assert false == true == 0


@pytest.mark.slow
def test_fatigue_is_not_taken_for_a_gain():
    assert logs.tally([logs.fatigue(seed) for seed in range(30)])[0] * 30 <= binom.ppf(
        0.99, 30, 0.05
    )


def test_control_gains_most_of_what_many_segments_offer():
    """By the normal law, a log's share has a mean of 0.76 and a standard deviation of 0.1."""
    assert logs.gained([logs.segments_learned(seed) for seed in range(25)]) > 0.76 - 3 * 0.1 / 5


def test_control_does_not_end_below_a_nearly_optimal_logger():
    for seed in range(3):
        trial = logs.learned_from_soft("lake", 0.02, 2000, seed)
        assert trial.value > trial.logged


def test_a_random_policy_is_shown_as_one():
    rows = [
        [("A", arm, n % 2, 1 / 3)]
        for arm, size in zip("xyz", (100, 102, 98), strict=True)
        for n in range(size)
    ]
    assert "at random: y 34%, x 33%, z 33%" in cli("control", "--log", write_log(*rows)).stdout


def test_rows_that_say_nothing_are_named_and_a_verdict_says_its_condition():
    assert "could hardly have done" in logs.fixed_rule(0).comparison["reason"]
    logs.staged_launch(0, effect=1, first=0.05)
    shown = cli("evaluate", logs.LOG, "--bandit", "--policy", "always:1").stdout
    assert "only for a candidate that wasn't chosen from this log" in shown


def test_the_fitted_model_by_hand():
    """A's x leads on two times in three, and B's y pays 6 on average. So A is worth 1 + 4 gamma."""
    log = write_log(
        [("A", "x", 0, 0.5), ("B", "y", 4, 0.5)],
        [("A", "x", 3, 0.5), ("B", "x", 0, 0.5)],
        [("A", "y", 9, 0.5), ("B", "y", 8, 0.5)],
        [("A", "x", 0, 0.5)],
    )
    result = mcrun.evaluate(log, policy=write_policy({"A": "x", "B": "y"}), gamma=0.5)
    row = estimates(result)["fitted-model"]
    assert (row["value"], row["doubt"], row["ci_low"]) == (pytest.approx(3), "thin_data", None)
    assert result.comparisons["difference", "estimator"].row(0) == (None, None)
    assert "(3)" in cli("evaluate", log, "--policy", "target.csv", "--gamma", 0.5).stdout


@pytest.mark.parametrize(
    "keys", [{"policy": "uniform"}, {"policy": {"base": "left", "epsilon": 0.5}, "horizon": 2}]
)
@pytest.mark.slow
def test_the_fitted_models_standard_error_is_the_jackknifes(keys):
    """The logger's own value has no correction for earlier actions, and the other has one."""
    grid = {"env": "gridworld", "gamma": 0.9, "start": [{"row": 0, "col": 1}, {"row": 1, "col": 1}]}
    count = 600 if "horizon" in keys else 150
    episodes = mcrun.sample(**grid, episodes=count).episodes
    # The moves are certain, so only the starts are noise. A random reward gives the rest.
    episodes = episodes.with_columns(reward=np.random.default_rng(0).normal(size=episodes.height))
    scores, every = scorer(episodes, **grid, **keys), np.arange(count)

    def fitted(numbers):
        return scores(numbers)[0].estimates["fitted-model"].reported()._asdict()

    values = np.array([fitted(np.delete(every, n))["value"] for n in every])
    assert fitted(every)["stderr"] == pytest.approx(values.std() * (count - 1) ** 0.5, rel=0.1)


def test_doubly_robust_removes_what_the_state_explains():
    random = np.random.default_rng(0)
    state, action = random.integers(4, size=4000), random.integers(2, size=4000)
    reward = 10 * state + action + random.normal(size=4000)
    columns = {"state": state, "action": action, "reward": reward, "probability": 0.5}
    pl.DataFrame(columns).write_parquet("log.parquet")
    result = mcrun.evaluate(
        "log.parquet", bandit=True, policy=write_policy(dict.fromkeys(range(4), 1))
    )
    row = result.comparisons.row(0, named=True)
    # The difference is the mean of (2 a - 1) times the noise, plus that of 1 - a.
    assert row["difference"] == pytest.approx(0.5, abs=4 * (1.25 / 4000) ** 0.5)
    assert row["ci_high"] - row["ci_low"] < 0.2 < 1.96 * 2 * 11 / 4000**0.5  # the last is unaided
    found = estimates(result)
    assert found["doubly-robust"]["value"] == pytest.approx(
        found["fitted-model"]["value"], abs=0.01
    )


def test_a_logger_that_saw_more_than_the_state_does_not_fool_the_model():
    """The sick get the treatment, which does nothing."""
    random = np.random.default_rng(0)
    sick = random.random(20_000) < 0.5
    action = 1 * (random.random(20_000) < np.where(sick, 0.8, 0.2))
    columns = {
        "action": action,
        "reward": 1.0 - sick,
        "probability": np.where(sick == action, 0.8, 0.2),
    }
    pl.DataFrame(columns).write_parquet("log.parquet")
    policy = write_policy({"any": 1})
    result = mcrun.evaluate("log.parquet", bandit=True, markov=True, policy=policy)
    for row in estimates(result).values():
        assert row["value"] == pytest.approx(0.5, abs=4 * row["stderr"])


def test_a_hidden_clock_keeps_the_model_from_deciding():
    """Every episode has ten steps, and the state doesn't count them."""
    random = np.random.default_rng(0)
    steps = [
        [("A", "xy"[random.integers(2)], random.normal(1), 0.5) for _ in range(10)]
        for _ in range(300)
    ]
    result = mcrun.evaluate(write_log(*steps), policy=write_policy({"A": "x"}))
    assert estimates(result)["fitted-model"]["doubt"] == "hidden_state"
    assert "Add what matters to the state" in result.comparisons["reason"][0]


def test_missing_weight_withholds_the_interval():
    """Half of the candidate's probability is on an action that the log lacks."""
    log = write_log(*([("A", "x", n % 2, 1 - n % 3 / 100)] for n in range(600)))
    policy = write_policy({"A": {"x": 0.5, "y": 0.5}})
    assert estimates(mcrun.evaluate(log, policy=policy))["weighted"]["doubt"] == "missing_weight"
    assert mcrun.predict(log=log, policy=policy).runs["withheld", "ci_low"].row(0) == (
        "missing_weight",
        None,
    )


def test_a_cluster_is_one_unit():
    """Copies of an episode in one cluster tell no more than the episode."""
    rewards = np.random.default_rng(0).normal(size=50)
    columns = {"who": np.tile(np.arange(50), 10), "action": "x", "reward": np.tile(rewards, 10)}
    pl.DataFrame(columns | {"probability": 1}).write_csv("log.csv")
    keys = {"log": "log.csv", "bandit": True, "columns": {"cluster": "who"}}
    expected = pytest.approx(rewards.std(ddof=1) / 50**0.5)
    assert start(mcrun.predict(**keys), "stderr") == expected
    estimates = mcrun.evaluate(**keys, policy="uniform", markov=True).estimates
    assert estimates["stderr"].to_list() == [expected] * 12
    mixed = write("log.csv", "episode,cluster,state,action,reward\n1,a,A,x,0\n1,b,A,x,0\n")
    assert "row 3" in refusal(mcrun.predict, log=mixed)


def test_a_candidate_as_a_column_is_its_table():
    episodes = mcrun.sample(policy="uniform", episodes=3000).episodes
    follows = (pl.col("action") == "stick") == (pl.col("player") >= 17)
    episodes.with_columns(Mine=follows.cast(pl.Int8), bad=2).write_csv("log.csv")
    result = mcrun.evaluate("log.csv", env="blackjack", policy=["column:Mine", "stick-17"])
    column, table = estimates(result, "Mine"), estimates(result, "stick-17")
    assert list(column) == list(table)[:4]
    for name, row in column.items():
        assert row["value"] == pytest.approx(table[name]["value"])
        assert row["ci_low"] == pytest.approx(table[name]["ci_low"])
    assert result.comparisons["difference"][-1] == 0
    assert "no column 'other'" in refusal(
        mcrun.evaluate, "log.csv", env="blackjack", policy="column:other"
    )
    assert "from 0 to 1" in refusal(mcrun.evaluate, "log.csv", env="blackjack", policy="column:bad")
    assert "evaluate" in refusal(
        mcrun.predict, log="log.csv", env="blackjack", policy="column:Mine"
    )


def test_uniform_covers_all_actions_where_a_changing_logger_missed_a_rare_one():
    rows = [("A", "x", 1, 0.5), ("A", "y", 0, 0.4), ("A", "z", 0, 0.1), ("B", "x", 1, 0.9)]
    rows += [("B", "x", 1, 0.5), ("B", "y", 0, 0.45)]
    result = mcrun.evaluate(write_log(*([row] for row in rows)), policy="uniform")
    ordinary = sum(reward / 3 / chance for _, _, reward, chance in rows) / 6
    assert estimates(result, "uniform")["ordinary"]["value"] == pytest.approx(ordinary)


def test_control_departs_from_the_logger_only_where_the_log_supports_it():
    def rows(state, action, count, mean):
        return [[(state, action, mean + (-1) ** n, 0.5)] for n in range(count)]

    clear = rows("clear", "x", 50, 0) + rows("clear", "y", 50, 2)
    noisy = rows("noisy", "x", 50, 0) + rows("noisy", "y", 50, 0.1)
    rare = rows("rare", "x", 90, 0) + rows("rare", "y", 10, 5)
    result = mcrun.control(log=write_log(*clear, *noisy, *rare))
    assert by_label(result.policy, "probability") == pytest.approx(
        {
            ("clear", "y"): 1,
            ("noisy", "x"): 0.5,
            ("noisy", "y"): 0.5,
            ("rare", "x"): 0.9,
            ("rare", "y"): 0.1,
        }
    )
    assert result.summary["logged_value"]["estimate"] == pytest.approx((100 + 5 + 50) / 300)
    assert "--algo offpolicy-weighted" in refusal(mcrun.control, log="log.csv", trace=True)
    assert "needs a log" in refusal(
        mcrun.control, env="gym:CartPole-v1", bins=[[-1, 1, 2]] * 4, algo="fitted-model"
    )


def test_control_finds_the_lakes_optimal_policy_in_a_uniform_log():
    trial = logs.lake_learned(0)
    assert trial.value == pytest.approx(0.542, abs=0.011)  # the second best is worth 0.532


@pytest.mark.parametrize("algo", [None, "offpolicy-weighted"])
def test_evaluate_does_not_judge_a_policy_on_the_log_that_taught_it(algo):
    logs.write_noise(0)
    mcrun.control(log=logs.LOG, bandit=True, algo=algo, episodes=9000, out="learned")
    pl.read_parquet(logs.LOG).write_csv("saved-again.csv")
    for log in (logs.LOG, "saved-again.csv"):
        result = mcrun.evaluate(log, bandit=True, policy="learned/policy.csv")
        assert "learned from this log" in result.comparisons["reason"][0]
        assert result.estimates.filter(policy="policy")["value"].count() == 0
    logs.write_noise(1)
    assert mcrun.evaluate(logs.LOG, bandit=True, policy="learned/policy.csv").comparisons[
        "estimator"
    ][0]


@pytest.mark.parametrize("keys", [{}, {"algo": "q-learning", "step_size": 0.03, "episodes": 9000}])
def test_it_also_knows_a_copy_in_any_form(keys):
    logs.write_noise(0)
    table = mcrun.control(log=logs.LOG, bandit=True, out="learned", **keys).policy
    as_dict = {
        state: dict(rows["action", "probability"].rows())
        for (state,), rows in table.group_by("state")
    }
    for policy in (table, as_dict):
        result = mcrun.evaluate(logs.LOG, bandit=True, policy=policy)
        assert "learned from this log" in result.comparisons["reason"][0]
    copy = shutil.copy("learned/policy.csv", "mine.csv")  # in another process
    assert "learned from this log" in cli("evaluate", logs.LOG, "--bandit", "--policy", copy).stdout


def test_doubly_robust_is_exact_where_its_model_is():
    """Nothing is random but the logger, so the model has no errors: 1 + 4 / 2."""
    paths = [[("A", "x", 1, 1), ("B", action, paid, 0.5)] for action, paid in (("x", 4), ("y", 0))]
    policy = write_policy({"A": "x", "B": "x"})
    result = mcrun.evaluate(write_log(*paths * 50), policy=policy, gamma=0.5)
    assert estimates(result)["doubly-robust"]["value"] == pytest.approx(3)


def test_doubly_robust_never_predicts_an_episode_from_itself():
    """No state comes twice, so the other folds know nothing of it, and all the noise remains."""
    log = write_log(*[[(state, "xy"[state % 2], state % 7, 0.5)] for state in range(200)])
    found = estimates(mcrun.evaluate(log, policy=write_policy(dict.fromkeys(range(200), "x"))))
    noise = np.std(np.arange(0, 200, 2) % 7) / 100**0.5  # of the 100 episodes that count
    assert found["doubly-robust"]["stderr"] == pytest.approx(noise, rel=0.05)


def test_cross_fitting_doubles_the_variance():
    """With one action, the learned policy is the logger's."""
    rewards = np.random.default_rng(0).normal(size=2000)
    log = pl.DataFrame({"action": "x", "reward": rewards, "probability": 1.0})
    found = mcrun.control(log=log, bandit=True).summary["policy_value"]["stderr"]
    assert found == pytest.approx((2 * rewards.var(ddof=1) / 2000) ** 0.5, rel=0.01)
