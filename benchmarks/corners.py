"""Inputs on which a simpler program would be slow, and a simulator on a second core."""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from speed import STEPPED
from timing import BASELINES, MCRUN, ROOT, fastest, on_one_core, once, print_table

import mcrun


def chain(states):
    """Quitting pays 1. Going on costs 1 and may slip back, and the far end pays for all that."""
    state, none = np.arange(states), np.full(states, states)
    prize = 10.0 * states * (state == states - 1)
    outcomes = [("quit", none, 1.0, 1.0), ("go", state + 1, 0.7, prize - 1)]
    outcomes.append(("go", np.maximum(state - 1, 0), 0.3, -1.0))
    table = pl.concat(
        pl.DataFrame({"state": state, "action": a, "next_state": to, "probability": p, "reward": r})
        for a, to, p, r in outcomes
    ).with_columns(pl.col("next_state").replace(states, None))
    return lambda: mcrun.solve(env=table)


def many_actions(rows, algo):
    """One state, and an action for every ten rows. Rewards of 0 and 1 make many of them tie."""
    random, actions = np.random.default_rng(0), rows // 10
    columns = {"action": random.integers(actions, size=rows), "reward": random.random(rows) < 0.3}
    log = pl.DataFrame(columns | {"probability": 1 / actions})
    return lambda: mcrun.control(log=log, bandit=True, algo=algo)


def seconds(work, repeats):
    def timed():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(timed() for _ in range(repeats))


def growth(repeats, size):
    """In this process, so that no start-up flatters the ratio."""
    jobs = {
        "`solve`, a chain of {:,} states": (chain, 20_000),
        "`control --log`, {:,} rows": (lambda n: many_actions(n, None), 100_000),
        "the same by `offpolicy-weighted`": (
            lambda n: many_actions(n, "offpolicy-weighted"),
            100_000,
        ),
    }
    for name, (make, count) in jobs.items():
        count = int(count * size)
        small, large = (seconds(make(n), repeats) for n in (count, 5 * count))
        yield name.format(count), f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"


def second_core(repeats, size):
    Path("stepped.py").write_text(
        STEPPED.format(lake="gymnasium.make('FrozenLake-v1', map_name='8x8').unwrapped")
    )
    jobs = {
        "`predict`, one run of {:,} episodes": (["predict"], 150_000),
        "`control`, 4 seeds of {:,} episodes": (["control", "--runs=4"], 12_000),
    }
    for name, (flags, episodes) in jobs.items():
        episodes, times, tables = int(episodes * size), [], []
        command = [MCRUN, *flags, "--env=stepped.py:lake", "--force"]
        once([*command, "--episodes=10", "--out=compiling"])
        for cores in (1, 2):
            full = [*command, f"--episodes={episodes}", f"--jobs={cores}", f"--out=on-{cores}"]
            times.append(fastest(full, min(repeats, 2)).seconds)
            tables.append([file.read_bytes() for file in sorted(Path(f"on-{cores}").glob("*.csv"))])
        if tables[0] != tables[1]:
            sys.exit(f"{name}: the tables depend on --jobs.")
        yield name.format(episodes), *(f"{t:.1f}" for t in times), f"{times[0] / times[1]:.2f}"


def refusals(repeats):
    for env, key, first, last in (("gridworld", "map", "S", "G"), ("racetrack", "track", "F", "S")):
        Path("map.txt").write_text("\n".join([first * 1400, *["." * 1400] * 1398, last * 1400]))
        run = fastest([MCRUN, "solve", f"--env={env}", f"--set=env.{key}=map.txt"], repeats, 2)
        yield f"a {env} of 1,400 × 1,400 cells", f"{run.seconds:.1f}"


def tiny_runs(repeats, size):
    """Figure 7.2 has 3,500 runs of ten episodes each. The two programs take turns."""
    runs = max(int(100 * size), 2)
    config = ROOT / "configs/book/figure-7-2.yaml"
    ours = [MCRUN, "sweep", config, f"--runs={runs}", "--jobs=1", "--out=tiny", "--quiet"]
    theirs = [sys.executable, BASELINES / "figure_7_2.py", runs]
    turns = []
    with on_one_core():
        for _ in range(3 * repeats + 1):  # the first may compile
            shutil.rmtree("tiny", ignore_errors=True)
            turns.append((once(ours).seconds, once(theirs).seconds))
    seconds, script = map(min, zip(*turns, strict=True))
    yield "Figure 7.2", f"{seconds:.1f}", f"{script:.1f}", f"{seconds / script:.2f}"


def main(repeats, size):
    print_table(["job", "seconds", "at five times the size", "ratio"], growth(repeats, size))
    header = ["stepping FrozenLake 8x8", "seconds on one core", "on two", "ratio"]
    print_table(header, second_core(repeats, size))
    print_table(["many tiny runs", "seconds", "a plain script", "ratio"], tiny_runs(repeats, size))
    print_table(["refusing", "seconds"], refusals(repeats))
