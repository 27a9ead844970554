"""Write the tables of several hundred runs, so that two commits can be compared with `diff -r`.

    python tests/record_tables.py FOLDER [PATTERN]

A change that only restructures the code must leave every file as it was. The runs use nothing but
the public interface, so this file also works beside an earlier commit. With a PATTERN, only the
runs whose names match that regular expression are made.
"""

import functools
import json
import random
import re
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import polars as pl
from gymnasium import spaces

import mcrun

PREDICTION = [
    *("first-visit", "every-visit", "exploring-starts", "offpolicy-weighted", "offpolicy-ordinary"),
    *("offpolicy-per-decision", "offpolicy-discounting-weighted", "offpolicy-discounting-ordinary"),
    "td0",
]
CONTROL = [
    *("exploring-starts", "policy-iteration", "onpolicy", "offpolicy-weighted"),
    *("offpolicy-ordinary", "rollout", "sarsa", "expected-sarsa", "q-learning", "fitted-model"),
]
VARYING = ("seconds", "versions", "out")  # fields of a summary that differ from run to run


class Stock(NamedTuple):
    on_hand: int
    coming: int


class Day(NamedTuple):
    profit: float
    lost: float


def sell(stock, order, rng):
    demand = rng.poisson(2.0)
    left = max(stock.on_hand - demand, 0)
    lost = max(demand - stock.on_hand, 0)
    return Stock(min(left + stock.coming, 9), order), Day(-left - 4.0 * lost, lost), demand > 4


def open_shop(rng):
    return Stock(rng.integers(3), 0)


def orders(stock):
    return range(4 if stock.on_hand < 7 else 2)


def order_up_to(stock, level=6):
    return min(max(level - stock.on_hand - stock.coming, 0), 3 if stock.on_hand < 7 else 1)


def mostly_one(stock):
    return {0: 0.25, 1: 0.75}


def wander(place, action, rng):
    """Finds thousands of states, so that the tables must grow in the middle of episodes."""
    here = (place[0] + action + rng.integers(-9, 10), rng.poisson(40.0))
    return here, rng.normal(here[0] / 50, 1), rng.random() < 0.1


def drift(level, action, rng):
    level = 0.8 * level + action + rng.normal()
    return level, -abs(level), False


def rounded(level):
    return round(level)


def against(level):
    return -1 if level > 0 else 1


def spell(word, letter, rng):
    """Draws from the global generator, and has text in its states."""
    return word + letter, random.random() * (letter == "a"), len(word) == 3


class Counter(gymnasium.Env):
    """Action a adds a + 1, or one more. Passing 9 ends it, and pays what is left of 12."""

    action_space = spaces.Discrete(3)

    def __init__(self, declared=10, masks=False):
        self.observation_space = spaces.Discrete(declared)
        self.masks = masks

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        first = int(self.np_random.integers(2))
        return first, self.set_state(first)

    def set_state(self, total):
        self.total = total
        return {"action_mask": np.array([1, 1, 1 - total % 2], np.int8)} if self.masks else {}

    def step(self, action):
        total = self.total + action + int(self.np_random.integers(1, 3))
        if total > 9:
            return 0, 12.0 - total, True, False, {"total": total}
        return total, 0.0, False, False, self.set_state(total)


def lean(observation, damping=0.5):
    return int(observation[2] + damping * observation[3] > 0)


def first_visit(episode, V, N, gamma):
    G = 0.0
    for step in reversed(episode):
        G = gamma * G + step.reward
        if step.first_state_visit:
            N[step.state] += 1
            V[step.state] += (G - V[step.state]) / N[step.state]


def averaged(episode, V: mcrun.Averages, Q: mcrun.Averages, gamma):
    G = 0.0
    for step in reversed(episode):
        G = gamma * G + step.reward
        V.add(step, G)
        Q.add(step, G)


def on_policy(episode, Q, N, gamma):
    G = 0.0
    for step in reversed(episode):
        G = gamma * G + step.reward
        if step.first_visit:
            N[step.state, step.action] += 1
            share = 1 / N[step.state, step.action]
            Q[step.state, step.action] += share * (G - Q[step.state, step.action])


def rarest_first(q, visits, enough=20):
    wanted = visits == visits.min() if visits.min() < enough else q == q.max()
    return wanted / wanted.sum()


def plain(function):
    """Returns the same function in a form that isn't compiled."""
    return functools.partial(function)


SHOP = mcrun.simulator(sell, open_shop, orders)
PROBLEMS = {
    "blackjack": {"env": "blackjack"},
    "grid": {"env": {"name": "gridworld", "slip": 0.1}},
    "lake": {"env": "gym:FrozenLake-v1", "gamma": 0.9},
    "shop": {"env": SHOP, "gamma": 0.95},
    "plainshop": {"env": mcrun.simulator(plain(sell), open_shop, orders), "gamma": 0.95},
    "wander": {"env": mcrun.simulator(wander, (0, 0), [-1, 1])},
    "drift": {"env": mcrun.simulator(drift, 0.0, [-1, 1], rounded), "gamma": 0.7},
    "words": {"env": mcrun.simulator(spell, "", ["a", "b"])},
    "counter": {"env": Counter},
    "masked": {"env": {"name": Counter, "masks": True}},
    "vast": {"env": {"name": Counter, "masks": True, "declared": 10**9}},
    "timed": {"env": {"name": "gym:FrozenLake-v1", "max_episode_steps": 12}, "cut": "keep"},
}


def runs_of_each_problem():
    for name, problem in PROBLEMS.items():
        keys = problem | {"episodes": 1500, "seed": 3, "checkpoints": 8}
        for algo in PREDICTION:
            yield f"{name}-predict-{algo}", mcrun.predict, keys | {"algo": algo}
        for algo in CONTROL:
            yield f"{name}-control-{algo}", mcrun.control, keys | {"algo": algo}
        for rule in (first_visit, averaged):
            yield f"{name}-predict-{rule.__name__}", mcrun.predict, keys | {"algo": rule}
        yield f"{name}-control-own", mcrun.control, keys | {"algo": on_policy}
        for algo in (None, "onpolicy"):
            given = {"algo": algo, "policy": "uniform"}
            yield f"{name}-control-given-{algo}", mcrun.control, keys | given
        yield f"{name}-predict-horizon", mcrun.predict, keys | {"horizon": 3}
        yield f"{name}-control-horizon", mcrun.control, keys | {"horizon": 3}
        yield f"{name}-control-runs", mcrun.control, keys | {"runs": 2}
        yield f"{name}-sample", mcrun.sample, problem | {"episodes": 300}
        yield f"{name}-play", mcrun.play, problem
        yield f"{name}-compare", mcrun.compare, problem | {"policy": "uniform", "episodes": 300}


def runs_with_other_keys():
    soft = {"base": order_up_to, "epsilon": 0.5}
    table = pl.DataFrame({"on_hand": [0, 1], "action": [3, 2]})
    candidates = [order_up_to, mostly_one, soft, plain(order_up_to), "always:1"]
    candidates.append({"file": table, "otherwise": "uniform"})
    settings = {
        "book": {"algo": "offpolicy-weighted", "book": True},
        "softmax": {"algo": "q-learning", "explore": "softmax"},
        "ucb": {"algo": "onpolicy", "explore": "ucb"},
        "starts": {"algo": "sarsa", "explore": "starts"},
        "detours": {"algo": "q-learning", "explore": "detours"},
        "rarest": {"algo": "q-learning", "explore": rarest_first},
        "plainrule": {"algo": plain(on_policy)},
        "falling": {"algo": "onpolicy", "epsilon": {"start": 0.5, "end": 0.02}},
        "linear": {"algo": "sarsa", "epsilon": {"start": 1, "end": 0.1, "decay": "linear"}},
        "inverse": {"algo": "onpolicy", "epsilon": "1/n", "recency": 2},
        "visits": {"algo": "expected-sarsa", "epsilon": {"visits": 10}},
        "step": {"algo": "onpolicy", "step_size": 0.1, "visit": "every"},
        "behavior": {"algo": "offpolicy-weighted", "behavior": "uniform"},
        "short": {"algo": "onpolicy", "max_steps": 4},
    }
    for name in ("grid", "shop", "masked"):
        for setting, keys in settings.items():
            keys = PROBLEMS[name] | keys | {"episodes": 1000}
            yield f"{name}-control-{setting}", mcrun.control, keys
    for name in ("shop", "plainshop"):
        keys = PROBLEMS[name] | {"episodes": 2000}
        first = {"start": {"on_hand": 4, "coming": 1}}
        off = {"algo": "offpolicy-per-decision", "policy": order_up_to, "behavior": soft}
        yield f"{name}-predict-off", mcrun.predict, keys | off
        yield f"{name}-predict-start", mcrun.predict, keys | first | {"policy": mostly_one}
        yield f"{name}-control-rule", mcrun.control, keys | {"policy": order_up_to}
        yield f"{name}-compare-many", mcrun.compare, keys | {"policy": candidates}
        grid = {"policy": order_up_to, "sweep": {"policy.level": [4, 6]}}
        yield f"{name}-compare-grid", mcrun.compare, keys | grid | {"horizon": 20, "warmup": 3}
    for name in ("counter", "masked", "vast"):
        keys = PROBLEMS[name] | {"episodes": 800, "start": 3}
        policies = [lambda total: total % 2, {"base": "always:0", "epsilon": 0.3}, "uniform"]
        yield f"{name}-predict-start", mcrun.predict, keys | {"policy": policies[1]}
        yield f"{name}-control-start", mcrun.control, keys | {"policy": policies[0]}
        yield f"{name}-compare-many", mcrun.compare, keys | {"policy": policies}
    measured = {"policy": "uniform", "measures": ["total"], "episodes": 200}
    yield "counter-compare-measures", mcrun.compare, PROBLEMS["counter"] | measured
    yield "drift-compare-rule", mcrun.compare, PROBLEMS["drift"] | {"policy": [against, "uniform"]}
    sticks = {"policy": ["stick-15", "stick-17"], "precision": 0.02}
    yield "blackjack-compare-precision", mcrun.compare, sticks
    yield "blackjack-predict-long", mcrun.predict, {"episodes": 600_000}
    yield "blackjack-control-long", mcrun.control, {"episodes": 300_000}
    yield "wander-predict-long", mcrun.predict, PROBLEMS["wander"] | {"episodes": 60_000}
    yield "grid-predict-cut", mcrun.predict, {"env": "gridworld", "max_steps": 9, "cut": "drop"}
    yield "taxi-control", mcrun.control, {"env": "gym:Taxi-v4", "algo": "onpolicy", "episodes": 900}
    pole = {"env": "gym:CartPole-v1", "episodes": 40, "horizon": 60}
    bins = {"bins": [[-1, 1, 2], [-1, 1, 2], [-0.2, 0.2, 4], [-1, 1, 4]]}
    yield "pole-compare", mcrun.compare, pole | {"policy": [lean, "uniform"]}
    yield "pole-control", mcrun.control, pole | bins


def runs_on_logs():
    for name in ("blackjack", "grid", "shop", "masked"):
        log = mcrun.sample(**PROBLEMS[name], policy="uniform", episodes=600).episodes
        keys = PROBLEMS[name] | {"log": log}
        for algo in PREDICTION:
            yield f"log-{name}-predict-{algo}", mcrun.predict, keys | {"algo": algo}
        for algo in [*CONTROL, on_policy]:
            label = getattr(algo, "__name__", algo)
            yield f"log-{name}-control-{label}", mcrun.control, keys | {"algo": algo}
        soft = {"base": f"always:{log['action'].drop_nulls()[0]}", "epsilon": 0.5}
        yield f"log-{name}-evaluate", mcrun.evaluate, keys | {"policy": ["uniform", soft]}
        for algo in ("offpolicy-weighted", "q-learning"):
            traced = {"algo": algo, "episodes": 4, "trace": True}
            yield f"log-{name}-trace-{algo}", mcrun.control, keys | traced


def record(folder, command, keys):
    """Writes a run's tables and its summary, or else the message with which it was refused."""
    folder.mkdir(parents=True, exist_ok=True)
    for earlier in folder.iterdir():
        earlier.unlink()
    try:
        result = command(**keys)
    except mcrun.McrunError as error:
        (folder / "refusal.txt").write_text(f"{error}\n")
        return
    for name in result.names:
        result[name].write_csv(folder / f"{name}.csv")
    summary = {key: value for key, value in result.summary.items() if key not in VARYING}
    (folder / "summary.json").write_text(json.dumps(summary, indent=1, default=str))


if __name__ == "__main__":
    pattern = sys.argv[2] if sys.argv[2:] else ""
    for runs in (runs_of_each_problem, runs_with_other_keys, runs_on_logs):
        for name, command, keys in runs():
            if re.search(pattern, name):
                record(Path(sys.argv[1], name), command, keys)
