"""This module makes a user's model from the arrays P and R, of probabilities and rewards."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mcrun.arrays import Bools, Floats, Ints, offsets_of, totals
from mcrun.errors import InputError, listed
from mcrun.files.inputs import Inputs, name_of
from mcrun.mdp.model import END, Start, from_rows
from mcrun.mdp.space import Space, check_size
from mcrun.parsers import MAX_REWARD, about, one_of
from mcrun.problems.problem import Problem

TOLERANCE = 1e-5  # of a sum of probabilities
STATE_FIRST = "state-first"  # P[state, action, next]
ACTION_FIRST = "action-first"  # P[action, state, next]
LAYOUTS = (STATE_FIRST, ACTION_FIRST)
MAX_UNPACKED_BYTES = 4_000_000_000


def read_arrays(path: Path, inputs: Inputs) -> Problem:
    """Returns the problem in an .npz file, which holds the arguments of `array_model`."""
    with about(name_of(path)):
        try:
            content = io.BytesIO(inputs.read(path))
            unpacked = sum(part.file_size for part in zipfile.ZipFile(content).infolist())
            if unpacked > MAX_UNPACKED_BYTES:
                raise InputError(f"its arrays pass the limit of {MAX_UNPACKED_BYTES // 10**9} GB.")
            content.seek(0)
            arrays = np.load(content)
            if not {"P", "R"} <= set(arrays):
                raise InputError(
                    f"it has {listed(arrays) or 'nothing'}. "
                    "Save it with np.savez(file, P=..., R=...)."
                )
            return array_model(
                *(arrays.get(name) for name in ("P", "R", "start", "terminal", "layout"))
            )
        except InputError:
            raise
        except (ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"it isn't an .npz file of numbers ({error}).") from None


def array_model(P: Any, R: Any, start: Any, terminal: Any, layout: Any) -> Problem:
    """Returns the problem that the arrays describe, after checking them.

    A reward of -inf marks an action that a state lacks. States in `terminal` get no number in the
    model: an outcome that leads to one ends the episode.
    """
    with about("layout"):
        layout = None if layout is None else one_of(*LAYOUTS)(layout)
    P = _numbers("P", P)
    R = _numbers("R", R, -np.inf)
    shape: Any = getattr(P, "shape", ())
    if len(shape) == 2 and shape[0] > shape[1] and getattr(R, "shape", ()) == shape[:1]:
        raise InputError(
            f"P and R have {shape[0]:,} rows, which don't say whose states and actions they are. "
            "Give P[state, action, next] and R[state, action], with an R of -inf for an action "
            "that a state lacks."
        )
    chances, states, actions = _by_pair("P", P, layout)
    check_size(states * actions)
    ends = _endings(terminal, states)
    rows = sparse.coo_array(chances)
    pair = rows.row.astype(np.int64)
    following = rows.col
    chance = rows.data
    reward, barred, pays = _rewards(
        R, layout, states, actions, pair=pair, following=following, chance=chance
    )
    if len(paying := np.flatnonzero(ends & pays.reshape(states, actions).any(axis=1))):
        raise InputError(
            f"state {paying[0]} is in `terminal`, so nothing is paid there, but R isn't 0 for it. "
            "Set that to 0. Only an R of P's shape can pay on arrival, in "
            f"R[:, :, {paying[0]}] for the other states."
        )

    kept = ~barred & np.repeat(~ends, actions)
    sums = totals(pair, chance, states * actions)
    sums_to_one = np.abs(sums - 1) <= TOLERANCE
    has_no_negatives = totals(pair, chance < 0, len(kept)) == 0
    wrong = kept & ~(sums_to_one & has_no_negatives)
    if wrong.any():
        state, action = divmod(int(wrong.argmax()), actions)
        row = f"P[{action}, {state}]" if layout == ACTION_FIRST else f"P[{state}, {action}]"
        total = sums[wrong][0]
        fault = "has a negative number" if abs(total - 1) <= TOLERANCE else f"sums to {total:g}"
        raise InputError(
            f"{row} {fault}, where {state} is the state. It must hold probabilities that sum to "
            "1. For an action that a state lacks, set R to -inf; for an ending, list the state in "
            "`terminal`."
        )
    if ends.all():
        raise InputError("every state is in `terminal`. Leave one out.")
    if (stuck := ~ends & ~kept.reshape(states, actions).any(axis=1)).any():
        raise InputError(
            f"state {stuck.argmax()} has no action. Give it one, or list it in `terminal`."
        )
    used = kept[pair] & (chance > 0)
    if not (np.abs(reward[used]) <= MAX_REWARD).all():
        raise InputError(
            f"R holds NaN, or a number beyond ±{MAX_REWARD:g}. Only -inf has a meaning."
        )

    number = np.where(ends, END, np.cumsum(~ends) - 1)
    pairs = np.flatnonzero(kept)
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


def _numbers(name: str, value: Any, masked: float = 0) -> Any:
    """Returns an array, a sparse matrix or a list of those. What a mask hides becomes `masked`."""
    several = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)
    if sparse.issparse(value):
        return value
    if several and getattr(value, "ndim", 1) and len(value) and all(map(sparse.issparse, value)):
        if len({matrix.shape for matrix in value}) > 1:
            raise InputError(f"{name}'s matrices must all have one shape.")
        return list(value)
    try:
        return np.ma.asarray(list(value) if several else value, np.float64).filled(masked)
    except (TypeError, ValueError):
        raise InputError(f"{name} isn't an array of numbers with rows of one length.") from None


def _by_pair(name: str, array: Any, layout: str | None) -> tuple[Any, int, int]:
    """Returns a matrix with a row for each pair, and the numbers of states and of actions."""
    if isinstance(array, list):  # by default, a sparse matrix for each action
        shape = (len(array), *array[0].shape)
        layout = layout or ACTION_FIRST
        array = sparse.vstack(array)
    else:
        shape = array.shape
    states = shape[-1] if shape else 0
    fitting = []
    if len(shape) == 3 and all(shape):
        fitting = [way for way, size in zip(LAYOUTS, shape, strict=False) if size == states]
    elif len(shape) == 2 and all(shape) and not shape[0] % states:
        fitting = list(LAYOUTS)
    if not (fitting := [way for way in fitting if layout in (way, None)]):
        wanted = (
            "(actions, states, states)" if layout == ACTION_FIRST else "(states, actions, states)"
        )
        raise InputError(f"{name} has the shape {shape}. It needs {wanted}.")

    matrix = sparse.csr_array(array.reshape((-1, states)), dtype=float)
    actions = matrix.shape[0] // states
    swapped = np.arange(states * actions).reshape(actions, states).T.ravel()
    first, *other = (matrix[swapped] if way == ACTION_FIRST else matrix for way in fitting)
    if other and (first != other[0]).nnz:
        raise InputError(
            f"{name} has the shape {shape}, which can be read in two ways. Give "
            f'layout="{STATE_FIRST}" for {name}[state, action, next], or layout="{ACTION_FIRST}" '
            f"for {name}[action, state, next], as in pymdptoolbox. An .npz file holds it beside P."
        )
    return first, states, actions


def _rewards(
    R: Any,
    layout: str | None,
    states: int,
    actions: int,
    pair: Ints,
    following: Any,
    chance: Floats,
) -> tuple[Floats, Any, Any]:
    """Returns each outcome's reward, which pairs are unavailable, and which pairs pay."""
    if not isinstance(R, list) and R.shape in ((states,), (states, actions)):
        by_state = (R.toarray() if sparse.issparse(R) else R).reshape(states, -1)
        by_pair = np.broadcast_to(by_state, (states, actions)).ravel()
        return by_pair[pair], by_pair == -np.inf, _pays(by_pair)
    if isinstance(R, list) or R.ndim == 3 or R.shape == (states * actions, states):
        matrix, *size = _by_pair("R", R, layout)
        if size == [states, actions]:
            reward = np.asarray(matrix[pair, following]).ravel()
            marked = np.asarray((matrix == -np.inf).sum(axis=1)).ravel() > 0
            possible = totals(pair, chance > 0, len(marked)) > 0
            barred = (totals(pair, reward == -np.inf, len(marked)) > 0) | (marked & ~possible)
            return reward, barred, totals(pair, _pays(reward), len(marked)) > 0
    whole = (actions, states, states) if layout == ACTION_FIRST else (states, actions, states)
    raise InputError(f"R must have the shape {(states, actions)} or {whole}, as P does.")


def _pays(rewards: Any) -> Any:
    return np.isfinite(rewards) & (rewards != 0)


def _endings(terminal: Any, states: int) -> Bools:
    """Returns for each state whether `terminal` lists it."""
    listed = _states("terminal", () if terminal is None else terminal, states)
    if listed.dtype != np.bool_ and len(np.unique(listed)) < len(listed):
        raise InputError(
            "`terminal` lists a state twice. List each once or, for a flag for each state, give "
            "True and False in place of 1 and 0."
        )
    ends = np.zeros(states, np.bool_)
    ends[listed] = True
    return ends


def _states(name: str, value: Any, states: int) -> Any:
    """Returns the states that a value gives, as their numbers or as a flag for each state."""
    array = np.ravel(list(value) if isinstance(value, set | range) else value)
    if array.dtype == np.bool_ and array.shape == (states,):
        return array
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= states):
        raise InputError(f"`{name}` must give states by their numbers, from 0 to {states - 1}.")
    return array.astype(np.int64)


def _start(start: Any, ends: Any) -> Floats:
    """Returns each state's probability of being the first. By default, only endings have none."""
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
