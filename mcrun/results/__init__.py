"""A result: its summary, its tables and its folder."""
