"""Models, policies and the exact solver. Nothing here reads or writes a file."""
