"""This package has the work of each command, and the plan that they all start from."""
