"""A log is a source whose episodes are given, so it must also say who played them.

That logging policy is the config's `behavior`, the log's own action frequencies, or what the column
`probability` states. This module checks the log against it, and against the run.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from mcrun.arrays import Bools, Floats, Ints
from mcrun.config.policy import ESTIMATED, UNIFORM, InColumn, Named, PolicySpec
from mcrun.config.settings import Config
from mcrun.episodes.steps import BLOCK_STEPS, CUT, DISCOUNTED_AWAY, Episodes
from mcrun.errors import InputError, counted, listed, shown
from mcrun.files.inputs import Inputs
from mcrun.files.probabilities import rounding_allowance
from mcrun.learning.learner import Learner
from mcrun.logs.log import Log, Sample
from mcrun.logs.reading import read_log
from mcrun.logs.rows import look_alikes
from mcrun.messages import Message
from mcrun.methods.method import Method, Need
from mcrun.problems.problem import Problem
from mcrun.progress import Progress
from mcrun.sources.source import ALONE, Blocks, Helpers, Source, Training, ask_for_cut, cut_warnings
from mcrun.worlds.states import StateTable

EPISODES_PER_CALL = 50_000
SIGMAS = 6  # standard deviations by which a start's count may differ from the environment's
ROUNDING = 0.02  # a logged probability may differ this much, relatively, from the stated one


class LogSource(Source):
    """The episodes of a log, read whole and checked before the run begins."""

    def __init__(
        self,
        config: Config,
        method: Method | None,
        inputs: Inputs,
        problem: Problem | None,
        progress: Progress,
    ) -> None:
        if config.command == "predict" and method and method.off_policy and not config.policy:
            config = config.with_keys(policy=Named(problem.default_policy) if problem else UNIFORM)
        super().__init__(config, method, inputs)
        self._env_is_markov = bool(problem and problem.is_markov)
        self.problem, whole = read_log(config, self.reader, problem, progress)
        self.log = self._wanted(whole)
        self.config = config.with_keys(episodes=self.log.episodes.count)
        self.reachable = self.problem.space.per_state(self.log.counts) > 0
        self._doubt_labels()
        self._match_starts()
        with config.about("policy"):
            self.targets = list(map(self._target_of, config.candidates))
        self.target = self.targets[0] if self.targets and method else None
        self._set_behavior()
        if self.target is not None and config.command == "predict":
            self._check_target(self.target)
        self._check_endings()

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        lacks = {Need.CHOICE: "chooses its own actions, so it can't learn from a log"}
        if config.candidates:
            lacks[Need.ON_POLICY] = (
                "gives the logging policy's values, not those of `policy`. Remove that, if you "
                "want them"
            )
        return lacks

    def _wanted(self, log: Log) -> Log:
        """Returns the part of the log that the keys `cut` and `episodes` ask for."""
        config = self.config
        cut = log.episodes.cut
        if config.command == "control" and config.cut == "drop" and cut < log.episodes.count:
            self.messages += cut_warnings(cut, config.cut)
            log = log.without_cut()
        if config.episodes > log.episodes.count:
            config.refuse(
                "episodes",
                f"{log.name} has only {log.episodes.count:,}. Remove the key to use them all.",
            )
        return log.first(config.episodes or log.episodes.count)

    def _doubt(self, text: str) -> None:
        self.messages.append(Message("input", text))

    def _doubt_labels(self) -> None:
        """Passes on the log's own warnings, and warns of labels that look alike."""
        space = self.log.space
        self.messages += [Message("input", text) for text in self.log.warnings]
        labels = [] if self.config.env else [c for c in space.columns.values() if c.dtype == object]
        states = [("states", column.tolist()) for column in labels]
        for kind, names in [("actions", list(space.actions)), *states]:
            if twins := look_alikes(names):
                self._doubt(f"The {kind} {listed(map(shown, twins))} count as different.")

    def _match_starts(self) -> None:
        """Gives the model the log's starts, if those clearly aren't the environment's."""
        log = self.log
        model = self.problem.model
        if not model or self.config.start:
            return
        expected = model.start.probability * log.episodes.count
        seen = log.start.probability * log.episodes.count
        impossible = (expected == 0) & (seen > 0)
        if (impossible | (np.abs(seen - expected) > SIGMAS * (np.sqrt(expected) + 1))).any():
            self.problem = replace(self.problem, model=replace(model, start=log.start))
            self._doubt(
                "The logged episodes don't start as the environment's do, so the exact start value "
                "is for the log's own starts. Set `start` for others."
            )

    def _target_of(self, spec: PolicySpec) -> Floats | None:
        """Returns a candidate's table, or None if the log has its probabilities in a column."""
        if isinstance(spec, InColumn) and spec.column in self.log.chances:
            return None
        return self._covering(spec)

    def _covering(self, spec: PolicySpec) -> Floats:
        """Returns the policy of `spec`, and refuses one that omits a state of the log."""
        log = self.log
        policy = self.reader.read(spec, self.problem).tabulate(log.space)
        omitted = np.append(log.space.per_state(policy) == 0, False)[log.episodes.steps["state"]]
        if omitted.any():
            step = int(omitted.argmax())
            state = log.space.name_state(log.episodes.steps["state"][step])
            raise log.error(step, f"{spec.name} has no action for {state}. Add a row for it.")
        return policy

    def _set_behavior(self) -> None:
        """Finds the logging policy. One that the config gives replaces the logged probabilities."""
        config = self.config
        log = self.log
        steps = log.episodes.steps
        if config.behavior == ESTIMATED:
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
        """Refuses a log whose logging policy is unknown."""
        if not (self.log.has_probabilities or self.config.behavior):
            raise InputError(
                f"{self.log.name} has no `probability` column, and off-policy methods need the "
                "logging policy. Add the column, give the policy as `behavior`, or use "
                "`behavior: estimate` for the action frequencies by state."
            )

    def _check_target(self, target: Floats) -> None:
        """Refuses a target that the logger doesn't cover, and notes the states it can reach."""
        if len(missed := np.flatnonzero(self.uncovered_pairs(target))):
            raise InputError(
                f"the policy behind {self.log.name} never takes "
                f"{self.log.space.name_pair(missed[0])}, which the target policy takes. This log "
                "can't give its values: log a policy that does."
            )
        if (model := self.problem.model) and self.reachable is not None:
            self.reachable |= model.reached_by(target > 0)

    def _check_endings(self) -> None:
        """Refuses episodes that are cut or never end, where the run can't use them."""
        log = self.log
        episodes = log.episodes
        control = self.config.command == "control"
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
        too_many = episodes.count if control else 1
        if self.needs(Need.ENDINGS) and episodes.discounted_away >= too_many:
            error = self.never_ends("episodes such as this one")
            raise log.error(int(np.argmax(after == DISCOUNTED_AWAY)), str(error))

    def uncovered_pairs(self, target: Floats) -> Bools:
        """Returns the target's actions that the logging policy is known never to take."""
        space = self.log.space
        if self.behavior is None or self.config.behavior == ESTIMATED:
            return np.zeros(space.pairs, np.bool_)
        known = space.per_state(self.behavior)[space.pair_state] > 0
        return np.asarray((target > 0) & (self.behavior == 0) & known & self.log.unseen)

    @cached_property
    def _whole(self) -> Sample:
        log = self.log.without_cut() if self.config.cut == "drop" else self.log
        config = self.config
        is_markov = config.markov or self._env_is_markov
        return Sample(log, config.gamma, config.behavior == ESTIMATED, is_markov, config.markov)

    def sample(self, episodes: int = 0) -> Sample:
        """Returns the log for an estimator: its first `episodes`, or all of it if that is 0."""
        whole = self._whole
        if 0 < episodes < whole.count:
            return replace(whole, log=whole.log.first(episodes))
        return whole

    def by_cluster(self) -> tuple[Episodes, Ints] | None:
        log = self._whole.log
        if log.clusters is None:
            return None
        order = np.argsort(log.clusters, kind="stable")
        return log.only(order).episodes, log.clusters[order]

    def coverage_warnings(self, target: Floats, who: str) -> list[Message]:
        unseen = np.flatnonzero((target > 0) & self.log.unseen)
        if not len(unseen):
            return []
        text = (
            f"{who} takes {counted(len(unseen), 'action')} that the log never shows there, such as "
            f"{self.log.space.name_pair(unseen[0])}. The estimates leave out what follows."
        )
        return [Message("coverage", text)]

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

        yield Training(feed, lambda: self.log.start)

    def inspect(self, episodes: Episodes) -> None:
        """Does nothing, since the whole log was checked beforehand."""


def check_stated(log: Log, behavior: Floats) -> None:
    """Refuses a log that this behavior couldn't have written."""
    space = log.space
    steps = log.episodes.steps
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
    """Returns the logging policy for grading, or None if a pair's logged probability varies.

    A state whose logged probabilities don't sum to 1 gets no actions.
    """
    space = log.space
    steps = log.episodes.steps
    policy = log.mean_probabilities()
    if np.abs(np.append(policy, 1.0)[steps["pair"]] - steps["probability"]).max() > 1e-6:
        return None
    sums = space.per_state(policy)[space.pair_state]
    allowance = rounding_allowance(space.pair_state, policy, space.states)[space.pair_state]
    return np.where(
        np.abs(sums - 1) < np.maximum(allowance, 1e-3), policy / np.maximum(sums, 0.5), 0.0
    )
