"""How well each control method learns under its defaults: the median regret of five seeds."""

import time

import numpy as np
from timing import print_table

import mcrun

BOOKS = (
    "exploring-starts",
    "policy-iteration",
    "onpolicy",
    "offpolicy-weighted",
    "offpolicy-ordinary",
)
METHODS = (*BOOKS, "rollout")
SEEDS = 5
MAZE = """\
S..#......#...
##.#.####.#.#.
.....#..#...#.
.#####.###.##.
......#.....#.
.####.#.###.#.
.#....#...#...
.#.######.###.
...#.........G
"""


def gym(name, gamma=1, **parameters):
    return {"env": {"name": f"gym:{name}", **parameters}, "gamma": gamma}


def corridor(length=50):
    """Every step costs 1, and only the far end ends it."""
    states = [*(f"s{index}" for index in range(length)), None]
    rows = [
        [states[index], action, states[max(index + move, 0)], 1, -1]
        for index in range(length)
        for action, move in (("right", 1), ("left", -1))
    ]
    return {"env": {"transitions": rows}, "start": "s0"}


PROBLEMS = {
    "blackjack": {"env": "blackjack"},
    "FrozenLake": gym("FrozenLake-v1"),
    "FrozenLake, gamma 0.99": gym("FrozenLake-v1", 0.99),
    "FrozenLake 8x8": gym("FrozenLake-v1", map_name="8x8"),
    "FrozenLake 8x8, gamma 0.99": gym("FrozenLake-v1", 0.99, map_name="8x8"),
    "FrozenLake, not slippery": gym("FrozenLake-v1", is_slippery=False),
    "CliffWalking": gym("CliffWalking-v1"),
    "CliffWalkingSlippery": gym("CliffWalkingSlippery-v1"),
    "Taxi": gym("Taxi-v4"),
    "Taxi in the rain, gamma 0.99": gym("Taxi-v4", 0.99, is_rainy=True),
    "a maze, slip 0.2": {"env": {"name": "gridworld", "map": MAZE, "slip": 0.2}},
    "a corridor of 50 cells": corridor(),
    "racetrack": {"env": "racetrack"},
}


def random_maze(seed):
    """Walls and pits at random. The top row and the right edge are open, so a way exists."""
    cells = np.random.default_rng(seed).choice(list(".#P"), (9, 12), p=[0.7, 0.25, 0.05])
    cells[0], cells[:, -1], cells[0, 0], cells[-1, -1] = ".", ".", "S", "G"
    return {"env": {"name": "gridworld", "map": list(map("".join, cells)), "slip": 0.1}}


def random_model(seed):
    """60 states with 4 actions. Each leads to 3 states, or one time in 20 to the end."""
    random = np.random.default_rng(seed)
    rows = []
    for state, action in np.ndindex(60, 4):
        targets, chances = random.choice(60, 3, replace=False), 0.95 * random.dirichlet([1] * 3)
        rows += [
            [state, action, to, p, random.normal()] for to, p in zip(targets, chances, strict=True)
        ]
        rows.append([state, action, None, 0.05, 0])
    return {"env": {"transitions": rows}}


UNTUNED = {
    f"{make.__name__.replace('_', ' ')} {seed}": make(seed)
    for make in (random_maze, random_model)
    for seed in (11, 12, 13)
}


def rows(problems, size):
    for name, keys in problems.items():
        best = mcrun.solve(**keys).summary["start_value"]["exact"]
        cells, slowest = [], 0
        for algo in METHODS:
            mcrun.control(**keys, algo=algo, episodes=1)  # compiles
            began = time.perf_counter()
            runs = mcrun.control(
                **keys, algo=algo, episodes=int(500_000 * size), runs=SEEDS, jobs=2, checkpoints=1
            ).runs
            slowest = max(slowest, (time.perf_counter() - began) / np.ceil(SEEDS / 2))
            cells.append(f"{runs['regret'].fill_null(np.inf).median() / abs(best):.1%}")
        yield name, f"{best:.3g}", *cells, f"{slowest:.1f}"


def against_the_book(size):
    """On blackjack: the mean regret of many seeds, times 10,000."""
    for algo in BOOKS:
        keys = {"algo": algo, "runs": max(int(300 * size), 2), "checkpoints": 1}
        ours, book = (mcrun.control(**keys, book=b).runs["regret"] * 1e4 for b in (False, True))
        cells = (f"{one.mean():.1f} ± {one.std() / len(one) ** 0.5:.1f}" for one in (ours, book))
        yield algo, *cells, f"{ours.mean() / book.mean():.2f}"


def main(size):
    problems = PROBLEMS | UNTUNED if size >= 1 else dict(list(PROBLEMS.items())[:2])
    print_table(["problem", "optimum", *METHODS, "slowest seed, s"], rows(problems, size))
    print_table(["method", "default", "--book", "ratio"], against_the_book(size))
