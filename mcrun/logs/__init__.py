"""This package has all about logs: reading one, learning from it, and judging policies by it."""
