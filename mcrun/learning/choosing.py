"""Acting by a function that gives each of a state's actions a probability."""

from typing import Any

import numpy as np

from mcrun.episodes.acting import pairs_of
from mcrun.episodes.rng import random_bits, uniform
from mcrun.episodes.steps import NONE
from mcrun.errors import InputError, shown
from mcrun.jit import inline
from mcrun.learning.tables import Tables

VALUES, VISITS, PROBABILITIES = range(3)  # the rows of `tables.choice`
TOLERANCE = 1e-6  # of their sum
OFFERED = {
    "q": f"_tables.choice[{VALUES}, : _tables.now.choices]",
    "visits": f"_tables.choice[{VISITS}, : _tables.now.choices]",
    "n": "_tables.now.episodes + 1",
    "state": "_tables.now.choosing_in",
}
RESULT = "keep_probabilities(_tables, {})"


@inline
def by_function(tables: Tables, state: int) -> tuple[int, float]:
    """The pair, and its probability. The function sees only the actions that are allowed."""
    now, policy, choice, place = tables.now, tables.behavior, tables.choice, 0
    for pair in pairs_of(policy, state):
        if policy.allowed[pair]:
            Q = tables.pairs[pair].Q
            choice[VALUES, place] = Q if abs(Q) < np.inf else 0.0  # otherwise it is unknown
            choice[VISITS, place] = tables.pairs[pair].taken
            place += 1
    now.choices, now.choosing_in = place, state
    tables.explore.call(now)
    chosen, probability, u, place = NONE, 1.0, uniform(random_bits(tables.rng)), 0
    for pair in pairs_of(policy, state):
        if policy.allowed[pair]:
            if u >= 0 and choice[PROBABILITIES, place] > 0:
                chosen, probability = pair, choice[PROBABILITIES, place]
                u -= probability
            place += 1
    return chosen, probability


@inline
def keep_probabilities(tables: Tables, given: Any) -> None:
    total = 0.0
    for place in range(min(len(given), tables.now.choices)):
        tables.choice[PROBABILITIES, place] = probability = float(given[place])
        total += probability if probability >= 0 else np.nan
    if len(given) != tables.now.choices or not abs(total - 1) <= TOLERANCE:
        raise ValueError


def keep_or_explain(tables: Tables, given: Any) -> None:
    """In plain Python, which a failing call always comes to."""
    try:
        keep_probabilities(tables, given if isinstance(given, list | tuple | np.ndarray) else ())
    except (TypeError, ValueError):
        q = tables.choice[VALUES, : tables.now.choices].tolist()
        answer = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
        raise InputError(
            f"explore: for q = {shown(q)} it returned {shown(answer)}. It must return a "
            f"probability for each of these {len(q)} actions, with a sum of 1."
        ) from None
