"""Simulators of plain functions, against C and against the same functions in a Python loop."""

import json
import subprocess
import sys

from speed import Entry, measure
from timing import BASELINES, MCRUN, fastest, once, once_as_new, print_table

FILE = BASELINES / "simulators.py"


def command(problem, what, episodes, *flags, jobs=1):
    policy = [f"--policy={FILE}:stick_20"] * ((problem, what) == ("blackjack", "predict"))
    algo = ["--algo=onpolicy", "--test-episodes=0"] * (what == "control")
    env = [f"--env={FILE}:simulator", f"--set=env.problem={problem}"]
    counts = [f"--episodes={episodes}", f"--jobs={jobs}"]
    return [MCRUN, what, *env, *policy, *algo, *counts, "--json", *flags]


def ours(problem, what, episodes, jobs=1, runs=1):
    def answer(output):
        summary = json.loads(output)
        assert summary["compiled"] is (problem != "uncompiled")
        return summary["start_value"]["estimate"]

    name = f"mcrun {what}" + ", two cores" * (jobs == 2)

    def line(count):
        return command(problem, what, count, f"--runs={runs}", jobs=jobs)

    return Entry(problem, name, line, episodes, answer, runs=runs)


def loop(problem, what, episodes):
    return Entry(
        problem, f"Python {what}", lambda n: [sys.executable, FILE, problem, what, n], episodes
    )


def main(repeats, size):
    source = BASELINES / "blackjack.c"
    subprocess.run(["cc", "-O3", "-march=native", source, "-o", "cards"], check=True)
    entries = [
        ours("blackjack", "predict", 6e7),
        ours("blackjack", "predict", 1e8, jobs=2),
        Entry("blackjack", "C predict", lambda n: ["./cards", "predict", n], 1e8),
        loop("blackjack", "predict", 2e5),
        ours("blackjack", "control", 6e7),
        ours("blackjack", "control", 6e7, jobs=2, runs=2),
        Entry("blackjack", "C control", lambda n: ["./cards", "onpolicy", n], 1e8),
        loop("blackjack", "control", 2e5),
        ours("inventory", "predict", 6e5),
        ours("inventory", "predict", 1e6, jobs=2),
        loop("inventory", "predict", 1e4),
        ours("inventory", "control", 6e5),
        loop("inventory", "control", 1e4),
        ours("uncompiled", "predict", 2e4),
        loop("uncompiled", "predict", 2e4),
        ours("uncompiled", "control", 2e4),
        loop("uncompiled", "control", 2e4),
    ]
    for entry in entries:
        entry.episodes = max(size * entry.episodes, 100)
    answers = {}
    measure(
        entries,
        repeats,
        lambda entry, answer: answers.update(
            {(entry.workload, entry.name): (answer, entry.episodes)}
        ),
    )
    for problem, deviation in (("blackjack", 1), ("inventory", 2500), ("uncompiled", 2500)):
        (one, n), (other, m) = (answers[problem, f"{who} predict"] for who in ("mcrun", "Python"))
        if not abs(one - other) < 5 * deviation * (1 / n + 1 / m) ** 0.5:
            sys.exit(f"On {problem}, mcrun gives {one} and the loop {other}.")
    print_table(
        ["problem", "program", "million episodes a second", "start-up, s"],
        [[e.workload, e.name, f"{e.rate / 1e6:.3g}", f"{e.start_up:.2f}"] for e in entries],
    )
    rate, rows = {(e.workload, e.name): e.rate for e in entries}, []
    for (problem, name), own in rate.items():
        if name in ("mcrun predict", "mcrun control"):
            C, python = (rate.get((problem, name.replace("mcrun", who))) for who in ("C", "Python"))
            two = rate.get((problem, f"{name}, two cores"))
            ratios = [C and own / C, own / python, two and two / own]
            rows.append([problem, name.split()[1], *(f"{r:.3g}" if r else "" for r in ratios)])
    print_table(
        ["problem", "command", "against C", "against the loop", "two cores against one"], rows
    )
    first_runs(repeats)
    growth(size)


def first_runs(repeats):
    warm = fastest([MCRUN, "predict", "--episodes=1000"], 1 + repeats).seconds
    rows = []
    for what in ("predict", "control"):
        line = command("blackjack", what, 1000)
        cold = once(line, NUMBA_CACHE_DIR=f"cold-{what}").seconds
        again = fastest(line, 1 + repeats).seconds
        edited = min(once_as_new(line).seconds for _ in range(repeats))
        rows.append([what, *(f"{seconds - warm:.2f}" for seconds in (again, edited, cold))])
    header = ["the same simulator again", "a new or edited one", "with nothing compiled"]
    print_table(["seconds beyond a warm start", *header], rows)


def growth(size):
    rows = []
    for what in ("predict", "control"):
        runs = []
        for states in (int(size * 100_000), int(size * 1_000_000)):
            runs.append(once_as_new(command("walk", what, states, f"--set=env.size={states}")))
            rows.append(
                [what, f"{states:,}", f"{runs[-1].seconds:.1f}", f"{runs[-1].megabytes:.0f}"]
            )
        times, memory = (
            getattr(runs[1], n) / getattr(runs[0], n) for n in ("seconds", "megabytes")
        )
        rows.append([what, "ratio", f"{times:.1f}", f"{memory:.1f}"])
    print_table(["command", "states", "seconds", "MB"], rows)
