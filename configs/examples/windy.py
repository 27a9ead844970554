"""The windy gridworld: Sutton and Barto's Example 6.5. The wind blows upward, by column."""

from collections import namedtuple

import mcrun

Cell = namedtuple("Cell", "row col")
WIND = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
ROWS, START, GOAL = 7, Cell(3, 0), Cell(3, 7)


def outcomes(cell, move):
    down, right = MOVES[move]
    row = min(max(cell.row + down - WIND[cell.col], 0), ROWS - 1)
    col = min(max(cell.col + right, 0), len(WIND) - 1)
    yield 1, Cell(row, col), -1


def windy():
    return mcrun.model(outcomes=outcomes, actions=list(MOVES), start=START, terminal=[GOAL])
