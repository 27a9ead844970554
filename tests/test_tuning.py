"""The key `tune`, and simulators with no list of actions. The optima are known by hand."""

from pathlib import Path

import pytest
from baselines import exact_answers, problems
from helpers import assert_same_tables, in_python, refusal, summary_of
from scipy import stats

import mcrun
from mcrun.compiling.users import reuse


def sell(state, stock, rng):
    """A paper costs 1 and sells for 4, so the best stock is the demand's upper quartile."""
    return state, 4 * min(stock, rng.normal(100, 20)) - stock, True


def stocking(state, base=50.0, unused=0):
    return base


STAND = mcrun.simulator(sell, 0)
BOUNDS = {"policy.base": [0.0, 200.0]}


@pytest.mark.slow
def test_it_finds_the_newsvendors_quantile_and_judges_it_on_fresh_episodes():
    result = mcrun.compare(env=STAND, policy=stocking, tune=BOUNDS, episodes=20_000)
    tuned = result.summary["tuned"]
    stock = tuned["values"]["policy.base"]
    # The quantile of 100,000 draws has a standard error of 0.09.
    assert stock == pytest.approx(stats.norm.ppf(0.75, 100, 20), abs=0.5)
    assert result.summary["best"] == tuned["policy"] == f"stocking(base={stock})"
    assert result.summary["compiled"] and not result.summary["notes"]
    again = [stocking, {"name": stocking, "base": stock}]
    assert_same_tables(result, mcrun.compare(env=STAND, policy=again, episodes=20_000))


@pytest.mark.slow
def test_one_compilation_serves_all_points():
    def step(state, stock, rng):
        return state, -abs(stock - 7) + 0.125 * rng.random(), True

    before = len(reuse._attempts)
    keys = {"policy": stocking, "tune": {"policy.base": [0, 20]}, "episodes": 100}
    tuned = mcrun.compare(env=mcrun.simulator(step, 0), **keys).summary["tuned"]
    assert tuned["values"] == {"policy.base": 7} and type(tuned["values"]["policy.base"]) is int
    assert len(reuse._attempts) - before == 2  # the other is for the rule as it was given


@pytest.mark.slow
def test_python_tunes_too():
    env = mcrun.simulator(in_python(sell), 0)
    result = mcrun.compare(env=env, policy=stocking, tune={"policy.base": [100, 120]}, episodes=99)
    assert abs(result.summary["tuned"]["values"]["policy.base"] - 113.5) < 2
    assert "plain Python" in result.summary["notes"][0]


def test_a_winner_on_a_bound_gets_a_note():
    keys = {"env": STAND, "policy": stocking, "episodes": 1000}
    [note] = mcrun.compare(**keys, tune={"policy.base": [0.0, 90.0]}).summary["notes"]
    assert "`base`" in note and "A higher one may be better" in note
    [note] = mcrun.compare(**keys, sweep={"policy.base": [120, 130, 140]}).summary["notes"]
    assert "A lower one may be better" in note
    assert not mcrun.compare(**keys, sweep={"policy.base": [100, 115, 130]}).summary["notes"]


@pytest.mark.slow
def test_a_model_gives_each_point_its_own_table():
    def stick(state, total=20):
        return "stick" if state.player >= total else "hit"

    def exact(total):
        return mcrun.solve(policy=f"stick-{total}").summary["start_value"]["exact"]

    result = mcrun.compare(policy=stick, tune={"policy.total": [12, 21]}, episodes=1000)
    total = result.summary["tuned"]["values"]["policy.total"]
    assert result.estimates["exact"][1] == pytest.approx(exact(total))
    assert exact(total) > max(map(exact, range(12, 22))) - 0.002


@pytest.mark.slow
def test_a_point_that_never_ends_loses():
    def step(state, speed, rng):
        return state + max(speed, 0), 1.0 * (speed <= 0) - 0.1 * abs(speed - 3), state > 5

    keys = {"policy": {"name": stocking, "base": 1}, "tune": {"policy.base": [-1, 5]}}
    tuned = mcrun.compare(env=mcrun.simulator(step, 0), **keys, episodes=100).summary["tuned"]
    assert tuned["values"] == {"policy.base": 3}


@pytest.mark.slow
def test_the_long_run_from_the_command_line_and_again_from_its_folder():
    Path("shop.py").write_text(Path(problems.__file__).read_text())
    flags = ["--env=shop.py:lost_sales", "--policy=shop.py:base_stock", "--per=step", "--out=out"]
    bounds = ["--tune={policy.level: [10, 50]}", "--tune={policy.cap: [1, 15]}"]
    values = summary_of("compare", *flags, *bounds, "--plot")["tuned"]["values"]
    level, cap = values["policy.level"], values["policy.cap"]
    cost = -exact_answers.lost_sales(lambda state: problems.base_stock(state, level, cap))
    assert cost < 1.003 * 4.80
    assert_same_tables(mcrun.load("out"), mcrun.compare("out/config.yaml", jobs=1))


def test_any_answer_goes_to_a_step_that_lists_no_actions():
    def step(state, order, rng):
        return state, problems.Event(order["wheat"], order["rye"]), True

    env = mcrun.simulator(step, 0)
    result = mcrun.compare(env=env, policy=lambda state: {"wheat": 0.5, "rye": 2}, episodes=5)
    assert result.estimates["value"].to_list() == [0.5, 2]
    assert mcrun.policy(stocking, env=STAND)(0) == 50
    fixed = mcrun.compare(env=STAND, policy="always:2.5", episodes=5)
    assert fixed.estimates["value"][0] == 7.5


@pytest.mark.parametrize(
    ("command", "keys", "cause"),
    [
        (mcrun.control, {}, "no list of actions"),
        (mcrun.play, {}, "no list of actions"),
        (mcrun.compare, {"policy": "uniform"}, "needs a list of actions"),
        (mcrun.compare, {"policy": {"base": stocking, "rollouts": 9}}, "needs a list of actions"),
        (mcrun.compare, {"tune": {"policy.bass": [0, 1]}}, "no parameter"),
        (mcrun.compare, {"tune": {"base": [0, 1]}}, "`policy.base`"),
        (mcrun.compare, {"tune": {"policy.base": [1, 1]}}, "a higher one"),
        (mcrun.compare, {"tune": {"policy.base": [1, 2, 3]}}, "a higher one"),
        (mcrun.compare, {"tune": BOUNDS, "sweep": {"policy.unused": [1]}}, "place of `sweep`"),
    ],
)
def test_refusals(command, keys, cause):
    assert cause in refusal(command, **{"env": STAND, "policy": stocking} | keys)
