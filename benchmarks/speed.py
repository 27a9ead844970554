"""mcrun against the baselines. Each command runs at two episode counts, so that its start-up and
its rate come apart, and each answer is checked against the exact one."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from timing import BASELINES, MCRUN, ROOT, fastest, once, print_table

import mcrun
from mcrun.commands.plan import make_plan
from mcrun.config.request import Request
from mcrun.config.settings import configure
from mcrun.episodes.rng import alias_table
from mcrun.files.inputs import Inputs
from mcrun.progress import Progress

# Each workload's keys, and a bound on the standard deviation of an episode's return.
WORKLOADS = {
    "blackjack": ({"env": "blackjack", "policy": "stick-20"}, 1),
    "frozenlake": ({"env": {"name": "gym:FrozenLake-v1", "map_name": "8x8"}}, 0.05),
    "racetrack": ({"env": "racetrack", "policy": {"base": "optimal", "epsilon": 0.2}}, 12),
}
# mcrun must step these, since a subclass or a wrapper may change the rules.
STEPPED = """
import gymnasium
from gymnasium.envs.toy_text import BlackjackEnv

def blackjack():
    return type("Cards", (BlackjackEnv,), {{}})(sab=True)

def lake():
    return gymnasium.Wrapper({lake})
"""
OWN_RULE = """
def first_visit(episode, V, N, gamma):
    G = 0.0
    for step in reversed(episode):
        G = gamma * G + step.reward
        if step.first_state_visit:
            N[step.state] += 1
            V[step.state] += (G - V[step.state]) / N[step.state]
"""
ENOUGH_TO_LEARN = 3e6
MOST_REGRET = {"blackjack": 0.002, "racetrack": 0.47}


@dataclass
class Entry:
    workload: str
    name: str
    command: Callable[[int], list]
    episodes: float  # the larger count; the smaller is a tenth
    answer: Callable[[str], float] = lambda output: float(output.split()[0])
    control: bool = False
    runs: int = 1
    spread: float = 1  # how much noisier than the plain mean its estimate is
    rate: float = 0
    start_up: float = 0


def ours(workload, name, episodes, command="predict", jobs=1, runs=1, spread=1, **changes):
    keys = WORKLOADS[workload][0]
    if command == "control":
        keys = {"env": keys["env"]}
    flags = [f"--{key}={value}" for key, value in (keys | changes).items()]

    def line(count):
        return [
            MCRUN,
            command,
            *flags,
            f"--episodes={count}",
            f"--jobs={jobs}",
            f"--runs={runs}",
            "--json",
        ]

    def answer(output):
        summary = json.loads(output)
        return summary["regret"] if command == "control" else summary["start_value"]["estimate"]

    return Entry(
        workload, f"mcrun {name}", line, episodes, answer, command == "control", runs, spread
    )


def script(workload, name, episodes, file, *arguments):
    return Entry(
        workload, name, lambda n: [sys.executable, BASELINES / file, *arguments, n], episodes
    )


def regret_of_chart(output):
    actions = ["hit" if line == "1" else "stick" for line in output.split()]
    optimal = mcrun.solve()
    optimal.values.drop("value").with_columns(action=pl.Series(actions)).write_csv("chart.csv")
    exact = mcrun.solve(policy="chart.csv").summary["start_value"]["exact"]
    return optimal.summary["start_value"]["exact"] - exact


def save_table(workload):
    """The workload in the form that batched_numpy.py reads."""
    plan = make_plan(configure("predict", Request(WORKLOADS[workload][0])), Inputs(), Progress())
    model, start = plan.problem.model, plan.problem.model.start
    rows = [{} for _ in range(model.space.states)]
    chances = plan.source.target[model.outcome_pair] * model.probability
    for state, chance, *result in zip(
        model.outcome_state, chances, model.next_state, model.reward, strict=True
    ):
        if chance:
            rows[state][*result] = rows[state].get((*result,), 0) + chance
    rows.append({(state, 0): start.probability[state] for state in start.states})
    rows[-1] |= {(-1, reward): chance for chance, reward in start.settled}
    results = np.array([result for row in rows for result in row])
    chances = np.array([chance for row in rows for chance in row.values()])
    table = alias_table(np.cumsum([0, *map(len, rows)]), chances)
    next_state, reward = results[table.slots["choices"].ravel()].T
    np.savez(
        workload,
        first=table.rows["first"].astype(int),
        width=table.rows["mask"] + 1.0,
        threshold=table.slots["threshold"] / 2.0**64,
        next_state=next_state.astype(int),
        reward=reward,
    )
    return f"{workload}.npz"


def entries():
    subprocess.run(
        ["cc", "-O3", "-march=native", BASELINES / "blackjack.c", "-o", "cards"], check=True
    )
    cards = [(total, dealer, ace) for total in range(32) for dealer in range(11) for ace in (0, 1)]
    rows = [f"{total},{dealer},{ace},{int(total < 20)}" for total, dealer, ace in cards]
    Path("stick.csv").write_text("\n".join(["state_0,state_1,state_2,action", *rows]))
    lake = "gymnasium.make('FrozenLake-v1', map_name='8x8').unwrapped"
    Path("stepped.py").write_text(STEPPED.format(lake=lake))
    Path("mine.py").write_text(OWN_RULE)
    stepped = {"env": "stepped.py:blackjack", "policy": "stick.csv"}
    return [
        ours("blackjack", "first-visit", 2e8),
        ours("blackjack", "first-visit, two threads", 4e8, jobs=2),
        ours("blackjack", "offpolicy-weighted", 1.5e8, algo="offpolicy-weighted", spread=2),
        ours("blackjack", "first-visit, a user's", 1e8, algo="mine.py:first_visit"),
        Entry("blackjack", "C, prediction", lambda n: ["./cards", "predict", n], 1e8),
        script("blackjack", "NumPy", 1e7, "batched_numpy.py", save_table("blackjack")),
        script("blackjack", "Gymnasium loop", 5e4, "gymnasium_loop.py", "blackjack"),
        script(
            "blackjack", "Gymnasium, only stepping", 6e4, "gymnasium_loop.py", "blackjack", "bare"
        ),
        ours("blackjack", "stepping Gymnasium", 6e4, **stepped),
        ours("blackjack", "exploring-starts", 1e8, command="control"),
        ours(
            "blackjack",
            "exploring-starts, 2 seeds, two threads",
            1e8,
            command="control",
            jobs=2,
            runs=2,
        ),
        ours(
            "blackjack",
            "offpolicy-weighted control",
            5e7,
            algo="offpolicy-weighted",
            command="control",
        ),
        Entry(
            "blackjack",
            "C, exploring starts",
            lambda n: ["./cards", "control", n],
            1e8,
            regret_of_chart,
            True,
        ),
        ours("frozenlake", "first-visit", 5e6),
        script("frozenlake", "NumPy", 1e6, "batched_numpy.py", save_table("frozenlake")),
        script("frozenlake", "Gymnasium loop", 1e4, "gymnasium_loop.py", "frozenlake"),
        script(
            "frozenlake", "Gymnasium, only stepping", 2e4, "gymnasium_loop.py", "frozenlake", "bare"
        ),
        ours("frozenlake", "stepping Gymnasium", 2e4, env="stepped.py:lake"),
        ours("racetrack", "first-visit", 1e7),
        script("racetrack", "NumPy", 1e6, "batched_numpy.py", save_table("racetrack")),
        ours("racetrack", "exploring-starts", 1e7, command="control"),
    ]


def measure(entries, repeats, check):
    """Round by round, so that a slow spell of the machine falls on all entries alike."""
    times = {id(entry): [np.inf, np.inf] for entry in entries}
    for round_ in range(repeats):
        for entry in entries:
            if not round_ and repeats > 1:
                once(entry.command(100))  # compiles
            for index, count in enumerate((int(entry.episodes / 10), int(entry.episodes))):
                run = once(entry.command(count))
                times[id(entry)][index] = min(times[id(entry)][index], run.seconds)
            check(entry, entry.answer(run.output))
    for entry in entries:
        short, long = times[id(entry)]
        entry.rate = 0.9 * entry.episodes * entry.runs / (long - short)
        entry.start_up = max(short - (long - short) / 9, 0)


def check(entry, answer):
    keys, deviation = WORKLOADS[entry.workload]
    if entry.control:
        error, allowed = answer, MOST_REGRET[entry.workload]
    else:
        exact = mcrun.solve(**{"policy": "uniform"} | keys).summary["start_value"]["exact"]
        error, allowed = abs(answer - exact), 5 * entry.spread * deviation / entry.episodes**0.5
    if not error <= allowed:
        sys.exit(f"{entry.name} is wrong on {entry.workload}: off by {error}, over {allowed}.")


def main(repeats, size):
    measured = entries()
    for entry in measured:
        entry.episodes = max(size * entry.episodes, ENOUGH_TO_LEARN * entry.control)
    measure(measured, repeats, check)
    print_table(
        ["workload", "program", "million episodes a second", "start-up, s"],
        [[e.workload, e.name, f"{e.rate / 1e6:.3g}", f"{e.start_up:.2f}"] for e in measured],
    )
    rate = {(entry.workload, entry.name): entry.rate for entry in measured}
    pairs = [
        ("mcrun first-visit", "C, prediction"),
        ("mcrun exploring-starts", "C, exploring starts"),
        ("mcrun offpolicy-weighted", "mcrun first-visit"),
        ("mcrun first-visit, a user's", "mcrun first-visit"),
        ("mcrun first-visit, two threads", "mcrun first-visit"),
        ("mcrun exploring-starts, 2 seeds, two threads", "mcrun exploring-starts"),
        ("mcrun stepping Gymnasium", "Gymnasium, only stepping"),
    ]
    pairs = [("blackjack", *pair) for pair in pairs] + [("frozenlake", *pairs[-1])]
    print_table(
        ["workload", "rate of", "against", "ratio"],
        [[on, a, b, f"{rate[on, a] / rate[on, b]:.2f}"] for on, a, b in pairs if (on, b) in rate],
    )


def start_up(repeats, size):
    repeats *= 3 if size >= 1 else 1
    Path("typo.yaml").write_text("episods: 10\n")
    main_job = [MCRUN, "predict", ROOT / "configs" / "blackjack.yaml"]
    least = fastest([sys.executable, BASELINES / "numba_start.py"], repeats).seconds
    times = {
        "import Numba and call a cached function": least,
        "`mcrun predict configs/blackjack.yaml`": fastest(main_job, repeats).seconds,
        "`mcrun --help`": fastest([MCRUN, "--help"], repeats).seconds,
        "`mcrun list`": fastest([MCRUN, "list"], repeats).seconds,
        "a mistyped key": fastest([MCRUN, "predict", "typo.yaml"], repeats, 2).seconds,
        "the first `predict`, compiling": once(main_job, NUMBA_CACHE_DIR="cold-1").seconds,
        "the first `control`, compiling": once(
            [MCRUN, "control"], NUMBA_CACHE_DIR="cold-2"
        ).seconds,
    }
    rows = [[name, f"{seconds:.2f}", f"{seconds / least:.2f}"] for name, seconds in times.items()]
    print_table(["command", "seconds", "against the first row"], rows)
