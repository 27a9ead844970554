"""Section 8.10: deciding in a state by trying its actions, each followed by a base policy.

The tries are spent in rounds, and each round drops the worse half of the actions. Their luck
depends on the state alone. So it is never that of an episode, and a state always gets the same
decision.
"""

import hashlib
import math
from typing import Any

import numpy as np

from mcrun.arrays import Floats, Ints
from mcrun.config.keys import PER_STEP
from mcrun.config.policy import ByRollouts
from mcrun.config.settings import Config
from mcrun.episodes import stopping
from mcrun.episodes.policy_table import Choice, PolicyTable, even_choice, policy_table
from mcrun.episodes.rng import TRIES, Counter, stream
from mcrun.episodes.steps import CUT, ENDED, FAILED, GOES_ON
from mcrun.errors import InputError
from mcrun.learning.idling import Successors
from mcrun.learning.tries import PATH_STEPS, Round, Trial, Trying, Waypoint, round_loop
from mcrun.mdp.model import Model
from mcrun.mdp.space import text_of
from mcrun.progress import Stop, Stopped
from mcrun.worlds.model import ModelWorld, ordered_draws
from mcrun.worlds.states import uncovered
from mcrun.worlds.world import World

FEWEST_TRIALS = 3  # to leave the base policy's action
DOUBT = 50  # after so many trials, a gain must be two standard errors. After very many, one
MOST_TRIES_IN_A_MODEL = 100_000_000  # over all of its states


class Decider:
    """Makes decisions in one world, in which `base` is the base policy's table."""

    def __init__(self, spec: ByRollouts, config: Config, world: World, base: PolicyTable) -> None:
        self.world = world
        self._spec = spec
        self._round = Round.new(gamma=config.gamma)
        self._stop = Stop()
        rule = stopping.cut_after(stopping.LONGEST)
        path = Waypoint.array(PATH_STEPS)
        self._trying = Trying(Trial.new(), path, base, rule, Successors.array(0), bool(config.per))

    def decide(self, pairs: Ints, base: Choice, luck: Counter, steps_left: int = 0) -> Choice:
        """Returns a choice among a state's pairs. `steps_left` is 0 unless there is a horizon."""
        if len(pairs) == 1:
            return even_choice(1)
        places, returns = self._finalists(pairs, base.only, luck, steps_left)
        means = returns.mean(axis=0)
        if base.only >= 0:
            gains = returns[:, means.argmax()] - returns[:, places == base.only].ravel()
            if not _is_clear(gains):
                return base
        probability = np.zeros(len(pairs))
        probability[places[means == means.max()]] = 1
        return base if probability.all() else Choice.of(probability / probability.sum())

    def _finalists(
        self, pairs: Ints, given: int, luck: Counter, steps_left: int
    ) -> tuple[Ints, Floats]:
        """Returns the places of the last round's actions, and their returns in all the trials.

        The base policy's own action, which is `given`, is never dropped.
        """
        rounds = math.ceil(math.log2(len(pairs)))
        places = np.arange(len(pairs))
        returns = np.zeros((0, len(pairs)))
        for done in range(rounds):
            if done:
                sums = returns.sum(axis=0)
                wanted = math.ceil(len(pairs) / 2**done)
                stays = (sums >= np.sort(sums)[-wanted]) | (places == given)
                places = places[stays]
                returns = returns[:, stays]
            share = (done + 1) / sum(range(rounds + 1))  # the later rounds have the closer calls
            trials = max(int(self._spec.rollouts * share / len(places)), 1)
            more = self._tried(pairs[places], luck, len(returns), trials, steps_left)
            returns = np.concatenate((returns, more))
        return places, returns

    def _tried(
        self, pairs: Ints, luck: Counter, first: int, trials: int, steps_left: int
    ) -> Floats:
        """Returns the returns of some numbered trials, with a column for each pair."""
        trying = self._trying
        depth = min(filter(None, (self._spec.depth, steps_left)), default=0)
        if depth:
            trying = trying._replace(stop_rule=stopping.cut_after(depth)._replace(at_limit=ENDED))
        returns = np.empty((trials, len(pairs)))
        self._round.luck = luck
        self._round.first = first
        self._round.status = GOES_ON
        while self._round.status == GOES_ON:
            self._round.status = FAILED
            arguments = trying, pairs, self._round, returns
            self.world.run(round_loop(self.world.kind), *arguments, stop=self._stop)
        if self._round.status == FAILED:  # any other failure has raised its own exception
            raise Stopped
        if self._round.status == CUT:
            raise InputError(
                f"a try of {self._spec.name} was still going after {stopping.LONGEST:,} steps. "
                "Give that policy a `depth`."
            )
        return returns


def _is_clear(gains: Floats) -> bool:
    """Says whether the gains over the base policy's action, in some trials, are more than luck.

    The best of several actions owes its place partly to luck, and the more so with few trials.
    """
    trials = len(gains)
    if trials < FEWEST_TRIALS:
        return False
    standard_error = gains.std(ddof=1) / math.sqrt(trials)
    return bool(gains.mean() > (1 + DOUBT / trials) * standard_error)


def luck_of(cells: Any) -> Counter:
    """Returns where the tries of a state draw, which is the same in every process."""
    text = repr(list(map(text_of, cells))).encode()
    digest = hashlib.blake2b(text, digest_size=8).digest()
    return np.uint64(int.from_bytes(digest) ^ stream(0, TRIES))


def check_goal(spec: ByRollouts, config: Config) -> None:
    """Refuses a goal that tries can't measure."""
    if config.per not in (None, PER_STEP):
        raise InputError(
            f"rollouts can't aim at a reward per {config.per}, since their tries would last for "
            "unequal times. Only `per: step` works with them. `control` and `tune` take any `per`."
        )
    if config.per and not spec.depth:
        raise InputError("in the long run, a try has no end. Give the rollouts a `depth`.")


def in_model(spec: ByRollouts, config: Config, model: Model, base: Floats) -> Floats:
    """Returns the probability of each pair, by deciding in all the states of a model."""
    check_goal(spec, config)
    space = model.space
    if space.states * spec.rollouts > MOST_TRIES_IN_A_MODEL:
        raise InputError(
            f"{space.states:,} states would need over {MOST_TRIES_IN_A_MODEL:,} rollouts in all, "
            "which is the limit. Use fewer, or the policy `optimal`."
        )
    for state in np.flatnonzero(space.per_state(base) == 0).tolist():
        raise uncovered(space.name_state(state), spec.base.name)
    world = ModelWorld(space, ordered_draws(model))
    decider = Decider(spec, config, world, policy_table(space, base))
    choices = []
    for state, pairs in enumerate(np.split(np.arange(space.pairs), space.first_pair[1:-1])):
        choices.append(decider.decide(pairs, Choice.of(base[pairs]), luck_of([state])))
    return np.concatenate([choice.probability for choice in choices])
