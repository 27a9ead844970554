"""The list of policies that `evaluate` and `compare` judge."""

from collections.abc import Mapping
from typing import Any

from mcrun.config import grid
from mcrun.config.policy import PolicySpec, parse_policy
from mcrun.config.request import Request
from mcrun.errors import InputError

MAX_CANDIDATES = 1000  # each is compared with each


def candidates_in(request: Request, swept: bool) -> list[PolicySpec]:
    """Returns the parsed policies. If `swept`, they are those of all combinations of `sweep`."""
    lists = grid.swept_lists(request, MAX_CANDIDATES) if swept else {}
    with request.about("sweep"):
        for key in lists:
            if key.partition(".")[0] != "policy":
                raise InputError(
                    f"`{key}` is no part of a policy, and all candidates meet the same problem. "
                    f"For a policy's parameter, write `policy.{key}`. Otherwise run "
                    "`mcrun compare` once for each value."
                )
    found = {}
    for _, combination in grid.combinations(request, lists):
        several = _as_list(combination)
        if "policy" not in lists and len(several) > 1:  # a baseline keeps its own parameters
            pairs = zip(_as_list(request), several, strict=True)
            several = [own if _states(own, list(lists)) else varied for own, varied in pairs]
        with combination.about("policy"):
            for place, policy in enumerate(map(parse_policy, several)):
                found[place, repr(policy)] = policy  # one without those parameters stands once
    with request.about("policy"):
        _check_count(len(found))
    return [found[key] for key in sorted(found, key=lambda key: key[0])]


def varied(request: Request, values: Mapping[str, Any]) -> PolicySpec:
    """Returns the first of a request's policies, with other values for some dotted keys."""
    own = request.set("policy", _as_list(request)[0], "")
    for key, value in values.items():
        own = own.set(key, value, "")
    return parse_policy(own.given["policy"])


def _as_list(request: Request) -> list[Any]:
    given = request.given.get("policy")
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def _states(policy: Any, keys: list[str]) -> bool:
    """Says whether a policy states its own value for each of these swept keys."""
    return isinstance(policy, Mapping) and all(key.partition(".")[2] in policy for key in keys)


def _check_count(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise InputError(
            f"that makes {count:,} candidates, and the limit is {MAX_CANDIDATES:,}. Begin with a "
            "coarser grid."
        )
