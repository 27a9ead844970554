"""No episode is stopped in silence, and no interval claims too much.

Each expected value follows from the few lines of its simulator.
"""

import claims
import gymnasium
import logs
import numpy as np
import pytest
from helpers import by_label, refusal, write
from scipy import stats

import mcrun
from mcrun.statistics.tails import pareto_shape


def slow_payoff(stages):
    """Take 10 now, or 1,000 after so many stages of about 50 steps."""

    def step(stage, wait, rng):
        if stage == 0:
            return (1, 0.0, False) if wait else (None, 10.0, True)
        stage += rng.random() < 0.02
        return stage, 1000.0 * (stage > stages), stage > stages

    return mcrun.simulator(step, 0, lambda stage: [1] if stage else [0, 1])


def worth(**keys):
    return mcrun.control(**keys).summary["policy_value"]["estimate"]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["rollout", "onpolicy", "exploring-starts", "offpolicy-weighted"])
def test_a_long_episode_is_played_to_its_end(algo):
    assert worth(env=slow_payoff(60), algo=algo, episodes=2000) == 1000


@pytest.mark.slow
def test_an_episode_longer_than_the_first_probe_is_found_by_a_later_one():
    def step(day, wait, rng):
        is_over = day == 30_000 or not wait
        return day + 1, (10.0, 1000.0)[wait] * is_over, is_over

    env = mcrun.simulator(step, 0, lambda day: [1] if day else [0, 1], observe=lambda d: min(d, 1))
    result = mcrun.control(env=env, algo="rollout", epsilon=0, episodes=1000, test_episodes=5)
    assert result.summary["policy_value"]["estimate"] == 1000
    assert result.summary["cut_episodes"] > 0


def test_a_slow_state_is_no_endless_loop():
    assert worth(env=slow_payoff(10), algo="rollout", episodes=1000, test_episodes=50) == 1000


def test_cut_tries_are_counted_and_said():
    env = mcrun.simulator(lambda s, a, rng: (s, -1.0, False), 0, [0, 1])
    summary = mcrun.control(env=env, algo="rollout", episodes=20).summary
    assert summary["cut_episodes"] == 10 and summary["policy_value"]["estimate"] is None
    assert {"cut", "loop"} <= set(summary["warning_kinds"])


@pytest.mark.slow
def test_a_discount_doesnt_stop_a_step_rules_episode():
    """The first episode of Figure 8.2's maze is a random walk, whose length a model gives."""
    rows = [".......#G", "..#....#.", "S.#....#.", "..#......", ".....#...", "........."]
    maze = {"name": "gridworld", "map": rows, "step_reward": 0, "goal_reward": 1}
    counting = maze | {"step_reward": 1}
    exact = mcrun.solve(env=counting, policy="uniform").summary["start_value"]["exact"]
    keys = {"gamma": 0.95, "algo": "q-learning", "episodes": 1, "runs": 300}
    steps = mcrun.control(env=maze, **keys).runs["steps"]
    assert abs(steps.mean() - exact) < 4 * steps.std() / 300**0.5


@pytest.mark.slow
def test_rewards_that_compound_are_in_the_policys_value():
    def step(year, action, rng):
        return year + 1, 1.1**year * rng.uniform(0.5, 1.5), False

    env = mcrun.simulator(step, 0, [0], observe=lambda year: 0)
    value = mcrun.control(env=env, gamma=0.9, episodes=300).summary["policy_value"]
    assert abs(value["estimate"] - 1 / (1 - 0.99)) < 4 * value["stderr"]


def test_rewards_that_outgrow_the_discount_give_no_value():
    env = mcrun.simulator(lambda y, a, rng: (y + 1, 1.12**y, False), 0, [0], observe=lambda y: 0)
    summary = mcrun.control(env=env, gamma=0.9, episodes=30).summary
    assert summary["policy_value"]["estimate"] is None and "loop" in summary["warning_kinds"]


@pytest.mark.parametrize("ends", [True, False])
def test_a_reward_after_the_tail_is_in_the_policys_value(ends):
    def step(day, action, rng):
        return day + 1, 1e12 * (day == 200), ends and day == 200

    env = mcrun.simulator(step, 0, [0], observe=lambda day: 0)
    expected = pytest.approx(1e12 * 0.9**200)
    assert worth(env=env, gamma=0.9, episodes=30, test_episodes=5) == expected
    assert mcrun.compare(env=env, gamma=0.9, policy="uniform", episodes=5).estimates["value"][
        0
    ] == (expected)


def test_a_rollouts_values_dont_show_the_luck_of_its_lifetimes():
    env = mcrun.simulator(lambda s, a, rng: (rng.integers(300), -1.0, False), 0, [0, 1])
    values = mcrun.control(env=env, algo="rollout", gamma=0.98, episodes=5000).values["value"]
    assert values.count() > 200
    np.testing.assert_allclose(values.drop_nulls(), -1 / (1 - 0.98))


@pytest.mark.parametrize("algo", ["offpolicy-weighted", "onpolicy"])
@pytest.mark.slow
def test_control_learns_a_slippery_corridor(algo):
    def outcomes(cell, move):
        if move == "ahead":
            return [(0.75, cell + 1 if cell < 24 else None, -1), (0.25, max(cell - 1, 0), -1)]
        return [(1, cell if move == "rest" else max(cell - 1, 0), -1)]

    env = mcrun.model(outcomes=outcomes, actions=["ahead", "behind", "rest"], start=0)
    result = mcrun.control(env=env, algo=algo, episodes=100_000, runs=8, checkpoints=1)
    assert result.runs["regret"].to_list() == [0] * 8


@pytest.mark.parametrize("case", claims.CASES)
@pytest.mark.slow
def test_few_claims_are_false_and_intervals_cover(case):
    seeds = 20
    false, true, covered = claims.shares(case, seeds)
    most = stats.binom.ppf(0.999, seeds, 0.05) / seeds
    assert false <= most and 1 - covered <= most
    assert true == (case.startswith(("a loss", "lognormal")))


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["rollout", "q-learning"])
def test_a_small_test_allows_for_a_loss_that_learning_saw(algo):
    """Cover costs 1, and the loss 10,000 once in 5,000. Fifty episodes won't show it."""

    def step(state, cover, rng):
        return state, -1.0 if cover else -10_000.0 * (rng.random() < 2e-4), True

    env = mcrun.simulator(step, 0, [0, 1])
    keys = {"policy": "always:1", "episodes": 100_000, "test_episodes": 50, "epsilon": 0.5}
    result = mcrun.control(env=env, algo=algo, runs=6, **keys)
    assert set(result.policy["action"].cast(int)) == {1}
    assert result.runs["gain"].to_list() == [0] * 6


def test_a_clearly_better_policy_replaces_the_given_one_and_a_tenth_of_the_episodes_test_it():
    env = mcrun.simulator(lambda s, a, rng: (s, a + rng.normal(), True), 0, [0, 1])
    summary = mcrun.control(env=env, algo="onpolicy", policy="always:0", episodes=2_000_000).summary
    assert summary["improvement"]["ci_low"] < 1 < summary["improvement"]["ci_high"] < 1.001
    assert summary["test_episodes"] == 200_000


def test_a_difference_that_never_varied_has_a_width_and_plays_on():
    env = mcrun.simulator(lambda s, a, rng: (s, a + rng.normal(), True), 0, [0, 1])
    keys = {"env": env, "policy": ["always:0", "always:1"], "episodes": 30_000, "precision": 0.5}
    result = mcrun.compare(**keys)
    row = result.comparisons.row(0, named=True)
    assert row["ci_low"] < -1 - 1e-4 and row["ci_high"] > -1 + 1e-4 and row["verdict"] == "worse"
    assert result.summary["episodes_played"] == 30_000
    assert "rarer than 1 in 10,000 episodes" in row["reason"]


@pytest.mark.slow
def test_the_default_size_of_a_comparison_follows_the_steps():
    def played(length):
        env = mcrun.simulator(lambda s, a, rng: (s + 1, rng.random(), s + 1 == length), 0, [0])
        return mcrun.compare(env=env, policy="uniform").summary["episodes"]

    assert [played(length) for length in (1, 20, 500)] == [1_000_000, 50_000, 10_000]


@pytest.mark.parametrize("shape", [0.1, 0.5, 0.9])
def test_the_pareto_shape_is_that_of_the_distribution(shape):
    sample = stats.genpareto.rvs(shape, size=100_000, random_state=0)
    standard_error = (1 + shape) / (3 * len(sample) ** 0.5) ** 0.5
    assert abs(pareto_shape(sample) - shape) < 5 * standard_error


@pytest.mark.parametrize("count", [200, 500, 2000, 50_000])
def test_returns_that_take_few_values_have_no_heavy_tail(count):
    for seed in range(50):
        random = np.random.default_rng(seed)
        steps = random.geometric(0.6, count)
        for returns in (steps, 0.04 * steps + random.poisson(0.1, count), 0.9**-steps):
            assert pareto_shape(1.0 * returns) < 0.9


def test_a_tail_with_no_mean_gets_no_verdict():
    env = mcrun.simulator(lambda s, a, rng: (s, a * (1 - rng.random()) ** -1.5, True), 0, [0, 1])
    row = mcrun.compare(env=env, policy=["always:0", "always:1"]).comparisons.row(0, named=True)
    assert (row["verdict"], row["ci_low"]) == ("unclear", None) and "heavy" in row["reason"]


def test_a_fitted_model_decides_only_where_the_state_is_declared_whole():
    """Always sending loses 0.37, and the state doesn't show why."""
    comparison = logs.fifth_message(0).comparison
    assert comparison["verdict"] == "unclear" and "`markov: true`" in comparison["reason"]

    action = np.random.default_rng(0).integers(2, size=(2000, 25))
    logs.write_weeks(action, action + np.random.default_rng(1).normal(size=action.shape))
    keys = {"policy": "always:1"}
    assert mcrun.evaluate(logs.LOG, **keys).comparisons["verdict"][0] == "unclear"
    row = mcrun.evaluate(logs.LOG, markov=True, **keys).comparisons.row(0, named=True)
    assert (row["verdict"], row["estimator"]) == ("better", "fitted-model")
    assert row["ci_low"] < 12.5 < row["ci_high"]
    learned = mcrun.control(log=logs.LOG).summary
    assert learned["policy_value"]["estimate"] is None
    declared = mcrun.control(log=logs.LOG, markov=True).summary["policy_value"]
    assert declared["ci_low"] < 25 < declared["ci_high"]


def test_a_declaration_that_the_log_contradicts_is_refused():
    logs.hidden_debt(0)
    message = refusal(mcrun.evaluate, log=logs.LOG, policy="always:1", markov=True)
    assert "contradicts it" in message and "Add what matters to the state" in message


def test_a_mask_hides_no_measure():
    class Shop(gymnasium.Env):
        observation_space = gymnasium.spaces.Discrete(6)
        action_space = gymnasium.spaces.Discrete(3)

        def reset(self, seed=None, options=None):
            self.day = 0
            return 0, {}

        def step(self, action):
            self.day += 1
            return self.day, 0.0, self.day == 5, False, {"cost": 1.0}

        def action_masks(self):
            return [True, True, False]

    result = mcrun.compare(env=Shop, policy="uniform", measures=["cost"], episodes=20)
    assert result.estimates.filter(measure="cost")["value"][0] == 5


FOUR_STEPS = mcrun.simulator(lambda s, a, rng: (s + 1, a, s == 3), 0, [0, 1])


def test_compare_says_how_often_a_file_has_no_row():
    def compared(rows):
        policy = {"file": write("policy.csv", f"state,action\n{rows}"), "otherwise": "uniform"}
        return mcrun.compare(env=FOUR_STEPS, policy=policy, episodes=100).summary

    summary = compared("0,1\n")
    assert summary["unseen_shares"] == {"policy": 0.75} and "75.00%" in summary["notes"][0]
    assert "has none of the states" in refusal(compared, rows="7,1\n")
    for text in ("n/a", "about 3"):
        assert "The states have numbers" in refusal(compared, rows=f"0,1\n{text},1\n")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["softmax", "ucb"])
def test_a_ways_default_follows_the_rewards_scale(way):
    def visits(scale):
        env = mcrun.simulator(lambda s, a, rng: (s, scale * rng.normal(a / 2), True), 0, range(3))
        result = mcrun.control(env=env, algo="onpolicy", explore=way, episodes=300, test_episodes=0)
        return by_label(result.action_values, "visits")

    assert visits(1024.0) == visits(1.0)
