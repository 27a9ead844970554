"""This package holds all that mcrun asks of Numba."""
