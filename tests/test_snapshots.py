"""Checkpoints that are measured together give what each would give by itself."""

import gc
import weakref

import numpy as np
import polars as pl
import pytest
from helpers import assert_same_tables

import mcrun
from mcrun.learning import learner, prediction_run, predictor
from mcrun.sweeps.compare import _means


def outcomes(state, action):
    """A walk whose episodes last about 50 steps, and sometimes many more."""
    for move in (-1, 1):
        ends = not 0 < state + move < 14
        yield 0.5, None if ends else state + move, float(move if ends else action)


WALK = mcrun.model(outcomes=outcomes, actions=[0, 1], start={6: 0.5, 7: 0.5})


def with_V(step, V, gamma):
    V[step.state] += 0.1 * (step.reward + gamma * V[step.next_state] - V[step.state])


def with_Q(episode, Q):
    for step in episode:
        Q[step.state, step.action] += step.reward


def overflowing(episode, V, n):
    V[episode[0].state] = 1.0 if n < 7 else V[episode[0].state] * 1e200


def forgetting_a_start(episode, V: mcrun.Averages, n):
    for step in episode:
        if n != 5 or not step.opens:
            V.add(step, step.reward)


@pytest.mark.slow
@pytest.mark.parametrize(
    "algo", ["first-visit", "every-visit", "td0", with_V, with_Q, overflowing, forgetting_a_start]
)
def test_each_checkpoint_has_the_figures_of_a_run_that_ends_there(algo):
    """Such a run has one checkpoint, and so measures the tables themselves."""
    keys = {"env": WALK, "algo": algo, "seed": 3}
    points = [1, 2, 4, 5, 6, 9, 30, 31, 200, 900]
    curve = mcrun.predict(**keys, episodes=900, checkpoints=points).curve
    steps = (curve["mean_length"] * np.diff(points, prepend=0)).cum_sum()
    for row, total in zip(curve.iter_rows(named=True), steps, strict=True):
        short = mcrun.predict(**keys, episodes=row["episode"], checkpoints=[row["episode"]])
        assert short.curve.height == 1
        for name in ("start_value", "rmse", "q_rmse"):
            figure = short.curve[name].item()
            assert row[name] == (figure and pytest.approx(figure, rel=1e-12)), name
        assert total == pytest.approx(short.summary["steps"])


@pytest.mark.slow
@pytest.mark.parametrize("cut", [{}, {"max_steps": 60, "cut": "drop"}])
@pytest.mark.parametrize("algo", ["first-visit", with_Q])
def test_neither_the_room_for_snapshots_nor_joining_blocks_changes_a_table(algo, cut, monkeypatch):
    keys = {"env": WALK, "algo": algo, "episodes": 400, "runs": 3, "jobs": 1, **cut}
    usual = mcrun.predict(**keys)
    monkeypatch.setattr(prediction_run, "FEW_STEPS", 0)
    monkeypatch.setattr(learner, "FIRST_STEPS", 4)  # so the kernel often returns for more room
    for room in (0, 15_000):
        monkeypatch.setattr(predictor, "MOST_BYTES", room)
        assert_same_tables(usual, mcrun.predict(**keys))


@pytest.mark.slow
def test_a_seeds_tables_are_freed_without_the_garbage_collector(monkeypatch):
    made = []
    new_agent = learner.new_agent

    def watched(recipe):
        agent = new_agent(recipe)
        made.append(weakref.ref(agent.estimates.pairs))
        return agent

    keys = {"env": WALK, "algo": "td0", "episodes": 10, "runs": 3, "jobs": 1}
    mcrun.predict(**keys)  # compiling leaves cycles of its own
    monkeypatch.setattr(learner, "new_agent", watched)
    gc.disable()
    try:
        mcrun.predict(**keys)
        assert [table() is None for table in made] == [True] * 3
    finally:
        gc.enable()


def test_a_mean_over_all_episodes_passes_over_the_checkpoints_without_a_figure():
    """The expected means are of NumPy's own interpolation, at every episode."""
    rng = np.random.default_rng(0)
    episodes = np.array([1.0, 2, 3, 7, 20, 21, 50])
    figures = rng.random((40, len(episodes)))
    figures[:, 1:-1][rng.random((40, len(episodes) - 2)) < 0.4] = np.nan
    every = np.arange(1, 51)
    expected = [np.interp(every, episodes[row == row], row[row == row]).mean() for row in figures]
    assert _means(figures, episodes) == pytest.approx(expected, rel=1e-12)

    figures[0, 3] = np.inf
    figures[1, -1] = np.nan
    with np.errstate(all="ignore"):
        assert pl.Series(_means(figures, episodes)[:2]).equals(pl.Series([np.inf, np.nan]))
