"""What a rule gets in Python, in place of the records and tuples that machine code has."""

from typing import Any

from mcrun.learning.agent import FIRST, WATCHED, Agent, RuleStep

FIELDS = [name for name in RuleStep.__annotations__ if not name.startswith("read_")]
PUBLIC = [name for name in FIELDS if name not in ("row", "pair", "counts_for", "opens")]


class Step:
    """A `RuleStep` that is quick to read in Python. What is read is noted in a real `record`."""

    __slots__ = ("_record", "_values")

    def __init__(self, values: tuple[Any, ...], record: Any) -> None:
        self._values = values
        self._record = record

    def __repr__(self) -> str:
        return f"Step({', '.join(f'{n}={self._values[FIELDS.index(n)]}' for n in PUBLIC)})"


def _field(place: int, name: str) -> property:
    note = f"read_{name}" if name in WATCHED else None

    def read(step: Step) -> Any:
        if note:
            step._record[note] = True
        return step._values[place]

    def write(step: Step, value: Any) -> None:
        step._values = (*step._values[:place], value, *step._values[place + 1 :])

    return property(read, write)


for _place, _name in enumerate(FIELDS):
    setattr(Step, _name, _field(_place, _name))


def plain_episode(agent: Agent) -> list[Step]:
    steps = agent.steps[FIRST : FIRST + agent.finished.length]
    record = steps[0]
    return [Step(values, record) for values in steps.tolist()]


def plain_step(agent: Agent) -> Step:
    record = agent.steps[FIRST]
    return Step(record.item(), record)


def without_items(averages: Any) -> type:
    """Our averages are tuples, whose items would pass for estimates."""

    def refuse(*_: Any) -> None:
        raise TypeError("Averages can only be added to. To read a table, drop its annotation.")

    return type("Averages", (averages,), {"__getitem__": refuse, "__setitem__": refuse})
