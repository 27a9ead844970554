"""The names of the commands that take a config, in the groups that have something in common."""

LEARNING = ("predict", "control")
SWEPT = (*LEARNING, "solve")  # what a sweep can run
WITH_CANDIDATES = ("evaluate", "compare")  # their `policy` is a list
PLAYING = (*LEARNING, "compare", "sample", "play")
READING_LOGS = (*LEARNING, "evaluate")
EXPERIMENTS = (*PLAYING, "solve", "evaluate")
ALL = (*EXPERIMENTS, "sweep")
