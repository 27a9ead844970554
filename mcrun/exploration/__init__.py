"""This package has one file for each way in which control acts. Only this list names them."""

from mcrun.exploration import detours, epsilon, softmax, starts, ucb

EXPLORATIONS = {module.WAY.name: module.WAY for module in (epsilon, detours, starts, softmax, ucb)}
