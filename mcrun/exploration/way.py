"""What a way to explore says about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcrun.learning.choosing import by_function
from mcrun.learning.loop import from_the_start
from mcrun.user_code.function import UserFunction


@dataclass(frozen=True)
class Exploration:
    """Most are a `function`, as a user would write it. The loop calls `begin` and `choose`."""

    name: str
    function: UserFunction | None = None
    begin: Callable[..., Any] = from_the_start
    choose: Callable[..., Any] = by_function
    places: bool = False  # whether it needs a source that can begin anywhere
