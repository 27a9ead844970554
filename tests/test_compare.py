"""`compare`, `precision`, and what control says of the policy that it was given."""

import random
import signal
import time
import tracemalloc
from collections import namedtuple
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import policies
import pytest
from baselines import inventories
from gymnasium import spaces
from helpers import assert_same_tables, cli, in_python, refusal, spawn, start, wait_for, write
from scipy.stats import binom, norm

import mcrun

RULES = [{"name": inventories.s_S, "s": 6, "S": 40}, inventories.s_S, "always:10"]
SOURCES = {
    "model": inventories.model,
    "compiled": inventories.simulator,
    "python": mcrun.simulator(step=in_python(inventories.backlog_step), start=0, actions=range(61)),
    "gymnasium": inventories.Backlog,
}


def by_recursion(order, days, warmup=0):
    """The backlog inventory's expected total, by pushing the stock's distribution forward."""
    from scipy.stats import poisson

    chances, shares, total = [*poisson.pmf(range(30), 10), poisson.sf(29, 10)], {0: 1.0}, 0.0
    for day in range(days):
        earlier, shares = shares, {}
        for stock, share in earlier.items():
            for demand, chance in enumerate(chances):
                after, reward = inventories.backlog_day(stock, order(stock), demand)
                shares[after] = shares.get(after, 0) + share * chance
                total += share * chance * reward * (day >= warmup)
    return total


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_each_source_gives_the_exact_values(source):
    result = mcrun.compare(env=SOURCES[source], policy=RULES, horizon=30, warmup=5, episodes=2000)
    orders = (lambda x: inventories.s_S(x, 6, 40), inventories.s_S, lambda x: 10)
    exact, table = np.array([by_recursion(order, 30, 5) for order in orders]), result.estimates
    assert (abs(table["value"].to_numpy() - exact) < 4 * table["stderr"].to_numpy()).all()
    assert table["per_step"].to_list() == pytest.approx(table["value"].to_numpy() / 25)
    assert table["exact"].to_list() == (pytest.approx(exact) if source == "model" else [None] * 3)
    assert table["policy"].to_list() == ["s_S(s=6, S=40)", "s_S", "always:10"]
    assert result.comparisons["verdict"].to_list() == ["best", "worse", "worse"]
    assert result.summary["compiled"] == {"model": None, "compiled": True}.get(source, False)
    assert table.columns == [
        *("policy", "measure", "value", "stderr", "ci_low", "ci_high"),
        *("per_step", "below_zero", "exact"),
    ]


@pytest.mark.slow
def test_the_tables_are_the_same_however_they_are_played():
    keys = {"policy": [*RULES, "uniform", {"base": inventories.s_S, "epsilon": 0.1}]}
    keys |= {"gamma": 0.8, "episodes": 1500}
    compiled = mcrun.compare(env=SOURCES["compiled"], jobs=1, **keys)
    assert_same_tables(compiled, mcrun.compare(env=SOURCES["compiled"], jobs=3, **keys))
    assert_same_tables(compiled, mcrun.compare(env=SOURCES["python"], jobs=2, **keys))
    keys |= {"env": inventories.Backlog, "episodes": 3000}
    assert_same_tables(mcrun.compare(jobs=1, **keys), mcrun.compare(jobs=2, **keys))


@pytest.mark.slow
def test_dask_gives_the_same_tables():
    from distributed import LocalCluster

    keys = {"env": f"{inventories.__file__}:Backlog", "horizon": 20, "precision": 8}
    keys["policy"] = [f"{inventories.__file__}:s_S", "uniform"]

    def step(state, action, rng):  # slow enough to meet a worker's own messages
        time.sleep(0.001)
        return state, random.random(), False

    shared = {"env": mcrun.simulator(step, 0, [0]), "policy": "uniform", "horizon": 200}
    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster:
        for own in (keys, shared | {"episodes": 10}):
            there = mcrun.compare(**own, scheduler=cluster.scheduler_address)
            assert_same_tables(there, mcrun.compare(**own, jobs=1))


def wasteful(day, draws, rng):
    reward = rng.normal()
    for _ in range(draws):
        rng.random()
    return day + 1, reward - 0.001 * draws, day == 9


@pytest.mark.parametrize("step", [wasteful, in_python(wasteful)], ids=["compiled", "python"])
def test_a_day_has_the_same_luck_whatever_was_drawn_before(step):
    env = mcrun.simulator(step=step, start=0, actions=range(4))
    rows = mcrun.compare(
        env=env, policy=["always:0", "always:3", lambda day: 0], episodes=100
    ).comparisons
    assert rows["difference"].to_list() == pytest.approx([0, -0.03, 0], abs=1e-12)
    # So few episodes can't rule out a rare one in which the two differ by much more.
    assert rows["verdict"].to_list() == ["best", "unclear", "tied"]
    assert rows["ci_low"][1] < -0.03 and rows["ci_high"][1] > 0


Till = namedtuple("Till", "profit sold")


def stall(state, stocked, rng):
    sold = min(rng.binomial(10, 0.5), stocked)
    return state, Till(2.0 * sold - stocked, sold), True


class Stall(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(11)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([0.6], np.float32), {}

    def step(self, stocked):
        _, till, _ = stall(0, stocked, np.random)  # a global generator is paired too
        return np.array([0.6], np.float32), till.profit, True, False, {"sold": till.sold}


@pytest.mark.parametrize(
    "keys",
    [
        {
            "env": mcrun.simulator(step=stall, start=0.6, actions=range(11)),
            "policy": lambda x: round(10 * x),
        },
        {"env": mcrun.simulator(step=stall, start=0, actions=range(11)), "policy": "always:6"},
        {
            "env": mcrun.simulator(step=in_python(stall), start=0, actions=range(11)),
            "policy": "always:6",
        },
        {"env": Stall, "measures": ["sold"], "policy": lambda x: round(10 * float(x[0]))},
    ],
    ids=["into the step", "from a table", "python", "gymnasium"],
)
@pytest.mark.slow
def test_measures_risk_and_quantiles(keys):
    result = mcrun.compare(**keys, episodes=8000)
    rows = {row["measure"]: row for row in result.estimates.to_dicts()}
    sold = np.minimum(range(11), 6) @ binom.pmf(range(11), 10, 0.5)
    assert abs(rows["sold"]["value"] - sold) < 4 * rows["sold"]["stderr"]
    assert rows["reward"]["value"] == pytest.approx(2 * rows["sold"]["value"] - 6)
    risk = binom.cdf(2, 10, 0.5)
    assert abs(rows["reward"]["below_zero"] - risk) < 4 * (risk / 8000) ** 0.5
    middle = result.quantiles.filter(pl.col("level").is_between(0.25, 0.95), measure="sold")
    assert middle["value"].to_list() == [4, 5, 6, 6]


def thermostat(heat, on, rng):
    heat = 0.9 * heat + on + rng.normal()
    return heat, -heat * heat, False


@pytest.mark.slow
def test_continuous_states_and_long_horizons_take_no_memory():
    env = mcrun.simulator(step=thermostat, start=0.0, actions=[-1, 0, 1])
    keys = {"env": env, "policy": [lambda heat: 0, lambda heat: 1 if heat < 0 else -1], "jobs": 1}
    result = mcrun.compare(**keys, horizon=1_000_000, warmup=100, episodes=8)
    row = result.estimates.row(0, named=True)
    # Its stationary variance is 1 / (1 - 0.81).
    assert abs(row["per_step"] + 1 / 0.19) < 5 * row["stderr"] / 1e6
    peaks = []
    for episodes in (300_000, 3_000_000):
        tracemalloc.start()
        mcrun.compare(**keys, horizon=2, episodes=episodes)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("case", policies.CASES)
@pytest.mark.slow
def test_intervals_cover_and_verdicts_hold(case):
    seeds = 150
    values, gaps, false = policies.honesty(case, seeds)
    noise = 2 * (0.05 * 0.95 / seeds) ** 0.5
    assert values > 0.95 - noise and gaps > 0.95 - noise and false < 0.05 + noise


@pytest.mark.parametrize("command", [mcrun.compare, mcrun.predict])
def test_precision_stops_at_about_the_episodes_that_it_takes(command):
    env = mcrun.simulator(step=lambda s, a, rng: (s, rng.normal(3, 2), True), start=0, actions=[0])
    keys = {"env": env, "policy": "uniform", "precision": 0.02}
    result, needed = command(**keys, jobs=1), (norm.ppf(0.975) * 2 / 0.02) ** 2
    summary = result.summary
    assert summary["precision_met"] and summary["complete"]
    assert needed < summary["episodes_played"] < 1.2 * needed
    assert_same_tables(result, command(**keys, jobs=2))
    short = command(**keys, episodes=5000).summary
    assert (short["precision_met"], short["episodes_played"], short["complete"]) == (
        False,
        5000,
        True,
    )
    assert "don't reach a precision of 0.02" in short["warnings"][0]


def test_precision_in_prediction_on_a_model():
    one, two = (mcrun.predict(precision=0.001, episodes=1e8, jobs=jobs) for jobs in (1, 2))
    assert_same_tables(one, two)
    assert 0.0009 < start(one, "ci_high") - start(one) <= 0.001
    assert abs(start(one) - start(one, "exact")) < 4 * start(one, "stderr")
    assert "Remove `runs`" in refusal(mcrun.predict, precision=0.01, runs=2)


@pytest.mark.slow
def test_a_grid_from_the_command_line_is_drawn_and_can_be_run_again():
    flags = [f"--env={inventories.__file__}:simulator", f"--policy={inventories.__file__}:s_S"]
    flags += ["--policy=uniform", "--set=policy.S=40", "--sweep={policy.s: [2, 6, 10]}"]
    printed = cli("compare", *flags, "--horizon=50", "--episodes=500", "--out=out", "--plot").stdout
    assert "s_S(S=40, s=6) is best." in printed and "compare 4 policies" in printed
    assert {p.name for p in Path("out").glob("*.png")} == {
        "grid.png",
        "comparisons.png",
        "returns.png",
    }
    assert_same_tables(mcrun.load("out"), mcrun.compare("out/config.yaml"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"policy": None}, "needs a candidate"),
        ({"sweep": {"gamma": [0.5, 1]}}, "no part of a policy"),
        ({"horizon": 5, "warmup": 5}, "no step of 5 would count"),
        ({"env": "gridworld", "policy": "up", "max_steps": 50}, "give `per: step`, a `horizon`"),
        ({"measures": ["sales"]}, "a Gymnasium step's `info`"),
        ({"env": Stall, "measures": ["slod"], "episodes": 5}, "Did you mean 'sold'?"),
        ({"env": inventories.simulator, "policy": lambda x: 61 + x, "horizon": 5}, "action 61"),
        ({"sweep": {"policy.epsilon": [n / 1001 for n in range(1001)]}}, "the limit is 1,000"),
    ],
)
def test_refusals(keys, cause):
    assert cause in refusal(mcrun.compare, **{"policy": "uniform"} | keys)


@pytest.mark.slow
def test_ctrl_c_keeps_the_episodes_so_far():
    write(
        "rule.py",
        "import pathlib\ndef rule(stock):\n    pathlib.Path('begun').touch()\n    return 10",
    )
    flags = [f"--env={inventories.__file__}:Backlog", "--policy=rule.py:rule", "--horizon=20"]
    process = spawn("compare", *flags, "--episodes=1e12", "--out=out")
    wait_for(Path("begun").exists)
    with pytest.raises(Exception, match="timed out"):
        process.wait(4)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    row = mcrun.load("out").estimates.row(0, named=True)
    assert abs(row["value"] - by_recursion(lambda stock: 10, 20)) < 4 * row["stderr"]


GOOD = {"name": inventories.s_S, "s": 6, "S": 40}


@pytest.mark.parametrize("algo", ["onpolicy", "q-learning"])
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.slow
def test_control_keeps_a_given_policy_that_is_better(source, algo):
    keys = {"env": SOURCES[source], "policy": GOOD, "horizon": 10, "algo": algo}
    summary = mcrun.control(**keys, episodes=3000).summary
    given, exact = (
        summary["initial_policy_value"],
        by_recursion(lambda x: inventories.s_S(x, 6, 40), 10),
    )
    assert abs(given["estimate"] - exact) <= (4 * given["stderr"] if given["stderr"] else 1e-9)
    assert summary["policy_value"]["estimate"] == given["estimate"]
    assert summary["improvement"]["estimate"] == 0
    warning = summary["warnings"][summary["warning_kinds"].index("worse")]
    assert "did worse than s_S(s=6, S=40), so s_S(s=6, S=40) was kept" in warning


def test_and_so_does_control_from_a_log():
    log = mcrun.sample(policy="uniform", episodes=20_000).episodes
    exact = start(mcrun.solve(policy="stick-15"), "exact")
    columns = {"state": ["player", "dealer", "usable_ace"]}
    rule = lambda hand: "stick" if hand.player >= 15 else "hit"  # noqa: E731
    given = mcrun.control(log=log, columns=columns, policy=rule).summary["initial_policy_value"]
    assert abs(given["estimate"] - exact) < 4 * given["stderr"]
    graded = mcrun.control(log=log, env="blackjack", policy=rule).summary["initial_policy_value"]
    assert graded["exact"] == pytest.approx(exact)


def compounding(wealth, pays_out, rng):
    share, growth = (0.065, 1.0) if pays_out else (0.01, 1.045)
    return wealth * growth, wealth * share, False


@pytest.mark.slow
def test_rewards_that_grow_are_followed_until_they_are_negligible():
    """Geometric series: 0.01 / (1 - 0.95 * 1.045) and 0.065 / (1 - 0.95)."""
    keys = {"env": mcrun.simulator(step=compounding, start=1.0, actions=[0, 1]), "gamma": 0.95}
    compiled, plain = (
        mcrun.compare(**keys, policy=policies, episodes=2).estimates["value"].to_list()
        for policies in ([lambda w: 0, lambda w: 1], [lambda w: {0: 1}, lambda w: {1: 1}])
    )
    assert compiled == plain == pytest.approx([0.01 / (1 - 0.95 * 1.045), 1.3], rel=2e-4)
    assert "rewards grow" in refusal(mcrun.predict, **keys, policy="always:0", episodes=2)


def test_a_policy_with_memory_or_rare_draws_is_refused():
    class Hysteresis:
        on = True

        def __call__(self, n):
            self.on = n <= 1 or (self.on and n < 4)
            return int(self.on)

    own = np.random.default_rng(0)
    env = mcrun.simulator(step=lambda n, a, rng: (n + 1, a, n == 200), start=0, actions=[0, 1])
    assert "remembers" in refusal(mcrun.compare, env=env, policy=Hysteresis())
    for rule in (lambda n: np.random.randint(2) if n == 150 else 0, lambda n: own.random() < 1e-9):
        assert "draws random" in refusal(mcrun.compare, env=env, policy=rule)
    rule = Hysteresis()
    assert "remembers" in refusal(
        mcrun.solve, env="random-walk", policy=lambda n: {"walk": 1} if rule(n) else "walk"
    )


def test_a_measure_that_only_some_steps_have_is_refused():
    last = namedtuple("Last", "reward shortfall")(0.0, 5.0)
    env = mcrun.simulator(lambda n, a, rng: (n + 1, last if n else 0.0, n == 1), 0, [0])
    assert "same named tuple" in refusal(mcrun.compare, env=env, policy="uniform")


def test_a_warmup_that_no_episode_outlasts_is_refused():
    assert "ended before" in refusal(mcrun.compare, policy="uniform", warmup=50)


def test_a_baseline_keeps_its_parameters_and_all_get_readable_names():
    def stick(hand, at=17):
        return "stick" if hand.player >= at else "hit"

    policies = [stick, {"name": stick, "at": 20, "label": "today"}]
    result = mcrun.compare(policy=policies, sweep={"policy.at": [15, 16]}, episodes=10)
    assert result.comparisons["policy"].to_list() == ["stick(at=15)", "stick(at=16)", "today"]
    policies = [lambda s: "hit", lambda s: "stick", partial(stick, at=15), mcrun.solve().policy]
    names = mcrun.compare(policy=policies, episodes=10).comparisons["policy"].to_list()
    assert names == ["function 1", "function 2", "stick(at=15)", "table"]
