"""Action masks. A simulator shows which actions a state has only when play comes to it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.episodes.acting import Actor
from mcrun.episodes.simulator import GymSimulator, flatten
from mcrun.episodes.steps import NONE
from mcrun.errors import InputError, shown
from mcrun.mdp.space import Space

MASK = "action_mask"

OnMask = Callable[[int, Bools], None]  # told of a state that lacks some actions, before it is left


class Masks:
    """Of listed states, which have every action until then."""

    def __init__(self, simulator: GymSimulator, on_mask: OnMask) -> None:
        self.simulator, self.listeners = simulator, [on_mask]
        self.known: dict[int, list[Any]] = {}
        self.taken = np.zeros(simulator.space.pairs, np.bool_)

    def note(self, state: int, mask: Any) -> None:
        if self.known.get(state) == (flat := flatten(mask)):
            return
        space = self.simulator.space
        allowed = allowed_in(self.simulator, space.name_state(state), mask)
        first = int(space.first_pair[state])
        if state in self.known or self.taken[first + np.flatnonzero(~allowed)].any():
            raise unsteady_mask(self.simulator, space.name_state(state))
        self.known[state] = flat
        if not allowed.all():
            for listener in self.listeners:
                listener(state, allowed)


def unsteady_mask(simulator: GymSimulator, state: str) -> InputError:
    return InputError(
        f"{simulator.name}: the {MASK} of {state} isn't always the same. Put all that it depends "
        "on into the observation, and give it in every info."
    )


def allowed_in(simulator: GymSimulator, state: str, mask: Any) -> Bools:
    assert simulator.allowed_by
    if (allowed := simulator.allowed_by(mask)).any():
        return allowed
    raise InputError(
        f"{simulator.name}: the {MASK} of {state} is {shown(mask)}. It needs a 1 or 0 for each "
        "action, and at least one 1. For an action of several numbers, give a mask for each "
        "number, as its space's sample() takes them."
    )


def refuse_barred(space: Space, chosen: Bools, state: int, allowed: Bools) -> None:
    first = int(space.first_pair[state])
    if len(barred := np.flatnonzero(chosen[first : first + len(allowed)] & ~allowed)):
        raise InputError(
            f"the policy takes {space.name_pair(first + barred[0])}, which the simulator's "
            f"{MASK} rules out. Give it an action that is allowed."
        )


def spread_over(allowed: Bools, share: Floats) -> Floats:
    """What a policy spreads evenly, as `uniform` and an epsilon do, goes to the allowed actions."""
    even, chosen = share.min() * len(share), share - share.min()
    return np.asarray(allowed * (1.0 if allowed.sum() == 1 else chosen + even / allowed.sum()))


def restrict(space: Space, actor: Actor, state: int, allowed: Bools) -> None:
    pairs = slice(*space.first_pair[state : state + 2])
    share = actor.probability[pairs]
    share[:] = spread_over(allowed, share)
    actor.allowed[pairs], actor.rows["choices"][state] = allowed, allowed.sum()
    actor.rows["only_pair"][state] = pairs.start + share.argmax() if share.max() == 1 else NONE
