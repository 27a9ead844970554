"""Compiled code has its own `random` and `np.random`, for each thread.

They draw the same numbers as Python's do from the same state, so that state is copied over.
"""

import random

import numpy as np
from numba import _helperlib


def copy_to_compiled() -> None:
    """Gives this thread's compiled generators the state of Python's."""
    *words, place = random.getstate()[1]
    _helperlib.rnd_set_state(_helperlib.rnd_get_py_state_ptr(), (place, words))
    _, numpy_words, place, *_ = np.random.get_state()
    _helperlib.rnd_set_state(
        _helperlib.rnd_get_np_state_ptr(), (place, list(map(int, numpy_words)))
    )


def copy_to_python() -> None:
    """Gives Python's generators the state of this thread's compiled ones."""
    place, words = _helperlib.rnd_get_state(_helperlib.rnd_get_py_state_ptr())
    random.setstate((random.Random.VERSION, (*words, place), None))
    place, words = _helperlib.rnd_get_state(_helperlib.rnd_get_np_state_ptr())
    np.random.set_state(("MT19937", np.array(words, np.uint32), place, 0, 0.0))
