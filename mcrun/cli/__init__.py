"""The command line, which turns flags into a run, and its result into text and an exit status."""
