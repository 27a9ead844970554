"""This package has the loops that call a rule, and its tables. They see steps, never a model."""
