"""This package has one file for each way in which control acts."""

from mcrun.exploration import detours, epsilon, softmax, starts, ucb
from mcrun.exploration.way import Exploration

WAYS: list[Exploration] = [epsilon.WAY, detours.WAY, starts.WAY, softmax.WAY, ucb.WAY]
EXPLORATIONS = {way.name: way for way in WAYS}
