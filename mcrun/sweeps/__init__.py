"""Grids of experiments, and how they are planned, run, resumed and compared."""
