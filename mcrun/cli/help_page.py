"""A command's `--help`, which lists its flags by topic and ends with an example."""

from typing import Any

from typer.core import TyperCommand

from mcrun import parsers
from mcrun.config.keys import KEYS
from mcrun.config.options import OPTIONS, Topic, flag_of

EXAMPLES = {
    "predict": "--env blackjack --policy stick-17 --episodes 100000",
    "control": "--env gym:FrozenLake-v1 --gamma 0.99 --episodes 50000 --plot",
    "compare": "--env blackjack --policy stick-15 --policy stick-17 --precision 0.005",
    "solve": "--env gridworld --set env.slip=0.2",
    "sweep": "--episodes 1000 --runs 20 --sweep '{algo: [first-visit, td0]}'",
    "sample": "--env blackjack --policy uniform --episodes 50000 --out log",
    "play": "--env gridworld --policy optimal",
    "evaluate": "log/episodes.csv --env blackjack --policy stick-17",
    "report": "log",
    "list": "",
    "init": "my-experiments",
}
USUAL = ["env", "algo", "policy", "episodes", "gamma", "seed", "out", "plot"]
# The flags that most people need, which come first.
MOST_USED = {
    "compare": ["env", "policy", "sweep", "tune", "gamma", "per", "episodes", "out", "plot"],
    "solve": ["env", "policy", "gamma", "out", "plot"],
    "sweep": ["sweep", "command", "env", "algo", "episodes", "runs", "out", "plot"],
    "evaluate": ["policy", "columns", "env", "gamma", "out", "plot"],
    "report": [],
}


class Command(TyperCommand):
    """A Typer command whose help is laid out by topic, and ends with one of `EXAMPLES`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {p.name: p.get_help_record(ctx) for p in self.get_params(ctx)}
        arguments = [p.name for p in self.params if p.param_type_name == "argument"]
        for name, key in KEYS.items():
            if key.parse is parsers.truth and (record := records.get(name)):  # it needs no value
                records[name] = flag_of(name), record[1]
        sections = {"Arguments": arguments, "Most used": MOST_USED.get(str(self.name), USUAL)}
        for topic in Topic:
            sections[topic] = [name for name, key in KEYS.items() if key.topic == topic]
            sections[topic] += [name for name, option in OPTIONS.items() if option.topic == topic]
        sections["Other"] = list(records)
        for title, names in sections.items():
            if rows := [row for name in names if (row := records.pop(name, None))]:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        example = f"mcrun {self.name} {EXAMPLES[str(self.name)]}".strip()
        formatter.write(f"\nExample:\n  {example}\n")
