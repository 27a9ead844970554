"""A rule that updates bare tables itself, as users' and the temporal-difference methods do."""

from collections.abc import Callable

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records
from mcrun.episodes.model_sampler import ModelSampler
from mcrun.episodes.simulator import uncovered
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import GOES_ON
from mcrun.errors import InputError
from mcrun.learning import bare_driver
from mcrun.learning.bare_batches import BATCH, batch_replayer
from mcrun.learning.bare_driver import CURSOR, VISITS, Agent, Rule
from mcrun.learning.bare_rule import Binding, CompiledRuleFailed, Pointer
from mcrun.learning.learner import Learner, Setup
from mcrun.learning.rule_arguments import CALL, TRANSITION, Wishes
from mcrun.learning.schedule import STEPS_PER_CALL
from mcrun.mdp.space import Space

MAX_CELLS = 100_000_000
PYTHON_STEPS_PER_CALL = 20_000


def check_size(space: Space, wishes: Wishes) -> None:
    width = int(np.diff(space.first_pair).max())
    if (cells := len(wishes.by_pair) * space.states * width) > MAX_CELLS:
        raise InputError(
            f"its tables have a column for each of up to {width:,} actions, so {cells:,} cells. "
            f"The limit is {MAX_CELLS:,}. Use a Monte Carlo method, or fewer states or actions."
        )


class BareLearner(Learner):
    def __init__(self, setup: Setup, seed: int, binding: Binding, control: bool) -> None:
        super().__init__(setup, seed)
        self.binding, self.wishes, space = binding, binding.wishes, self.space
        self.control = control
        self.after_call: Callable[[], None] = lambda: None  # only where it runs as Python
        self._cells = space.pair_state, np.arange(space.pairs) - space.first_pair[space.pair_state]
        rows, width = space.states + 1, int(self._cells[1].max()) + 1
        by_state = np.zeros((len(self.wishes.by_state), rows))
        by_pair = np.zeros((len(self.wishes.by_pair), rows, width))
        self.tables = dict(zip(self.wishes.by_state, by_state, strict=True))
        self.tables |= zip(self.wishes.by_pair, by_pair, strict=True)
        if "V" in self.tables:
            self.tables["V"][:-1] = setup.initial_value
        if "Q" in self.tables:
            self.tables["Q"][:-1] = -np.inf
            self.tables["Q"][self._cells] = setup.initial_value

        call, in_python = np.zeros(1, CALL), Pointer(self._call_in_python)
        call["rows"], call["width"], call["gamma"] = rows, width, setup.gamma
        stepwise, self._error = self.wishes.stepwise, list[BaseException]()
        rule = Rule(
            binding.compiled or in_python,
            in_python,
            binding.python_call,
            call,
            binding.parameters.view(np.uint8)
            if binding.parameters.itemsize
            else np.zeros(1, np.uint8),
            np.zeros(1 if stepwise or not control else max(setup.highest_limit, 1), TRANSITION),
            np.zeros(1 if binding.python_call else BATCH, np.int64),
            by_state,
            by_pair,
            stepwise,
            self.wishes.mentions("next_action") or not (control or binding.compiled),
        )
        cursor = np.zeros(1, CURSOR)
        cursor["pair"], cursor["discount"] = space.pairs, 1
        self.agent = Agent(
            rule,
            self.tables["Q"] if control else np.zeros((0, 0)),
            self.target,
            self.behavior,
            setup.off_policy,
            np.zeros(space.states, np.int64),
            np.zeros(space.pairs, VISITS),
            self.schedule,
            self.counts,
            cursor,
            self.successors,
        )
        self._omitted = set(np.flatnonzero(space.per_state(self.behavior.probability[:-1]) == 0))

    def _call_in_python(self, *addresses: int) -> int:
        """A batch of one. No exception can pass through the driver, so it waits for `_check`."""
        try:
            rule = self.agent.rule
            self.binding.in_python(
                rule.call, rule.steps[: rule.ends[0]], rule.by_state, rule.by_pair
            )
            self.after_call()
        except BaseException as error:
            self._error.append(error)
        return 0 if self._error or rule.python_call else 1

    def _check(self) -> None:
        if self._error:
            raise self._error[0]
        if self.agent.cursor["failed"][0]:
            raise CompiledRuleFailed(int(self.agent.cursor["calls"][0]))

    def play(self, sampler: ModelSampler, until: int) -> None:
        most = STEPS_PER_CALL if self.binding.compiled else PYTHON_STEPS_PER_CALL
        bare_driver.play(self.agent, sampler, until, most)
        self._check()

    def step_through(self, stepper: Stepper) -> None:
        stepper.stop.abandoning(self._step_through, stepper)

    def _step_through(self, stepper: Stepper) -> None:
        reward, state, after = 0.0, stepper.begin(exploring=False), GOES_ON
        while not stepper.stop.requested:
            if state in self._omitted:
                raise uncovered(self.space, state, "the behavior")
            if (
                pair := bare_driver.advance.quickly(self.agent, reward, state, after)
            ) == self.space.pairs:
                break
            reward, state, after = stepper.step(pair)
        self._check()

    def learn(self, steps: Records, all_count: bool = False) -> None:
        if not self.wishes.stepwise and len(steps) > len(self.agent.rule.steps):
            room = np.zeros(len(steps), TRANSITION)  # only the part that is filled takes memory
            self.agent = self.agent._replace(rule=self.agent.rule._replace(steps=room))
        if all_count and not (self.wishes.stepwise or self.control or self.agent.rule.looks_ahead):
            batch_replayer(self.agent.off_policy)(self.agent, steps)
        else:
            bare_driver.replayer(self.wishes.stepwise, self.control)(self.agent, steps)
        self._check()

    def restrict(self, state: int, allowed: Bools) -> None:
        super().restrict(state, allowed)
        if "Q" in self.tables:
            self.tables["Q"][state, ~allowed] = -np.inf

    def visits(self) -> Ints:
        return np.array(self.agent.pairs["count"])

    def state_visits(self) -> Ints:
        return self.space.per_state(self.visits()).astype(np.int64)

    def action_values(self) -> Floats:
        if "Q" not in self.tables:
            return np.full(self.space.pairs, np.nan)
        return _known(self.tables["Q"][self._cells], self.visits())

    def state_values(self) -> Floats:
        """V, or else the target's mean of Q."""
        if "V" in self.tables:
            return _known(self.tables["V"][:-1], self.state_visits())
        policy = self.target.probability[:-1]
        values = self.space.per_state(np.where(policy > 0, policy * self.action_values(), 0))
        return _known(values, self.state_visits())

    def diverged(self) -> int:
        """How many visited estimates are NaN or infinite."""
        count = (np.isnan(self.action_values()) & (self.visits() > 0)).sum() * ("Q" in self.tables)
        if "V" in self.tables:
            count += (np.isnan(self.state_values()) & (self.state_visits() > 0)).sum()
        return int(count)


def _known(estimates: Floats, visits: Ints) -> Floats:
    return np.where((visits > 0) & np.isfinite(estimates), estimates, np.nan)
