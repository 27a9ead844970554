"""`tune` and `rollouts`, each beside a plain script."""

import json
import random
import runpy
import time
from functools import partial

import numpy as np
from baselines import exact_answers, problems, tune_and_decide
from timing import BASELINES, MCRUN, ROOT, once_as_new, print_table

import mcrun

FILE = BASELINES / "problems.py"
GAME = ROOT / "configs" / "examples" / "game_2048.py"


def timed(work, *arguments):
    began = time.perf_counter()
    answer = work(*arguments)
    return time.perf_counter() - began, answer


def tuning(env, rule, bounds, flags, script_size, worth_of):
    """Both winners are graded by `worth_of`, which takes the parameters."""
    tune = json.dumps({f"policy.{name}": ends for name, ends in bounds.items()})
    flags = [f"--env={FILE}:{env}", f"--policy={FILE}:{rule}", f"--tune={tune}", *flags]
    run = once_as_new([MCRUN, "compare", *flags, "--json"])
    ours = run.seconds, [run.summary["tuned"]["values"][f"policy.{name}"] for name in bounds]
    given = getattr(problems, env)(), getattr(problems, rule), list(bounds.values())
    script = timed(tune_and_decide.tuned, *given, *script_size)
    cells = [f"{worth_of(*values):.3f} in {seconds:.1f} s" for seconds, values in (ours, script)]
    return f"tune `{rule}`", *cells


def tunings(size):
    def cost(level, cap):
        return -exact_answers.lost_sales(partial(problems.base_stock, level=level, cap=cap))

    def utility(base, slope, rest):
        policy = {"name": problems.spend, "base": base, "slope": slope, "rest": rest}
        keys = {"episodes": int(1e6 * size), "seed": 1}
        return mcrun.compare(env=problems.retirement(), policy=policy, **keys).estimates["value"][0]

    bounds = {"level": [10, 50], "cap": [1, 15]}
    yield tuning("lost_sales", "base_stock", bounds, ["--per=step"], (1, int(2e4 * size)), cost)
    bounds = {"base": [-0.05, 0.1], "slope": [-0.003, 0.003], "rest": [0.0, 1.5]}
    yield tuning("retirement", "spend", bounds, [], (int(500 * size), 30), utility)


def milliseconds(env, decide, state, decisions):
    """Returns the time of a decision, along an episode. The first one may compile."""
    rng = np.random.default_rng(0)
    decide(state)
    began = time.perf_counter()
    for _ in range(decisions):
        state = env.step(state, decide(state), rng)[0]
    return f"{1000 * (time.perf_counter() - began) / decisions:.3g} ms"


def inventory(lead, penalty, parameters, rollouts, size):
    env = problems.lost_sales(lead, penalty)
    rule = {"name": problems.base_stock, **parameters}
    policy = {"base": rule, "rollouts": rollouts, "depth": 30}
    keys = {"env": env, "per": "step", "warmup": 100, "horizon": 1100}
    alone = mcrun.compare(**keys, policy=rule, episodes=int(20_000 * size)).estimates["value"][0]
    both = mcrun.compare(**keys, policy=[rule, policy], episodes=max(int(100 * size), 2))
    gain = both.estimates["value"].diff()[1]
    width = (both.comparisons["ci_high"] - both.comparisons["ci_low"]).max() / 2
    base = partial(problems.base_stock, **parameters)
    script = partial(tune_and_decide.decided, env, base, rollouts=rollouts, depth=30)
    return (
        f"`lost_sales`, lead time {lead}, {rollouts:,} rollouts",
        f"{-alone:.3f}",
        f"{-alone - gain:.3f} ± {width:.3f}",
        milliseconds(env, mcrun.policy(policy, env=env), env.start, int(2000 * size)),
        milliseconds(env, script, env.start, max(int(20 * size), 1)),
    )


def game(size):
    env = runpy.run_path(str(GAME))["game"]
    policy = {"base": "uniform", "rollouts": 400}
    act = mcrun.policy(policy, env=env)
    start = env.start(np.random.default_rng(0))
    act(start)
    games = max(int(60 * size), 1)
    result = mcrun.compare(env=env, policy=["uniform", policy], episodes=games, jobs=1)
    by_chance, ours = result.estimates.to_dicts()
    moves = ours["value"] / ours["per_step"]
    seconds = result.summary["seconds"] / games

    def at_random(state):
        return random.randrange(4)

    script = partial(tune_and_decide.decided, env, at_random, rollouts=400, depth=10**6)
    return (
        "2048, 400 rollouts",
        f"{by_chance['value']:,.0f}",
        f"{ours['value']:,.0f} ± {2 * (ours['stderr'] or 0):,.0f}",
        f"{1000 * seconds / moves:.3g} ms, or {seconds:.1f} s a game",
        milliseconds(env, script, start, max(int(20 * size), 1)),
    )


def decisions(size):
    yield inventory(10, 9.0, {"level": 55}, 1000, size)
    if size >= 1:
        for rollouts in (200, 1000):
            yield inventory(4, 4.0, {"level": 26, "cap": 5}, rollouts, size)
        yield game(size)


def main(size):
    print_table(["job", "mcrun", "the script"], tunings(size))
    header = ["problem", "the base", "with rollouts", "one decision", "the script's"]
    print_table(header, decisions(size))
