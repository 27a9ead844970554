"""All that mcrun asks of Numba."""
