"""A problem from a simulator's plain functions. Its first state names the columns."""

from mcrun.envs.problem import Problem
from mcrun.episodes import lookup
from mcrun.episodes.found import Actions
from mcrun.episodes.functions import Functions, FunctionSimulator
from mcrun.episodes.generator import Bits
from mcrun.errors import InputError
from mcrun.mdp.labels import column_names
from mcrun.mdp.space import Space
from mcrun.user_code.function import Scope

HIDDEN = "Remove `observe`, which hides what the rest of the state would be"


def function_problem(functions: Functions, name: str, scope: Scope, bins: object) -> Problem:
    if bins:
        raise InputError(
            f"`bins` are for Gymnasium's spaces. Remove them, and let {name}'s `observe` round "
            "the state."
        )
    start, observe, actions = functions.start, functions.observe, functions.actions
    example = start(Bits().generator()) if callable(start) else start
    names = lookup.state_names(column_names(observe(example) if observe else example))
    simulator = FunctionSimulator(
        name=name,
        scope=scope,
        space=Space.empty(names, () if callable(actions) else Actions(actions).labels),
        unplaceable=HIDDEN if observe else "",
        functions=functions,
        example=example,
    )
    return Problem(simulator.space, simulator=simulator, hides=bool(observe))
