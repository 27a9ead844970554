"""Time and memory on large inputs, each at two sizes to show how they grow."""

import shutil
import subprocess
import sys

from timing import MCRUN, once, print_table

ROWS_PER_EPISODE = 1.26  # of blackjack under the uniform policy

# Run apart, since a child's peak memory starts from its parent's.
WRITE_MODEL = """
import sys, numpy as np, polars as pl
states, random = int(sys.argv[1]), np.random.default_rng(0)
row = np.arange(10 * states)
following = pl.Series(random.integers(states, size=len(row))).cast(pl.String)
pl.DataFrame({
    "state": row // 10,
    "action": row // 5 % 2,
    "next_state": following.scatter(row[::5], None),
    "probability": 0.2,
    "reward": random.normal(size=len(row)),
}).write_csv(sys.argv[2])
"""


def cases(size):
    def sizes(smaller, larger):
        return [smaller, larger] if size >= 1 else [int(size * larger)]

    for episodes in sizes(10**6, 10**8):
        for command in ("predict", "control"):
            yield f"{command}, blackjack, {episodes:,} episodes", [command, "--episodes", episodes]
    for states in sizes(10_000, 100_000):
        subprocess.run([sys.executable, "-c", WRITE_MODEL, str(states), "model.csv"], check=True)
        for command in ("predict", "control"):
            name = f"{command}, 1e6 episodes, a model of {states:,} states and {10 * states:,} rows"
            yield name, [command, "--env", "model.csv", "--episodes", "1e6"]
    for rows in sizes(10**6, 10**7):
        episodes = round(rows / ROWS_PER_EPISODE)
        once(
            [MCRUN, "sample", "--policy=uniform", f"--episodes={episodes}", "--out=log", "--force"]
        )
        log = ["log/episodes.csv", "--env", "blackjack"]
        yield f"predict, a log of {rows:,} rows", ["predict", "--log", *log, "--policy", "stick-20"]
        yield f"control, a log of {rows:,} rows", ["control", "--log", *log]
        yield (
            f"evaluate, two policies, {rows:,} rows",
            ["evaluate", *log, "--policy=stick-20", "--policy=optimal"],
        )
    for runs in sizes(1000, 10_000):
        for command in ("predict", "control"):
            flags = ["sweep", "--command", command, "--runs", runs, "--episodes", 10_000]
            yield f"sweep of {command}, {runs:,} seeds × 10,000 episodes", flags


def rows(size):
    for name, arguments in cases(size):
        if arguments[0] != "sweep":
            short = [*arguments]
            if "--episodes" in short:
                short[short.index("--episodes") + 1] = 100
            once([MCRUN, *short, "--quiet"])  # compiles
        run = once([MCRUN, *arguments, "--json"])
        summary = run.summary
        if not summary["complete"] or summary.get("worst", {"rmse": 0})["rmse"] is None:
            sys.exit(f"{name}: the run is incomplete, or wasn't graded.")
        shutil.rmtree("results")
        yield name, f"{run.seconds:.1f}", f"{run.megabytes:,.0f}"


def main(size):
    print_table(["job", "seconds", "peak MB"], rows(size))
