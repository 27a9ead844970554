"""The algorithms by name. Plain data: nothing here loads NumPy or Numba."""

from dataclasses import dataclass

from mcrun.errors import InputError, shown, suggest
from mcrun.files.values import squeezed


@dataclass(frozen=True)
class Algorithm:
    name: str
    summary: str
    keys: tuple[str, ...] = ()  # those it uses, of the config keys that not all algorithms use
    kernel: str = ""  # its function in `prediction`
    visit: str = "first"
    off_policy: bool = False
    weighted: bool = False
    exploring: bool = False
    whole_episode: bool = False  # its weight multiplies every ratio, whatever the discount
    epsilon: float = 0.0


def _off_policy(name: str, summary: str, kernel: str, weighted: bool = False) -> Algorithm:
    return Algorithm(
        name,
        summary,
        ("behavior", "visit", "cut"),
        kernel,
        off_policy=True,
        weighted=weighted,
        whole_episode=kernel == "importance_sampling",
    )


def _off_policy_control(name: str, summary: str, weighted: bool) -> Algorithm:
    return Algorithm(
        name,
        summary,
        ("behavior", "epsilon", *_AVERAGING),
        visit="every",
        off_policy=True,
        weighted=weighted,
        whole_episode=True,
        epsilon=0.3,
    )


_AVERAGING = ("visit", "recency", "step_size", "initial_value")

ALGORITHMS = {
    "predict": (
        Algorithm("first-visit", "the mean return after first visits", ("cut",), "on_policy"),
        Algorithm(
            "every-visit", "the mean return after all visits", ("cut",), "on_policy", "every"
        ),
        Algorithm(
            "exploring-starts",
            "action values, by starting from every state and action",
            ("visit", "cut"),
            "exploring_starts",
            weighted=True,
            exploring=True,
        ),
        _off_policy("offpolicy-ordinary", "ordinary importance sampling", "importance_sampling"),
        _off_policy(
            "offpolicy-weighted", "weighted importance sampling", "importance_sampling", True
        ),
        _off_policy("offpolicy-per-decision", "a reward takes earlier ratios only", "per_decision"),
        _off_policy(
            "offpolicy-discounting-ordinary", "discounting-aware, ordinary", "discounting_aware"
        ),
        _off_policy(
            "offpolicy-discounting-weighted",
            "discounting-aware, weighted",
            "discounting_aware",
            True,
        ),
    ),
    "control": (
        Algorithm(
            "exploring-starts",
            "a random state and action first, then greedy",
            _AVERAGING,
            exploring=True,
        ),
        Algorithm(
            "policy-iteration",
            "exploring starts, with the policy fixed through each round",
            ("visit", "initial_value", "rounds"),
            exploring=True,
        ),
        Algorithm("onpolicy", "epsilon-greedy", ("epsilon", *_AVERAGING), epsilon=0.1),
        _off_policy_control("offpolicy-ordinary", "ordinary importance sampling", False),
        _off_policy_control("offpolicy-weighted", "weighted importance sampling", True),
    ),
}
ALIASES = {"es": "exploring-starts"}


def find_algorithm(command: str, name: str) -> Algorithm:
    wanted = squeezed(ALIASES.get(squeezed(name), name))
    homes = {
        home: algorithm
        for home, algorithms in ALGORITHMS.items()
        for algorithm in algorithms
        if squeezed(algorithm.name) == wanted
    }
    if command in homes:
        return homes[command]
    names = [algorithm.name for algorithm in ALGORITHMS[command]]
    if homes:
        raise InputError(
            f"{shown(name)} belongs to `mcrun {next(iter(homes))}`. For `mcrun {command}`, "
            f"choose from {', '.join(names)}."
        )
    raise InputError(f"{shown(name)} is unknown. {suggest(name, names)}")
