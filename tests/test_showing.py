"""Pictures by the shape of the state, `play`, and notebooks."""

import sys
from pathlib import Path

import nbformat
import pytest
from helpers import CONFIGS, cli, refusal, write
from nbclient import NotebookClient
from PIL import Image

import mcrun

FILM = """
import gymnasium
import numpy as np

class Film(gymnasium.Env):
    metadata = {"render_modes": ["ansi", "rgb_array"]}
    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(1)

    def reset(self, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += 1
        return self.place, 1, self.place == 3, False, {}

    def render(self):
        if self.render_mode == "ansi":
            return f"at {self.place} \\x1b]0;title\\x07"
        return np.full((8, 8, 3), 60 * self.place, np.uint8)
"""


def test_one_column_of_numbers_gives_a_line_in_their_order():
    rows = "".join(f"{n},go,,1,{n}\n" for n in (10, 9, 100, 2.5))
    result = mcrun.solve(env=write("m.csv", "state,action,next_state,probability,reward\n" + rows))
    [line] = result.plot("values").axes[0].lines
    assert line.get_xdata().tolist() == line.get_ydata().tolist() == [2.5, 9, 10, 100]


def test_panels_above_a_legend_keep_their_titles():
    states = [(x, y, kind) for x in range(12) for y in range(9) for kind in "abc"]
    model = mcrun.model(outcomes=lambda s, a: [(1, None, 0)], actions=["go", "no"], start=states)
    figure = mcrun.solve(env=model).plot("policy")
    figure.savefig("policy.png", dpi=figure.dpi)
    assert max(axes.title.get_window_extent().y1 for axes in figure.axes) <= figure.bbox.y1


def test_two_columns_give_a_heat_map_and_a_small_third_gives_panels():
    states = [(x, y, kind) for x in (0, 5, 20) for y in (1, 2, 3, 4) for kind in "ab"]
    model = mcrun.model(
        outcomes=lambda s, a: [(1, None, s[0] + s[1])], actions=["go"], start=states
    )
    panels = [axes for axes in mcrun.solve(env=model).plot("values").axes if axes.images]
    assert [axes.get_title() for axes in panels] == [f"value, state_2 = {k}" for k in "ab"]
    assert panels[0].images[0].get_array().tolist() == [
        [x + y for x in (0, 5, 20)] for y in (1, 2, 3, 4)
    ]


def test_a_legend_fits_below_a_narrow_map():
    def outcomes(state, action):
        column, row = state
        yield 1, (min(column + 1, 2), row + 1) if row < 11 else None, action.startswith("run")

    actions = ["run it as it is", "stop and service it"]
    starts = [(column, 0) for column in range(3)]
    model = mcrun.model(outcomes=outcomes, actions=actions, start=starts)
    figure = mcrun.control(env=model, episodes=20).plot("policy")
    figure.draw_without_rendering()
    [legend] = figure.legends
    assert legend.get_window_extent().x0 >= 0
    assert legend.get_window_extent().x1 <= figure.bbox.x1


@pytest.mark.slow
def test_what_is_left_out_is_said_and_every_line_has_its_legend():
    result = mcrun.predict(env="gym:Blackjack-v1", episodes=300, runs=3, out="out")
    assert "Left out" in result.report().read_text("utf-8")
    legend = result.plot("start-value").axes[0].get_legend()
    assert [text.get_text()[:4] for text in legend.get_texts()] == ["each", "mean", "exac"]
    assert [result.plot("rmse", linear).axes[0].get_xscale() for linear in (False, True)] == [
        "log",
        "linear",
    ]
    assert "Did you mean 'surface'" in refusal(result.plot, "surfase")


@pytest.mark.slow
def test_the_terminal_draws_by_shape_too():
    assert "number 38 to 100: hire" in cli("solve", CONFIGS / "examples/secretary.yaml").stdout
    assert "Rows: player. Columns: dealer." in cli("solve", CONFIGS / "examples/easy21.yaml").stdout
    random = cli("solve", "--env", "infinite-variance", "--policy", "uniform").stdout
    assert "at random: left 50%, right 50%" in random
    assert "mean of the seeds" in cli("predict", "--runs", 2, "--episodes", 100).stdout


def test_play_on_a_map():
    shown = cli(
        "play",
        "--env",
        "{name: gridworld, map: [S.., '##G']}",
        "--policy",
        "optimal",
        "--plot",
        "--out",
        "out",
    ).stdout
    assert "Episode 3: 3 steps, paying -3\n→ → ↓\n# # G\n" in shown
    assert Image.open("out/animation.gif").n_frames == 9


def test_play_through_a_simulators_rendering():
    shown = cli(
        "play", "--env", write("film.py", FILM) + ":Film", "--episodes", 1, "--plot", "--out", "out"
    ).stdout
    assert all(f"at {place}" in shown for place in range(4))
    assert "\x1b" not in shown
    assert Image.open("out/animation.gif").n_frames == 4


def test_play_as_a_table_stops_an_endless_episode():
    result = mcrun.play(CONFIGS / "examples/inventory.yaml", max_steps=5)
    assert result.episodes["step"].to_list() == [0, 1, 2, 3, 4] * 3


@pytest.mark.slow
def test_a_page_for_a_result_with_no_folder_never_replaces_a_users_file():
    result = mcrun.solve()
    assert result.report() == result.report() == Path("report.html").absolute()
    assert "is kept" in refusal(result.report, write("mine.html", "mine"))


@pytest.mark.slow
def test_a_notebook_goes_from_arrays_to_a_plot_with_no_file_written(monkeypatch):
    cells = [
        "import numpy as np, mcrun\nP = np.array([[[0.5, 0.5]], [[0.0, 1.0]]])\n"
        "result = mcrun.predict(env=mcrun.model(P, [[1], [0]], terminal=[1]), episodes=1000)\n"
        "result",
        "result.plot('rmse')",
        "print('curve' in dir(result))",
        "import time\ndef slow(episode, V): time.sleep(0.1)\n"
        "from IPython.display import DisplayHandle\nseen, update = [], DisplayHandle.update\n"
        "DisplayHandle.update = lambda h, data, **k: (seen.append(data), update(h, data, **k))\n"
        "mcrun.predict(env='random-walk', algo=slow, episodes=30)\nprint('<progress' in str(seen))",
    ]
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=300).execute()
    summary, picture, completes, bar = (cell.outputs[-1] for cell in notebook.cells)
    assert all(part in summary.data["text/html"] for part in ("start value", "data:image/png"))
    assert "image/png" in picture.data
    assert completes.text == bar.text == "True\n"
    assert not list(Path().iterdir())
