"""`compare` against scripts, how often its intervals and verdicts hold, and how well `rollout`
learns."""

import json
import sys

import numpy as np
from baselines import inventories
from speed import Entry, measure
from timing import BASELINES, MCRUN, print_table

import mcrun

FILE = BASELINES / "inventories.py"


def speed(repeats, size):
    grid = json.dumps({f"policy.{key}": list(values) for key, values in inventories.GRID.items()})

    def ours(kind, env, episodes, jobs=1):
        flags = [f"--env={FILE}:{env}", f"--policy={FILE}:s_S", f"--sweep={grid}", "--json"]

        def line(count):
            return [
                MCRUN,
                "compare",
                *flags,
                "--horizon=100",
                f"--episodes={count}",
                f"--jobs={jobs}",
            ]

        def best(output):
            return max(row["value"] for row in json.loads(output)["estimates"])

        return Entry(kind, "mcrun" + ", two cores" * (jobs == 2), line, episodes, best)

    def script(kind, episodes):
        return Entry(kind, "script", lambda n: [sys.executable, FILE, kind, n], episodes)

    entries = [
        *(ours("function", "simulator", 2e5 * jobs, jobs) for jobs in (1, 2)),
        script("function", 500),
        *(ours("gymnasium", "Backlog", 500 * jobs, jobs) for jobs in (1, 2)),
        script("gymnasium", 500),
    ]
    exact = mcrun.compare(
        env=inventories.model(),
        horizon=100,
        policy={"name": inventories.s_S, "s": 6, "S": 40},
        episodes=1,
    ).estimates["exact"][0]

    def check(entry, answer):
        if not abs(answer - exact) < 5 * 100 / entry.episodes**0.5:
            sys.exit(f"{entry.name} gives {answer} on {entry.workload}, for {exact}.")

    for entry in entries:
        entry.episodes = max(size * entry.episodes, 20)
    measure(entries, repeats, check)
    scripts = {e.workload: e.rate for e in entries if e.name == "script"}
    print_table(
        ["simulator", "program", "million steps a second", "against the script", "start-up, s"],
        [
            [
                e.workload,
                e.name,
                f"{e.rate * 4200 / 1e6:.3g}",
                f"{e.rate / scripts[e.workload]:.3g}",
                f"{e.start_up:.2f}",
            ]
            for e in entries
        ],
    )


def insurance(state, cover, rng):
    """Each share that isn't covered loses 100, one year in a hundred. Cover costs 1.2."""
    return state, rng.normal() - 1.2 * cover - 100 * (1 - cover) * (rng.random() < 0.01), True


def covering(state, share=0.0):
    return share


def guessing(state, action, rng):
    """Every action is worth 0, and has luck of its own."""
    return state, rng.normal(0, 1, 20)[action], True


def naming(state, action=0):
    return action


INSURANCE = mcrun.simulator(step=insurance, start=0, actions=[0.0, 0.5, 1.0])
GUESSING = mcrun.simulator(step=guessing, start=0, actions=range(20))
SHARES = {"env": INSURANCE, "policy": covering, "sweep": {"policy.share": [0.0, 0.5, 1.0]}}
STICKS = {"env": "blackjack", "policy": ["stick-15", "stick-17", "stick-19"]}
EQUALS = {"env": GUESSING, "policy": naming, "sweep": {"policy.action": list(range(20))}}
# The keys, and the true values where there is no model.
CASES = {
    "blackjack, 200 episodes": (STICKS | {"episodes": 200}, None),
    "blackjack, `precision: 0.01`": (STICKS | {"precision": 0.01}, None),
    "a rare loss, 500 episodes": (SHARES | {"episodes": 500}, [-1, -1.1, -1.2]),
    "a rare loss, `precision: 1`": (SHARES | {"precision": 1}, [-1, -1.1, -1.2]),
    "a rare loss, `precision: 0.1`": (SHARES | {"precision": 0.1}, [-1, -1.1, -1.2]),
    "20 equal policies, 100 episodes": (EQUALS | {"episodes": 100}, [0] * 20),
    "20 equal policies, `precision: 0.04`": (EQUALS | {"precision": 0.04}, [0] * 20),
}


def honesty(case, seeds):
    """The shares of values that are covered, of runs whose differences all are, and of runs with
    any false verdict."""
    keys, truth = CASES[case]
    values, gaps, false = [], [], []
    for seed in range(seeds):
        result = mcrun.compare(**keys, seed=seed, jobs=1)
        estimates, rows = result.estimates, result.comparisons
        exact = np.array(truth or estimates["exact"], float)
        gap = exact - exact[rows["verdict"].to_list().index("best")]
        for found, table, true in ((values, estimates, exact), (gaps, rows, gap)):
            low, high = table["ci_low"].to_numpy(), table["ci_high"].to_numpy()
            found.append(~((true < low - 1e-9) | (true > high + 1e-9)))
        false.append(((rows["verdict"] == "worse").to_numpy() & (gap >= 0)).any())
    return np.mean(values), np.mean(np.all(gaps, axis=1)), np.mean(false)


def regrets(problem, episodes, seeds, **keys):
    """Of the policies that are learned on the simulator, as shares of the model's optimum."""
    model = {"env": inventories.model(problem), "gamma": 0.99}
    best = mcrun.solve(**model).summary["start_value"]["exact"]
    learned = mcrun.control(
        env=inventories.simulator(problem),
        gamma=0.99,
        episodes=episodes,
        runs=seeds,
        checkpoints=1,
        **keys,
    )
    policies = [
        {"file": learned.policy, "seed": seed, "otherwise": keys.get("policy", "uniform")}
        for seed in range(seeds)
    ]
    return [mcrun.solve(**model, policy=policy).summary["regret"] / -best for policy in policies]


def learning(size):
    for problem, (*_, rule) in list(inventories.PROBLEMS.items())[: 3 if size >= 1 else 1]:
        model = {"env": inventories.model(problem), "gamma": 0.99}
        own = mcrun.solve(**model, policy=rule).summary
        cells = [f"{own['regret'] / -(own['start_value']['exact'] + own['regret']):.1%}"]
        for keys in ({}, {"policy": rule}):
            found = regrets(problem, int(1e7 * size), 5, algo="rollout", **keys)
            cells.append(f"{np.median(found):.2%}")
        yield problem, *cells


def main(repeats, size):
    speed(repeats, size)
    seeds = max(int(400 * size), 2)
    print_table(
        ["case", "values covered", "all differences covered", "any false verdict"],
        ([case, *(f"{share:.1%}" for share in honesty(case, seeds))] for case in CASES),
    )
    print_table(
        ["problem", "rule of thumb", "from nothing", "from that rule"],
        learning(size),
    )
