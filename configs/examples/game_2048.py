"""The game 2048, which has far too many states for any table.

The board is four rows. A row is one number, with four bits for each cell: 0 is an empty cell, and k
is the tile 2^k. So tables can say what becomes of any row, which makes a move quick.
"""

import numpy as np

import mcrun

LEFT, RIGHT, UP, DOWN = range(4)
SHIFTS = (0, 4, 8, 12)  # of a row's cells


def slid(cells):
    """Returns the cells after a move toward the first, and the points of the tiles that merge."""
    tiles = [cell for cell in cells if cell]
    merged = []
    points = 0
    while tiles:
        tile = tiles.pop(0)
        if tiles and tiles[0] == tile < 15:
            tile = tiles.pop(0) + 1
            points += 2**tile
        merged.append(tile)
    return merged + [0] * (4 - len(merged)), points


def row_of(cells):
    return sum(cell << shift for cell, shift in zip(cells, SHIFTS, strict=True))


ALL_ROWS = [[row >> shift & 15 for shift in SHIFTS] for row in range(2**16)]
TO_LEFT = np.array([row_of(slid(cells)[0]) for cells in ALL_ROWS])
TO_RIGHT = np.array([row_of(slid(cells[::-1])[0][::-1]) for cells in ALL_ROWS])
POINTS = np.array([slid(cells)[1] for cells in ALL_ROWS])
EMPTY = np.array([cells.count(0) for cells in ALL_ROWS])


def column(board, shift):
    a, b, c, d = board
    top = (a >> shift & 15) | (b >> shift & 15) << 4
    return top | (c >> shift & 15) << 8 | (d >> shift & 15) << 12


def transposed(board):
    return column(board, 0), column(board, 4), column(board, 8), column(board, 12)


def moved(board, move):
    """Returns the board after a move, and the move's points."""
    a, b, c, d = transposed(board) if move >= UP else board
    if move in (LEFT, UP):
        after = TO_LEFT[a], TO_LEFT[b], TO_LEFT[c], TO_LEFT[d]
    else:
        after = TO_RIGHT[a], TO_RIGHT[b], TO_RIGHT[c], TO_RIGHT[d]
    points = POINTS[a] + POINTS[b] + POINTS[c] + POINTS[d]
    return transposed(after) if move >= UP else after, points


def empty_cells(board):
    a, b, c, d = board
    return EMPTY[a] + EMPTY[b] + EMPTY[c] + EMPTY[d]


def filled(row, skipped, tile):
    """Puts a tile into the row's empty cell that comes after so many others, if it has one."""
    if 0 <= skipped < EMPTY[row]:
        for shift in SHIFTS:
            if row >> shift & 15 == 0:
                if skipped == 0:
                    return row | tile << shift
                skipped -= 1
    return row


def with_new_tile(board, rng):
    a, b, c, d = board
    place = int(rng.random() * empty_cells(board))
    tile = 1 if rng.random() < 0.9 else 2
    return (
        filled(a, place, tile),
        filled(b, place - EMPTY[a], tile),
        filled(c, place - EMPTY[a] - EMPTY[b], tile),
        filled(d, place - EMPTY[a] - EMPTY[b] - EMPTY[c], tile),
    )


def is_over(board):
    return empty_cells(board) == 0 and moved(board, LEFT)[1] == moved(board, UP)[1] == 0


def start(rng):
    return with_new_tile(with_new_tile((0, 0, 0, 0), rng), rng)


def step(board, move, rng):
    """A move that changes nothing isn't allowed, so the next one in turn is made instead."""
    after, points = moved(board, move)
    while after == board:
        move = (move + 1) % 4
        after, points = moved(board, move)
    after = with_new_tile(after, rng)
    return after, points, is_over(after)


game = mcrun.simulator(step, start, [LEFT, RIGHT, UP, DOWN])
