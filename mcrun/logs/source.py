"""The policy that wrote a log, as far as the log shows it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mcrun.arrays import Bools, Floats, Ints
from mcrun.caveats import Caveat
from mcrun.config.policy import policy_column, policy_name
from mcrun.config.settings import Config
from mcrun.episodes.steps import BLOCK_STEPS, CUT, DISCOUNTED_AWAY, Episodes
from mcrun.errors import InputError, counted, listed, shown
from mcrun.files.inputs import Inputs
from mcrun.files.probabilities import rounding_allowance
from mcrun.learning.learner import Learner
from mcrun.logs.log import Log, Sample
from mcrun.logs.reading import read_log
from mcrun.logs.rows import look_alikes
from mcrun.mdp.model import Graph
from mcrun.methods.method import Method, Need
from mcrun.problems.problem import Problem
from mcrun.progress import Progress
from mcrun.sources.source import ALONE, Blocks, Helpers, Source, Training, ask_for_cut, cut_caveats
from mcrun.statistics.policy_values import PolicyValue
from mcrun.worlds.states import StateTable

EPISODES_PER_CALL = 50_000
SIGMAS = 6


class LogSource(Source):
    def __init__(
        self,
        config: Config,
        method: Method | None,
        inputs: Inputs,
        problem: Problem | None,
        progress: Progress,
    ) -> None:
        if config.command == "predict" and method and method.off_policy and not config.policy:
            config = config.having(policy=problem.default_policy if problem else "uniform")
        super().__init__(config, method, inputs)
        specs = (
            config.policy if config.command == "evaluate" else [config.policy] * bool(config.policy)
        )
        self.problem, whole = read_log(config, self.reader, problem, specs, progress)
        self.log = self._wanted(whole)
        self.config = config.having(episodes=self.log.episodes.count)
        self.reachable = self.problem.space.per_state(self.log.counts) > 0
        self._doubt_labels()
        self._match_starts()
        with config.about("policy"):
            # None for a candidate that is a column.
            self.targets = [
                None if policy_column(spec) in self.log.chances else self._covering(spec)
                for spec in specs
            ]
        self.target = self.targets[0] if self.targets and method else None
        self._set_behavior()
        if self.target is not None and config.command == "predict":
            self._check_target(self.target)
        self._check_endings()

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        lacks = {Need.CHOICE: "chooses its own actions, so it can't learn from a log"}
        if config.policy:
            lacks[Need.ON_POLICY] = (
                "gives the logging policy's values, not those of `policy`. Remove that, if you "
                "want them"
            )
        return lacks

    def _wanted(self, log: Log) -> Log:
        config, cut = self.config, log.episodes.cut
        if config.command == "control" and config.cut == "drop" and cut < log.episodes.count:
            self.caveats += cut_caveats(cut, config.cut)
            log = log.without_cut()
        if config.episodes > log.episodes.count:
            config.refuse(
                "episodes",
                f"{log.name} has only {log.episodes.count:,}. Remove the key to use them all.",
            )
        return log.first(config.episodes or log.episodes.count)

    def _doubt(self, text: str) -> None:
        self.caveats.append(Caveat("input", text))

    def _doubt_labels(self) -> None:
        space = self.log.space
        self.caveats += [Caveat("input", text) for text in self.log.warnings]
        labels = [] if self.config.env else [c for c in space.columns.values() if c.dtype == object]
        states = [("states", column.tolist()) for column in labels]
        for kind, names in [("actions", list(space.actions)), *states]:
            if twins := look_alikes(names):
                self._doubt(f"The {kind} {listed(map(shown, twins))} count as different.")

    def _match_starts(self) -> None:
        log, model = self.log, self.problem.model
        if not model or self.config.start:
            return
        expected, seen = (s.probability * log.episodes.count for s in (model.start, log.start))
        impossible = (expected == 0) & (seen > 0)
        if (impossible | (np.abs(seen - expected) > SIGMAS * (np.sqrt(expected) + 1))).any():
            self.problem = replace(self.problem, model=replace(model, start=log.start))
            self._doubt(
                "The logged episodes don't start as the environment's do, so the exact start value "
                "is for the log's own starts. Set `start` for others."
            )

    def _covering(self, spec: Any) -> Floats:
        log, policy = self.log, self.reader.read(spec, self.problem).tabulate(self.log.space)
        omitted = np.append(log.space.per_state(policy) == 0, False)[log.episodes.steps["state"]]
        if omitted.any():
            step = int(omitted.argmax())
            state = log.space.name_state(log.episodes.steps["state"][step])
            raise log.error(
                step, f"{policy_name(spec)} has no action for {state}. Add a row for it."
            )
        return policy

    def _set_behavior(self) -> None:
        config, log, steps = self.config, self.log, self.log.episodes.steps
        if config.behavior == "estimate":
            self.behavior = log.frequencies
            self._doubt(
                "The logging policy was estimated from the action frequencies by state. The "
                "results are biased if it used anything that the state doesn't show."
            )
        elif config.behavior:
            with config.about("behavior"):
                self.behavior = self._covering(config.behavior)
                check_stated(log, self.behavior)
        elif self.needs(Need.PROBABILITIES) or not self.method:
            self.require_probabilities()
        if self.behavior is not None:
            steps["probability"] = np.append(self.behavior, 1.0)[steps["pair"]]
        elif log.has_probabilities:
            self.behavior = stated_by_rows(log)

    def require_probabilities(self) -> None:
        if not (self.log.has_probabilities or self.config.behavior):
            raise InputError(
                f"{self.log.name} has no `probability` column, and off-policy methods need the "
                "logging policy. Add the column, give the policy as `behavior`, or use "
                "`behavior: estimate` for the action frequencies by state."
            )

    def _check_target(self, target: Floats) -> None:
        if len(missed := np.flatnonzero(self.uncovered_pairs(target))):
            raise InputError(
                f"the policy behind {self.log.name} never takes "
                f"{self.log.space.name_pair(missed[0])}, which the target policy takes. This log "
                "can't give its values: log a policy that does."
            )
        if (model := self.problem.model) and self.reachable is not None:
            self.reachable |= np.isfinite(Graph(model, target > 0).steps_from(model.start.states))

    def _check_endings(self) -> None:
        log, episodes, control = self.log, self.log.episodes, self.config.command == "control"
        after = episodes.steps["status"]
        if episodes.cut and (self.minds_cuts or (control and not self.config.cut)):
            question = ask_for_cut("This episode stops before its end")
            if episodes.cut == episodes.count:
                question += " Here all are cut, so only `keep` leaves any."
            if not episodes.steps["counted"].all():
                question += " If it was played with a discount, give that as `gamma` instead."
            raise log.error(int(np.argmax(after == CUT)), question)
        if self.config.cut == "drop" and episodes.cut == episodes.count:
            self.config.refuse(
                "cut", f"every episode of {log.name} was cut, so `drop` leaves none."
            )
        if self.needs(Need.ENDINGS) and episodes.discounted_away >= (
            episodes.count if control else 1
        ):
            error = self.never_ends("episodes such as this one")
            raise log.error(int(np.argmax(after == DISCOUNTED_AWAY)), str(error))

    def uncovered_pairs(self, target: Floats) -> Bools:
        """The target's actions that the logging policy is known never to take."""
        space = self.log.space
        if self.behavior is None or self.config.behavior == "estimate":
            return np.zeros(space.pairs, np.bool_)
        known = space.per_state(self.behavior)[space.pair_state] > 0
        return np.asarray((target > 0) & (self.behavior == 0) & known & self.log.unseen)

    @cached_property
    def _whole(self) -> Sample:
        log = self.log.without_cut() if self.config.cut == "drop" else self.log
        return Sample(log, self.config.gamma, self.config.behavior == "estimate")

    def sample(self, episodes: int = 0) -> Sample:
        """The log for an estimator, or its first episodes."""
        whole = self._whole
        return (
            replace(whole, log=whole.log.first(episodes)) if 0 < episodes < whole.count else whole
        )

    def by_cluster(self) -> tuple[Episodes, Ints] | None:
        log = self._whole.log
        if log.clusters is None:
            return None
        order = np.argsort(log.clusters, kind="stable")
        return log.only(order).episodes, log.clusters[order]

    def coverage_caveats(self, target: Floats, who: str) -> list[Caveat]:
        unseen = np.flatnonzero((target > 0) & self.log.unseen)
        if not len(unseen):
            return []
        text = (
            f"{who} takes {counted(len(unseen), 'action')} that the log never shows there, such as "
            f"{self.log.space.name_pair(unseen[0])}. The estimates leave out what follows."
        )
        return [Caveat("coverage", text)]

    @property
    def acting(self) -> Floats:
        return self.log.frequencies

    @contextmanager
    def blocks(self, seed: int, progress: Progress, helpers: Helpers = ALONE) -> Iterator[Blocks]:
        parts = self.log.episodes.blocks(max(BLOCK_STEPS, self.log.space.pairs))
        states = StateTable(self.log.space)
        yield Blocks(lambda number, _: parts[number], lambda: self.log.start, states)

    @contextmanager
    def training(self, learner: Learner, seed: int, progress: Progress) -> Iterator[Training]:
        def feed(until: int) -> None:
            first = learner.episodes
            part = self.log.episodes.part(first, min(until, first + EPISODES_PER_CALL))
            learner.replay(part, progress.stop)

        yield Training(feed, lambda: self.log.start, lambda policy: PolicyValue())

    def inspect(self, episodes: Episodes) -> None:
        """The whole log was checked beforehand."""


ROUNDING = 0.02  # a logged probability may differ this much, relatively, from the stated one


def check_stated(log: Log, behavior: Floats) -> None:
    """The log must be one that this behavior could have written."""
    space, steps = log.space, log.episodes.steps
    stated = np.append(behavior, 1.0)[steps["pair"]]
    if (stated == 0).any():
        step = int(np.argmax(stated == 0))
        action = space.name_pair(steps["pair"][step])
        raise log.error(step, f"the behavior never takes {action}. Give the policy that acted.")
    differs = np.abs(stated - steps["probability"]) > ROUNDING * stated + 0.005
    if log.has_probabilities and differs.any():
        step = int(differs.argmax())
        raise log.error(
            step,
            f"the probability is {steps['probability'][step]:g}, but the behavior gives "
            f"{stated[step]:g}. Remove `behavior` or the column, whichever is wrong.",
        )
    visits = space.per_state(log.counts)[space.pair_state]
    if len(never := np.flatnonzero((log.counts == 0) & ((1 - behavior) ** visits < 1e-12))):
        raise InputError(
            f"it takes {space.name_pair(never[0])}, which {log.name} never shows in "
            f"{visits[never[0]]:,.0f} visits. Give the policy that acted, or `behavior: estimate`."
        )


def stated_by_rows(log: Log) -> Floats | None:
    """The logging policy, for grading, if the probabilities are those of one fixed policy."""
    space, steps = log.space, log.episodes.steps
    policy = log.mean_probabilities()
    if np.abs(np.append(policy, 1.0)[steps["pair"]] - steps["probability"]).max() > 1e-6:
        return None
    sums = space.per_state(policy)[space.pair_state]
    allowance = rounding_allowance(space.pair_state, policy, space.states)[space.pair_state]
    return np.where(
        np.abs(sums - 1) < np.maximum(allowance, 1e-3), policy / np.maximum(sums, 0.5), 0.0
    )
