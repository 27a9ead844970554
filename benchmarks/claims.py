"""How often `control` and `compare` claim too much, on simulators that invite it."""

import math

import numpy as np
from timing import print_table

import mcrun


def insured_days(state, insure, rng):
    """For 50 days, insurance costs 1. A fire costs 100,000 once in 50,000 days, so 2 a day."""
    fire = rng.random() < 2e-5
    reward = rng.normal() + (-1.0 if insure else -100_000.0 * fire)
    return (state[0] + 1, rng.integers(5)), reward, state[0] == 49


def rare_loss(state, bold, rng):
    """To be bold saves 1, and loses 20,000 once in 10,000."""
    return state, rng.normal() + bold * (1 - 20_000.0 * (rng.random() < 1e-4)), True


def heavy_tail(state, bold, rng):
    """The gamble is Pareto's with exponent 1.2, less its mean of 6."""
    return state, rng.normal() + bold * ((1 - rng.random()) ** (-1 / 1.2) - 6), True


def wealth(state, bold, rng):
    """Lognormal wealth, whose mean is e ** 0.5 or, for the bold, e ** 2."""
    return state, math.exp((1 + bold) * rng.normal()), True


def equal_arms(state, arm, rng):
    return state, rng.normal(size=100)[arm], True


def pulling(state, arm=0):
    return arm


def covers(row, truth):
    return row["ci_low"] is None or row["ci_low"] <= truth <= row["ci_high"]


def insurance(seed):
    """Returns whether a claim was false, whether one was true, and which intervals covered.

    No policy is better than the given one. One that replaces it is taken to be a false claim.
    """
    env = mcrun.simulator(insured_days, (0, 0), [0, 1])
    result = mcrun.control(env=env, algo="rollout", policy="always:1", seed=seed, checkpoints=1)
    is_replaced = not result.runs["kept_initial"][0]
    return is_replaced, False, [covers(result.summary["initial_policy_value"], -50)]


def gamble(step, values):
    def trial(seed):
        env = mcrun.simulator(step, 0, [0, 1])
        summary = mcrun.compare(env=env, policy=["always:0", "always:1"], seed=seed, jobs=1).summary
        best = int(summary["best"][-1])
        other = summary["comparisons"][1 - best]
        gap = values[1 - best] - values[best]
        is_worse = other["verdict"] == "worse"
        covered = [*map(covers, summary["estimates"], values), covers(other, gap)]
        return is_worse and gap >= 0, is_worse and gap < 0, covered

    return trial


def best_of_many(seed):
    """Only the winner's interval is counted."""
    env = mcrun.simulator(equal_arms, 0, range(100))
    grid = {"policy.arm": list(range(100))}
    result = mcrun.compare(env=env, policy=pulling, sweep=grid, episodes=500, seed=seed, jobs=1)
    best = result.estimates.filter(policy=result.summary["best"]).row(0, named=True)
    return "worse" in result.comparisons["verdict"], False, [covers(best, 0)]


CASES = {
    "`control` from the best policy, which insures": insurance,
    "a loss once in 10,000 episodes": gamble(rare_loss, [0, -1]),
    "a fair gamble with Pareto's tail": gamble(heavy_tail, [0, 0]),
    "lognormal wealth": gamble(wealth, [math.exp(0.5), math.exp(2)]),
    "the best of 100 equal policies": best_of_many,
}


def shares(case, seeds):
    """Returns the shares of false claims, of true ones, and of the intervals that covered."""
    false, true, covered = zip(*map(CASES[case], range(seeds)), strict=True)
    return np.mean(false), np.mean(true), np.mean(covered)


def main(size):
    seeds = max(int(200 * size), 1)
    rows = ([case, *(f"{share:.1%}" for share in shares(case, seeds))] for case in CASES)
    print_table(["case", "false", "true", "covered"], rows)
