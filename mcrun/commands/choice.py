"""Which method runs, and with which keys and parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcrun import parsers
from mcrun.config.algo import Algo
from mcrun.config.keys import KEYS, spelled
from mcrun.config.settings import Config
from mcrun.errors import InputError, shown, suggest
from mcrun.files.inputs import Inputs
from mcrun.learning.rule_arguments import Wishes
from mcrun.methods import METHODS, find_method, keys_of
from mcrun.methods.method import Method, Need
from mcrun.methods.own import own_method, parameter_value
from mcrun.sources.source import fitting, unfit
from mcrun.user_code.function import load_function

EPISODES_PER_ROUND, FEWEST_ROUNDS = 100, 20


def choose_method(
    config: Config, inputs: Inputs, lacks: Mapping[Need, str]
) -> tuple[Config, Method | None, list[str]]:
    """With the config as that method takes it, and any notes. `lacks` is the source's."""
    if config.command not in METHODS:
        return config, None, []
    algo, notes = config.algo or Algo(_default(config, lacks).name, {}), []
    if not config.algo and Need.PLACING in lacks.keys() & set(METHODS[config.command][0].needs):
        usual = METHODS[config.command][0].name
        notes.append(f"{algo} is used, since {usual} {lacks[Need.PLACING]}, to use that.")
    with config.about("algo"):
        if isinstance(algo.name, str):
            method = find_method(config.command, algo.name)
        else:
            method = own_method(config.command, load_function(algo.name, inputs))
        config = _with_parameters(config, algo, method)
        method = method.variant(config.stated) or method
        if lacks.keys() & set(method.needs):
            raise unfit(config, method, lacks)
    if config.rounds > config.episodes and "rounds" in method.parameters:
        config.refuse("rounds", f"{config.rounds} rounds need as many episodes. Use fewer rounds.")
    stated, config = config.stated, config.using(method)
    if config.rounds and "rounds" not in stated:  # a short run has fewer
        most = max(config.episodes // EPISODES_PER_ROUND, min(FEWEST_ROUNDS, config.episodes))
        config = config.having(rounds=min(config.rounds, most))
    if config.epsilon == "auto" != method.parameters.get("epsilon"):
        config.refuse("epsilon", f"{method.name} has no `auto` with these settings. Give a number.")
    if config.stated.get("epsilon") == 0 and Need.PROBABILITIES in method.needs:
        config.refuse("epsilon", "with 0 the behavior never tries other actions. Use more than 0.")
    return config, method, notes


def _default(config: Config, lacks: Mapping[Need, str]) -> Method:
    """The first that fits. A fitted model has no keys, so to give one is to ask for another."""
    tuned = config.stated.keys() & {*keys_of(config.command), "policy"} - {"behavior"}
    return next(m for m in fitting(config, lacks) if not (tuned and m.tables == "fitted"))


def _with_parameters(config: Config, algo: Algo, method: Method) -> Config:
    """What stands under `algo` is a parameter of the rule, or else a key of its method."""
    defaults = Wishes.of(method.rule).parameters
    own = {
        name: value for name, value in defaults.items() if type(value) in (bool, int, float, str)
    }
    keys: dict[str, Any] = {}
    unused = []
    if "step_size" in defaults and config.step_size:  # so that one key sweeps theirs beside ours
        own["step_size"], keys["step_size"] = config.step_size, None
    for name, value in algo.parameters.items():
        with parsers.about(name):
            if name in defaults:
                own[name] = parameter_value(value, defaults[name])
            elif spelled(name) in keys_of(config.command):
                keys[spelled(name)] = KEYS[spelled(name)].parse(value)
            else:
                unused.append(f"algo.{name}")
    config = config.having(algo=algo._replace(parameters=own), **keys)
    return replace(config, unused=(*config.unused, *unused))


def refuse_unknown_parameters(plans: list[tuple[Config, Method | None]]) -> None:
    """In a sweep of several algorithms, a parameter may well belong to only one."""
    rules = [Wishes.of(method.rule) for _, method in plans if method]
    known = {name for wishes in rules for name in wishes.parameters}
    for config, method in plans:
        for key in config.unused:
            if (
                method
                and key.startswith("algo.")
                and (name := key.removeprefix("algo.")) not in known
            ):
                advice = suggest(name, [*sorted(known), *method.parameters])
                with config.about("algo"):
                    raise InputError(f"{method.name} has no parameter {shown(name)}. {advice}")
