"""Sparse linear systems, solved within a budget.

Elimination is quick where states lie along a line or a grid, and hopeless where all are a few
steps apart. Iteration is the other way round. So the cost of elimination is estimated first.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse

from mcrun.arrays import Floats
from mcrun.errors import McrunError

ITERATIONS = 100  # between checks of the answer
TRIES = 3  # such rounds before elimination is preferred, if it is feasible
MAX_ROUNDS = 1000
MAX_ELIMINATION = 2e10  # beyond it the factors may not fit in memory
RESIDUAL = 1e-14


class TooCostly(McrunError):
    """The exact answer would take more work than is allowed."""


@dataclass
class Budget:
    """Work in multiplications, not seconds, so that every machine reaches the same result."""

    limit: float = math.inf
    spent: float = 0.0

    def spend(self, work: float) -> None:
        self.spent += work
        if self.spent > self.limit:
            raise TooCostly("solving this model exactly would cost far more than the run.")


def smallest_size(numbers: Floats) -> float:
    """Of those that aren't 0. A typical size would grow with penalties that no policy incurs."""
    return float(np.abs(numbers[numbers != 0]).min()) if numbers.any() else 0.0


def solve_linear(matrix: Any, right: Floats, floor: float, budget: Budget) -> Floats:
    """The x with `matrix` @ x = `right`, where `matrix` is the identity less transitions.

    An x below `floor` need only be as precise as one of that size.
    """
    if not right.any():
        return np.zeros(len(right))
    elimination = _elimination_cost(matrix)
    round_cost = ITERATIONS * (2 * matrix.nnz + 12 * len(right) + 30_000)
    affordable = elimination <= min(MAX_ELIMINATION, budget.limit - budget.spent)
    rounds = min(TRIES, int(elimination / round_cost / TRIES)) if affordable else MAX_ROUNDS
    answer: Floats = np.zeros(len(right))
    residual, sizes = right, abs(matrix)
    for _ in range(rounds):
        steps: list[None] = []
        size = np.abs(residual).max()
        with np.errstate(all="ignore"):
            correction, _ = sparse.bicgstab(
                matrix,
                residual / size,
                rtol=max(RESIDUAL * floor / size / 10, 1e-15),
                maxiter=ITERATIONS,
                callback=lambda _, steps=steps: steps.append(None),
            )
        budget.spend(round_cost * (len(steps) + 1) / ITERATIONS)
        if not np.isfinite(correction).all():
            break
        answer = answer + size * correction
        # Each equation is judged by its own terms, so a huge value elsewhere can't blur it.
        residual = right - matrix @ answer
        residual[np.abs(residual) <= RESIDUAL * (sizes @ np.abs(answer) + floor)] = 0
        if not residual.any():
            return np.asarray(answer)
    if elimination > MAX_ELIMINATION:
        raise TooCostly("the exact solver's iterations don't settle on this model.")
    budget.spend(elimination)
    try:
        # The diagonal dominates, so pivoting would only add fill. Wider panels gain nothing on
        # such sparse factors, and their work space falls out of the cache.
        answer = sparse.splu(matrix.tocsc(), diag_pivot_thresh=0, panel_size=4).solve(right)
    except RuntimeError:
        raise TooCostly("episodes end too rarely for an exact answer in floats.") from None
    return answer


def _elimination_cost(matrix: Any) -> float:
    size = matrix.shape[0]
    if size <= 300:
        return float(size**3 / 10)
    links = (abs(matrix) + abs(matrix.T)).tocsr()
    # A few states that most others lead to, such as restarts, cost little when taken last.
    ordinary = np.diff(links.indptr) <= 10 * math.sqrt(size)
    hubs = size - ordinary.sum()
    if hubs == size:
        return float(size**3 / 10)
    links = links[ordinary][:, ordinary]
    order = csgraph.reverse_cuthill_mckee(links, symmetric_mode=True)
    banded = links[order][:, order].tocoo()
    reach = np.zeros(len(order), np.int64)
    np.maximum.at(reach, banded.row, banded.row - banded.col)
    # Against timings on grids, a tenth of the banded count is one multiplication of an iteration.
    return float((((reach + hubs) ** 2.0).sum() + hubs**3.0) / 10 + 100 * matrix.nnz)
