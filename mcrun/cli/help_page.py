"""A command's `--help`, which lists its flags by topic and ends with an example."""

from typing import Any

from typer.core import TyperCommand

TOPICS = {
    "The problem": ("env", "gamma", "start", "horizon", "bins", "max_steps", "cut"),
    "Policies": ("policy", "behavior", "warmup", "measures"),
    "Logs and other tables": ("log", "columns", "bandit", "trace"),
    "The algorithm": (
        "algo",
        "book",
        "explore",
        "visit",
        "epsilon",
        "step_size",
        "initial_value",
        "recency",
        "rounds",
    ),
    "The run": ("episodes", "precision", "seed", "runs", "test_episodes", "checkpoints", "jobs"),
    "The sweep": ("sweep", "command", "rank_by", "dry_run", "resume", "scheduler"),
    "Output": ("out", "force", "format", "plot", "linear", "json", "quiet"),
    "Gates, for CI": ("max_rmse", "max_regret"),
}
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


class Command(TyperCommand):
    """A Typer command whose help is laid out by `TOPICS` and `EXAMPLES`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {p.name: p.get_help_record(ctx) for p in self.get_params(ctx)}
        arguments = [p.name for p in self.params if p.param_type_name == "argument"]
        for title, names in {"Arguments": arguments, **TOPICS, "Other": list(records)}.items():
            if rows := [row for name in names if (row := records.pop(name, None))]:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        example = f"mcrun {self.name} {EXAMPLES[str(self.name)]}".strip()
        formatter.write(f"\nExample:\n  {example}\n")
