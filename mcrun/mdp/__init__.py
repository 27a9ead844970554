"""This package has states and actions, models, and the exact solver."""
