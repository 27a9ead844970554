"""This package grades against exact answers, and decides which intervals can be trusted."""
