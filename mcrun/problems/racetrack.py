"""This is the racetrack of Sutton and Barto's Exercise 5.12.

A state is a cell and a velocity: `v_row` cells up the map and `v_col` cells to the right.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib.resources import files
from itertools import product
from typing import Any

import numpy as np

from mcrun.arrays import Floats
from mcrun.errors import InputError
from mcrun.mdp.model import Outcome, State, tabulate
from mcrun.mdp.space import check_size
from mcrun.problems.maps import Cell, Drawing, cells_of, grid_of
from mcrun.problems.problem import Problem

LEGEND = {".": "track", "#": "off the track", "S": "start", "F": "finish"}
ACTIONS = {f"r{up:+d}c{right:+d}": (up, right) for up, right in product((-1, 0, 1), repeat=2)}
TOP_SPEED = 4
COLUMNS = ("row", "col", "v_row", "v_col")


def accelerated(velocity: Sequence[int], action: str) -> tuple[int, int]:
    """Returns the velocity after an action. Each speed stays from 0 to `TOP_SPEED`."""
    (v_row, v_col) = velocity
    (up, right) = ACTIONS[action]
    return min(max(v_row + up, 0), TOP_SPEED), min(max(v_col + right, 0), TOP_SPEED)


def path(v_row: int, v_col: int) -> list[Cell]:
    """Returns the cells that one move passes, as offsets down and to the right.

    A move has one cell for each step along the faster axis, with the other rounded half up.
    """
    steps = max(v_row, v_col, 1)
    return [
        (-((2 * k * v_row + steps) // (2 * steps)), (2 * k * v_col + steps) // (2 * steps))
        for k in range(1, steps + 1)
    ]


class Track:
    """The rules of driving on one map."""

    def __init__(self, rows: list[str]) -> None:
        self.cells = cells_of(rows)
        self.starts: list[State] = [
            (*at, 0, 0) for at, symbol in self.cells.items() if symbol == "S"
        ]

    def steer(self, state: State, action: str) -> State:
        """Returns the state with its new velocity. Off the start line, the car can't stop."""
        row, col, *velocity = state
        wanted = accelerated(velocity, action)
        return (row, col, *wanted) if any(wanted) or self.cells[row, col] == "S" else state

    def move(self, state: State) -> tuple[Cell, str]:
        """Returns where a move stops, and the symbol there. Any F or # on its path stops it."""
        row, col, *velocity = state
        for down, right in path(*velocity):
            cell = row + down, col + right
            if self.cells.get(cell, "#") in "F#":
                break
        return cell, self.cells.get(cell, "#")

    def results(self, state: State) -> list[State | None]:
        """Returns the equally likely results of one move. None is the finish."""
        cell, symbol = self.move(state)
        if symbol == "F":
            return [None]
        if symbol == "#":  # after a crash, the car is put back on the start line
            return [*self.starts]
        return [(*cell, *state[2:])]


def build(track: Drawing | str, noise: float) -> Problem:
    """Returns the problem of a track. With the probability `noise`, an action has no effect."""
    if isinstance(track, str):
        text = files("mcrun.problems").joinpath(f"tracks/{track}.txt").read_text("utf-8")
        track = Drawing(track, text.splitlines())
    rows = track.rows(LEGEND)
    if not {"S", "F"} <= set("".join(rows)):
        raise InputError(f"{track.name} needs a start (S) and a finish (F). Add them.")
    states = _reachable(rows)
    course = Track(rows)
    results = cache(course.results)

    def outcomes(state: State, action: str) -> Iterator[Outcome]:
        for chance, steered in ((1 - noise, course.steer(state, action)), (noise, state)):
            for result in results(steered):
                yield chance / len(results(steered)), result, -1

    opening = [(1 / len(course.starts), start, 0) for start in course.starts]
    model = tabulate(COLUMNS, states, list(ACTIONS), outcomes, opening)
    layout = {"x": "col", "y": "row", "map": rows, "legend": LEGEND}
    numbers = {state: number for number, state in enumerate(states)}
    return Problem(model.space, model, layout=layout, trajectories=partial(_drive, course, numbers))


def _reachable(rows: list[str]) -> list[State]:
    """Returns the states that a car can come to.

    The search works on arrays, so that a track with too many states is refused at once.
    """
    grid = np.pad(grid_of(rows), TOP_SPEED, constant_values="#")
    velocities = list(product(range(TOP_SPEED + 1), repeat=2))
    steered = np.array([[velocities.index(accelerated(v, a)) for a in ACTIONS] for v in velocities])
    # Each path's offsets in the flat grid, with the last repeated to fill the row.
    filled = [(path(*v) + path(*v)[-1:] * TOP_SPEED)[:TOP_SPEED] for v in velocities]
    paths = np.array(filled) @ (grid.shape[1], 1)
    drivable = ((grid == ".") | (grid == "S")).ravel()

    reached = np.zeros(grid.size * len(velocities), np.bool_)
    new = np.flatnonzero(grid == "S") * len(velocities)
    count = 0
    while len(new):
        reached[new] = True
        count += len(new)
        check_size(count * len(ACTIONS))
        cell, velocity = np.divmod(new, len(velocities))
        moves = np.unique(cell[:, None] * len(velocities) + steered[velocity])
        cell, velocity = np.divmod(moves, len(velocities))
        passed = cell[:, None] + paths[velocity]
        # A car can stop only on the start line, and those states are in already.
        new = (passed[:, -1] * len(velocities) + velocity)[drivable[passed].all(1) & (velocity > 0)]
        new = new[~reached[new]]
    shape = *grid.shape, TOP_SPEED + 1, TOP_SPEED + 1
    found = np.transpose(np.unravel_index(np.flatnonzero(reached), shape))
    return list(map(tuple, (found - (TOP_SPEED, TOP_SPEED, 0, 0)).tolist()))


def _drive(course: Track, numbers: dict[State, int], policy: Floats) -> list[dict[str, Any]]:
    """Returns a row for each step of the path that a policy takes from each start.

    The car takes the likeliest actions without noise, until a finish, a crash or a stall.
    """
    likeliest = policy.reshape(-1, len(ACTIONS)).argmax(axis=1)
    rows = []
    for path, state in enumerate(course.starts):
        cells = [state[:2]]
        outcome = None
        while outcome is None:
            steered = course.steer(state, list(ACTIONS)[likeliest[numbers[state]]])
            cell, symbol = course.move(steered)
            if symbol == "F":
                outcome = "finish"
            elif symbol == "#":
                outcome = "crash"
            elif not any(steered[2:]):
                outcome = "stall"
            cells.append(cell)
            state = (*cell, *steered[2:])
        rows += [
            {"path": path, "step": step, "row": row, "col": col, "outcome": outcome}
            for step, (row, col) in enumerate(cells)
        ]
    return rows
