"""This package loads, identifies and ships users' Python: simulators, models and algorithms."""
