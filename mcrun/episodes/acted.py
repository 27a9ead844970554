"""A policy's function compiled into a simulator's step, so that no table of states is needed.

The "actions" of the new simulator are the sets of parameters to try.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mcrun.arrays import Floats, record
from mcrun.compiling import words
from mcrun.compiling.callbacks import Pointer
from mcrun.episodes.functions import FunctionSimulator
from mcrun.episodes.generator import Bits
from mcrun.episodes.machine_code import Machine, machine_for
from mcrun.episodes.stepper import CALL, NOTHING, STARTS, Stepped

SOURCE = """
def acted(state, parameters, rng):
    action = policy({seen}, {parameters})
    if not ({allowed}):
        raise ValueError
    return step(state, action, rng)
"""
NO_HELP = Pointer(bool)  # it is asked to REPEAT, which is 0, and so says that it has failed


def acted_machine(
    simulator: FunctionSimulator, policy: Any, parameters: Sequence[Mapping[str, Any]]
) -> tuple[Machine, Any]:
    """With the parameters as its actions' words. All have the same names. Raises NotCompiled."""
    functions, names = simulator.functions, list(parameters[0])
    actions, allowed = functions.actions, "action in actions"
    if callable(actions):
        allowed = "action in actions(state)"
    elif type(actions[0]) is int and actions == tuple(range(actions[0], actions[0] + len(actions))):
        allowed = f"{actions[0]} <= action <= {actions[-1]} and action % 1 == 0"
    source = SOURCE.format(
        seen="observe(state)" if functions.observe else "state",
        parameters=", ".join(f"{name}=parameters[{place}]" for place, name in enumerate(names)),
        allowed=allowed,
    )
    made = {**vars(functions), "policy": policy, "__name__": "acted"}
    exec(compile(source, "<mcrun>", "exec"), made)
    sets = tuple((*(own[name] for name in names), 0) for own in parameters)
    acted = replace(functions, step=made["acted"], actions=sets, observe=None)
    machine = machine_for(replace(simulator, functions=acted, horizon=0), looks_up=False)
    return machine, np.array([words.as_words((int, machine.action), (0, own)) for own in sets])


class Acted:
    """One thread's way to call such a machine."""

    def __init__(self, machine: Machine, actions: Any) -> None:
        self._bits, self._words = Bits(), np.zeros(2 * machine.places[-1], np.int64)
        self._bits.remember()
        self.rewards: Floats = self._words[slice(*machine.places[2:])].view(np.float64)
        call = record(CALL, rng=self._bits.address, words=self._words.ctypes.data)
        call["address"], call["actions"] = call.base.ctypes.data, actions.ctypes.data
        call["answered"] = NOTHING
        starts = np.empty(STARTS, np.int64)
        self.source = Stepped(machine.pointer, NO_HELP, call, starts, self._bits.counter)
