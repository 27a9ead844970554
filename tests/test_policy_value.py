"""What a learned policy is worth, and ranking by that."""

import numpy as np
import polars as pl
import pytest
from helpers import cli, refusal, start, write

import mcrun

SIMULATORS = """
import random
import gymnasium

class Arms(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(3)

    def __init__(self, chance=0.1):
        self.chance = chance

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, [0.5, (random.random() < self.chance) / self.chance, -10][action], True, False, {}

class Insurer(Arms):
    action_space = gymnasium.spaces.Discrete(2)

    def step(self, action):
        loss = 300 * action * (random.random() < 1 / 300)
        return 0, random.gauss(0.5 + 0.5 * action) - loss, True, False, {}

class Treadmill(Arms):
    def step(self, action):
        return 0, 1, action == 0, False, {}

def lake():
    return gymnasium.Wrapper(gymnasium.make("FrozenLake-v1"))  # so that it is stepped
"""
ARMS = {"0": 0.5, "1": 1, "2": -10}  # what each is worth


def simulator(name, **parameters):
    return {"name": f"{write('sim.py', SIMULATORS)}:{name}", **parameters}


def coverage(runs, truth):
    return ((runs["policy_ci_low"] <= truth) & (truth <= runs["policy_ci_high"])).mean()


def test_with_a_model_it_is_exact():
    result = mcrun.control(episodes=3000, recency=3, out="learned")
    exact = start(mcrun.solve(policy="learned/policy.csv"), "exact")
    value = result.summary["policy_value"]
    assert (
        value["estimate"]
        == value["exact"]
        == result.runs["policy_value"][0]
        == pytest.approx(exact)
    )
    assert start(result) > exact + 0.02  # picking the best flatters the learner's own estimate
    assert cli("control", "--episodes", 3000).stdout.splitlines()[1].split()[:2] == [
        "policy",
        "value",
    ]


@pytest.mark.parametrize("chance", [0.5, 0.02])
@pytest.mark.slow
def test_intervals_cover_on_a_simulator(chance):
    """Over 500 seeds, a coverage of 95% has a standard error of 1%."""
    keys = {"episodes": 500, "runs": 500, "epsilon": 0.5, "checkpoints": 1, "test_episodes": 100}
    result = mcrun.control(env=simulator("Arms", chance=chance), **keys)
    worth = pl.col("action").cast(str).replace_strict(ARMS) * pl.col("probability")
    truth = result.policy.group_by("seed", maintain_order=True).agg(worth.sum())["action"]
    assert coverage(result.runs, truth) >= 0.93


@pytest.mark.slow
def test_the_default_tests_are_enough_for_a_rare_loss():
    """All 1,000 miss a loss of one in 300 in 3.5% of the seeds. A hundred would in 72%."""
    result = mcrun.control(env=simulator("Insurer"), episodes=100, runs=600, checkpoints=1)
    safe = result.policy.filter(action=0)["seed"].implode()
    truth = 0.5 * result.runs["seed"].is_in(safe)
    assert truth.mean() < 0.25  # most seeds never met the loss, and took the risk
    assert coverage(result.runs, truth) >= 0.93
    assert result.runs["test_episodes"].unique().to_list() == [1000]


@pytest.mark.slow
def test_a_discounted_simulator_agrees_with_its_model():
    keys = {"gamma": 0.9, "episodes": 1000, "test_episodes": 20_000}
    value = mcrun.control(env=simulator("lake"), **keys, out="out").summary["policy_value"]
    exact = start(mcrun.solve(env="gym:FrozenLake-v1", gamma=0.9, policy="out/policy.csv"), "exact")
    assert (value["estimate"], value["exact"]) == (
        pytest.approx(exact, abs=4 * value["stderr"]),
        None,
    )


def test_a_model_that_is_too_costly_to_solve_gets_test_episodes(monkeypatch):
    monkeypatch.setattr("mcrun.statistics.grading.LEAST_WORK", -1e9)
    value = mcrun.control(episodes=50_000, out="out").summary["policy_value"]
    exact = start(mcrun.solve(policy="out/policy.csv"), "exact")
    assert (value["estimate"], value["exact"]) == (
        pytest.approx(exact, abs=4 * value["stderr"]),
        None,
    )


def test_a_policy_that_does_not_finish_has_no_value():
    result = mcrun.control(env=simulator("Treadmill"), episodes=50, max_steps=30)
    assert result.summary["policy_value"]["estimate"] is None
    assert "didn't finish a test episode in 30 steps" in result.summary["warnings"][0]
    limited = mcrun.control(env=simulator("Treadmill", max_episode_steps=7), episodes=200)
    assert limited.summary["policy_value"]["estimate"] == 7
    assert not any("max_steps" in warning for warning in limited.summary["warnings"])


def test_no_test_episodes_leave_it_unknown():
    result = mcrun.control(env=simulator("Arms"), episodes=50, test_episodes=0)
    assert result.summary["policy_value"]["estimate"] is None


@pytest.mark.slow
def test_a_sweep_on_a_simulator_ranks_by_what_the_policies_are_worth():
    keys = {"command": "control", "env": simulator("Arms"), "episodes": 1000, "runs": 30}
    result = mcrun.sweep(**keys, sweep={"epsilon": [0.01, 0.3]})
    assert result.ranking["verdict"].to_list() == ["worse", "best"]
    assert result.sweep["policy_value"].count() == 60
    again = mcrun.sweep(**keys, sweep={"epsilon": [0.01, 0.3]}, rank_by="start_value", resume=True)
    assert (again.ranking["verdict"].to_list(), again.summary["runs_reused"]) == (
        ["best", "worse"],
        60,
    )
    assert "needs a model" in refusal(mcrun.sweep, **keys, rank_by="regret")


@pytest.mark.parametrize("rank_by", [None, "regret", "policy_value", "rmse", "mse"])
@pytest.mark.slow
def test_more_episodes_rank_first_by_every_measure(rank_by):
    keys = {"command": "control", "runs": 60, "rank_by": rank_by, "jobs": 1}
    ranking = mcrun.sweep(**keys, sweep={"episodes": [3000, 100_000]}).ranking
    assert ranking["verdict"].to_list() == ["worse", "best"]


def test_identical_combinations_are_tied_with_only_two_seeds():
    unused = {"epsilon": [0.1, 0.2]}
    result = mcrun.sweep(command="control", episodes=100, runs=2, sweep=unused, jobs=1)
    assert result.ranking["verdict"].to_list() == ["best", "tied"]


def test_no_interval_of_an_error_goes_below_zero():
    keys = {"episodes": 30, "runs": 2, "env": "gridworld", "gamma": 0.9, "seed": 2}
    result = mcrun.control(**keys)
    for name in ("rmse", "regret"):
        values = result.runs[name].to_numpy()
        assert values.mean() - 12.7 * np.ptp(values) / 2 < 0  # Student's interval for two seeds
        assert result.summary["over_seeds"][name]["ci_low"] == 0
    assert mcrun.sweep(**keys, command="control", jobs=1).ranking["ci_low"][0] == 0
