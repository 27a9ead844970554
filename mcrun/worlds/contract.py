"""The check that a simulator in Python keeps nothing outside its state.

If it did, two policies wouldn't meet the same luck, and no method could go back to a state. So some
calls are made again, at once and also much later. Compiled code can't keep anything.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mcrun.episodes.rng import Counter, Rng
from mcrun.errors import InputError, shown
from mcrun.user_code.purity import set_states, states_of
from mcrun.user_code.values import are_alike, difference, reached_from
from mcrun.user_code.witness import FIRST_CALLS, Schedule

ADVICE = (
    "So it keeps something outside the state, such as a deck, a counter or an object, or it makes "
    "a new generator. Put all that changes into the state, and draw only from `rng`."
)


class Luck(NamedTuple):
    """Where all the random generators are."""

    counter: Counter  # of `rng`
    states: list[Any]  # of any others


class Call(NamedTuple):
    """A call that has been made, with copies of what went in and what came out."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # without `rng`
    before: Luck
    answer: Any
    after: Luck


class Contract(Schedule):
    """Witnesses the calls of one simulator."""

    def __init__(
        self, name: str, generators: Mapping[str, Any], copy: Callable[[Any], Any]
    ) -> None:
        super().__init__()
        self._name = name
        self._generators = generators
        self._copy = copy
        self._earlier: list[Call] = []
        self._rng: Any = None
        self._witnessed = 0

    def witness(self, name: str, function: Any, arguments: Any, rng: Any, stream: Rng) -> Any:
        """Returns `function(*arguments, rng)`, and refuses it if calls don't repeat."""
        self.wait()
        if rng is not self._rng:  # an earlier state may hold the `rng` of its own simulation
            self._rng = rng
            self._earlier.clear()
        kept = self._copied(arguments)
        before = self._luck(stream)
        answer = function(*arguments, rng)
        after = self._luck(stream)
        kept_answer = self._copied((answer,))
        if kept is None or kept_answer is None:
            return answer

        call = Call(name, function, kept, before, kept_answer[0], after)
        self._witnessed += 1
        try:
            self._repeat(call, rng, stream)
            if self._earlier:
                self._repeat(self._earlier[self._witnessed**2 % len(self._earlier)], rng, stream)
        finally:
            self._set_luck(stream, after)
        if len(self._earlier) < FIRST_CALLS:
            self._earlier.append(call)
        return answer

    def _copied(self, values: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """A call can't be made again if its state can't be copied."""
        try:
            return tuple(map(self._copy, values))
        except Exception:  # any object may refuse, each in its own way
            return None

    def _repeat(self, call: Call, rng: Any, stream: Rng) -> None:
        self._set_luck(stream, call.before)
        try:
            answer = call.function(*map(self._copy, call.arguments), rng)
        except Exception as error:
            answer = error
        parts = difference(call.answer, answer)
        if not parts:
            return
        if any(isinstance(part, set | frozenset) for _, part in reached_from(call.arguments)):
            return  # a set's copy may have its items in another order
        if not are_alike(states_of(self._generators), call.after.states):
            return  # another thread may have drawn from a global generator
        given = ", ".join([*map(shown, call.arguments), "rng"])
        raise InputError(
            f"{self._name}: {call.name}({given}) answered otherwise when it was called again with "
            f"the same random numbers: {shown(parts[0])} became {shown(parts[1])}. {ADVICE}"
        )

    def _luck(self, stream: Rng) -> Luck:
        return Luck(stream.counter, states_of(self._generators))

    def _set_luck(self, stream: Rng, luck: Luck) -> None:
        stream.counter = luck.counter
        set_states(self._generators, luck.states)
