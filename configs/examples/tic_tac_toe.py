"""Tic-tac-toe against a player who moves at random. We begin. A win pays 1, and a loss -1."""

import mcrun

EMPTY, OURS, THEIRS = 0, 1, 2
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def free(board):
    return [cell for cell in range(9) if board[cell] == EMPTY]


def marked(board, cell, mark):
    cells = list(board)
    cells[cell] = mark
    return tuple(cells)


def has_line(board, mark):
    for a, b, c in LINES:  # noqa: SIM110
        if board[a] == board[b] == board[c] == mark:
            return True
    return False


def step(board, cell, rng):
    board = marked(board, cell, OURS)
    if has_line(board, OURS):
        return board, 1, True
    if EMPTY not in board:
        return board, 0, True
    board = marked(board, rng.choice(free(board)), THEIRS)
    lost = has_line(board, THEIRS)
    return board, -1 if lost else 0, lost


game = mcrun.simulator(step=step, start=(EMPTY,) * 9, actions=free)
