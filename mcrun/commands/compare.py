"""`compare` plays policies on common random numbers, and says which of them is best."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats
from mcrun.commands.job import Job
from mcrun.commands.plan import Plan, PortablePlan
from mcrun.commands.tuning import Search, on_a_bound
from mcrun.config.policy import PolicySpec, Written, policy_names
from mcrun.episodes import stopping
from mcrun.episodes.steps import CUT, TRUNCATED
from mcrun.errors import InputError, McrunError, NotCompiled, SimulatorError, listed
from mcrun.mdp.solver import Solver, TooCostly
from mcrun.messages import Kind, Message, notes
from mcrun.parallel.cluster import Cluster
from mcrun.parallel.helpers import with_helpers
from mcrun.parallel.pool import on_threads
from mcrun.parallel.remote import perform_all
from mcrun.parallel.task import Assignment, Failure, Task
from mcrun.playing.long_run import STRETCHES, Trials, first_trial
from mcrun.playing.paired import STATUS, STEPS, Paired, Terms, terms_of
from mcrun.policies.policy import Otherwise
from mcrun.progress import Progress, Stop
from mcrun.results.summary import Summary
from mcrun.results.tables import Tables
from mcrun.results.writer import without_nan
from mcrun.sources.played import Candidate, PlayedSource
from mcrun.sources.source import cut_warnings, truncation_warnings
from mcrun.statistics.grading import budget_for
from mcrun.statistics.intervals import FIRST_LOOK, next_look
from mcrun.statistics.policy_values import LEVELS, PairedSums

BLOCK_SECONDS = {"threads": 0.05, "processes": 0.2, "here": 0.2, "cluster": 1.0}
MOST_STEPS_IN_ALL = 10_000_000  # that further short episodes may come to, over all policies
NO_MEAN = "a few huge returns outweigh all others, so the mean doesn't settle. See quantiles.csv"
FEWEST_IN_A_TRIAL = 8  # episodes
MOST_NUMBERS = 500_000  # in the scores of one block

Block = tuple[Floats, float]  # some episodes' scores, and the seconds that they took


class Compare(Job):
    """Plays all candidates in blocks of episodes, and sums up their paired scores."""

    source: PlayedSource
    cluster: Cluster | None = None  # plays the blocks, if there is one

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        config = self.config
        self.measures = ["reward", *self.source.measures]
        with config.about("policy"):
            self.source.check_candidates(self.source.candidates)
        rule = stopping.for_comparison(
            config.gamma, config.max_steps, config.warmup, config.horizon
        )
        self.terms = terms_of(config.gamma, config.warmup, rule, config.seed)
        if config.warmup >= rule.limit and (config.horizon or not config.per):
            config.refuse("warmup", f"no step of {rule.limit:,} would count. Use fewer.")
        if config.cut == "drop":
            config.refuse("cut", "to drop episodes would undo their pairing. Use `keep`.")
        self._line_up(self.source.candidates)
        self._tuned: Summary = {}
        self.unseen_shares: dict[str, float] = {}
        self.cut = 0
        self.truncated = 0
        self._size = 1  # of the next block, in episodes
        self._plan_looks(self.source.usual_episodes, FIRST_LOOK)

    def _line_up(self, candidates: list[Candidate]) -> None:
        """Gets ready to play these policies."""
        self.candidates = candidates
        self.names = policy_names([spec for _, spec in candidates])
        self.sums = PairedSums(len(self.names), len(self.measures))
        self.playing = np.ones(len(self.names), np.bool_)  # the policies that are in the sums
        self.has_rate = self.playing.copy()  # those whose reward per step means something
        self._at_limit = ~self.playing  # those of which an episode took all the steps

    def _plan_looks(self, usual: int, first: int) -> None:
        """Sets after how many episodes it will look whether there are enough."""
        config = self.config
        self._first_look = first
        self._look = config.episodes or usual
        if config.precision:
            self._look = min(first, config.episodes)
        self._most = config.episodes or max(self._look, self.source.cheap_episodes)

    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]:
        if self.config.tune:
            self._add_tuned(progress, jobs)
        self._note_otherwise()
        with self.source.paired(self.candidates, self.terms, progress) as paired:
            self.messages += notes(paired.notes)
            terms = self._prepare(paired, progress)
            progress.begin("Playing", int(self._look), "episodes")
            where = "cluster" if self.cluster and paired.where != "here" else paired.where
            blocks = self._shared_out(paired, terms, where, progress, jobs)
            with closing(blocks):
                self._take(blocks, BLOCK_SECONDS[where], progress)
            self.sums.refresh()
            if not self.sums.episodes:
                raise KeyboardInterrupt
            if self.config.warmup and not self.sums.steps.any():
                self.config.refuse("warmup", "every episode ended before that. Use fewer steps.")
            paired.check(list(compress(self.measures, ~self.sums.is_nonzero())))
            self._check_rates(paired, progress)
        self.tables = self._tables()
        yield self.tables

    def _add_tuned(self, progress: Progress, jobs: int) -> None:
        """Searches the first policy's parameters, and makes the winner one more candidate."""
        search = Search(self.source, self.terms, progress, jobs)
        values = search.best_values(partial(self._terms_for_tuning, progress=progress))
        winner = search.candidate(values)
        specs = [repr(spec) for _, spec in self.candidates]
        if repr(winner.spec) not in specs:
            self._line_up([*self.candidates, winner])
            specs.append(repr(winner.spec))
        name = self.names[specs.index(repr(winner.spec))]
        self._tuned = {"tuned": {"policy": name, "values": values}}
        self.messages += search.bound_notes(values)

    def _terms_for_tuning(self, paired: Paired, progress: Progress) -> Terms:
        """Returns the terms of the search's episodes, given a way to play one of its points."""
        return self.source.long_enough(paired, self.terms)

    def _prepare(self, paired: Paired, progress: Progress) -> Terms:
        """Plays what is needed to know how long an episode must be, and returns its terms."""
        return self.source.long_enough(paired, self.terms)

    def _check_rates(self, paired: Paired, progress: Progress) -> None:
        """Finds the policies that go on for as long as they may, and never settle."""
        simulator = self.plan.problem.simulator
        if not simulator:  # a model has only so many states
            return
        trials = Trials(paired, self.terms, None, progress.stop)
        count = max(min(self.sums.episodes // 4, STRETCHES), FEWEST_IN_A_TRIAL)
        drifting = self._at_limit
        with suppress(InputError, SimulatorError):  # it needn't be able to go on for longer
            drifting = trials.drifting(self.terms.stop_rule.limit, drifting, count)
            if not simulator.horizon:  # it may only be slow to settle
                steps = first_trial(self.source.cheap_steps, 0)
                drifting = drifting & ~trials.settling(steps, drifting).is_settled
        self.has_rate = ~drifting
        if drifting.any():
            names = listed(compress(self.names, drifting))
            text = f"{names} has no `per_step`, since its reward per step doesn't settle."
            self.messages.append(Message("note", text))

    def _shared_out(
        self, paired: Paired, terms: Terms, where: str, progress: Progress, jobs: int
    ) -> Generator[Block, None, None]:
        """Yields the blocks in order, played by threads, processes or a cluster."""

        def ranges() -> Iterator[range]:
            first = 0
            while first < self._most:
                block = range(first, min(first + self._size, self._most))
                yield block
                first = block.stop

        play = partial(_played, paired, terms, self.playing)
        added = [spec for _, spec in self.candidates[len(self.source.candidates) :]]
        if where == "cluster" and self.cluster:
            task = partial(_episodes_task, self.plan.portable(), added, terms, self.playing)
            return _on_cluster(self.cluster, task, ranges(), progress.stop)
        if where == "threads":
            return on_threads(play, ranges(), jobs, progress.stop)
        helpers = self.plan.helpers(jobs if where == "processes" else 1)
        task = partial(_episodes_task, helpers.plan, added, terms, self.playing)
        return with_helpers(play, ranges(), helpers.processes, task, progress, depth=2)

    def _take(self, blocks: Iterator[Block], seconds: float, progress: Progress) -> None:
        """Adds up blocks until there are enough episodes. It sizes later ones to last `seconds`."""
        sums = self.sums
        for scores, took in blocks:
            most = min(MOST_NUMBERS // max(scores[:1].size, 1), 4 * len(scores))
            self._size = max(1, min(int(len(scores) * seconds / (took + 1e-9)), most))
            while len(scores):
                part, scores = np.split(scores, [int(self._look - sums.episodes)])
                self._inspect(part)
                sums.add(part)
                progress.advance(len(part))
                if sums.episodes == self._look:
                    sums.refresh()
                    progress.total = self._look = min(self._next_look(), self._most)
                    if self._look <= sums.episodes:
                        self._look = sums.episodes
                        return
            if progress.stop.requested:  # later blocks may have gaps before them
                return

    def _next_look(self) -> int:
        """Returns how many episodes are wanted, by what those so far have shown."""
        sums = self.sums
        precision = self.config.precision
        if precision:
            # A difference that has never varied may yet do so.
            width = sums.widest() if sums.have_all_varied() else math.nan
            return (
                next_look(sums.episodes, sums.steps.min(), width, precision, self._first_look) or 0
            )
        if self.config.episodes or self.config.per or sums.episodes > self.source.usual_episodes:
            return 0
        steps = min(self.source.cheap_steps, MOST_STEPS_IN_ALL / len(self.names))
        return int(steps / max(sums.steps.max() / sums.episodes, 1))

    def _note_otherwise(self) -> None:
        """Says how often a table has no action, and refuses one that never has."""
        for name, (policy, spec) in zip(self.names, self.candidates, strict=True):
            core = spec.core
            if isinstance(policy, Otherwise) and isinstance(core, Written) and not core.function:
                share = self.source.otherwise_share(policy, self.terms.stop_rule)
                if share == 1:
                    self.config.refuse(
                        "policy",
                        f"{core.name} has none of the states that play comes to, so `otherwise` "
                        "would always act. Check that it is for this problem.",
                    )
                self.unseen_shares[name] = share
                if share:
                    text = f"{name} has no row for {share:.2%} of its steps, so `otherwise` acts."
                    self.messages.append(Message("note", text))

    def _inspect(self, scores: Floats) -> None:
        """Counts the cut and the truncated episodes, and refuses a cut that wasn't allowed."""
        cut = scores[:, :, STATUS] == CUT
        if cut.any() and not self.config.cut:
            name = self.names[int(np.argwhere(cut)[0, 1])]
            raise InputError(
                f"an episode of {name} was still going after {self.terms.stop_rule.limit:,} "
                "steps. If it may never end, give `per: step`, a `horizon`, or a `gamma` below 1. "
                "Otherwise raise `max_steps`, or choose `cut: keep` for the values up to the cut."
            )
        self.cut += int(cut.sum())
        lengths = scores[:, :, STEPS].max(axis=0) + self.terms.warmup
        self._at_limit[self.playing] |= lengths >= self.terms.stop_rule.limit
        self.truncated += int((scores[:, :, STATUS] == TRUNCATED).sum())

    def _exact(self, policy: Floats | None) -> float:
        """Returns a policy's exact value, or NaN if that is unknown or too costly."""
        model = self.plan.problem.model
        terms = self.terms
        if model is None or policy is None:
            return math.nan
        timed = "time" in self.space.columns and self.plan.problem.extension
        stop = terms.stop_rule.limit if (self.config.horizon and not timed) or self.cut else 0
        try:
            solver = Solver(model, self.config.gamma)
            return solver.value_between(policy, terms.warmup, stop, budget_for(self.sums.episodes))
        except TooCostly:
            return math.nan

    def _tables(self) -> Tables:
        sums = self.sums
        best = sums.best
        quantiles = sums.quantiles()
        rows = [
            (number, place, {"policy": name, "measure": measure})
            for number, name in enumerate(self.names)
            for place, measure in enumerate(self.measures)
        ]
        comparisons = [sums.against(number, best) for number in range(len(self.names))]
        # The best may owe its place to luck, unless the others are clearly worse.
        rivals = sum(comparison.verdict in ("best", "unclear") for comparison in comparisons)
        played = compress(self.candidates, self.playing)
        exact = [self._exact(self.source.tabulated(policy)) for policy, _ in played]
        has_rate = self.has_rate[self.playing]
        return {
            "estimates": pl.DataFrame(
                row
                | sums.estimate(number, place, rivals if number == best else 1)._asdict()
                | {"per_step": sums.per_step(number, place) if has_rate[number] else math.nan}
                | {"below_zero": sums.below_zero(number, place)}
                | {"exact": math.nan if place else exact[number]}
                for number, place, row in rows
            ),
            "comparisons": pl.DataFrame(
                [
                    {"policy": name, "against": self.names[best]} | comparison._asdict()
                    for name, comparison in zip(self.names, comparisons, strict=True)
                ],
                schema_overrides={"reason": pl.String},
            ).drop("estimator"),
            "quantiles": pl.DataFrame(
                row | {"level": level, "value": value}
                for number, place, row in rows
                for level, value in zip(LEVELS, quantiles[number, place].tolist(), strict=True)
            ),
        }

    def summary(self, runs: pl.DataFrame) -> Summary:
        sums = self.sums
        config = self.config
        rows = {
            name: without_nan(self.tables[name]).to_dicts() for name in ("estimates", "comparisons")
        }
        complete = sums.episodes == self._look
        met = sums.widest() <= config.precision
        if config.precision and complete and not met:
            self.miss_precision(sums.episodes, sums.widest())
        by_reason = defaultdict(list)
        for policy, name in enumerate(self.names):
            if math.isnan(sums.estimate(policy).ci_low):
                why = NO_MEAN if sums.has_varied(policy) else "all returns were equal"
                by_reason[why].append(name)
        for why, names in by_reason.items():
            kind: Kind = "intervals" if why == NO_MEAN else "note"
            self.messages.append(Message(kind, f"No interval for {listed(names)}: {why}."))
        self.messages += cut_warnings(self.cut, config.cut) + truncation_warnings(self.truncated)
        parameters = self._parameters()
        self.messages += _edge_notes(parameters, self.names[sums.best])
        return self._tuned | {
            "complete": complete,
            "episodes": config.episodes or self._look,
            "unseen_shares": self.unseen_shares,
            "episodes_played": sums.episodes,
            "precision_met": bool(met) if config.precision else None,
            "best": self.names[sums.best],
            "estimates": rows["estimates"],
            "comparisons": rows["comparisons"],
            "parameters": parameters,
        }

    def _parameters(self) -> list[dict[str, Any]]:
        """Returns each candidate's numeric parameters, with the policy that they belong to."""
        specs = [spec for _, spec in compress(self.candidates, self.playing)]
        return [
            {"policy": name, "of": _family_of(spec), "values": _numbers_of(spec)}
            for name, spec in zip(self.names, specs, strict=True)
            if _numbers_of(spec)
        ]


def _edge_notes(parameters: list[dict[str, Any]], best: str) -> list[Message]:
    """Returns a note for each parameter whose best value is the first or the last of its grid."""
    messages = []
    for winner in [row for row in parameters if row["policy"] == best]:
        family = [row["values"] for row in parameters if row["of"] == winner["of"]]
        for name, value in winner["values"].items():
            tried = {values[name] for values in family if name in values}
            if len(tried) > 2:  # of two, either would be at an end
                messages += on_a_bound(name, value, min(tried), max(tried))
    return messages


def _numbers_of(spec: PolicySpec) -> dict[str, float]:
    return {key: value for key, value in spec.parameters.items() if type(value) in (int, float)}


def _family_of(spec: PolicySpec) -> str:
    """Returns a policy's name without its numeric parameters."""
    core = spec.core
    if not (isinstance(core, Written) and core.function):
        return core.name
    others = {key: value for key, value in core.parameters.items() if key not in _numbers_of(core)}
    return Written(core.function._replace(parameters=others)).name


def _played(paired: Paired, terms: Terms, playing: Bools, episodes: range) -> Block:
    """Plays a range of episodes with some of the policies."""
    began = time.perf_counter()
    scores = paired.new_scores(len(episodes), playing)
    paired.play(terms, episodes.start, scores)
    if not playing.all():
        scores = np.ascontiguousarray(scores[:, playing])
    # After a stop, only the first episodes have a status for every policy.
    finished = int(np.append(scores[:, :, STATUS].all(axis=1), False).argmin())
    return scores[:finished], time.perf_counter() - began


@contextmanager
def _episodes_task(
    plan: PortablePlan, added: list[PolicySpec], terms: Terms, playing: Bools, progress: Progress
) -> Iterator[Callable[[range], Block]]:
    """The task of playing ranges of episodes, with the plan's policies and those `added`."""
    source = plan.made(progress).source
    assert isinstance(source, PlayedSource)
    candidates = [*source.candidates, *map(source.candidate, added)]
    with source.paired(candidates, terms, progress) as paired:
        yield partial(_played, paired, terms, playing)


def _on_cluster(
    cluster: Cluster, task: Task[Block], ranges: Iterator[range], stop: Stop
) -> Generator[Block, None, None]:
    assignments = (Assignment(task, episodes) for episodes in ranges)
    with closing(perform_all(assignments, cluster, stop, in_order=True)) as done:
        for _, output in done:
            if isinstance(output, Failure):
                raise (NotCompiled if output.needs_python else McrunError)(output.message)
            yield output
