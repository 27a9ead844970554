"""One file for each command, and the plan that they all start from."""
