"""Steps for a rule that runs as plain Python. They behave as compiled ones do."""

from typing import Any

from mcrun.arrays import Record
from mcrun.learning.tables import TRANSITION, WATCHED, Tables

FIELDS = [name for name in TRANSITION.names or () if not name.startswith("read_")]


class Flag(int):
    """A bool whose `~` means "not". Python's own `~True` is -2."""

    def __invert__(self) -> "Flag":
        return FLAGS[not self]

    def __repr__(self) -> str:
        return repr(bool(self))


FLAGS = Flag(0), Flag(1)


class Step:
    __slots__ = ("_record", "_values")

    def __init__(self, values: tuple[Any, ...], record: Record) -> None:
        """What is read is noted in the `record`."""
        self._values, self._record = values, record

    def __repr__(self) -> str:
        public = [name for name in FIELDS if name not in ("row", "pair", "after", "visit", "opens")]
        return f"Step({', '.join(f'{n}={self._values[FIELDS.index(n)]}' for n in public)})"


def _field(place: int, name: str) -> property:
    is_flag, note = TRANSITION[name].kind == "b", f"read_{name}" * (name in WATCHED)

    def get(step: Step) -> Any:
        if note:
            step._record[note] = True
        return FLAGS[bool(step._values[place])] if is_flag else step._values[place]

    def set_(step: Step, value: Any) -> None:
        step._values = (*step._values[:place], value, *step._values[place + 1 :])

    return property(get, set_)


for _place, _name in enumerate(FIELDS):
    setattr(Step, _name, _field(_place, _name))


def episode(tables: Tables) -> list[Step]:
    steps = tables.steps[tables.now["first"] :][: tables.now["length"]]
    record = steps[0]
    return [Step(values, record) for values in steps.tolist()]


def step(tables: Tables) -> Step:
    record = tables.steps[1]
    return Step(record.item(), record)


def without_items(averages: Any) -> type:
    """They are tuples, whose items would pass for estimates."""

    def refuse(*_: Any) -> None:
        raise TypeError("Averages can only be added to. To read a table, drop its annotation.")

    return type("Averages", (averages,), {"__getitem__": refuse, "__setitem__": refuse})
