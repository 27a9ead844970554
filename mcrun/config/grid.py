"""This module expands the key `sweep` into its combinations, for a sweep and for `compare`."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from mcrun.config.request import Request
from mcrun.errors import InputError


def swept_lists(request: Request, most: int) -> dict[str, list[Any]]:
    """Returns each swept key's values, and refuses more than the `most` combinations."""
    lists: dict[str, list[Any]] = request.parsed("sweep") or {}
    count = math.prod(map(len, lists.values()))
    if count > most:
        with request.about("sweep"):
            raise InputError(
                f"it has {count:,} combinations, and the limit is {most:,}. Begin with a coarser "
                "grid."
            )
    # A flag for a key inside a swept one holds in every combination.
    inner = {
        key: [value]
        for key, value in request.overrides.items()
        if any(key.startswith(f"{swept}.") for swept in lists)
    }
    return lists | inner


def combinations(
    request: Request, lists: Mapping[str, list[Any]]
) -> Iterator[tuple[dict[str, int], Request]]:
    """Yields each combination as the places of its values in the lists, with its own request."""
    given_at = request.origins.get("sweep") or "the call"
    origin = f"{given_at}: sweep"
    outer_first = sorted(lists, key=lambda key: key.count("."))  # `env` before `env.slip`
    unswept = request.set("sweep", None, "")
    for picks in itertools.product(*(range(len(values)) for values in lists.values())):
        places = dict(zip(lists, picks, strict=True))
        own = unswept
        for key in outer_first:
            own = own.set(key, lists[key][places[key]], origin)
        yield places, own
