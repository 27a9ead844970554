"""The least that any program using Numba must do: import it and call one cached function."""

import numba


@numba.njit(cache=True)
def successor(number):
    return number + 1


print(successor(0))
