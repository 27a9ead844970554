"""A simulator's functions as machine code: one C function that resets, and one that steps.

Both get the address of a `Frame`, which is followed by the *words* of the present state (see
`compiling/memory.py`). They find the state's number in a hash table. Wherever the user's code
raises an exception, or returns something unusual, they hand that one call over to Python.

`compiled.py` owns this memory, and answers for Python.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Struct, UInt64
from mcrun.compiling import memory
from mcrun.compiling.helpers import FAILURE, call
from mcrun.compiling.kernels import CFunction, c_function, checked
from mcrun.compiling.memory import WORD, Shape, items_of
from mcrun.compiling.users.compiler import Compilable, result_type
from mcrun.compiling.users.obstacles import ONLY_RNG, Obstacle, collecting, findings
from mcrun.compiling.users.reuse import built_once
from mcrun.episodes.rng import STRIDE, bits
from mcrun.episodes.steps import ENDED, GOES_ON, NO_STATE
from mcrun.errors import NotCompiled
from mcrun.jit import inline, kernel
from mcrun.parsers import MAX_REWARD
from mcrun.user_code.witness import Witness
from mcrun.worlds.compiled_generator import RNG, rng_at
from mcrun.worlds.functions import FunctionSimulator
from mcrun.worlds.generator import bits_at
from mcrun.worlds.python import Mailbox


class Index(Struct):
    """The hash table from a state's key to its number."""

    slots: int  # the address of an array whose rows hold a number from 1, or 0, and then a key
    mask: int  # one less than the number of slots, which is a power of two
    keys: int  # the address of an array with each state's key
    width: int  # the words of a key
    room: int  # the states that fit


class Helpers(Struct):
    """The addresses of Python's functions."""

    reset: int
    step: int
    witness_reset: int
    witness_step: int
    meet: int  # it is told of each new state. This is 0 where nobody needs to be


class Frame(Struct):
    """All that machine code needs to find."""

    mailbox: Mailbox
    index: Index
    python: Helpers
    rng: int  # the address of the Bits
    luck_before: UInt64  # their counter before the present call, so that Python can repeat it
    until_witness: int  # the calls up to the next one that Python witnesses
    horizon: int
    actions: int  # the address of the actions' words, or of each pair's address of them
    saved: int  # the address of a copy of the state
    state_words: int  # how many words that copy has


class Layout(NamedTuple):
    """Where each value begins among the words. The key comes first, and is what policies see."""

    time: int  # under a horizon, it is the last word of the key
    state: int  # it is 0 where the state is the key itself
    reward: int  # and any other fields of a reward
    saved: int  # a copy of the words before the reward; and a place to convert a state
    end: int


class Shapes(NamedTuple):
    """The shapes of the values that a simulator's functions pass to each other."""

    state: Shape
    seen: Shape
    action: Shape
    reward: Shape


class Machine(NamedTuple):
    """A simulator's compiled functions."""

    reset: CFunction
    step: CFunction
    shapes: Shapes
    layout: Layout
    grows_lists: bool  # then threads would wait for one another in the C library's `realloc`
    witness: Witness


class Compiled(NamedTuple):
    """The user's functions, before or after they are compiled. The last two may be None."""

    begin: Any
    step: Any
    observe: Any
    is_listed: Any  # only where `observe` hides something that the actions might depend on


FRAME_BYTES = Frame.layout.itemsize
frame_at = memory.record_reader(Frame.layout)
load_word = memory.loader(int)
load_float = memory.loader(float)
store_word = memory.storer(int)


def machine_for(simulator: FunctionSimulator) -> Machine:
    """Compiles a simulator, unless an equal one has been compiled. Raises NotCompiled."""
    with simulator.scope(), collecting():
        own = _functions(simulator)
        first = _first_shapes(simulator)
        fingerprints = [function and function.fingerprint for function in own]
        content = [fingerprints, first, bool(simulator.horizon), _period(simulator)]
        machine = built_once(content, partial(_build, simulator, own, first))
    if machine.witness.objection:
        raise NotCompiled(machine.witness.objection)
    return machine


def _period(simulator: FunctionSimulator) -> int:
    """Returns after how many pairs the same actions come again, or 0 if they depend on the state.

    A folded simulator has only one state. So its machine code serves any number of actions.
    """
    if simulator.is_folded:
        return 2**62
    return len(simulator.same_actions.values) if simulator.same_actions else 0


def _build(simulator: FunctionSimulator, functions: Compiled, first: Shapes) -> Machine:
    own = Compiled._make(function and function.compiled() for function in functions)
    shapes = _settled_shapes(own, first)
    found = findings()
    if found.global_draw is not None:  # Python would have to share that generator
        found.refuse(found.global_draw, ONLY_RNG)
    found.check()

    time = len(items_of(shapes.seen))
    state = time + 1 if own.observe else 0
    reward = max(time + 1, state + len(items_of(shapes.state)))
    saved = reward + len(items_of(shapes.reward))
    layout = Layout(time, state, reward, saved, end=saved + 2 * reward)
    reset, step = _entry_points(simulator, own, shapes, layout)
    grows_lists = reset.calls("realloc") or step.calls("realloc")
    return Machine(reset, step, shapes, layout, grows_lists, Witness())


def _functions(simulator: FunctionSimulator) -> Compiled:
    functions = simulator.functions
    observe = is_listed = None
    if functions.observe:
        observe = Compilable(functions.observe, 1)
        if callable(functions.actions):
            is_listed = Compilable(partial(_is_listed, functions.actions), 3)
    return Compiled(
        Compilable(simulator.begin, 1), Compilable(functions.step, 3), observe, is_listed
    )


def _is_listed(actions_of: Any, state: Any, action: Any, count: int) -> bool:
    """Says whether a state has so many actions, with this one among them."""
    actions = actions_of(state)
    return len(actions) == count and action in actions


def _first_shapes(simulator: FunctionSimulator) -> Shapes:
    """Returns the shapes of the first state and its actions. No reward is known yet."""
    example = simulator.example
    state = memory.shape_of_value(example, "the state")
    seen = memory.shape_of_value(simulator.seen(example), "what `observe` gives")
    if str in items_of((state, seen)) or not items_of(seen):
        raise Obstacle(f"the state holds text, or is empty. {memory.USE_NUMBERS}")
    actions = simulator.functions.actions
    values = actions(example) if callable(actions) else actions
    action, *others = [memory.shape_of_value(value, "an action") for value in values]
    for other in others:
        action = memory.joined(action, other, "an action")
    return Shapes(state, seen, action, reward=None)


def _settled_shapes(own: Compiled, first: Shapes) -> Shapes:
    """A start of whole numbers may lead to fractions, so the shapes grow until they settle."""
    state = first.state
    seen = first.seen
    reward = None
    found = findings()
    # Each function is tried even if another has failed, so that all obstacles are named at once.
    with found.catching():
        begun = memory.shape_of(result_type(own.begin, RNG), "the state")
        state = memory.joined(state, begun, "the state")
    with found.catching():
        earlier = None
        while state != earlier:
            earlier = state
            takes = memory.numba_type(state), memory.numba_type(first.action), RNG
            following, reward = _shapes_of_outcome(result_type(own.step, *takes))
            state = memory.joined(state, following or state, "the state")
    with found.catching():
        if own.is_listed:
            takes = memory.numba_type(state), memory.numba_type(first.action), memory.TYPES[int]
            result_type(own.is_listed, *takes)
        if own.observe:
            what = "what `observe` gives"
            result = result_type(own.observe, memory.numba_type(state))
            seen = memory.joined(seen, memory.shape_of(result, what), what)
    return Shapes(state, seen if own.observe else state, first.action, reward)


def _shapes_of_outcome(result: Any) -> tuple[Shape, Shape]:
    """Returns the shapes of the next state and the reward. Python will explain any other result."""
    shape = memory.shape_of(result, "what `step` returns")
    if isinstance(shape, tuple) and len(shape) == 3:
        following, reward, ended = shape
        fields = reward if hasattr(reward, "_fields") else [reward]
        is_flag = ended is bool or (ended is int and reward is not bool)
        if is_flag and set(fields) <= set(memory.NUMBERS):
            return following, memory.filled(reward, iter([float] * len(fields)))
    raise Obstacle("`step` doesn't return a state, a reward and a truth value")


def _entry_points(
    simulator: FunctionSimulator, own: Compiled, shapes: Shapes, layout: Layout
) -> tuple[CFunction, CFunction]:
    """Writes the two C functions around the user's. All that they close over is a constant."""
    begin, user_step, observe, is_listed = own
    observes = observe is not None
    checks_actions = is_listed is not None
    has_horizon = bool(simulator.horizon)
    width = layout.time + 1 if has_horizon else layout.time
    period = _period(simulator)
    action_words = 1 + len(items_of(shapes.action))
    time_at, state_at, reward_at, saved_at, _ = layout
    spare_at = saved_at + reward_at

    load_state = memory.loader(shapes.state)
    load_action = memory.loader(shapes.action)
    store_state = memory.storer(shapes.state)
    store_seen = memory.storer(shapes.seen)
    store_reward = memory.storer(shapes.reward)

    part = partial(checked, inlined=True)

    @part
    def move_to(words: int, state: Any) -> bool:
        """Makes a state the present one. It changes nothing if the user's `observe` fails."""
        if not observes:
            return bool(store_state(words, state_at, state))
        if not store_state(words, spare_at, state):
            return False
        converted = load_state(words, spare_at)
        store_seen(words, 0, observe(converted))
        return bool(store_state(words, state_at, converted))

    @part
    def try_reset(frame: Frame, words: int) -> bool:
        store_word(words, time_at, 0)
        return bool(move_to(words, begin(rng_at(frame.rng))))

    @part
    def try_step(frame: Frame, words: int, pair: int) -> bool:
        """Returns false, with the state as it was, if Python must make this step."""
        if period:
            place = np.int64(np.uint64(pair) % np.uint64(period))
            listed = frame.actions + WORD * action_words * place
        else:
            listed = load_word(frame.actions, pair)
        state = load_state(words, state_at)
        action = load_action(listed, 1)  # after the length of its list
        # The list is that of the first state which looked like this one.
        if checks_actions:  # noqa: SIM102 (Numba leaves out only a whole `if` of a constant)
            if not is_listed(state, action, load_word(listed, 0)):
                return False

        following, reward, ended = user_step(state, action, rng_at(frame.rng))

        store_reward(words, reward_at, reward)
        for field in range(reward_at, saved_at):
            if not abs(load_float(words, field)) <= MAX_REWARD:
                return False
        if np.uint64(ended) > 1:
            return False
        frame.mailbox.reward = load_float(words, reward_at)
        time = load_word(words, time_at) + 1 if has_horizon else 0
        if ended or (has_horizon and time == frame.horizon):
            frame.mailbox.status = ENDED
            return True
        if not move_to(words, following):
            return False
        if has_horizon:
            store_word(words, time_at, time)
        return True

    def reset(_: int, address: int) -> int:
        frame = frame_at(address)
        frame.until_witness -= 1
        if frame.until_witness == 0:
            return call(frame.python.witness_reset, 0, 0)
        frame.luck_before = bits_at(frame.rng).luck.counter
        try:
            is_done = try_reset(frame, address + FRAME_BYTES)
        except Exception:
            is_done = False
        if not is_done and call(frame.python.reset, 0, 0) == FAILURE:
            return FAILURE
        return _number(frame, address + FRAME_BYTES, width)

    def step(pair: int, address: int) -> int:
        frame = frame_at(address)
        frame.until_witness -= 1
        if frame.until_witness == 0:
            return call(frame.python.witness_step, pair, 0)
        frame.luck_before = bits_at(frame.rng).luck.counter
        try:
            is_done = try_step(frame, address + FRAME_BYTES, pair)
        except Exception:
            is_done = False
        if not is_done and call(frame.python.step, pair, 0) == FAILURE:
            return FAILURE
        if frame.mailbox.status != GOES_ON:
            return NO_STATE
        return _number(frame, address + FRAME_BYTES, width)

    return c_function(reset), c_function(step)


@inline
def _number(frame: Frame, key: int, width: int) -> int:
    """Returns the number of the state whose key is at an address. A new one gets the next."""
    slot = _slot_for(frame.index, key, width)
    number: int = load_word(slot, 0) - 1
    if number >= 0:
        return number
    if frame.python.meet and call(frame.python.meet, 0, 0) == FAILURE:
        return FAILURE
    number = frame.mailbox.states
    _copy_words(key, frame.index.keys + WORD * width * number, width)
    _fill_slot(slot, number, key, width)
    frame.mailbox.states += 1
    if frame.mailbox.states >= frame.index.room:
        frame.mailbox.needs_room = True
    return number


@inline
def _slot_for(index: Index, key: int, width: int) -> int:
    """Returns the address of the slot that has a key, or else of the free one where it belongs."""
    mixed = np.uint64(0)
    for word in range(width):  # the products don't wait for one another, as a chain of them would
        number = np.uint64(load_word(key, word))
        factor = bits(STRIDE * np.uint64(word + 1)) | np.uint64(1)
        mixed += (number ^ number >> np.uint64(32)) * factor
    place = np.int64(mixed >> np.uint64(36)) & index.mask
    while True:
        slot = index.slots + WORD * (1 + width) * place
        differences = 0
        for word in range(width):
            differences |= load_word(slot, 1 + word) ^ load_word(key, word)
        if differences == 0 or load_word(slot, 0) == 0:
            return int(slot)
        place = (place + 1) & index.mask


@inline
def _fill_slot(slot: int, number: int, key: int, width: int) -> None:
    store_word(slot, 0, number + 1)
    _copy_words(key, slot + WORD, width)


@inline
def _copy_words(source: int, target: int, count: int) -> None:
    for word in range(count):
        store_word(target, word, load_word(source, word))


@kernel
def fill_index(index: Index, states: int) -> None:
    """Puts the keys of the first `states` into empty slots."""
    for number in range(states):
        key = index.keys + WORD * index.width * number
        _fill_slot(_slot_for(index, key, index.width), number, key, index.width)


# These three only copy words, so they are the same for all simulators.


def _place(state: int, address: int) -> int:
    """Only a simulator with no `observe` is placed, so a key is the whole state."""
    index = frame_at(address).index
    _copy_words(index.keys + WORD * index.width * state, address + FRAME_BYTES, index.width)
    return state


def _save(_: int, address: int) -> int:
    frame = frame_at(address)
    _copy_words(address + FRAME_BYTES, frame.saved, frame.state_words)
    return 0


def _restore(_: int, address: int) -> int:
    frame = frame_at(address)
    _copy_words(frame.saved, address + FRAME_BYTES, frame.state_words)
    return 0


@cache
def place_save_restore() -> list[CFunction]:
    """Returns the three C functions that need no code of the user's."""
    functions = _place, _save, _restore
    return [c_function(function, cached_as=function.__name__) for function in functions]
