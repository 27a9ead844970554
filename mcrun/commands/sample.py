"""`sample` writes a policy's episodes as a log, and `play` shows a few of them.

They are the episodes that `predict` plays with the same seed.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Bools
from mcrun.commands.job import Job
from mcrun.commands.plan import Plan
from mcrun.episodes.steps import ENDED, GOES_ON, Episodes
from mcrun.problems.gym.layers import Filmed
from mcrun.problems.gym.simulator import GymSimulator
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Labels, Tables, concatenated
from mcrun.worlds.states import StateTable, too_many_states

MAX_ROWS = 200_000_000
MOST_PLAYED = 100  # episodes that `play` shows
FRAMES = {"episode": pl.Int64, "step": pl.Int64, "text": pl.String, "image": pl.String}


class Sampling(Job):
    """Plays a policy, and yields its episodes as a table with one row for each step."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.played = 0
        self.rows = 0
        self.cut = 0
        self.settled = 0  # episodes that ended before any decision
        self._known = self.labels.pairs
        self._labelled = 0  # the found states whose pairs are among those
        self.marks_cuts = bool(self.config.max_steps or self.source.is_simulator)
        self._refuse_past_limit(self.config.episodes)

    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]:
        wanted = self.config.episodes
        progress.begin("Playing", wanted, "episodes")
        helpers = self.plan.helpers(jobs)
        with self.source.blocks(self.config.seed, progress, helpers=helpers) as blocks:
            for number in itertools.count():
                episodes = blocks.play(number, wanted - self.played)
                self.past_limit = blocks.states.is_full
                if self.past_limit and not self.played + episodes.count:
                    raise too_many_states()
                yield {"episodes": self._table(episodes, blocks.states)}
                self.played += episodes.count
                self.rows += len(episodes.steps)
                self.cut += episodes.cut
                self.settled += int(self._settled(episodes).sum())
                progress.advance(episodes.count)
                if self.played == wanted or progress.stop.requested or self.past_limit:
                    return
                if self.played >= 100 or self.rows > MAX_ROWS // 100:
                    self._refuse_past_limit(self.rows * wanted // self.played)

    def _refuse_past_limit(self, rows: int) -> None:
        if rows > MAX_ROWS:
            self.config.refuse(
                "episodes",
                f"the log would have about {rows:,} rows or more, and the limit is {MAX_ROWS:,}. "
                "Use fewer.",
            )

    def _settled(self, episodes: Episodes) -> Bools:
        """Returns for each step whether it stands for an episode with no decision."""
        return np.asarray((episodes.steps["pair"] == self.space.pairs) & (self.space.pairs > 0))

    def _pairs(self, states: StateTable) -> pl.DataFrame:
        """Returns the labels of all pairs so far."""
        if states.finds_states and self._labelled < states.count:
            new = Labels(states.labelled(range(self._labelled, states.count))).pairs
            self._known = concatenated([self._known, new]).rechunk() if self._labelled else new
            self._labelled = states.count
        return self._known

    def _table(self, episodes: Episodes, states: StateTable) -> pl.DataFrame:
        steps = episodes.steps
        episode = np.cumsum(steps["opens"], dtype=np.int64) - 1
        pair = pl.Series(steps["pair"].astype(np.int64))
        pair = pair.scatter(np.flatnonzero(self._settled(episodes)), None)
        table = self._pairs(states).select(pl.all().gather(pair))
        columns = {
            "reward": steps["reward"].copy(),
            "probability": np.where(pair.is_null(), np.nan, steps["probability"]),
        }
        if episodes.cut and not self.marks_cuts:
            self.config.refuse("max_steps", "an episode is too long for a log. Set a limit.")
        if self.marks_cuts:
            columns["truncated"] = (~np.isin(steps["status"], (GOES_ON, ENDED))).astype(np.int64)
            columns["counted"] = steps["counted"].astype(np.int64)
        position = {
            "episode": self.played + episode + 1,
            "step": np.arange(len(steps)) - episodes.offsets[episode],
        }
        return pl.DataFrame(position).hstack(table).hstack(pl.DataFrame(columns))

    def summary(self, runs: pl.DataFrame) -> Summary:
        if self.cut and self.config.command == "sample":
            self.warn("cut", f"{self.cut:,} episodes were cut, and are marked `truncated`.")
        return {
            "complete": self.played == self.config.episodes,
            "episodes_played": self.played,
            "steps": self.rows - self.settled,
            "rows": self.rows,
            "cut_episodes": self.cut,
        }


class Play(Sampling):
    """Plays a few episodes, and keeps what a Gymnasium environment draws of them."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        if self.config.episodes > MOST_PLAYED:
            self.config.refuse(
                "episodes", f"`play` shows up to {MOST_PLAYED}. For a log, use `mcrun sample`."
            )
        self.frames: list[dict[str, Any]] = []
        source: Any = self.source
        if isinstance(simulator := plan.problem.simulator, GymSimulator) and source.is_simulator:
            source.simulator = replace(
                simulator, make=lambda: Filmed(simulator.make(), self.frames, self.messages)
            )

    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]:
        yield from super().pieces(progress, 1)  # only this process films
        if self.frames:
            yield {"frames": pl.DataFrame(self.frames, FRAMES)}
