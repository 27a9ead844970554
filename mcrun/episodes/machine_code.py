"""A simulator's functions as one C function, which resets or steps as its `CALL` asks.

Its words are the key, which is what policies see; the time; the state, unless that is the key; the
reward's fields; and a marked copy of all that. Keys are looked up in a hash table. Each of its
slots has a key, that state's number from 1, and its `actions`.
"""

from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np

from mcrun.arrays import Ints
from mcrun.compiling import tuples, words
from mcrun.compiling.functions import built_once, compiled, pointer_to
from mcrun.compiling.kernels import c_function, checked
from mcrun.compiling.like_python import LikePython
from mcrun.compiling.words import Shape
from mcrun.episodes.compiled_generator import RNG, rng_at
from mcrun.episodes.functions import FunctionSimulator
from mcrun.episodes.generator import bits_at
from mcrun.episodes.rng import STRIDE, bits
from mcrun.episodes.stepper import BACK, CALL, MARK, PLACE, RESET
from mcrun.episodes.steps import ENDED, GOES_ON, NO_STATE
from mcrun.errors import NotCompiled
from mcrun.jit import inline, kernel
from mcrun.parsers import MAX_REWARD

OBSERVE, LOOK_UP = -10, -11  # as requests: the rest is done

call_at = words.record_reader(CALL)
load_number, store_number = words.loader(int), words.storer(int)


class Machine(NamedTuple):
    pointer: Any
    code: Any  # which must live as long
    state: Shape
    seen: Shape
    action: Shape
    reward: Shape
    places: tuple[int, int, int, int]  # among the words: the time, the state, the reward, the end
    width: int  # of the key, which holds the time only under a horizon
    # Threads would then wait for one another in the C library's `realloc`.
    grows_lists: bool = False


@inline
def slot_for(slots: int, size: int, key: int, width: int) -> int:
    """The address of the slot that has this key, or else of the free one where it belongs."""
    mixed = np.uint64(0)
    for word in range(width):  # the next action waits for this, so the products are independent
        number = np.uint64(load_number(key + 8 * word))
        mixed += (number ^ number >> np.uint64(32)) * (
            bits(STRIDE * np.uint64(word + 1)) | np.uint64(1)
        )
    place = np.int64(mixed >> np.uint64(36)) & (size - 1)
    while True:
        slot, differences = slots + 8 * (width + 2) * place, 0
        for word in range(width):
            differences |= load_number(slot + 8 * word) ^ load_number(key + 8 * word)
        if not (differences and load_number(slot + 8 * width)):
            return int(slot)
        place = (place + 1) & (size - 1)


@kernel
def move_slots(old: Ints, start: int, slots: int, size: int) -> None:
    """`start` is the address of `old`."""
    width = old.shape[1] - 2
    for place in range(len(old)):
        if old[place, width]:
            slot = slot_for(slots, size, start + 8 * (width + 2) * place, width)
            for word in range(width + 2):
                store_number(slot + 8 * word, old[place, word])


def machine_for(simulator: FunctionSimulator, looks_up: bool = True) -> Machine:
    """Unless it `looks_up` its states, all have one number. Raises NotCompiled."""
    functions = simulator.functions
    with simulator.scope():
        content = [functions, simulator.begin, bool(simulator.horizon), looks_up]
        return built_once(content, lambda key: _build(simulator, key, looks_up))


def _result(function: Any, *takes: Any) -> Any:
    """The type that it returns."""
    template, _, kinds, named = function.get_call_template(takes, {})
    return template(function.typingctx).apply(kinds, named).return_type


def _build(simulator: FunctionSimulator, key: str, looks_up: bool) -> Machine:
    functions = simulator.functions
    lengths = _lengths_of_tuples(simulator.example)
    builtins = tuples.BUILTINS | (
        {"tuple": tuples.tuple_maker(*lengths)} if len(lengths) == 1 else {}
    )
    made = partial(compiled, key=key, builtins=builtins, pipeline_class=LikePython)
    begin, step = made(simulator.begin), made(functions.step)
    options = (
        functions.actions(simulator.example) if callable(functions.actions) else functions.actions
    )
    action = _shape_of_actions(list(options))
    state, before = words.shape_of(_result(begin, RNG), "the state"), None
    while state != before:  # a start of whole numbers may lead to fractions
        if not set(words.items_of(state)) <= set(words.NUMBERS):
            raise NotCompiled("only states of numbers are compiled")
        outcome = _result(step, words.numba_type(state), words.numba_type(action), RNG)
        following, reward = _shapes_of_outcome(outcome)
        before, state = state, words.joined(state, following or state, "the state")

    seen, observe = state, None
    if functions.observe:
        observe = made(functions.observe)
        seen = words.shape_of(_result(observe, words.numba_type(state)), "what `observe` gives")
        if not (items := set(words.items_of(seen))) or not items <= set(words.NUMBERS):
            raise NotCompiled("only states of numbers are compiled")
    time = len(words.items_of(seen))
    own = time + 1 if observe else 0
    rewards = max(time + 1, own + len(words.items_of(state)))
    places = time, own, rewards, rewards + len(words.items_of(reward))
    machine = Machine(
        None, None, state, seen, action, reward, places, (time + bool(simulator.horizon)) * looks_up
    )
    actions = made(functions.actions) if observe and callable(functions.actions) else None
    code = c_function(_server(machine, begin, step, observe, actions, key), numba.int64, key, False)
    calls = code.inspect_llvm()
    if "_random_state" in calls:  # Numba's, which no Python could repeat
        raise NotCompiled("it draws from `random` or `np.random`, and not only from `rng`")
    return machine._replace(pointer=pointer_to(code), code=code, grows_lists="realloc" in calls)


def _lengths_of_tuples(value: Any) -> set[int]:
    """Of the innermost ones that have no names."""
    if not isinstance(value, tuple):
        return set()
    inner = set().union(*map(_lengths_of_tuples, value))
    return inner or ({len(value)} if type(value) is tuple else set())


def _shape_of_actions(values: list[Any]) -> Shape:
    shapes = [words.shape_of(numba.typeof(value), "an action") for value in values]
    for shape in shapes:
        shapes[0] = words.joined(shapes[0], shape, "an action")
    return shapes[0]


def _shapes_of_outcome(kind: Any) -> tuple[Shape, Shape]:
    """Python will say what is wrong with any other."""
    shape = words.shape_of(kind, "what `step` returns")
    if isinstance(shape, tuple) and len(shape) == 3:
        following, reward, ended = shape
        fields = reward if hasattr(reward, "_fields") else [reward]
        flag = ended is bool or (ended is int and reward is not bool)
        if flag and set(fields) <= set(words.NUMBERS):
            return following, words.filled(reward, iter([float] * len(fields)))
    raise NotCompiled("`step` doesn't return a state, a reward and a truth value")


def _server(machine: Machine, begin: Any, step: Any, observe: Any, actions: Any, key: str) -> Any:
    time, own, rewards, end = (8 * place for place in machine.places)
    load_state, load_action = words.loader(machine.state), words.loader(machine.action)
    store_state, store_seen = words.storer(machine.state), words.storer(machine.seen)
    store_reward, load_reward = words.storer(machine.reward), words.loader(float)
    width, stride = machine.width, 8 * (1 + len(words.items_of(machine.action)))
    observes, checks = observe is not None, actions is not None

    def serve(call: Any) -> int:
        """Returns 0 before it has changed the state, if Python must make the call again."""
        at, rng = call.words, rng_at(call.rng)
        if call.request == RESET:
            store_state(at + own, begin(rng))
            store_number(at + time, 0)
        elif call.request == PLACE:
            for word in range(width):
                store_number(
                    at + 8 * word, load_number(call.keys + 8 * (call.state * width + word))
                )
        elif call.request in (MARK, BACK):
            here, there = (at, at + end) if call.request == MARK else (at + end, at)
            for word in range(0, rewards, 8):
                store_number(there + word, load_number(here + word))
        elif call.request >= 0:
            state, place = load_state(at + own), call.actions + call.request * stride
            action = load_action(place + 8)
            if checks:  # a state's actions are those of the first one that looked like it
                options = actions(state)
                if len(options) != load_number(place) or action not in options:
                    return 0
            following, reward, ended = step(state, action, rng)
            store_reward(at + rewards, reward)
            for field in range(rewards, end, 8):
                if not abs(load_reward(at + field)) <= MAX_REWARD:
                    return 0
            call.reward, now = load_reward(at + rewards), load_number(at + time) + 1
            if np.uint64(ended) > 1:
                return 0
            if ended or now == call.horizon:
                call.state, call.after = NO_STATE, ENDED
                return 1
            if not store_state(at + own, following):
                return 0
            store_number(at + time, now)
        if observes and call.request >= RESET:
            call.request = OBSERVE
            store_seen(at, observe(load_state(at + own)))
        if not width:
            call.state, call.after = 0, GOES_ON
            return 1
        call.slot = slot = slot_for(call.slots, call.size, at, width)
        call.state, call.after = load_number(slot + 8 * width) - 1, GOES_ON
        call.actions = load_number(slot + 8 * width + 8)
        return 1

    serve.__qualname__ += f"_{key[:16]}"
    inner = checked(serve, inlined=True)

    def guarded(address: int) -> int:
        call = call_at(address)
        call.counter = bits_at(call.rng).counter
        try:
            return inner(call)  # type: ignore[no-any-return]
        except Exception:
            return 0

    return guarded
