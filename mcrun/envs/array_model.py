"""A user's model, from the arrays P and R."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mcrun.arrays import Floats, Ints, offsets_of, totals
from mcrun.envs.problem import Problem
from mcrun.errors import InputError, listed
from mcrun.files.inputs import Inputs, name_of
from mcrun.mdp.model import END, Start, from_rows
from mcrun.mdp.space import Space, check_size
from mcrun.parsers import MAX_REWARD, about

TOLERANCE = 1e-5  # of a sum of probabilities
MAX_UNPACKED_BYTES = 4_000_000_000


def read_arrays(path: Path, inputs: Inputs) -> Problem:
    with about(name_of(path)):
        try:
            content = io.BytesIO(inputs.read(path))
            if (
                sum(part.file_size for part in zipfile.ZipFile(content).infolist())
                > MAX_UNPACKED_BYTES
            ):
                raise InputError(f"its arrays pass the limit of {MAX_UNPACKED_BYTES // 10**9} GB.")
            content.seek(0)
            arrays = np.load(content)
            if not {"P", "R"} <= set(arrays):
                raise InputError(
                    f"it has {listed(arrays) or 'nothing'}. "
                    "Save it with np.savez(file, P=..., R=...)."
                )
            return array_model(
                arrays["P"], arrays["R"], arrays.get("start"), arrays.get("terminal", ())
            )
        except InputError:
            raise
        except (ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"it isn't an .npz file of numbers ({error}).") from None


def array_model(P: Any, R: Any, start: Any, terminal: Any) -> Problem:
    chances, states, actions = _by_pair("P", P)
    check_size(states * actions)
    ends = np.zeros(states, np.bool_)
    ends[_states("terminal", terminal, states)] = True
    rows = sparse.coo_array(chances)
    pair, following, chance = rows.row.astype(np.int64), rows.col, rows.data
    reward, barred = _rewards(R, states, actions, pair, following, chance)

    kept = ~barred & np.repeat(~ends, actions)
    sums = totals(pair, chance, states * actions)
    wrong = kept & ~((np.abs(sums - 1) <= TOLERANCE) & (totals(pair, chance < 0, len(kept)) == 0))
    if wrong.any():
        state, action = divmod(int(wrong.argmax()), actions)
        raise InputError(
            f"P[{state}, {action}] sums to {sums[wrong][0]:g}. It must hold probabilities that "
            "sum to 1. For an action that a state lacks, set R to -inf; for an ending, list the "
            "state in `terminal`."
        )
    if (stuck := ~ends & ~kept.reshape(states, actions).any(axis=1)).any() or ends.all():
        raise InputError(
            f"state {stuck.argmax()} has no action. Give it one, or list it in `terminal`."
        )
    used = kept[pair] & (chance > 0)
    if not (np.abs(reward[used]) <= MAX_REWARD).all():
        raise InputError(
            f"R holds NaN, or a number beyond ±{MAX_REWARD:g}. Only -inf has a meaning."
        )

    number, pairs = np.where(ends, END, np.cumsum(~ends) - 1), np.flatnonzero(kept)
    first_pair = offsets_of(number[pairs // actions], int((~ends).sum()))
    space = Space(
        {"state": np.flatnonzero(~ends)},
        tuple(map(str, range(actions))),
        first_pair,
        pairs % actions,
    )
    opening = _start(start, ends)
    begins = Start(opening[~ends], ((opening[ends].sum(), 0.0),) if opening[ends].any() else ())
    outcomes = (
        (np.cumsum(kept) - 1)[pair[used]],
        chance[used],
        number[following[used]],
        reward[used],
    )
    return Problem(space, from_rows(space, *outcomes, begins))


def _numbers(name: str, value: Any) -> Floats:
    try:
        return np.asarray(value.toarray() if sparse.issparse(value) else value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} isn't an array of numbers with rows of one length.") from None


def _is_sparse(value: Any) -> bool:
    several = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)
    return bool(
        sparse.issparse(value) or (several and len(value) and all(map(sparse.issparse, value)))
    )


def _by_pair(name: str, value: Any) -> tuple[Any, int, int]:
    """With a row for each state and action; and the numbers of states and of actions."""
    if _is_sparse(value) and not sparse.issparse(value):  # a matrix for each action
        states, actions = value[0].shape[0], len(value)
        if any(matrix.shape != (states, states) for matrix in value):
            raise InputError(
                f"{name}'s matrices, one for each action, must all be square and alike."
            )
        order = np.arange(states * actions).reshape(actions, states).T.ravel()
        return sparse.csr_array(sparse.vstack(list(value)), dtype=float)[order], states, actions
    array = value if sparse.issparse(value) else _numbers(name, value)
    shape = array.shape
    if len(shape) == 3 and shape[0] != shape[2] == shape[1]:
        raise InputError(
            f"{name} has the shape {shape}, with the action first. mcrun takes "
            f"{name}[state, action, next], so give {name}.transpose(1, 0, 2)."
        )
    fits = all(shape) and (
        shape[0] == shape[2] if len(shape) == 3 else len(shape) == 2 and not shape[0] % shape[1]
    )
    if not fits:
        raise InputError(f"{name} has the shape {shape}. It needs (states, actions, states).")
    matrix = sparse.csr_array(array.reshape((-1, shape[-1])), dtype=float)
    return matrix, shape[-1], matrix.shape[0] // shape[-1]


def _rewards(
    R: Any, states: int, actions: int, pair: Ints, following: Any, chance: Floats
) -> tuple[Floats, Any]:
    """For each outcome; and which pairs are unavailable."""
    shape = np.shape(R) if sparse.issparse(R) else None if _is_sparse(R) else _numbers("R", R).shape
    if shape in ((states,), (states, actions), (states * actions,)):
        by_pair = np.broadcast_to(_numbers("R", R).reshape(states, -1), (states, actions)).ravel()
        return by_pair[pair], by_pair == -np.inf
    if shape is None or len(shape) == 3 or shape == (states * actions, states):
        matrix, *size = _by_pair("R", R)
        if size == [states, actions]:
            reward = np.asarray(matrix[pair, following]).ravel()
            marked = np.asarray((matrix == -np.inf).sum(axis=1)).ravel() > 0
            possible = totals(pair, chance > 0, len(marked)) > 0
            return reward, (totals(pair, reward == -np.inf, len(marked)) > 0) | (marked & ~possible)
    raise InputError(
        f"R must have the shape {(states, actions)} or {(states, actions, states)}, as P does."
    )


def _states(name: str, value: Any, states: int) -> Any:
    array = np.atleast_1d(np.asarray(list(value) if isinstance(value, set | range) else value))
    if array.dtype == np.bool_ and array.shape == (states,):
        return array
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= states):
        raise InputError(f"`{name}` must give states by their numbers, from 0 to {states - 1}.")
    return array.astype(np.int64)


def _start(start: Any, ends: Any) -> Floats:
    if start is None:
        return np.asarray(~ends / (~ends).sum())
    if np.ndim(start) == 0:
        return np.bincount(_states("start", start, len(ends)), minlength=len(ends)).astype(float)
    chances = _numbers("start", start)
    if (
        chances.shape != ends.shape
        or (chances < 0).any()
        or not abs(chances.sum() - 1) <= TOLERANCE
    ):
        raise InputError(f"`start` must be a state, or {len(ends)} probabilities that sum to 1.")
    return np.asarray(chances / chances.sum())
