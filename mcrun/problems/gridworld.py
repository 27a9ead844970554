"""In a gridworld, the agent moves up, right, down or left on a map that is drawn as text."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from mcrun.arrays import Bools
from mcrun.errors import InputError
from mcrun.mdp.model import Outcome, State, tabulate
from mcrun.mdp.space import check_size
from mcrun.problems.maps import Cell, Drawing, cells_of, grid_of
from mcrun.problems.problem import Problem

LEGEND = {".": "floor", "#": "wall", "S": "start", "G": "goal", "P": "pit", "C": "cliff"}
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
ARROWS = {"up": "↑", "right": "→", "down": "↓", "left": "←"}
MAX_FALLS = 20_000_000  # cells at a cliff's edge × starts


def build(
    map: Drawing,
    slip: float,
    step_reward: float,
    pit_reward: float,
    cliff_reward: float,
    goal_reward: float | None = None,
) -> Problem:
    """Returns the problem of a map. With the probability `slip`, a move goes to one side."""
    rows = map.rows(LEGEND)
    states, starts = _floor_and_starts(rows, map.name)
    cells = {cell: symbol for cell, symbol in cells_of(rows).items() if symbol != "#"}
    endings = {"G": step_reward if goal_reward is None else goal_reward, "P": pit_reward}

    def outcomes(state: State, action: str) -> Iterator[Outcome]:
        down, right = MOVES[action]
        sideways = [(slip / 2, right, down), (slip / 2, -right, -down)] if slip else []
        for chance, rows_down, columns_right in [(1 - slip, down, right), *sideways]:
            cell = (state[0] + rows_down, state[1] + columns_right)
            if cell not in cells:
                yield chance, state, step_reward
            elif cells[cell] in endings:
                yield chance, None, endings[cells[cell]]
            elif cells[cell] == "C":
                yield from ((chance / len(starts), start, cliff_reward) for start in starts)
            else:
                yield chance, cell, step_reward

    opening = [(1 / len(starts), start, 0) for start in starts]
    model = tabulate(("row", "col"), states, list(MOVES), outcomes, opening)
    always = {
        action: (model.space.pair_action == index).astype(np.float64)
        for index, action in enumerate(MOVES)
    }
    layout = {"x": "col", "y": "row", "symbols": ARROWS, "map": rows, "legend": LEGEND}
    return Problem(model.space, model, policies=always, layout=layout)


def _floor_and_starts(rows: list[str], name: str) -> tuple[list[Cell], list[Cell]]:
    """Returns the cells that are states, and those in which an episode may begin.

    Floor that walls seal off from every start is only scenery.
    """
    grid = grid_of(rows)
    floor = (grid == ".") | (grid == "S")
    starts = grid == "S" if "S" in grid else floor
    if not starts.any():
        raise InputError(f"{name} has no cell to stand on. Add an S.")
    room = ndimage.label(grid != "#")[0]
    floor = floor & np.isin(room, room[starts])
    check_size(int(floor.sum()) * len(MOVES))
    falls = int((floor & ndimage.binary_dilation(grid == "C")).sum()) * int(starts.sum())
    if falls > MAX_FALLS:
        raise InputError(
            f"{name} has {falls:,} ways from a cliff's edge to a start, and the limit is "
            f"{MAX_FALLS:,}. Mark fewer starts, with S."
        )
    return _listed(floor), _listed(starts)


def _listed(marked: Bools) -> list[Cell]:
    return [(row, col) for row, col in np.argwhere(marked).tolist()]
