"""`play`: a few episodes of a policy, with what the simulator draws of them."""

import base64
import contextlib
import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from mcrun.commands.plan import Plan
from mcrun.commands.sample import Sampling
from mcrun.episodes.wrappers import Wrapper, outermost
from mcrun.progress import Progress
from mcrun.results.tables import Tables
from mcrun.sources.gym import GymSource

MAX_EPISODES = 100
MAX_IMAGES = 400
FRAMES = {"episode": pl.Int64, "step": pl.Int64, "text": pl.String, "image": pl.String}


class Play(Sampling):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        if self.config.episodes > MAX_EPISODES:
            self.config.refuse(
                "episodes", f"`play` shows up to {MAX_EPISODES}. For a log, use `mcrun sample`."
            )
        self.frames: list[dict[str, Any]] = []
        if isinstance(source := self.source, GymSource):
            make = source.simulator.make
            source.simulator = replace(source.simulator, make=lambda: _Filmed(make(), self))

    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]:
        yield from super().pieces(progress, 1)  # only this process films
        if self.frames:
            yield {"frames": pl.DataFrame(self.frames, FRAMES)}


class _Filmed(Wrapper):
    """Keeps a frame after each reset and each step, as text and as an image where it can."""

    def __init__(self, env: Any, job: Play) -> None:
        super().__init__(env)
        self.job, self.episode, self.time = job, 0, 0
        offered = getattr(self.unwrapped, "metadata", {}).get("render_modes", ())
        plain = not offered and "render" in vars(type(self.unwrapped))
        self.modes = [mode for mode in ("ansi", "rgb_array") if mode in offered] or ["ansi"] * plain

    def reset(self, **arguments: Any) -> Any:
        result, self.episode, self.time = self.env.reset(**arguments), self.episode + 1, 0
        self._film()
        return result

    def set_state(self, observation: Any) -> Any:
        info = outermost(self.env, "set_state")(observation)
        del self.job.frames[len(self.job.frames) - bool(self.modes) :]
        self._film()
        return info

    def step(self, action: Any) -> Any:
        result, self.time = self.env.step(action), self.time + 1
        self._film()
        return result

    def _film(self) -> None:
        frame: dict[str, Any] = {}
        for mode in list(self.modes):
            if mode == "rgb_array" and len(self.job.frames) >= MAX_IMAGES:
                self.job.notes.append(f"Only the first {MAX_IMAGES} frames have an image.")
                continue
            self.unwrapped.render_mode = mode
            try:
                with contextlib.redirect_stdout(printed := io.StringIO()):
                    drawn = self.unwrapped.render()
            except Exception as error:  # usually pygame is missing, and the steps still show
                self.modes.remove(mode)
                if not self.modes:
                    self.job.notes.append(f"The simulator can't draw itself: {error!r}")
                continue
            if isinstance(drawn, np.ndarray):
                frame["image"] = _png(drawn)
            else:
                frame["text"] = printed.getvalue() if drawn is None else str(drawn)
        if frame:
            self.job.frames.append({"episode": self.episode, "step": self.time, **frame})


def _png(pixels: Any) -> str:
    from PIL import Image

    Image.fromarray(pixels.astype(np.uint8)).save(content := io.BytesIO(), "png")
    return base64.b64encode(content.getvalue()).decode()
