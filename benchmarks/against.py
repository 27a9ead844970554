"""This checkout side by side with another commit: python benchmarks/against.py COMMIT [WORDS]

Each side is a process of its own, and the two take turns on one core. With WORDS, only the
workloads whose names contain them are timed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from fractions import Fraction

from timing import ROOT, print_table

ON_POLICY = {"algo": "onpolicy", "test_episodes": 0}


def first_visit(episode, V, N, gamma):
    G = 0.0
    for step in reversed(episode):
        G = gamma * G + step.reward
        if step.first_state_visit:
            N[step.state] += 1
            V[step.state] += (G - V[step.state]) / N[step.state]


def thermostat(heat, on, rng):
    heat = 0.9 * heat + on + rng.normal()
    return heat, -heat * heat, False


def toward_zero(heat):
    return 1 if heat < 0 else -1


def parity(place):
    return place % 2


def upright(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


def stepped_lake():
    import gymnasium

    return gymnasium.Wrapper(gymnasium.make("FrozenLake-v1", map_name="8x8").unwrapped)


# Each workload is a command, a number of episodes, and the other keys.
ON_MODELS = {
    "model: predict": ("predict", 4e7, {}),
    "model: td0": ("predict", 1e7, {"algo": "td0"}),
    "model: a user's rule": ("predict", 1e7, {"algo": first_visit}),
    "model: control": ("control", 2e7, {}),
    "model: onpolicy": ("control", 1e7, {"algo": "onpolicy"}),
    "model: offpolicy": ("control", 1e7, {"algo": "offpolicy-weighted"}),
    "model: q-learning": ("control", 5e6, {"algo": "q-learning"}),
    "model: sarsa on the grid": ("control", 3e6, {"algo": "sarsa", "env": "gridworld"}),
    "model: racetrack": ("control", 1e6, {"env": "racetrack"}),
    "model: rollout": ("control", 5e6, {"algo": "rollout"}),
    "model: compare": ("compare", 4e6, {"policy": ["stick-17", "stick-20"]}),
    "model: 500 tiny runs": ("predict", 10, {"env": "random-walk", "algo": "td0", "runs": 500}),
}


def on_simulators():
    from baselines import inventories, simulators

    import mcrun

    def played(problem, **keys):
        return {"env": simulators.simulator(problem, **keys)}

    def compared(env, policy):
        return {"env": env, "policy": policy, "horizon": 100}

    def in_python(step, start, actions):
        def uncompiled(state, action, rng):
            following, reward, ended = step(state, action, rng)
            return following, float(Fraction(reward)) if ended else reward, ended

        return mcrun.simulator(uncompiled, start, actions)

    rules = [{"name": inventories.s_S, "s": s, "S": 40} for s in range(1, 11)]
    cards = played("blackjack")
    shop = played("inventory")
    plain_shop = played("uncompiled")
    walk = played("walk", size=10**9)
    lake = {"env": stepped_lake}
    backlog = in_python(inventories.backlog_step, 0, range(61))
    room = in_python(thermostat, 0.0, [-1, 0, 1])
    named = ["always:10", "uniform"]
    return {
        "functions: predict blackjack": ("predict", 6e6, cards | {"policy": simulators.stick_20}),
        "functions: control blackjack": ("control", 6e6, cards | ON_POLICY),
        "functions: predict inventory": ("predict", 1e5, shop),
        "functions: control inventory": ("control", 1e5, shop | ON_POLICY),
        "functions: rollout": ("control", 1e5, shop | {"algo": "rollout", "test_episodes": 0}),
        "functions: compare rules": ("compare", 4e4, compared(inventories.simulator, rules)),
        "functions: compare tables": ("compare", 4e4, compared(inventories.simulator, named)),
        "new states: predict": ("predict", 5e4, walk),
        "new states: control": ("control", 5e4, walk | ON_POLICY),
        "new states: with a policy": ("control", 5e4, walk | ON_POLICY | {"policy": parity}),
        "Python: predict": ("predict", 4e3, plain_shop),
        "Python: control": ("control", 4e3, plain_shop | ON_POLICY),
        "Python: compare": ("compare", 400, compared(backlog, rules)),
        "Python: compare, real states": ("compare", 1500, compared(room, toward_zero)),
        "Gymnasium: predict": ("predict", 3e3, lake),
        "Gymnasium: control": ("control", 2e3, lake | ON_POLICY),
        "Gymnasium: compare": ("compare", 300, compared(inventories.Backlog, rules)),
        "Gymnasium: compare CartPole": ("compare", 500, compared("gym:CartPole-v1", upright)),
    }


def workloads(words):
    """Simulators are built only if they are wanted, since an early commit may have none."""
    known = ON_MODELS if words.startswith("model") else ON_MODELS | on_simulators()
    return {name: workload for name, workload in known.items() if words in name}


def serve(words):
    """Times each workload that is named on the standard input."""
    import mcrun

    known = workloads(words)
    for line in sys.stdin:
        name, size = line.rstrip().split("\t")
        command, episodes, keys = known[name]
        episodes = max(int(episodes * float(size)), 10)
        began = time.perf_counter()
        result = getattr(mcrun, command)(**keys, episodes=episodes, jobs=1)
        seconds = time.perf_counter() - began
        print(seconds, result.values.height if "values" in result.names else 0, flush=True)


def start_side(checkout, words):
    environment = os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "--serve", "HEAD", words]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def timed(side, name, size):
    """Returns the seconds of one run, and its number of states."""
    print(name, size, sep="\t", file=side.stdin, flush=True)
    seconds, states = side.stdout.readline().split()
    return float(seconds), int(states)


def main(commit, words, repeats, size):
    rows = []
    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "archive", commit, "mcrun"], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", other], input=archive, check=True)
        with start_side(other, words) as theirs, start_side(ROOT, words) as ours:
            for name in workloads(words):
                for side in (theirs, ours):
                    timed(side, name, 0)  # this compiles
                turns = [[timed(s, name, size) for s in (theirs, ours)] for _ in range(repeats)]
                (before, _), (now, states) = map(min, zip(*turns, strict=True))
                per_state = f"{1e6 * now / states:.1f}" if name.startswith("new states") else ""
                rows.append([name, f"{before:.3f}", f"{now:.3f}", f"{before / now:.2f}", per_state])
    print_table(["workload", f"{commit}, s", "now, s", "speed-up", "µs a state"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("words", nargs="?", default="")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--size", type=float, default=1, help="scales the numbers of episodes")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.words)
    else:
        main(arguments.commit, arguments.words, arguments.repeats, arguments.size)
