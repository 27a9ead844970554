"""Moves on a text map."""

from collections.abc import Iterator

import numpy as np

from mcrun.envs.maps import Cell, Drawing, cells_of
from mcrun.envs.problem import Problem
from mcrun.errors import InputError
from mcrun.mdp.model import Outcome, State, tabulate

LEGEND = {".": "floor", "#": "wall", "S": "start", "G": "goal", "P": "pit", "C": "cliff"}
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
ARROWS = {"up": "↑", "right": "→", "down": "↓", "left": "←"}


def build(
    map: Drawing,
    slip: float,
    step_reward: float,
    pit_reward: float,
    cliff_reward: float,
    goal_reward: float | None = None,
) -> Problem:
    rows = map.rows(LEGEND)
    cells = {cell: symbol for cell, symbol in cells_of(rows).items() if symbol != "#"}
    floor = [cell for cell, symbol in cells.items() if symbol in ".S"]
    starts = [cell for cell in floor if cells[cell] == "S"] or floor
    if not starts:
        raise InputError(f"{map.name} has no cell to stand on. Add an S.")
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

    inside = _joined_to(starts, cells)
    states = [cell for cell in floor if cell in inside]
    opening = [(1 / len(starts), start, 0) for start in starts]
    model = tabulate(("row", "col"), states, list(MOVES), outcomes, opening)
    always = {
        action: (model.space.pair_action == index).astype(np.float64)
        for index, action in enumerate(MOVES)
    }
    layout = {"x": "col", "y": "row", "symbols": ARROWS, "map": rows, "legend": LEGEND}
    return Problem(model.space, model, policies=always, layout=layout)


def _joined_to(starts: list[Cell], cells: dict[Cell, str]) -> set[Cell]:
    """The cells that no wall seals off from the starts. A sealed pocket is only scenery."""
    found, frontier = set(starts), list(starts)
    while frontier:
        row, col = frontier.pop()
        for cell in ((row + down, col + right) for down, right in MOVES.values()):
            if cell in cells and cell not in found:
                found.add(cell)
                frontier.append(cell)
    return found
