"""This package is about logs: reading one, learning from it, and judging policies by it."""
