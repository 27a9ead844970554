"""Looking through a simulator's wrappers, and adding one."""

from typing import Any


def layers(env: Any) -> list[Any]:
    """An environment's wrappers from the outside in, and then the environment itself."""
    inner = vars(env).get("env") if getattr(env, "unwrapped", env) is not env else None
    return [env] if inner is None else [env, *layers(inner)]


def outermost(env: Any, attribute: str) -> Any:
    """That attribute of the first layer that has it, or None."""
    return next((getattr(x, attribute) for x in layers(env) if hasattr(x, attribute)), None)


def close(env: Any) -> None:
    getattr(env, "close", lambda: None)()


class Wrapper:
    """Gymnasium's own takes only its own kind of environment."""

    def __init__(self, env: Any) -> None:
        self.env, self.unwrapped = env, layers(env)[-1]

    def close(self) -> None:
        close(self.env)
