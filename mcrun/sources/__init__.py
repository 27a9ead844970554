"""This package joins a config to the problem that its episodes come from, and checks the two."""
