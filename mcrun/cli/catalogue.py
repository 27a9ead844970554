"""The text that `mcrun list` prints."""

from mcrun.config.keys import KEYS
from mcrun.methods import METHODS
from mcrun.problems.registry import ENVIRONMENTS, OWN_PROBLEMS


def catalogue() -> str:
    """Returns the list of all environments, policies and algorithms, with a line for each."""
    lines = ["Environments (--env NAME, and --set env.PARAMETER=VALUE)"]
    for name, environment in ENVIRONMENTS.items():
        lines.append(f"  {name:<20}{environment.summary}")
        for key, (default, _, meaning) in environment.parameters.items():
            stated = f" (default {default})" if isinstance(default, int | float | str) else ""
            lines.append(f"    {key:<18}{meaning}{stated}")
        if environment.policies:
            lines.append(f"    {'policies':<18}{environment.policies}")
    lines += [f"  {name:<20}{summary}" for name, summary in OWN_PROBLEMS.items()]
    lines += [
        "",
        "Policies anywhere: uniform, optimal, always:ACTION, a file, rules.py:name, "
        "or {base: optimal, epsilon: 0.2}",
    ]
    for command, methods in METHODS.items():
        lines += ["", f"Algorithms of `mcrun {command}` (--algo NAME)"]
        for method in methods:
            names = method.name + "".join(f" (also {alias})" for alias in method.aliases)
            lines.append(f"  {names:<32}{method.summary}")
        lines.append(f"  {'mine.py:name':<32}your own function")
    lines += ["", f"--explore: {KEYS['explore'].help}"]
    return "\n".join(lines)
