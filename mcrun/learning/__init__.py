"""The compiled drivers that call a rule, and its tables. They see sampled steps, never a model."""
