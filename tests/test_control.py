"""Control must learn under the default settings. A regret is the median of five seeds."""

import control
import gymnasium
import numpy as np
import polars as pl
import pytest
from helpers import CONFIGS, STAY_OR_GO, by_label, start, write, write_log, write_policy

import mcrun


def median_regret(*config, **keys):
    runs = mcrun.control(*config, runs=5, checkpoints=1, **keys).runs
    return runs["regret"].fill_null(float("inf")).median()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "most"),
    [
        ("exploring-starts", 0.002),
        ("policy-iteration", 0.003),
        ("onpolicy", 0.002),
        ("offpolicy-ordinary", 0.002),
        ("offpolicy-weighted", 0.002),
    ],
)
def test_blackjack(algo, most):
    assert median_regret(algo=algo, episodes=5_000_000) < most


@pytest.mark.parametrize(
    ("env", "gamma", "episodes", "least"),
    [
        ("CliffWalking-v1", 1, 200_000, {"es": -13, "onpolicy": -17, "offpolicy-weighted": -13}),
        ("Taxi-v4", 0.99, 300_000, {"es": 6.2, "onpolicy": 5.0, "offpolicy-weighted": 6.2}),
        ("FrozenLake-v1", 0.99, 500_000, {"es": 0.53, "onpolicy": 0.53, "offpolicy-weighted": 0.5}),
    ],
)
@pytest.mark.slow
def test_gymnasium(env, gamma, episodes, least):
    keys = {"env": f"gym:{env}", "gamma": gamma}
    best = start(mcrun.solve(**keys), "exact")
    for algo, value in least.items():
        assert best - median_regret(**keys, algo=algo, episodes=episodes) >= value - 1e-9, algo


@pytest.mark.parametrize(
    ("algo", "share"), [("es", 0.05), ("onpolicy", 0.15), ("offpolicy-weighted", 0.15)]
)
@pytest.mark.slow
def test_racetrack(algo, share):
    best = start(mcrun.solve(env="racetrack"), "exact")
    assert median_regret(CONFIGS / "racetrack.yaml", algo=algo, episodes=1e6) <= share * abs(best)


@pytest.mark.parametrize("algo", ["es", "policy-iteration", "onpolicy"])
@pytest.mark.parametrize("example", ["job-search", "inventory"])
@pytest.mark.slow
def test_problems_with_no_ending(algo, example):
    config = CONFIGS / "examples" / f"{example}.yaml"
    best = start(mcrun.solve(config), "exact")
    assert median_regret(config, algo=algo, episodes=20_000) <= 0.01 * abs(best)


def test_regret_is_what_solve_says_of_the_policy_written():
    result = mcrun.control(episodes=3000, out="learned")
    loss = start(mcrun.solve(), "exact") - start(mcrun.solve(policy="learned/policy.csv"), "exact")
    assert result.summary["regret"] == pytest.approx(loss)
    assert result.values["stderr"].count() == result.values["ci_low"].count() == 0


def test_on_policy_estimates_are_of_the_soft_policy():
    rows = [["A", "x", "B", 1, 0], ["B", "good", None, 1, 1], ["B", "bad", None, 1, 0]]
    keys = {"env": {"transitions": rows}, "start": "A", "algo": "onpolicy", "episodes": 100_000}
    result = mcrun.control(**keys, epsilon={"start": 0.21, "end": 0.2})
    assert by_label(result.values, "exact") == pytest.approx({"A": 0.9, "B": 0.9})
    error = 0.3 / by_label(result.values, "ess")["A"] ** 0.5
    assert start(result) == pytest.approx(0.9, abs=4 * error + 0.001)
    assert by_label(result.policy, "probability") == {("A", "x"): 1, ("B", "good"): 1}


def test_tied_actions_are_taken_evenly_whatever_their_position():
    rows = [["A", action, None, 1, 0] for action in "xyz"]
    result = mcrun.control(env={"transitions": rows}, algo="onpolicy", epsilon=0, episodes=9000)
    assert (result.action_values["visits"] - 3000).abs().max() < 4 * (9000 * 2 / 9) ** 0.5
    assert result.policy["probability"].to_list() == pytest.approx([1 / 3] * 3)


@pytest.mark.slow
def test_a_cut_episode_teaches_its_first_half():
    keys = {"algo": "onpolicy", "epsilon": 0, "visit": "every", "max_steps": 10, "episodes": 1}
    result = mcrun.control(env=STAY_OR_GO, policy=write_policy({"A": "stay"}), **keys)
    assert result.summary["cut_episodes"] == 1
    assert result.action_values["value", "visits"].row(0) == ((-10 - 9 - 8 - 7 - 6) / 5, 5)
    assert result.summary["regret"] is None


@pytest.mark.slow
def test_the_middle_step_of_a_cut_episode_counts_and_one_episode_is_one_sample():
    keys = {"algo": "onpolicy", "epsilon": 0, "visit": "every", "max_steps": 3, "episodes": 4}
    result = mcrun.control(
        env=STAY_OR_GO, policy=write_policy({"A": "stay"}), **keys, book=True, initial_value=-9
    )
    assert result.action_values["value", "visits", "ess"].row(0) == pytest.approx((-2.5, 8, 4))


def test_only_max_steps_visits_count_before_a_discounts_tail():
    keys = {"env": {"transitions": [["A", "x", "A", 1, 1]]}, "gamma": 0.5, "max_steps": 4}
    result = mcrun.control(**keys, visit="every", episodes=10)
    assert result.action_values["value", "visits"].row(0) == pytest.approx((2, 40), rel=1e-5)
    assert result.curve["mean_return"].to_list() == pytest.approx([2] * 10, rel=1e-5)


def test_episodes_that_are_long_by_nature_stop_being_cut():
    rows = [["A", "x", "A", 0.9995, 1], ["A", "x", None, 0.0005, 1]]
    result = mcrun.control(env={"transitions": rows}, episodes=5000)
    error = 2000 / result.values["ess"][0] ** 0.5
    assert start(result) == pytest.approx(2000, abs=4 * error)


@pytest.mark.slow
def test_the_books_policy_iteration_averages_only_the_last_round():
    result = mcrun.control(algo="policy-iteration", rounds=10, recency=0, episodes=1_000_000)
    totals = result.action_values.select(pl.col("visits", "ess").sum()).row(0)
    assert totals[1] / totals[0] == pytest.approx(0.1, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("gamma", [0.95, 1])
def test_weighted_control_does_not_stay_in_a_loop_that_looked_good_once(gamma):
    rows = [["A", "wait", "A", 1, -0.1], ["A", "sell", None, 0.5, 20], ["A", "sell", None, 0.5, 0]]
    keys = {"env": {"transitions": rows}, "gamma": gamma}
    assert mcrun.control(**keys, algo="offpolicy-weighted", runs=10).summary["regret"] == 0
    mcrun.sample(**keys, episodes=50_000, out="log")
    assert mcrun.control(**keys, log="log/episodes.csv").summary["regret"] == 0


def test_short_episodes_do_not_keep_long_ones_cut():
    rows = [
        ["A", "wait", "A", 0.9999, -1],
        ["A", "wait", None, 0.0001, -1],
        ["A", "quit", None, 1, -3000],
    ]
    assert mcrun.control(env={"transitions": rows}, episodes=20_000, runs=5).summary["regret"] == 0


def test_a_policy_that_loops_at_a_cost_is_flagged():
    keys = {"algo": "onpolicy", "epsilon": 0, "max_steps": 10, "episodes": 1}
    result = mcrun.control(env=STAY_OR_GO, policy=write_policy({"A": "stay"}), **keys)
    assert result.summary["policy_value"]["estimate"] is None
    assert any("may loop for ever" in warning for warning in result.summary["warnings"])


@pytest.mark.slow
def test_the_books_ordinary_control_fails_where_all_returns_are_negative():
    keys = {"env": "gridworld", "episodes": 50_000, "algo": "offpolicy-ordinary"}
    assert median_regret(**keys) == 0
    assert median_regret(**keys, recency=0, initial_value=0) > 0.5


@pytest.mark.parametrize("algo", ["offpolicy-weighted", "offpolicy-ordinary", "policy-iteration"])
@pytest.mark.parametrize(
    "problem",
    [
        "a maze, slip 0.2",
        "a corridor of 50 cells",
        "CliffWalkingSlippery",
        "FrozenLake, gamma 0.99",
    ],
)
@pytest.mark.slow
def test_long_episodes_are_learned_under_the_defaults(algo, problem):
    keys = control.PROBLEMS[problem]
    assert median_regret(**keys, algo=algo) <= 0.06 * abs(start(mcrun.solve(**keys), "exact"))


@pytest.mark.parametrize("algo", ["onpolicy", "q-learning", "offpolicy-weighted"])
@pytest.mark.slow
def test_no_policy_waits_for_ever_where_waiting_ties_with_the_best(algo):
    lake = {"name": "gym:FrozenLake-v1", "is_slippery": False}
    result = mcrun.control(env=lake, algo=algo, episodes=20_000, runs=20, checkpoints=1)
    assert result.runs["policy_value"].to_list() == pytest.approx([1] * 20)


@pytest.mark.slow
def test_nor_on_a_simulator():
    source = (
        "import gymnasium\ndef make(): return gymnasium.Wrapper("
        "gymnasium.make('FrozenLake-v1', is_slippery=False))"
    )
    keys = {"episodes": 3000, "runs": 8, "checkpoints": 1, "epsilon": 0.3}
    result = mcrun.control(env=write("lake.py", source) + ":make", **keys)
    assert result.runs["policy_value"].to_list() == [1] * 8
    assert (result.summary["algo"], "can't be placed" in result.summary["notes"][-1]) == (
        "onpolicy",
        True,
    )


def test_waiting_is_kept_where_it_is_best_and_a_rare_way_out_counts():
    rows = [["A", "wait", "A", 1, 0], ["A", "go", None, 1, -1]]
    rows += [["B", "wait", "B", 0.995, 0], ["B", "wait", None, 0.005, 9], ["B", "go", None, 1, 1]]
    result = mcrun.control(env={"transitions": rows}, episodes=2000)
    assert set(by_label(result.policy, "probability")) == {("A", "wait"), ("B", "wait")}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["onpolicy", "sarsa"])
@pytest.mark.parametrize(
    ("epsilon", "chances"),
    [
        ({"start": 1, "end": 0.01}, 0.01 ** np.linspace(0, 1, 400)),
        ({"start": 1, "end": 0, "decay": "linear"}, np.linspace(1, 0, 400)),
        ("1/n", 1 / np.arange(1, 401)),
        ({"visits": 20}, 20 / (20 + np.arange(400))),
    ],
)
def test_epsilon_follows_its_schedule(algo, epsilon, chances):
    """The bad action is taken half of the random times, and in the first episode half the time."""
    rows = [["A", "good", None, 1, 1], ["A", "bad", None, 1, -1]]
    keys = {"env": {"transitions": rows}, "episodes": 400, "runs": 200, "checkpoints": 1}
    result = mcrun.control(**keys, algo=algo, epsilon=epsilon)
    bad, chances = result.action_values.filter(action="bad")["visits"].mean(), chances / 2
    assert bad == pytest.approx(
        chances.sum(), abs=4 * ((chances * (1 - chances)).sum() / 200) ** 0.5
    )


def test_a_weight_counts_as_so_many_constant_steps():
    log = write_log([("A", "x", 0, 1), ("B", "x", 8, 0.5)])
    result = mcrun.control(log=log, algo="offpolicy-weighted", step_size=0.5, initial_value=0)
    assert by_label(result.action_values) == {("A", "x"): (1 - 0.5**2) * 8, ("B", "x"): 4}


PITS = ["S.P.P.P.P.P.P.", "..............", "P.P.P.P.P.P.PG"]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["offpolicy-weighted", "offpolicy-ordinary"])
def test_detours_find_a_far_goal_past_near_pits(algo):
    """The goal is 15 moves away. A random walk nearly always falls into a pit first."""
    env = {"name": "gridworld", "map": PITS}
    result = mcrun.control(env=env, algo=algo, episodes=100_000, runs=3)
    assert result.runs["policy_value"].to_list() == [-15] * 3


@pytest.mark.slow
def test_detours_on_a_simulator():
    def make():
        rows = [row.replace(".", "F").replace("P", "H") for row in PITS]
        lake = gymnasium.make("FrozenLake-v1", desc=rows, is_slippery=False).unwrapped
        return gymnasium.wrappers.TransformReward(lake, lambda reward: 100 * reward - 1)

    result = mcrun.control(env=make, algo="offpolicy-weighted", episodes=20_000)
    assert result.summary["policy_value"]["estimate"] == 100 - 15
    assert result.summary["episodes_played"] == 20_000


def test_a_detour_counts_whole_in_the_mean_return():
    """Every episode takes three steps and pays 1 + 0.5 + 0.25."""
    rows = [[s, a, t, 1, 1] for s, t in (("A", "B"), ("B", "C"), ("C", None)) for a in "xy"]
    keys = {"env": {"transitions": rows}, "start": "A", "gamma": 0.5, "episodes": 1000}
    result = mcrun.control(**keys, algo="offpolicy-weighted")
    assert set(result.curve["mean_return"]) == {1.75}
    assert result.summary["steps"] == 3000
