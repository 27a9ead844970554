"""The racetrack: Sutton and Barto's Exercise 5.12.

A state is a cell and a velocity: `v_row` cells up the map and `v_col` cells to the right.
"""

from collections.abc import Iterator
from functools import cache, partial
from importlib.resources import files
from itertools import product
from typing import Any

from mcrun.arrays import Floats
from mcrun.envs.maps import Cell, Drawing, cells_of
from mcrun.envs.problem import Problem
from mcrun.errors import InputError
from mcrun.mdp.model import Outcome, State, tabulate
from mcrun.mdp.space import check_size

LEGEND = {".": "track", "#": "off the track", "S": "start", "F": "finish"}
ACTIONS = {f"r{up:+d}c{right:+d}": (up, right) for up, right in product((-1, 0, 1), repeat=2)}
TOP_SPEED = 4
COLUMNS = ("row", "col", "v_row", "v_col")


class Track:
    def __init__(self, rows: list[str]) -> None:
        self.cells = cells_of(rows)
        self.starts: list[State] = [
            (*at, 0, 0) for at, symbol in self.cells.items() if symbol == "S"
        ]

    def steer(self, state: State, action: str) -> State:
        """Speeds stay from 0 to 4. Off the start line, an action that would stop the car fails."""
        row, col, v_row, v_col = state
        up, right = ACTIONS[action]
        velocity = min(max(v_row + up, 0), TOP_SPEED), min(max(v_col + right, 0), TOP_SPEED)
        return (row, col, *velocity) if any(velocity) or self.cells[row, col] == "S" else state

    def move(self, state: State) -> tuple[Cell, str]:
        """Where one move stops, and the symbol there: the first F or # on its path stops it.

        The path has one cell for each step along the faster axis, the other rounded half up.
        """
        row, col, v_row, v_col = state
        cell, steps = (row, col), max(v_row, v_col)
        for k in range(1, steps + 1):
            up, right = ((2 * k * speed + steps) // (2 * steps) for speed in (v_row, v_col))
            cell = row - up, col + right
            if self.cells.get(cell, "#") in "F#":
                break
        return cell, self.cells.get(cell, "#")

    def results(self, state: State) -> list[State | None]:
        """The equally likely results of one move. None is the finish."""
        cell, symbol = self.move(state)
        return (
            [None] if symbol == "F" else [*self.starts] if symbol == "#" else [(*cell, *state[2:])]
        )


def build(track: Drawing | str, noise: float) -> Problem:
    if isinstance(track, str):
        text = files("mcrun.envs").joinpath(f"tracks/{track}.txt").read_text("utf-8")
        track = Drawing(track, text.splitlines())
    rows = track.rows(LEGEND)
    if not {"S", "F"} <= set("".join(rows)):
        raise InputError(f"{track.name} needs a start (S) and a finish (F). Add them.")
    course = Track(rows)
    results = cache(course.results)

    def outcomes(state: State, action: str) -> Iterator[Outcome]:
        for chance, steered in ((1 - noise, course.steer(state, action)), (noise, state)):
            for result in results(steered):
                yield chance / len(results(steered)), result, -1

    reached, frontier = set(course.starts), list(course.starts)
    while frontier:
        state = frontier.pop()
        new = {s for a in ACTIONS for s in results(course.steer(state, a)) if s} - reached
        reached |= new
        frontier += new
        check_size(len(reached) * len(ACTIONS))
    states = sorted(reached)
    opening = [(1 / len(course.starts), start, 0) for start in course.starts]
    model = tabulate(COLUMNS, states, list(ACTIONS), outcomes, opening)
    layout = {"x": "col", "y": "row", "map": rows, "legend": LEGEND}
    numbers = {state: number for number, state in enumerate(states)}
    return Problem(model.space, model, layout=layout, trajectories=partial(_drive, course, numbers))


def _drive(course: Track, numbers: dict[State, int], policy: Floats) -> list[dict[str, Any]]:
    """From each start, the likeliest actions without noise, until a finish, a crash or a stall."""
    likeliest, rows = policy.reshape(-1, len(ACTIONS)).argmax(axis=1), []
    for path, state in enumerate(course.starts):
        cells, outcome = [state[:2]], None
        while outcome is None:
            steered = course.steer(state, list(ACTIONS)[likeliest[numbers[state]]])
            cell, symbol = course.move(steered)
            outcome = {"F": "finish", "#": "crash"}.get(
                symbol, None if any(steered[2:]) else "stall"
            )
            cells.append(cell)
            state = (*cell, *steered[2:])
        rows += [
            {"path": path, "step": step, "row": row, "col": col, "outcome": outcome}
            for step, (row, col) in enumerate(cells)
        ]
    return rows
