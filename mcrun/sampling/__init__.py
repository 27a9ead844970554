"""Control by a model that is fitted to samples of the step. `rounds.py` has the method."""
