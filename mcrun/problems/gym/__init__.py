"""This package has all that mcrun knows about Gymnasium, and environments in its style."""
