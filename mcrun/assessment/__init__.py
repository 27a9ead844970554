"""Grading against exact answers, and deciding what can be trusted."""
