"""Parameter studies: measures over a whole run, the error of action values, and their pictures."""

import doctest
import inspect

import numpy as np
import polars as pl
import pytest
from helpers import refusal

import mcrun
from mcrun.config.commands import EXPERIMENTS
from mcrun.config.keys import KEYS, keys_for

# One step pays 1. A constant step a from 0 leaves an error of (1 - a)^n after episode n.
ONE = {"transitions": [["s", "go", None, 1, 1]]}
STEPS = {"env": ONE, "runs": 2, "jobs": 1, "sweep": {"step_size": [0.01, 0.1, 0.5]}}


def errors(step, episodes):
    return (1 - step) ** np.arange(1, episodes + 1)


@pytest.mark.parametrize(("episodes", "tolerance"), [(10, 1e-12), (2000, 0.01)])
def test_the_mean_error_is_over_all_episodes(episodes, tolerance):
    """Between checkpoints 15% apart, a chord lies under 1% above such a curve's area."""
    result = mcrun.sweep(**STEPS, episodes=episodes, rank_by="mean_rmse")
    expected = [errors(step, episodes).mean() for step in (0.01, 0.1, 0.5)]
    assert result.ranking["mean"].to_list() == pytest.approx(expected, rel=tolerance)
    assert result.ranking["verdict"][2] == "best"
    assert result.sweep["q_rmse"][0] == pytest.approx(errors(0.01, episodes)[-1], abs=1e-12)


def test_means_of_returns_and_regrets_weigh_each_episode_alike():
    keys = {"command": "control", "env": "gridworld", "gamma": 0.9, "episodes": 60, "jobs": 1}
    keys |= {"sweep": {"algo": ["sarsa", "onpolicy"]}}
    every = mcrun.sweep(**keys, checkpoints=list(range(1, 61)), rank_by="mean_regret")
    means = every.curves.group_by("algo", maintain_order=True).mean()
    assert every.ranking["mean"].to_list() == pytest.approx(means["regret"].to_list())
    few = mcrun.sweep(**keys, checkpoints=[7, 50], rank_by="mean_return")
    assert few.ranking["mean"].to_list() == pytest.approx(means["mean_return"].to_list())
    assert few.ranking["difference"][means["mean_return"].arg_max()] == 0


def test_a_policy_that_never_ends_makes_the_mean_regret_infinite():
    keys = {"command": "control", "env": "gridworld", "episodes": 300, "jobs": 1}
    result = mcrun.sweep(**keys, algo="q-learning", sweep={"epsilon": [0.1]}, rank_by="mean_regret")
    assert result.curves["regret"].null_count() and result.ranking["mean"][0] is None
    assert "mean regret is infinite" in " ".join(result.summary["notes"])


def test_measures_that_a_run_lacks_are_refused():
    assert "episode 1" in refusal(mcrun.sweep, **STEPS, rank_by="mean_rmse", checkpoints=[5])
    assert "no action values" in refusal(mcrun.sweep, **STEPS, rank_by="q_rmse", algo="td0")


@pytest.mark.parametrize("command", [mcrun.predict, mcrun.control])
def test_q_rmse_is_that_of_the_table_at_each_checkpoint(command):
    short, long = (command(episodes=n, checkpoints=[300], book=True) for n in (300, 3000))
    for result in (short, long):
        expected = result.action_values.select((pl.col("value") - pl.col("exact")) ** 2).mean()
        assert result.summary["q_rmse"] == pytest.approx(expected.item() ** 0.5)
        assert result.runs["q_rmse"][0] == result.curve["q_rmse"][-1] == result.summary["q_rmse"]
    assert long.curve["q_rmse"][0] == pytest.approx(short.summary["q_rmse"])


def test_a_study_has_a_line_for_each_value_of_the_second_key():
    grid = {"algo": ["first-visit", "td0"], **STEPS["sweep"]}
    result = mcrun.sweep(**STEPS | {"sweep": grid}, episodes=10, rank_by="rmse")
    figure = result.plot()
    assert figure.axes[0].get_xlabel() == "step_size"
    assert [text.get_text().strip() for text in figure.legends[0].texts] == grid["algo"]
    lines = [
        line for line in figure.axes[0].lines if len(line.get_xdata()) and line.get_ls() != "None"
    ]
    for line in lines:
        assert line.get_ydata() == pytest.approx([errors(s, 10)[-1] for s in grid["step_size"]])
    assert len(lines) == 2
    assert [a.get_title() for a in result.plot("rmse").axes] == ["algo=first-visit", "algo=td0"]
    assert "variance" not in result._repr_html_()  # that belongs to the start value


@pytest.mark.slow
def test_taxi_is_shown_by_name_and_as_it_draws_itself():
    policy = mcrun.solve(env="gym:Taxi-v4").plot("policy")
    assert "pick up" in [label.get_text() for label in policy.axes[0].get_yticklabels()]
    assert "+---------+" in mcrun.play(env="gym:Taxi-v4", policy="optimal")._repr_html_()


@pytest.mark.parametrize("command", EXPERIMENTS)
def test_a_function_lists_the_keys_that_its_command_uses(command):
    function = getattr(mcrun, command)
    keys = inspect.signature(function).parameters.keys() & KEYS
    assert keys == set(keys_for(command))
    assert KEYS["gamma"].help in function.__doc__


@pytest.mark.slow
@pytest.mark.parametrize("name", [*EXPERIMENTS, "sweep", "model", "simulator"])
def test_a_functions_example_runs(name):
    text = inspect.getdoc(getattr(mcrun, name))
    example = doctest.DocTestParser().get_doctest(text, {"mcrun": mcrun}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_many_panels_wrap_into_rows():
    def step(state, action, rng):
        return (rng.integers(7), rng.integers(8), rng.integers(5)), action, rng.random() < 0.1

    result = mcrun.control(env=mcrun.simulator(step, (0, 0, 0), [0, 1]), episodes=20_000)
    places = [axes.get_subplotspec() for axes in result.plot("policy").axes]
    assert [place.rowspan.start for place in places] == [0, 0, 0, 1, 1]
