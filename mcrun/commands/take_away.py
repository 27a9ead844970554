"""This module makes a plain function of a policy, for use in the user's own program."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcrun.commands.problem import problem_of
from mcrun.config.objects import wrapped
from mcrun.config.request import Request
from mcrun.config.settings import configure
from mcrun.errors import InputError, shown
from mcrun.files.inputs import Inputs
from mcrun.mdp.space import cells_of, name_of_state, text_of
from mcrun.policies.reader import PolicyReader
from mcrun.problems.problem import Problem
from mcrun.results.folder import CONFIG
from mcrun.results.result import Result
from mcrun.worlds.states import Actions, State, uncovered

# The keys that say what a policy means.
SETTING = ("env", "policy", "gamma", "per", "horizon", "bins", "columns")

Look = Callable[[Any, int, Any], State]  # from a user's state, the time, and Gymnasium's `info`


def request_of(result: Result) -> Request:
    """Returns a request for a result's policy, with whoever acts in the states that it lacks."""
    if "policy" not in result:
        command = result.summary["command"]
        raise InputError(f"a result of {command} has no policy. Give one of control or solve.")
    request: Request = result.request or Request.from_file(result.own_folder() / CONFIG)
    request = request.only(*SETTING)
    table = wrapped("policy", result.first_seed("policy"))
    otherwise = request.given.get("policy") or "uniform"
    return request.set("policy", {"file": table, "otherwise": otherwise}, "")


def function_of(request: Request) -> Callable[..., Any]:
    """Returns a function from a state to the action that the request's one policy takes there."""
    config = configure("compare", request)
    [spec] = config.candidates
    inputs = Inputs()
    problem = problem_of(config, inputs)
    reader = PolicyReader(inputs, config)
    with config.about("policy"):
        policy = reader.read(spec, problem)
    look = _looking_in_simulator(problem) if problem.simulator else _looking_in_table(problem)
    has_time = bool(problem.extension)
    draws = np.random.default_rng(config.seed)

    def act(state: Any, time: int | None = None, info: Any = None) -> Any:
        """Returns the action for a state. With a horizon, `time` is the number of steps so far."""
        if has_time and time is None:
            raise InputError("this policy depends on the time. Give the steps so far as `time`.")
        seen = look(state, time or 0, info)
        actions, choice = policy.offer(seen)
        if not choice:
            raise uncovered(name_of_state(problem.space.columns, seen.cells), spec.name)
        place = choice.only if choice.only >= 0 else choice.draw(draws.random())
        return actions[place]

    return act


def _looking_in_simulator(problem: Problem) -> Look:
    assert problem.simulator
    with problem.simulator.opened(0) as simulation:  # looking at a state needs no running one
        look: Look = simulation.look_at
    return look


def _looking_in_table(problem: Problem) -> Look:
    """A state is found by the user's own value for it, or else by its labels."""
    space = problem.space
    base = problem.own_space
    labels = zip(*(map(text_of, column.tolist()) for column in base.columns.values()), strict=True)
    by_labels = {texts: number for number, texts in enumerate(labels)}
    own_states = problem.states() if problem.states else []
    by_value = {state: number for number, state in enumerate(own_states)}
    own_actions = problem.own_actions

    def look(value: Any, time: int, info: Any) -> State:
        number = by_value.get(value)
        if number is None:
            number = by_labels.get(tuple(map(text_of, cells_of(value, len(base.columns)))))
        if number is None:
            raise InputError(f"the problem has no state {shown(value)}.")
        if problem.extension:
            number = int(problem.extension.state_at(number, time))
            if number >= space.states or space.columns.get("time", {number: time})[number] != time:
                raise InputError(f"the time {time} isn't before the horizon.")
        places = space.pair_action[space.first_pair[number] : space.first_pair[number + 1]]
        actions = Actions([own_actions[p] for p in places], [space.actions[p] for p in places])
        cells = tuple(column.item(number) for column in space.columns.values())
        return State(value, cells, actions)

    return look
