"""Each kind of figure draws the numbers of its tables. These tests read the plotted data."""

import numpy as np
import polars as pl
import pytest
from helpers import refusal
from matplotlib.figure import Figure
from scipy import stats

import mcrun
from mcrun.reports.curves import make_room_for_spikes

# From state k, `on` pays 1 and leads to k + 1, and `off` ends with 2.5. So `off` is best at last.
CHAIN = [[k, "on", k + 1 if k < 4 else None, 1, 1] for k in range(5)]
CHAIN += [[k, "off", None, 1, 2.5] for k in range(5)]
NAMED = [[f"s{s}", a, None if n is None else f"s{n}", p, r] for s, a, n, p, r in CHAIN]


def titled(figure, title):
    [axes] = [axes for axes in figure.axes if axes.get_title() == title]
    return axes


def labelled(axes, label):
    [artist] = [one for one in axes.get_children() if one.get_label() == label]
    return artist


def cells_of(axes):
    return axes.images[0].get_array().filled(np.nan)


def bars_of(axes, along):
    """The two ends of each interval bar. `along` is 0 for level bars, and 1 for upright ones."""
    return np.array([bar[:, along] for bar in axes.collections[0].get_segments() if len(bar)])


def band_of(axes, index=0):
    """The lower and the upper edge of a band, at each x."""
    x, y = axes.collections[index].get_paths()[0].vertices.T
    return np.array([(y[x == place].min(), y[x == place].max()) for place in np.unique(x)])


def lines_of(axes):
    """The lines with data, without those that only stand in a legend or mark the best."""
    return [line for line in axes.lines if len(line.get_xdata()) > 2]


def student(runs):
    """The 95% interval of each column's mean, by SciPy."""
    return np.transpose(stats.t.interval(0.95, len(runs) - 1, runs.mean(0), stats.sem(runs)))


def by_seed(curve, name):
    return curve[name].to_numpy().reshape(curve["seed"].n_unique(), -1)


def ends_of(table, low="ci_low", high="ci_high"):
    return table.select(low, high).drop_nulls().to_numpy()


def test_the_maps_show_the_estimate_the_exact_value_and_the_first_less_the_second():
    result = mcrun.predict(env="gridworld", episodes=200)
    figure = result.plot("values")
    rows, columns, value, exact = result.values["row", "col", "value", "exact"]
    for title, expected in {"estimate": value, "exact": exact, "error": value - exact}.items():
        drawn = cells_of(titled(figure, title))[rows.to_numpy(), columns.to_numpy()]
        assert drawn == pytest.approx(expected.to_numpy())


def test_the_policy_chart_has_each_cells_own_arrow():
    result = mcrun.solve(env={"name": "gridworld", "map": ["#.#", ".G.", "#.#"]})
    texts = result.plot("policy").axes[0].texts
    arrows = {text.get_position(): text.get_text() for text in texts if text.get_text() != "G"}
    assert arrows == {(1, 0): "↓", (0, 1): "→", (2, 1): "←", (1, 2): "↑"}


def test_the_policy_chart_colours_each_action_and_outlines_the_wrong_ones():
    result = mcrun.control(episodes=20_000)
    chosen = result.policy.filter(pl.col("probability") == 1, usable_ace=0)
    [axes] = [axes for axes in result.plot("policy").axes if "no usable" in axes.get_title()]
    left, _, bottom, _ = axes.images[0].get_extent()
    colours = {"hit": set(), "stick": set()}
    for player, dealer, action in chosen["player", "dealer", "action"].rows():
        colours[action].add(cells_of(axes)[int(player - bottom), int(dealer - left)])
    assert sorted(map(sorted, colours.values())) == [[0], [1]]

    wrong = chosen.join(result.optimal, result.optimal.columns, "anti")["dealer", "player"].rows()
    outlined = {tuple(np.round(patch.get_center())) for patch in axes.patches}
    assert wrong
    assert set(wrong) <= outlined
    assert not outlined & (set(chosen["dealer", "player"].rows()) - set(wrong))


def test_the_surface_has_the_values_as_its_heights(monkeypatch):
    from mpl_toolkits.mplot3d import Axes3D

    drawn = []
    monkeypatch.setattr(Axes3D, "plot_wireframe", lambda _, *grid, **style: drawn.append(grid))
    result = mcrun.solve(policy="stick-20")
    result.plot("surface")
    for (dealer, player, heights), ace in zip(drawn, (1, 0), strict=True):
        table = result.values.filter(pl.col("player") >= 12, usable_ace=ace)
        points = zip(player.flat, dealer.flat, heights.flat, strict=True)
        assert set(points) == set(table["player", "dealer", "value"].rows())


def test_a_trajectory_follows_its_rows():
    result = mcrun.solve(env="racetrack")
    paths = result.trajectories.partition_by("path")
    for line, path in zip(result.plot("trajectories").axes[0].lines, paths, strict=True):
        assert np.round(line.get_xydata()).tolist() == path["col", "row"].to_numpy().tolist()


def test_a_line_of_values_with_its_bars():
    result = mcrun.predict(env="random-walk", episodes=500)
    axes = result.plot("values").axes[0]
    assert labelled(axes, "estimate").get_ydata() == pytest.approx(result.values["value"].to_list())
    assert labelled(axes, "exact").get_ydata() == pytest.approx(np.arange(1, 6) / 6)
    assert bars_of(axes, along=1) == pytest.approx(ends_of(result.values))


@pytest.mark.parametrize(("rows", "state_axis"), [(CHAIN, 0), (NAMED, 1)], ids=["line", "named"])
def test_each_states_action_is_where_the_tick_says(rows, state_axis):
    axes = mcrun.solve(env={"transitions": rows}).plot("policy").axes[0]
    ticks = (axes.yaxis, axes.xaxis)[state_axis].get_ticklabels()
    points = np.array(labelled(axes, "chosen").get_offsets(), int)
    points = points[np.argsort(points[:, state_axis])]
    actions = [ticks[place].get_text() for place in points[:, 1 - state_axis]]
    assert actions == ["on", "on", "on", "on", "off"]


def test_named_states_with_their_bars():
    result = mcrun.predict(env={"transitions": NAMED}, episodes=2000)
    axes = result.plot("values").axes[0]
    table = result.values
    assert [tick.get_text() for tick in axes.get_yticklabels()] == table["state"].to_list()
    assert labelled(axes, "estimate").get_xdata() == pytest.approx(table["value"].to_list())
    assert labelled(axes, "exact").get_xdata() == pytest.approx(table["exact"].to_list())
    assert bars_of(axes, along=0) == pytest.approx(ends_of(table))


def many_names():
    """Each of 50 states is a start, in which `a` pays its number half the time, and `b` pays 10."""
    rows = [[f"s{k}", "a", None, 0.5, reward] for k in range(50) for reward in (0, k + 0.5)]
    rows += [[f"s{k}", "b", None, 1, 10] for k in range(50)]
    return {"env": {"transitions": rows}, "start": [f"s{k}" for k in range(50)]}


def test_many_states_are_drawn_against_their_exact_values():
    result = mcrun.predict(**many_names(), episodes=10_000)
    estimates, errors = result.plot("values").axes
    table = result.values.with_columns(error=pl.col("value") - pl.col("exact"))
    assert estimates.lines[0].get_xydata() == pytest.approx(table["exact", "value"].to_numpy())
    assert errors.lines[0].get_xydata() == pytest.approx(table["exact", "error"].to_numpy())
    assert bars_of(estimates, along=1) == pytest.approx(ends_of(table))


def test_many_states_are_counted_by_their_action():
    axes = mcrun.solve(**many_names()).plot("policy").axes[0]
    actions = [tick.get_text() for tick in axes.get_yticklabels()]
    counts = [bar.get_width() for bar in axes.containers[0]]
    assert dict(zip(actions, counts, strict=True)) == {"a": 30, "b": 20}  # a is best from 20 on


CURVES = ["start_value", "rmse", "q_rmse", "regret", "mean_return", "mean_length"]
LEARNING = {"env": "gridworld", "gamma": 0.9, "episodes": 100, "checkpoints": [60, 80], "jobs": 1}


def test_a_few_runs_each_have_their_curve():
    result = mcrun.control(**LEARNING, runs=3)
    for name in CURVES:
        runs = by_seed(result.curve, name)
        lines = lines_of(result.plot(name).axes[0])
        drawn = np.array([line.get_ydata() for line in lines])
        assert drawn == pytest.approx(np.vstack([runs, runs.mean(axis=0)])), name
        assert lines[0].get_xdata().tolist() == [60, 80, 100]


def test_many_runs_give_a_mean_with_students_band():
    result = mcrun.control(**LEARNING, runs=12)
    runs = by_seed(result.curve, "mean_return")
    axes = result.plot("mean_return").axes[0]
    assert labelled(axes, "mean").get_ydata() == pytest.approx(runs.mean(axis=0))
    assert band_of(axes) == pytest.approx(student(runs))


def test_lengths_are_drawn_only_where_they_change():
    assert "no such picture" in refusal(mcrun.predict(episodes=100).plot, "mean_length")
    bandit = {"transitions": [["s", "a", None, 1, 1], ["s", "b", None, 1, 0]]}
    assert "no such picture" in refusal(mcrun.control(env=bandit, episodes=50).plot, "mean_length")


def within_frame(axes):
    low, high = axes.get_ylim()
    return all(low <= y <= high for line in lines_of(axes) for y in line.get_ydata())


@pytest.mark.parametrize("env", ["gridworld", "gym:CliffWalking-v1"])
def test_no_part_of_the_learning_is_cropped(env):
    keys = {"env": env, "algo": "q-learning", "episodes": 3000, "jobs": 1}
    one = mcrun.control(**keys)
    swept = mcrun.sweep(**keys, command="control", runs=2, sweep={"epsilon": [0.01, 0.02]})
    assert within_frame(one.plot("start_value").axes[0])
    assert within_frame(one.plot("mean_return").axes[0])
    assert within_frame(swept.plot("mean_return").axes[0])


WALKS = {"env": "random-walk", "episodes": 40, "checkpoints": [20, 30], "jobs": 1}


def test_a_sweeps_curves_and_ranking():
    result = mcrun.sweep(**WALKS, runs=8, sweep={"algo": ["first-visit", "td0"]})
    for name in ("mse", "bias", "rmse"):
        drawn = [line.get_ydata() for line in lines_of(result.plot(name).axes[0])]
        assert np.concatenate(drawn) == pytest.approx(result.curves[name].to_list())
    first = mcrun.load(result.folder / result.sweep["folder"][0])
    errors = by_seed(first.curve, "start_value") - 0.5
    assert band_of(result.plot("bias").axes[0]) == pytest.approx(student(errors))

    means, gaps = result.plot("ranking").axes
    table = result.ranking
    assert labelled(means, "estimate").get_xdata() == pytest.approx(table["mean"].to_list())
    assert labelled(gaps, "estimate").get_xdata() == pytest.approx(table["difference"].to_list())
    assert bars_of(means, along=0) == pytest.approx(ends_of(table))
    assert bars_of(gaps, 0) == pytest.approx(ends_of(table, "difference_low", "difference_high"))
    assert [tick.get_text() for tick in gaps.get_yticklabels()] == table["verdict"].to_list()


def test_a_study_has_students_band_and_stars_the_best():
    steps = [0.02, 0.05, 0.5]
    result = mcrun.sweep(**WALKS, algo="td0", runs=8, rank_by="rmse", sweep={"step_size": steps})
    runs = result.sweep["rmse"].to_numpy().reshape(3, 8).T
    axes = result.plot("study").axes[0]
    assert band_of(axes) == pytest.approx(student(runs))
    [star] = [line for line in axes.lines if line.get_marker() == "*"]
    assert star.get_xdata().tolist() == [steps[runs.mean(axis=0).argmin()]]


def test_one_seed_has_no_bias_and_no_verdict():
    result = mcrun.sweep(**WALKS, sweep={"algo": ["first-visit", "td0"]})
    assert "no such picture" in refusal(result.plot, "bias")
    assert result.curves["bias"].count() == result.ranking["bias"].count() == 0
    assert result.ranking["verdict"].to_list() == [None, None]
    assert result.plot("mse").axes[0].get_ylabel() == "squared error of the start value"
    assert "needs more `runs`" in result._repr_html_()


def test_different_problems_are_not_ranked_against_each_other():
    keys = {"command": "solve", "env": "gridworld", "jobs": 1}
    slips = {"env.slip": [0, 0.3]}
    alone = mcrun.sweep(**keys, sweep=slips)
    assert alone.ranking["verdict"].count() == alone.ranking["difference"].count() == 0
    assert len(alone.plot("ranking").axes) == 1

    asked = mcrun.sweep(**keys, sweep=slips, rank_by="start_value")
    assert asked.ranking["verdict"].to_list() == ["best", "worse"]
    both = mcrun.sweep(**keys, sweep=slips | {"policy": ["uniform", "optimal"]})
    assert both.ranking["verdict"].to_list() == ["worse", "best", "worse", "best"]


def stick(state, lowest=17, softly=0):
    return "stick" if state.player >= lowest + softly * state.usable_ace else "hit"


def test_the_figures_of_compare():
    result = mcrun.compare(policy=stick, sweep={"policy.lowest": [14, 17, 20]}, episodes=2000)
    table = result.estimates
    axes = result.plot("grid").axes[0]
    assert axes.lines[0].get_xdata().tolist() == [14, 17, 20]
    assert axes.lines[0].get_ydata() == pytest.approx(table["value"].to_list())
    assert band_of(axes) == pytest.approx(ends_of(table))

    ranked = table.sort("value", descending=True)
    values, gaps = result.plot("comparisons").axes
    assert bars_of(values, along=0) == pytest.approx(ends_of(ranked))
    worse = result.comparisons.sort("difference", descending=True)
    assert bars_of(gaps, along=0) == pytest.approx(ends_of(worse))

    spread = result.plot("returns").axes[0]
    medians = ranked.join(result.quantiles.filter(level=0.5), "policy", maintain_order="left")
    assert labelled(spread, "mean").get_xdata() == pytest.approx(ranked["value"].to_list())
    assert labelled(spread, "median").get_xdata() == pytest.approx(medians["value_right"].to_list())


def test_two_parameters_give_a_heat_map():
    grid = {"policy.lowest": [14, 17, 20], "policy.softly": [0, 1]}
    result = mcrun.compare(policy=stick, sweep=grid, episodes=500)
    expected = result.estimates["value"].to_numpy().reshape(3, 2).T
    assert cells_of(result.plot("grid").axes[0]) == pytest.approx(expected)


def test_the_figures_of_a_log():
    sampled = mcrun.sample(policy="uniform", episodes=3000)
    returns = sampled.episodes.group_by("episode").agg(pl.col("reward").sum())["reward"]
    bars = sampled.plot().axes[0].containers[0]
    drawn = {round(bar.get_center()[0]): bar.get_height() for bar in bars}
    assert drawn == dict(returns.value_counts().rows())

    result = mcrun.evaluate(sampled.episodes, env="blackjack", policy="stick-17")
    assert bars_of(result.plot("estimates").axes[0], 0) == pytest.approx(ends_of(result.estimates))
    paired = result.plot("comparisons").axes[0]
    differences = result.comparisons["difference"].to_list()
    assert labelled(paired, "estimate").get_xdata() == pytest.approx(differences)
    assert bars_of(paired, along=0) == pytest.approx(ends_of(result.comparisons))


def test_a_linear_axis_leaves_out_only_the_spike():
    axes = Figure().subplots()
    curve = np.array([[-2000.0, -100, -30, -30, -30, -30]])
    axes.plot(curve[0])
    assert "outside the frame" in make_room_for_spikes(axes, curve, linear=True)
    low, high = axes.get_ylim()
    assert -2000 < low < -100 and -30 < high < 0
