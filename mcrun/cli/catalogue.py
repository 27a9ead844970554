"""`mcrun list`."""

from mcrun.algorithms.registry import ALGORITHMS, ALIASES
from mcrun.envs.registry import ENVIRONMENTS, OWN_PROBLEMS


def catalogue() -> str:
    lines = ["Environments (--env NAME, and --set env.PARAMETER=VALUE)"]
    for name, environment in ENVIRONMENTS.items():
        lines.append(f"  {name:<20}{environment.summary}")
        for key, (default, _, meaning) in environment.parameters.items():
            stated = f" (default {default})" if isinstance(default, int | float | str) else ""
            lines.append(f"    {key:<18}{meaning}{stated}")
        if environment.policies:
            lines.append(f"    {'policies':<18}{environment.policies}")
    lines += [f"  {name:<20}{summary}" for name, summary in OWN_PROBLEMS.items()]
    lines += ["", "Policies anywhere: uniform, optimal, a file, or {base: optimal, epsilon: 0.2}"]
    aliases = {name: f" (also {alias})" for alias, name in ALIASES.items()}
    for command, algorithms in ALGORITHMS.items():
        lines += ["", f"Algorithms of `mcrun {command}` (--algo NAME)"]
        lines += [f"  {a.name + aliases.get(a.name, ''):<32}{a.summary}" for a in algorithms]
    return "\n".join(lines)
