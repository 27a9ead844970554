"""Other processes, for work that Python itself does and threads can't share."""
