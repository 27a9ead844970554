"""Verdicts on logs whose truth is known: how often they are false, and how often they come."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import polars as pl
from timing import print_table

import mcrun
from mcrun.estimators import ESTIMATORS

LOG = "log.parquet"


@dataclass
class Trial:
    """The candidate's true value and the logger's, and what mcrun said."""

    value: float
    logged: float
    comparison: dict
    estimates: dict  # by estimator: the value, and its interval


def judged(value, logged, **keys):
    result = mcrun.evaluate(LOG, **keys)
    rows = result.estimates.filter(pl.col("policy") != "logged").rows(named=True)
    estimates = {row["estimator"]: (row["value"], row["ci_low"], row["ci_high"]) for row in rows}
    return Trial(value, logged, result.summary["comparisons"][0], estimates)


def always(action, states=("any",)):
    pl.DataFrame({"state": list(states), "action": action}).write_csv("candidate.csv")
    return "candidate.csv"


def rare_clicks(seed):
    """80 items, some shown a hundred times as often as others. None is better than another."""
    shares = np.random.default_rng(0).lognormal(0, 1.5, 80) + 0.15
    shares, random = shares / shares.sum(), np.random.default_rng(seed)
    action = random.choice(80, 10_000, p=shares)
    reward = 1.0 * (random.random(10_000) < 0.005)
    pl.DataFrame({"action": action, "reward": reward, "probability": shares[action]}).write_parquet(
        LOG
    )
    pl.DataFrame({"action": range(80), "probability": 1 / 80}).write_csv("candidate.csv")
    return judged(0.005, 0.005, bandit=True, policy="candidate.csv")


def rare_losses(seed):
    """A loss of 1,000 one time in a thousand, whatever is done."""
    random = np.random.default_rng(seed)
    action = 1 * (random.random(10_000) < 0.1)
    reward = random.normal(size=10_000) - 1000 * (random.random(10_000) < 0.001)
    pl.DataFrame(
        {"action": action, "reward": reward, "probability": np.where(action, 0.1, 0.9)}
    ).write_parquet(LOG)
    return judged(-1, -1, bandit=True, policy=always(1))


def customers(seed):
    """200 customers with 20 visits each. Half gain from the offer what the others lose."""
    random, customer = np.random.default_rng(seed), np.repeat(np.arange(200), 20)
    action = random.integers(2, size=4000)
    reward = random.normal(size=200)[customer] * (2 * action - 1) + random.normal(size=4000)
    pl.DataFrame(
        {"cluster": customer, "action": action, "reward": reward, "probability": 0.5}
    ).write_parquet(LOG)
    return judged(0, 0, bandit=True, policy=always(1))


def hidden_debt(seed):
    """For 25 steps, borrowing pays 1 now and costs 1.3 at the end. The state is only the step."""
    random = np.random.default_rng(seed)
    action = random.integers(2, size=(2000, 25))
    reward = action + random.normal(size=action.shape)
    reward[:, -1] -= 1.3 * action.sum(axis=1)
    episode, step = np.indices(action.shape).reshape(2, -1)
    columns = {
        "episode": episode,
        "state": step,
        "action": action.ravel(),
        "reward": reward.ravel(),
    }
    pl.DataFrame(columns | {"probability": 0.5}).write_parquet(LOG)
    return judged(-0.3 * 25, -0.3 * 12.5, policy=always(1, range(25)))


def write_noise(seed):
    random = np.random.default_rng(seed)
    state, action = random.integers(50, size=10_000), random.integers(4, size=10_000)
    columns = {"state": state, "action": action, "reward": random.normal(size=10_000)}
    pl.DataFrame(columns | {"probability": 0.25}).write_parquet(LOG)


def learned(value, logged, summary):
    interval = tuple(summary["policy_value"][key] for key in ("estimate", "ci_low", "ci_high"))
    comparison = summary["comparisons"][0]
    return Trial(value, logged, comparison, {comparison["estimator"]: interval})


def noise_learned(seed, algo=None):
    write_noise(seed)
    return learned(0, 0, mcrun.control(log=LOG, bandit=True, algo=algo, checkpoints=1).summary)


def noise_judged_again(seed):
    write_noise(seed)
    mcrun.control(log=LOG, bandit=True, checkpoints=1, out="learned", force=True)
    return judged(0, 0, bandit=True, policy="learned/policy.csv")


@cache
def thin_model():
    """700 states with 25 actions. Episodes end one step in eight, and pay 0 or 1 then."""
    random, row = np.random.default_rng(0), np.arange(700 * 25 * 5)
    health = random.beta(4, 1.5, 700 * 25)
    chance = np.column_stack([*[np.full(700 * 25, 7 / 24)] * 3, health / 8, (1 - health) / 8])
    following = pl.Series(random.integers(700, size=len(row))).scatter(row[row % 5 > 2], None)
    columns = {"state": row // 125, "action": row // 5 % 25, "next_state": following}
    pl.DataFrame(
        columns | {"probability": chance.ravel(), "reward": 1 * (row % 5 == 3)}
    ).write_parquet("thin.parquet")
    return "thin.parquet"


PROBLEMS = {
    "blackjack": lambda: {"env": "blackjack"},
    "lake": lambda: {"env": "gym:FrozenLake-v1", "gamma": 0.99},
    "big lake": lambda: {"env": {"name": "gym:FrozenLake-v1", "map_name": "8x8"}, "gamma": 0.99},
    "taxi": lambda: {"env": {"name": "gym:Taxi-v4", "is_rainy": True}, "gamma": 0.99},
    "thin": lambda: {"env": thin_model()},
}


def exact(problem, policy):
    return mcrun.solve(**PROBLEMS[problem](), policy=policy).summary["start_value"]["exact"]


@cache
def truths(problem, epsilon):
    return exact(problem, "optimal"), exact(problem, {"base": "optimal", "epsilon": epsilon})


def optimal_from_soft(problem, epsilon, episodes, seed):
    keys, soft = PROBLEMS[problem](), {"base": "optimal", "epsilon": epsilon}
    mcrun.sample(**keys, policy=soft, episodes=episodes, seed=seed).episodes.write_parquet(LOG)
    return judged(*truths(problem, epsilon), **keys, policy="optimal")


def lake_learned(seed):
    """mcrun isn't given the model, which only grades the policy afterward."""
    mcrun.sample(**PROBLEMS["lake"](), episodes=50_000, seed=seed).episodes.write_parquet(LOG)
    result = mcrun.control(log=LOG, gamma=0.99, checkpoints=1, out="learned", force=True)
    return learned(exact("lake", "learned/policy.csv"), exact("lake", "uniform"), result.summary)


# Each with its number of logs.
KINDS = {
    "clicks at 0.5%, no effect": (rare_clicks, 400),
    "rare large losses, no effect": (rare_losses, 400),
    "200 customers, no effect": (customers, 400),
    "a state that hides a debt": (hidden_debt, 100),
    "thin data": (partial(optimal_from_soft, "thin", 0.95, 10_000), 30),
    "blackjack": (partial(optimal_from_soft, "blackjack", 0.3, 5000), 200),
    "FrozenLake": (partial(optimal_from_soft, "lake", 0.3, 2000), 200),
    "FrozenLake 8x8": (partial(optimal_from_soft, "big lake", 0.2, 2000), 100),
    "rainy Taxi": (partial(optimal_from_soft, "taxi", 0.3, 2000), 100),
    "control on noise": (noise_learned, 400),
    "the same by offpolicy-weighted": (partial(noise_learned, algo="offpolicy-weighted"), 400),
    "control on noise, then evaluate": (noise_judged_again, 50),
    "control on uniform FrozenLake": (lake_learned, 100),
}


def tally(trials):
    """The shares of false verdicts, of true ones, and of stated intervals that cover."""
    right = [
        "better" if t.value > t.logged else "worse" if t.value < t.logged else "" for t in trials
    ]
    verdicts = [trial.comparison["verdict"] for trial in trials]
    true = np.mean(np.equal(verdicts, right))
    intervals = [(t.value, *ends) for t in trials for _, *ends in t.estimates.values()]
    intervals += [
        (t.value - t.logged, t.comparison["ci_low"], t.comparison["ci_high"]) for t in trials
    ]
    covered = [low <= truth <= high for truth, low, high in intervals if low is not None]
    return (
        np.mean(np.not_equal(verdicts, "unclear")) - true,
        true,
        np.mean(covered) if covered else None,
    )


def rmse(trials, estimator):
    values = [(t.estimates.get(estimator, [None])[0], t.value) for t in trials]
    errors = [value - truth for value, truth in values if value is not None]
    return f"{np.sqrt(np.mean(np.square(errors))):.2g}" if errors else ""


def rows(size, kinds=KINDS):
    for name in kinds:
        trial, count = KINDS[name]
        trials = [trial(seed) for seed in range(max(int(size * count), 1))]
        shares = ["" if share is None else f"{share:.1%}" for share in tally(trials)]
        yield name, len(trials), *shares, *(rmse(trials, estimator) for estimator in ESTIMATORS)


def main(size):
    print_table(["log", "logs", "false", "true", "covered", *ESTIMATORS], rows(size))
