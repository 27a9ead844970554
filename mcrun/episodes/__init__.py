"""The episode type and its three sources: a model, a simulator and a log."""
