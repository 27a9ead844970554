"""This package has the algorithms, with one file for each box in Sutton and Barto's book.

This module lists them for each command, and finds one by its name.
"""

from types import ModuleType

from mcrun.errors import InputError, shown, suggest
from mcrun.methods import (
    discounting_aware,
    expected_sarsa,
    exploring_starts_control,
    exploring_starts_prediction,
    fitted_model,
    importance_sampling,
    off_policy_control,
    on_policy_control,
    on_policy_prediction,
    per_decision,
    policy_iteration,
    q_learning,
    sarsa,
    td0,
)
from mcrun.methods.method import Later, Method, Need
from mcrun.parsers import normalise_name


def _rollout() -> ModuleType:
    from mcrun.methods import rollout

    return rollout


ROLLOUT = Method(
    name="rollout",
    summary="tries each action of a state on the same luck",
    rule=Later(_rollout, "rollout"),
    parameters={"epsilon": 0.05, "recency": "auto"},
    needs=(Need.CHOICE, Need.BRANCHING),
    off_policy=True,
    acting=Later(_rollout, "acting"),
    cautious=True,
)

# A command's default is its first method that fits the settings.
METHODS = {
    "predict": (
        on_policy_prediction.FIRST_VISIT,
        on_policy_prediction.EVERY_VISIT,
        exploring_starts_prediction.METHOD,
        importance_sampling.WEIGHTED,
        importance_sampling.ORDINARY,
        per_decision.METHOD,
        discounting_aware.WEIGHTED,
        discounting_aware.ORDINARY,
        td0.METHOD,
    ),
    "control": (
        exploring_starts_control.METHOD,
        policy_iteration.METHOD,
        on_policy_control.METHOD,
        fitted_model.METHOD,
        off_policy_control.WEIGHTED,
        off_policy_control.ORDINARY,
        ROLLOUT,
        sarsa.METHOD,
        expected_sarsa.METHOD,
        q_learning.METHOD,
    ),
}


def keys_of(command: str) -> set[str]:
    """Returns the config keys that some of a command's methods take."""
    return {key for method in METHODS.get(command, ()) for key in method.parameters}


def find_method(command: str, name: str) -> Method:
    """Returns the command's method with this name or alias, or refuses the name with advice."""
    homes = {
        home: method
        for home, methods in METHODS.items()
        for method in methods
        if normalise_name(name) in map(normalise_name, (method.name, *method.aliases))
    }
    if command in homes:
        return homes[command]
    names = [method.name for method in METHODS[command]]
    if homes:
        home = next(iter(homes))
        raise InputError(
            f"{shown(name)} belongs to `mcrun {home}`, which in a sweep is "
            f"`command: {home}`. For `mcrun {command}`, choose from {', '.join(names)}."
        )
    raise InputError(f"{shown(name)} is unknown. {suggest(name, names)}")
