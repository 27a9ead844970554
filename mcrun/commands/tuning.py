"""The key `tune`: a search for the parameters with which a policy is worth the most.

SciPy's differential evolution proposes the points. All of them play the same episodes, so the
search sees no luck between two points. But it does favour those that suit these episodes. So the
best few play again on many more, and `compare` then judges the winner on others still.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.config.candidates import varied
from mcrun.episodes.steps import CUT, GOES_ON
from mcrun.messages import Message
from mcrun.parallel.pool import on_threads
from mcrun.playing.paired import STATUS, STEPS, Paired, Terms
from mcrun.progress import Progress
from mcrun.sources.played import Candidate, PlayedSource
from mcrun.statistics.policy_values import rates_of

POINTS_PER_PARAMETER = 10  # in each generation
GENERATIONS_PER_PARAMETER = 10  # at most, as for one more parameter than there are
DIGITS = 3  # a fraction is searched down to about a thousandth of its range
NEAR_A_BOUND = 0.002  # of that range

STEP_SHARE = 0.1  # of the source's cheap steps, for each point
STEP_SHARE_IN_PYTHON = 0.01
FEWEST_EPISODES = 4  # for each point
FINALISTS = 8
FINAL_FACTOR = 16  # they play this many times as many episodes
FIRST_EPISODE = 2**41  # far from 0, so that no luck is used twice

Point = tuple[float, ...]  # a value for each parameter


class Search:
    """Tunes the first policy of a source's config."""

    def __init__(self, source: PlayedSource, terms: Terms, progress: Progress, jobs: int) -> None:
        assert source.config.tune
        self._bounds = source.config.tune
        self._source = source
        self._terms = terms
        self._progress = progress
        self._jobs = jobs
        self._worth: dict[Point, float] = {}

    def best_values(self, terms_for: Callable[[Paired], Terms]) -> dict[str, float]:
        """Returns the winner's value for each key of `tune`.

        `terms_for` finds out how long an episode must be, by playing the middle of the bounds.
        """
        from scipy.optimize import differential_evolution  # here, since it is slow to import

        self._progress.begin("Tuning")
        bounds = list(self._bounds.values())
        middle = self._rounded(np.mean(bounds, axis=1))
        with self._source.paired(self._candidates([middle]), self._terms, self._progress) as paired:
            self._terms = terms_for(paired)
        episodes = self._episodes_for_each(middle)
        differential_evolution(
            partial(self._losses, episodes),
            bounds,
            integrality=[isinstance(low, int) for low, _ in bounds],
            popsize=POINTS_PER_PARAMETER,
            maxiter=GENERATIONS_PER_PARAMETER * (len(bounds) + 1),
            tol=0,
            polish=False,
            seed=np.random.default_rng(self._source.config.seed),
            vectorized=True,
            updating="deferred",
        )
        finalists = sorted(self._worth, key=lambda point: -self._worth[point])[:FINALISTS]
        worth = self._played(finalists, range(episodes, episodes * (1 + FINAL_FACTOR)))
        return dict(zip(self._bounds, finalists[int(worth.argmax())], strict=True))

    def _episodes_for_each(self, middle: Point) -> int:
        """Returns how many episodes each point can afford."""
        source = self._source
        scores = self._scores([middle], range(FEWEST_EPISODES))
        length = scores[:, :, STEPS].mean() + self._terms.warmup
        share = STEP_SHARE_IN_PYTHON if source.runs_python else STEP_SHARE
        return max(int(share * source.cheap_steps / max(length, 1)), FEWEST_EPISODES)

    def _losses(self, episodes: int, generation: Floats) -> Floats:
        """Returns what SciPy minimises, for a column of parameters at each point."""
        points = list(map(self._rounded, generation.T))
        new = [point for point in dict.fromkeys(points) if point not in self._worth]
        if new:
            self._worth.update(zip(new, self._played(new, range(episodes)), strict=True))
        return -np.array([self._worth[point] for point in points])

    def _rounded(self, values: Floats) -> Point:
        """Returns values that are short enough to be typed, so that a name says all about them."""
        point = []
        for value, (low, high) in zip(values.tolist(), self._bounds.values(), strict=True):
            if isinstance(low, int):
                point.append(round(value))
            else:
                digits = DIGITS - math.floor(math.log10(high - low))
                point.append(min(max(round(value, digits), low), high))
        return tuple(point)

    def _played(self, points: list[Point], episodes: range) -> Floats:
        """Returns the worth of each point. One whose episodes may not end counts as the worst."""
        config = self._source.config
        scores = self._scores(points, episodes)
        if config.per:
            return np.asarray(rates_of(scores, self._source.unit)[:, :, 0].mean(axis=0))
        is_cut = (scores[:, :, STATUS] == CUT).any(axis=0) & (not config.cut)
        return np.where(is_cut, -np.inf, scores[:, :, 0].mean(axis=0))

    def _scores(self, points: list[Point], episodes: range) -> Floats:
        source = self._source
        progress = self._progress
        candidates = self._candidates(points)
        source.check_candidates(candidates)
        with source.paired(candidates, self._terms, progress) as paired:
            # A point whose first episode is cut plays no more, since each takes very long.
            first = self._block(paired, np.ones(len(points), np.bool_), episodes[:1])
            playing = (first[0, :, STATUS] != CUT) | bool(source.config.cut)
            threads = self._jobs if paired.where == "threads" else 1
            size = math.ceil((len(episodes) - 1) / threads)
            parts = [episodes[begin : begin + size] for begin in range(1, len(episodes), size)]
            play = partial(self._block, paired, playing)
            scores = np.concatenate([first, *on_threads(play, parts, threads, progress.stop)])
        if progress.stop.requested or (scores[:, :, STATUS] == GOES_ON).any():
            raise KeyboardInterrupt
        progress.advance(len(points))
        return scores

    def _block(self, paired: Paired, playing: Bools, episodes: range) -> Floats:
        scores = paired.new_scores(len(episodes), playing)
        paired.play(self._terms, FIRST_EPISODE + episodes.start, scores)
        return scores

    def _candidates(self, points: list[Point]) -> list[Candidate]:
        return [self.candidate(dict(zip(self._bounds, point, strict=True))) for point in points]

    def candidate(self, values: Mapping[str, float]) -> Candidate:
        """Returns the policy with these values."""
        config = self._source.config
        with config.about("tune"):
            return self._source.candidate(varied(config.request, values))

    def bound_notes(self, values: Mapping[str, float]) -> list[Message]:
        """Returns a note for each of the winner's values that lies on a bound."""
        notes = []
        for key, (low, high) in self._bounds.items():
            near = 0 if isinstance(low, int) else NEAR_A_BOUND * (high - low)
            notes += on_a_bound(key.rpartition(".")[2], values[key], low + near, high - near)
        return notes


def on_a_bound(name: str, value: float, low: float, high: float) -> list[Message]:
    """Returns a note if a parameter's best value isn't between these two."""
    if low < value < high:
        return []
    end, further = ("lowest", "lower") if value <= low else ("highest", "higher")
    text = f"The best `{name}`, {value:g}, is about the {end} that was tried."
    return [Message("note", f"{text} A {further} one may be better.")]
