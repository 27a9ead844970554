"""The loop that calls a rule, and its tables. They see sampled steps, never a model."""
