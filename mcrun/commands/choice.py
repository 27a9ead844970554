"""This module chooses which method runs, how it explores, and with which keys and parameters."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mcrun import parsers
from mcrun.config.algo import Algo
from mcrun.config.keys import KEYS
from mcrun.config.settings import Config
from mcrun.config.values import spelled
from mcrun.errors import InputError, listed, shown, suggest
from mcrun.exploration import EXPLORATIONS
from mcrun.exploration.way import OFFERED, Exploration, by_function
from mcrun.files.inputs import Inputs
from mcrun.learning.signature import parameters_of
from mcrun.methods import METHODS, find_method, keys_of
from mcrun.methods.method import Method, Need
from mcrun.methods.own import check_function, own_method, parameter_value
from mcrun.parsers import Function
from mcrun.sources.source import fitting, unfit
from mcrun.user_code.function import UserFunction, load_function
from mcrun.user_code.objects import UserObject

EPISODES_PER_ROUND = 100
FEWEST_ROUNDS = 20
BOOK = {"recency": 0.0, "initial_value": 0.0}  # what the key `book` stands for


class Choice(NamedTuple):
    """The method and the way of exploring that a config comes to."""

    config: Config  # as the method takes it
    method: Method | None = None  # where the command has one
    exploration: Exploration = EXPLORATIONS["epsilon"]
    notes: tuple[str, ...] = ()


def choose(
    config: Config, inputs: Inputs, lacks: Mapping[Need, str], suits: Sequence[Need] = ()
) -> Choice:
    """Returns the method that the config names, or else the default, after checking its keys.

    `lacks` has what the source of episodes can't offer, each with the reason. `suits` is what it
    offers that a default method should make use of, with the best first.
    """
    if config.command not in METHODS:
        return Choice(config)
    if config.per:
        if Need.COUNTS in lacks:
            config.refuse(
                "per", f"only fitted-model learns for the long run. It {lacks[Need.COUNTS]}."
            )
        suits = [Need.COUNTS]
    algo = config.algo or Algo(_default(config, lacks, suits).name, {})
    notes = []
    usual = METHODS[config.command][0]
    wants_usual = not (config.algo or config.explore or suits)
    if wants_usual and Need.PLACING in lacks and Need.PLACING in usual.needs:
        notes.append(f"{algo} is used, since {usual.name} {lacks[Need.PLACING]}, to use that.")
    with config.about("algo"):
        if isinstance(algo.name, str):
            method = find_method(config.command, algo.name)
        else:
            method = own_method(config.command, _rule(algo.name, inputs))
        config = _as_in_the_book(_with_parameters(config, "algo", algo, method.rule), method)
        method = method.variant(config.stated) or method
        if lacks.keys() & set(method.needs):
            raise unfit(config, method, lacks)
    if config.per and Need.COUNTS not in method.needs:
        config.refuse(
            "per",
            f"{method.name} can't learn for the long run. Use --algo fitted-model, or else a "
            "`gamma` just below 1.",
        )
    with config.about("explore"):
        config, method, exploration = _exploring(config, method, inputs, lacks)
    if config.rounds > config.episodes and "rounds" in method.parameters:
        config.refuse("rounds", f"{config.rounds} rounds need as many episodes. Use fewer rounds.")
    stated = config.stated
    config = config.for_method(method)
    if config.rounds and "rounds" not in stated:  # a short run has fewer
        most = max(config.episodes // EPISODES_PER_ROUND, min(FEWEST_ROUNDS, config.episodes))
        config = config.with_keys(rounds=min(config.rounds, most))
    if config.epsilon == "auto" and method.parameters.get("epsilon") != "auto":
        config.refuse("epsilon", f"{method.name} has no `auto` with these settings. Give a number.")
    if (
        config.stated.get("epsilon") == 0
        and Need.PROBABILITIES in method.needs
        and not exploration.places
    ):
        config.refuse("epsilon", "with 0 the behavior never tries other actions. Use more than 0.")
    own = config.algo.parameters.get("epsilon") if config.algo else None
    if config.command == "control" and own is not None and own != config.epsilon:
        notes.append(
            f"{method.name} has a parameter `epsilon` of {own}, which isn't the one that control "
            "acts with. To be given that one, remove the default."
        )
    return Choice(config, method, exploration, (*_departures(config, method, exploration), *notes))


def _rule(where: Function | UserObject, inputs: Inputs) -> UserFunction:
    """Loads a user's rule. The combinations of a sweep that run in one process share it.

    They can't affect one another, since a rule that runs as Python is loaded afresh for each seed.
    """
    if isinstance(where, UserObject):
        return load_function(where, inputs)
    if where not in inputs.rules:
        inputs.rules[where] = load_function(where, inputs)
    rule: UserFunction = inputs.rules[where]
    return rule


def _default(config: Config, lacks: Mapping[Need, str], suits: Sequence[Need]) -> Method:
    """Returns the first method that fits, and that can explore as it is asked to."""
    way = config.explore and config.explore.name
    keys = config.stated.keys()
    able = [
        method
        for method in fitting(config, lacks)
        if way in (None, method.explore) or "explore" in method.parameters
    ]
    wanted = keys & {"book", *keys_of(config.command)}
    takes_keys = [method for method in able if config.per or wanted <= method.parameters.keys()]
    suited = [method for need in suits for method in takes_keys if need in method.needs]
    return (suited or able)[0]


def _with_parameters(config: Config, key: str, named: Algo, function: Any) -> Config:
    """Returns the config with the settings under `algo` or `explore` sorted out.

    Each is a parameter of that key's function, or else a key of the method, or else unused.
    """
    defaults = parameters_of(function) if function else {}
    own = {
        name: value for name, value in defaults.items() if type(value) in (bool, int, float, str)
    }
    keys: dict[str, Any] = {}
    unused = []
    if named.label and "label" in defaults:  # the function's own comes first
        named = Algo(named.name, {**named.parameters, "label": named.label})
    if key == "algo" and "step_size" in defaults and config.step_size:
        # So that one key sweeps theirs beside ours.
        own["step_size"] = config.step_size
        keys["step_size"] = None
    for name, value in named.parameters.items():
        with parsers.about(name):
            if name in defaults:
                own[name] = parameter_value(value, defaults[name])
            elif spelled(name) in {"book", *keys_of(config.command)} - {key}:
                keys[spelled(name)] = KEYS[spelled(name)].parse(value)
            else:
                unused.append(f"{key}.{name}")
    config = config.with_keys(**{key: named._replace(parameters=own)}, **keys)
    return replace(config, unused=(*config.unused, *unused))


def _as_in_the_book(config: Config, method: Method) -> Config:
    """Returns the config with `book` replaced by the keys that it stands for.

    `book` is only a short form, and isn't saved. A number that is given wins, unless that is in a
    file and `book` is a flag.
    """
    if config.book and (method.is_fitted or method.acting):
        config = replace(config, unused=(*config.unused, "book"))
    if not (config.book and "recency" in method.parameters and not method.acting):
        return config.with_keys(book=None)
    flags = config.request.overrides
    kept = {
        key: value
        for key in BOOK
        if (value := config.stated.get(key, "auto")) != "auto"
        and (key in flags or "book" not in flags)
    }
    epsilon = {"epsilon": None} if config.epsilon == "auto" else {}
    return config.with_keys(**BOOK | kept | epsilon, book=None)


def _exploring(
    config: Config, method: Method, inputs: Inputs, lacks: Mapping[Need, str]
) -> tuple[Config, Method, Exploration]:
    """Returns the way of exploring, after the config and the method as that way leaves them."""
    named = config.explore
    if named and isinstance(named.name, str):
        named = named._replace(name=_known_way(named.name))
    if "explore" not in method.parameters:
        if named == Algo(method.explore, {}):  # the method explores in that way anyway
            config = config.with_keys(explore=None)
        return config, method, EXPLORATIONS[method.explore]
    if config.log or config.behavior:
        return config, method, EXPLORATIONS["epsilon"]
    if not named:
        return config, method, EXPLORATIONS[method.explore]

    if isinstance(named.name, str):
        way = EXPLORATIONS[named.name]
    else:
        way = by_function(str(named), load_function(named.name, inputs))
    if way.places:
        if Need.PLACING in lacks:
            raise InputError(f"it {lacks[Need.PLACING]}, or use `detours`.")
        parameters = {**method.parameters, "epsilon": None}
        method = replace(method, parameters=parameters, needs=(*method.needs, Need.PLACING))
    if way.function:
        _check_exploring_function(way.name, way.function.plain)
        if "epsilon" in method.signature.names:
            raise InputError(f"{method.name} takes `epsilon`, and {way.name} has none.")
        parameters = {key: value for key, value in method.parameters.items() if key != "epsilon"}
        method = replace(method, parameters=parameters)
    config = _with_parameters(config, "explore", named, way.function and way.function.plain)
    return config, method, way


def _known_way(typed: str) -> str:
    for name in EXPLORATIONS:
        if parsers.normalise_name(name) == parsers.normalise_name(typed):
            return name
    raise InputError(f"{shown(typed)} is unknown. {suggest(typed, EXPLORATIONS)}")


def _check_exploring_function(name: str, function: Any) -> None:
    with parsers.about(name):
        check_function(function)
        for argument in inspect.signature(function).parameters:
            if argument not in (*OFFERED, *parameters_of(function)):
                raise InputError(
                    f"mcrun has nothing to pass as {shown(argument)}. Give it a default to make it "
                    f"a parameter, or use one of these: {', '.join(OFFERED)}."
                )


def _departures(config: Config, method: Method, exploration: Exploration) -> list[str]:
    """Returns a note on what the key `book` would undo, if there is anything."""
    if "recency" not in method.parameters or method.acting:
        return []
    found = {
        "later episodes weigh more": config.recency,
        method.departure: method.departure,
        "episodes may begin with a detour": exploration.name == "detours" and not config.explore,
        "untried actions rank last": config.initial_value is None,
    }
    if not (how := [text for text, holds in found.items() if holds]):
        return []
    return [
        f"mcrun's defaults change the book's algorithm: {listed(how)}. To run the book's own, add "
        "--book."
    ]


def refuse_unknown_parameters(choices: list[Choice]) -> None:
    """Refuses a parameter that none of the choices' functions takes.

    In a sweep of several algorithms, a parameter may well belong to only one.
    """
    known = {
        f"{key}.{name}"
        for choice in choices
        for key, function in _functions(choice).items()
        for name in parameters_of(function)
    }
    for config, method, exploration, _ in choices:
        for dotted in config.unused:
            key, _, name = dotted.partition(".")
            if method and name and dotted not in known:
                names = [
                    other.partition(".")[2] for other in sorted(known) if other.startswith(key)
                ]
                owner = exploration.name
                if key == "algo":
                    owner = method.name
                    names += method.parameters
                advice = suggest(name, names) if names else "It takes none."
                config.refuse(key, f"{owner} has no parameter {shown(name)}. {advice}")


def _functions(choice: Choice) -> dict[str, Any]:
    """Returns the functions that may have parameters, by the key that names each."""
    exploring = choice.exploration.function
    functions = {
        "algo": choice.method and choice.method.rule,
        "explore": exploring and exploring.plain,
    }
    return {key: function for key, function in functions.items() if function}
