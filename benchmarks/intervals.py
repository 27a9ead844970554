"""How often the intervals of `predict` hold the exact value, over all states and many seeds."""

import polars as pl
from timing import print_table

import mcrun

JACKPOT = [["A", "x", None, 0.0005, 1000], ["A", "x", None, 0.9995, 1]]
PROBLEMS = {
    "blackjack": {"env": "blackjack"},
    "gridworld": {"env": "gridworld"},
    "FrozenLake 8x8, `gamma` 0.9": {
        "env": {"name": "gym:FrozenLake-v1", "map_name": "8x8"},
        "gamma": 0.9,
    },
    "a jackpot": {"env": {"transitions": JACKPOT}},
}
CASES = [
    ("blackjack", "first-visit", 3_000),
    ("blackjack", "first-visit", 10_000),
    ("blackjack", "first-visit", 500_000),
    ("blackjack", "offpolicy-ordinary", 500_000),
    ("blackjack", "offpolicy-weighted", 500_000),
    ("gridworld", "first-visit", 1_000),
    ("gridworld", "every-visit", 100),
    ("gridworld", "every-visit", 1_000),
    ("FrozenLake 8x8, `gamma` 0.9", "first-visit", 5_000),
    ("a jackpot", "first-visit", 1_000),
    ("a jackpot", "first-visit", 10_000),
]


def row(problem, algo, episodes, seeds):
    keys = PROBLEMS[problem]
    values = mcrun.predict(**keys, algo=algo, episodes=episodes, runs=seeds, checkpoints=1).values
    stated = values.drop_nulls("ci_low")
    is_covered = stated.select(pl.col("exact").is_between("ci_low", "ci_high")).to_series()
    share_stated = stated.height / values.height
    return problem, f"`{algo}`", f"{episodes:,}", f"{share_stated:.0%}", f"{is_covered.mean():.1%}"


def main(size):
    seeds = max(int(500 * size), 2)
    header = ["problem", "method", "episodes", "states with an interval", "coverage"]
    print_table(header, (row(*case, seeds) for case in CASES))
