"""`control` on simulators, with its defaults, graded exactly and beside a plain script."""

import time
from functools import partial

import polars as pl
from baselines import exact_answers, problems
from baselines.sample_and_solve import sample_and_solve
from timing import BASELINES, MCRUN, once_as_new, print_table

FILE = BASELINES / "problems.py"
# Zipkin (2008) gives these optimal costs, by lead time and penalty.
PUBLISHED = {(2, 4): 4.40, (3, 4): 4.60, (4, 4): 4.73, (2, 19): 7.66, (3, 19): 8.36, (4, 19): 8.89}
# The best levels of base stock. The script never orders more than `HEADROOM` above them.
LEVELS = {(2, 4): 16, (3, 4): 20, (4, 4): 25, (2, 19): 21, (3, 19): 26, (4, 19): 31}
HEADROOM = 4
# By lead time: so many samples of each pair take the script at least as long as mcrun.
SAMPLES = {2: 4096, 3: 512, 4: 128}


def learned(name, *flags):
    """Returns the seconds of the whole command, and its policy as a dict."""
    run = once_as_new(
        [MCRUN, "control", f"--env={FILE}:{name}", *flags, "--out=learned", "--force"]
    )
    rows = pl.read_csv("learned/policy.csv").filter(probability=1).rows()
    return run.seconds, {row[1:-2]: row[-2] for row in rows}


def scripted(simulator, actions_of, gamma, samples):
    began = time.perf_counter()
    policy = sample_and_solve(simulator.step, simulator.start, actions_of, gamma, samples)
    return time.perf_counter() - began, policy


def graded(result, worth_of, best, otherwise=lambda state: None):
    """Returns the cell for a timed policy. `otherwise` acts in the states that it lacks."""
    seconds, policy = result
    worth = worth_of(lambda state: policy.get(state, otherwise(state)))
    return f"{(best - worth) / abs(best):.3%} in {seconds:.1f} s"


def plant():
    def worth_of(policy):
        return exact_answers.plant(policy)[0]

    simulator = problems.plant()
    seconds, labels = learned("plant", "--gamma=0.98")
    ours = {state: tuple(map(int, label.split())) for state, label in labels.items()}
    results = (seconds, ours), scripted(simulator, lambda _: simulator.actions, 0.98, 128)
    best = worth_of(None)
    return "plant", f"{best:.1f}", *(graded(result, worth_of, best) for result in results)


def pig():
    best = exact_answers.pig()
    ours = learned("pig", f"--policy={FILE}:hold_at")
    script = scripted(problems.pig(), lambda _: (0, 1), 1, 64)
    cells = [graded(one, exact_answers.pig, best, problems.hold_at) for one in (ours, script)]
    return "pig", f"{best:.4f}", *cells


def lost_sales(lead, penalty, size):
    level = LEVELS[lead, penalty]
    rule = partial(problems.base_stock, level=level)
    worth_of = partial(exact_answers.lost_sales, lead=lead, penalty=penalty)
    best = worth_of(None)
    flags = ["--per=step", f"--set=env.lead={lead}", f"--set=env.penalty={penalty}"]
    given = [f"--policy={FILE}:base_stock", f"--set=policy.level={level}"]

    def orders(state):
        return range(min(level + HEADROOM - sum(state), 15) + 1)

    samples = max(int(SAMPLES[lead] * size), 32)
    script = scripted(problems.lost_sales(lead, penalty), orders, 1, samples)
    return (
        *(lead, penalty, f"{PUBLISHED[lead, penalty]:.2f}", f"{-best:.4f}"),
        f"{(best - worth_of(rule)) / -best:.1%}",
        graded(learned("lost_sales", *flags, *given), worth_of, best, rule),
        graded(learned("lost_sales", *flags), worth_of, best),
        graded(script, worth_of, best, rule),
    )


def main(size):
    is_whole = size >= 1
    games = [plant, pig] if is_whole else []
    print_table(["problem", "optimum", "mcrun", "the script"], (game() for game in games))
    header = ["lead time", "penalty", "Zipkin", "exact", "base stock"]
    print_table(
        [*header, "from base stock", "from nothing", "the script"],
        (lost_sales(*case, size) for case in (PUBLISHED if is_whole else [(2, 4)])),
    )
