"""What each command shows, as a list of blocks. The terminal, the page and notebooks draw them."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from mcrun.reports import facts, key_figures
from mcrun.reports.verdicts import verdicts_of_log, verdicts_of_play
from mcrun.results.result import Result


class KeyFigures(NamedTuple):
    """The main numbers, each as a name and a text."""

    rows: list[tuple[str, str]]


class Verdicts(NamedTuple):
    """Sentences, each with what it rests on or why it is unclear."""

    sentences: list[tuple[str, str]]


class Table(NamedTuple):
    """A table, with any note on how to read it."""

    frame: pl.DataFrame
    labels: int  # so many first columns name the rows
    note: str = ""


class States(NamedTuple):
    """A glimpse of the values and the policy. A page leaves it to its pictures."""

    as_table: bool = True  # whether the first states are listed, where no chart fits


class Steps(NamedTuple):
    """The episodes of `play`, step by step."""


Block = KeyFigures | Verdicts | Table | States | Steps


class Room(NamedTuple):
    """How many rows a table may have."""

    policies: int
    combinations: int


def _of_predict(result: Result, room: Room) -> list[Block]:
    return [KeyFigures(key_figures.of_prediction(result)), States()]


def _of_control(result: Result, room: Room) -> list[Block]:
    summary = result.summary
    about_states: list[Block] = [States()]
    if (departures := facts.departures(result)).height:
        note = f"{facts.seed_note(result)}Where leaving the given policy gains the most."
        labels = len(result.layout["state_columns"])
        about_states = [States(as_table=False), Table(departures, labels, note)]
    return [
        KeyFigures(key_figures.of_control(result)),
        *about_states,
        Verdicts(verdicts_of_log(summary)),
    ]


def _of_solve(result: Result, room: Room) -> list[Block]:
    return [KeyFigures(key_figures.of_solution(result.summary)), States()]


def _of_sample(result: Result, room: Room) -> list[Block]:
    return [KeyFigures(key_figures.of_episodes(result.summary))]


def _of_play(result: Result, room: Room) -> list[Block]:
    return [KeyFigures(key_figures.of_episodes(result.summary)), Steps()]


def _of_compare(result: Result, room: Room) -> list[Block]:
    frames = facts.candidates(result)
    tables = [Table(frame.head(room.policies), labels=1) for frame in frames]
    if (policies := frames[0].height) > room.policies:
        tables[-1] = tables[-1]._replace(note=f"The best {room.policies} of {policies:,} policies.")
    return [*tables, Verdicts(verdicts_of_play(result.summary))]


def _of_evaluate(result: Result, room: Room) -> list[Block]:
    proviso = "It holds only for a candidate that wasn't chosen from this log."
    return [
        Table(facts.estimates(result), labels=2),
        Table(result["diagnostics"], labels=1),
        Verdicts(verdicts_of_log(result.summary, proviso)),
    ]


def _of_sweep(result: Result, room: Room) -> list[Block]:
    labels = len(result.summary["keys"])
    if result.summary.get("dry_run"):
        return [Table(result["combinations"], labels)]
    if "ranking" not in result:  # it was stopped, or every combination failed
        return []
    table, note = facts.ranking(result, room.combinations)
    return [Table(table, labels, note)]


SHOWN: dict[str, Callable[[Result, Room], list[Block]]] = {
    "predict": _of_predict,
    "control": _of_control,
    "solve": _of_solve,
    "sample": _of_sample,
    "play": _of_play,
    "compare": _of_compare,
    "evaluate": _of_evaluate,
    "sweep": _of_sweep,
}


def blocks_of(result: Result, room: Room) -> list[Block]:
    """Returns what a result shows below its headline."""
    return SHOWN[result.summary["command"]](result, room)
