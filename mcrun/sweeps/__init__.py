"""Grids of experiments: planning, workers, resuming and comparing."""
