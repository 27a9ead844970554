"""The key `per`. Expected rates come from queueing theory, renewal theory, or all policies."""

import itertools
import math

import numpy as np
import pytest
from baselines import problems
from helpers import by_label, in_python, refusal

import mcrun

QUEUE = problems.queue()


def queue_cost(places):
    """With equal rates, all lengths up to `places` are equally likely."""
    return places / 2 + 5 / (places + 1)


def rate(result):
    return result.summary["start_value"]["exact"]


def holds(row, truth, name="value"):
    return abs(row[name] - truth) < 4 * row["stderr"]


def limit_of_means(chain):
    """Squaring a lazy chain gives the long-run share of each state, from each state."""
    lazy = (chain + np.eye(len(chain))) / 2
    for _ in range(50):
        lazy = lazy @ lazy
        lazy /= lazy.sum(axis=1, keepdims=True)
    return lazy


@pytest.mark.parametrize("seed", range(30))
def test_solve_finds_the_best_of_all_policies(seed):
    """So few outcomes give cycles, states that are left for good, and several closed loops."""
    rng = np.random.default_rng(seed)
    P = np.zeros((5, 2, 5))
    for state, action in np.ndindex(5, 2):
        np.add.at(P[state, action], rng.integers(5, size=2) if rng.random() < 0.5 else state, 1)
    P /= P.sum(axis=2, keepdims=True)
    R = rng.integers(-3, 4, (5, 2)).astype(float)
    states = np.arange(5)

    def rate_of(actions):
        return (limit_of_means(P[states, actions]) @ R[states, actions])[0]

    env = mcrun.model(P, R, start=0)
    best = max(map(rate_of, itertools.product((0, 1), repeat=5)))
    solved = mcrun.solve(env=env, per="step")
    assert rate(solved) == pytest.approx(best, abs=1e-9)
    assert rate_of(solved.policy["action"].to_list()) == pytest.approx(best, abs=1e-9)
    first = mcrun.solve(env=env, per="step", policy="always:0").summary
    assert first["start_value"]["exact"] == pytest.approx(rate_of([0] * 5), abs=1e-9)
    assert first["regret"] == pytest.approx(best - rate_of([0] * 5), abs=1e-9)


def jobs(state, action):
    """A quick job pays 3 in one step. A long one pays 8 in three, which is more, but slower."""
    if state == 0 and action == "quick":
        yield 1, None, 3
    else:
        yield 1, state + 1 if state < 2 else None, 8 * (state == 2)


JOBS = mcrun.model(outcomes=jobs, actions=["long", "quick"], start=0)


@pytest.mark.slow
def test_an_episode_that_ends_begins_again():
    solved = mcrun.solve(env=JOBS, per="step")
    assert rate(solved) == pytest.approx(3)
    # From state 1 it takes two steps to get 8, where two steps usually give 6.
    assert by_label(solved.values) == pytest.approx({0: 0, 1: 2, 2: 5})
    compared = mcrun.compare(env=JOBS, per="step", policy=["always:long", "optimal"])
    assert compared.summary["best"] == "optimal"
    row = compared.estimates.row(0, named=True)
    assert row["exact"] == pytest.approx(8 / 3) and holds(row, 8 / 3)
    learned = mcrun.control(env=JOBS, per="step", episodes=100).summary
    assert learned["regret"] == 0 and learned["policy_value"]["exact"] == pytest.approx(3)


def test_episodes_that_are_over_at_once_pay_but_take_no_step():
    result = mcrun.compare(env="blackjack", policy="stick-17", per="step")
    row = result.estimates.row(0, named=True)
    plain = mcrun.compare(env="blackjack", policy="stick-17", episodes=400_000).estimates
    assert holds(row, row["exact"])
    assert plain["per_step"][0] == pytest.approx(row["exact"], abs=4 * plain["stderr"][0])


@pytest.mark.slow
def test_gymnasium_gets_new_luck_after_each_ending():
    keys = {"policy": "always:0", "per": "step", "measures": ["prob"], "horizon": 2000}
    exact = rate(mcrun.solve(env="gym:FrozenLake-v1", policy="always:2", per="step"))
    env = {"name": "gym:FrozenLake-v1", "max_episode_steps": 10_000}
    played = mcrun.compare(env=env, **keys | {"policy": "always:2"}, episodes=40)
    row = played.estimates.row(0, named=True)
    assert holds(row, exact) and row["stderr"] < exact / 10


@pytest.mark.slow
def test_the_queue_has_two_places_per_hour():
    sweep = {"policy.places": [1, 2, 3]}
    result = mcrun.compare(env=QUEUE, policy=problems.room_for, sweep=sweep, per="hours")
    assert result.summary["best"] == "room_for(places=2)"
    rows = result.estimates.filter(measure="reward").to_dicts()
    assert all(holds(row, -queue_cost(places)) for places, row in enumerate(rows, 1))

    learned = mcrun.control(env=QUEUE, policy=problems.room_for, per="hours")
    assert learned.policy["action"].to_list()[:3] == [1, 1, 0]
    assert holds(learned.summary["policy_value"], -queue_cost(2), "estimate")
    gain = learned.summary["improvement"]
    assert gain["ci_low"] < queue_cost(3) - queue_cost(2) < gain["ci_high"]
    assert learned.departures.select("state", "given_action", "action").rows() == [(2, 1, 0)]


def test_short_stretches_give_the_ratio_of_the_totals():
    """A step pays 1 and takes 1 or 9 hours. The mean of single steps' ratios would be 0.56."""

    def step(state, action, rng):
        return 0, problems.Event(1.0, 1.0 + 8 * rng.integers(2)), False

    env = mcrun.simulator(step, 0, [0])
    result = mcrun.compare(env=env, policy="uniform", per="hours", warmup=1, horizon=2)
    row = result.estimates.row(0, named=True)
    assert holds(row, 0.2)
    assert row["stderr"] == pytest.approx(0.2 * 4 / 5 / 100, rel=0.05)  # by the delta method


def test_the_intervals_cover():
    keys = {"env": QUEUE, "policy": problems.room_for, "per": "hours", "horizon": 400}
    rows = [
        mcrun.compare(**keys, episodes=30, seed=seed).estimates.row(0, named=True)
        for seed in range(40)
    ]
    misses = sum(not row["ci_low"] < -queue_cost(3) < row["ci_high"] for row in rows)
    assert misses <= 40 * 0.05 + 3 * math.sqrt(40 * 0.05 * 0.95)


def served(waiting, speed, rng):
    """Half of the steps bring someone. Each of the `speed` tenths is a chance to serve one."""
    waiting = max(waiting + (rng.random() < 0.5) - (rng.random() < speed / 10), 0)
    return waiting, -waiting, False


def at_speed(waiting, speed=6):
    return speed


SERVER = mcrun.simulator(served, 0, [4, 5, 6])
SPEEDS = {"policy": at_speed, "sweep": {"policy.speed": [4, 5, 6]}}


@pytest.mark.slow
def test_a_system_that_never_settles_has_no_rate():
    """At speed 5 the queue grows as the square root. At 6 it is geometric, with a mean of 2."""
    result = mcrun.compare(env=SERVER, **SPEEDS, per="step", out="out")
    assert result.summary["best"] == "at_speed(speed=6)"
    stable, *others = result.estimates.to_dicts()
    assert holds(stable, -2) and [row["value"] for row in others] == [None, None]
    assert result.summary["warning_kinds"] == ["unsettled"]
    assert "at_speed(speed=6)" in result.report().read_text()
    assert "hadn't settled" in refusal(mcrun.compare, env=SERVER, policy="always:4", per="step")

    slow = mcrun.simulator(served, 0, [4])
    summary = mcrun.control(env=slow, per="step", episodes=2000).summary
    assert summary["policy_value"]["estimate"] is None and "unsettled" in summary["warning_kinds"]


@pytest.mark.parametrize("keys", [{"horizon": 20}, {"horizon": 1000}, {"gamma": 0.99}])
def test_nor_has_it_a_reward_per_step(keys):
    result = mcrun.compare(env=SERVER, **SPEEDS, **keys, episodes=1000)
    assert result.estimates["per_step"].is_null().to_list() == [True, True, False]
    assert result.estimates["value"].null_count() == 0


def test_a_slow_start_gets_a_longer_warm_up():
    env = mcrun.simulator(
        lambda s, a, rng: (min(s + 1, 3000), s // 3000 + rng.random(), False), 0, [0]
    )
    result = mcrun.compare(env=env, policy="uniform", per="step")
    assert holds(result.estimates.row(0, named=True), 1.5) and not result.summary["warnings"]
    short = mcrun.compare(env=env, policy="uniform", per="step", warmup=1000, horizon=5000)
    assert short.summary["warning_kinds"] == ["unsettled"]


@pytest.mark.slow
def test_cores_and_compiling_change_nothing():
    keys = {"policy": at_speed, "per": "step", "horizon": 300, "episodes": 50}
    one = mcrun.compare(env=SERVER, **keys, jobs=1).estimates
    assert one.equals(mcrun.compare(env=SERVER, **keys, jobs=2).estimates)
    slowly = mcrun.simulator(in_python(served), 0, [4, 5, 6])
    assert one.equals(mcrun.compare(env=slowly, **keys).estimates)


@pytest.mark.parametrize(
    ("command", "keys", "cause"),
    [
        (mcrun.solve, {"env": JOBS, "per": "hours"}, "no measure 'hours'"),
        (mcrun.control, {"env": QUEUE, "per": "hour"}, "hours"),
        (mcrun.control, {"env": QUEUE, "per": "step", "algo": "sarsa"}, "fitted-model"),
        (mcrun.control, {"env": QUEUE, "per": "step", "horizon": 5}, "no `horizon`"),
        (mcrun.control, {"env": QUEUE}, "`per: step`"),
        (mcrun.control, {"env": problems.lost_sales(2), "episodes": 5000}, "`per: step`"),
        (mcrun.compare, {"env": QUEUE, "policy": problems.room_for}, "`per: step`"),
        (mcrun.solve, {"env": mcrun.model([[[1.0]]], [[1.0]], start=0)}, "`per: step`"),
        (
            mcrun.control,
            {"env": mcrun.simulator(served, 0, [6], observe=bool), "per": "step"},
            "`observe`",
        ),
    ],
)
def test_refusals(command, keys, cause):
    assert cause in refusal(command, **keys)


def test_it_takes_the_place_of_gamma():
    summary = mcrun.solve(env=JOBS, per="step", gamma=0.1).summary
    assert summary["start_value"]["exact"] == pytest.approx(3)
    assert summary["warnings"] == ["`gamma` isn't used with `per`."]
