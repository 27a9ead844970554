"""Simulators as people write them. Each answer can be read off the class above it."""

import random
from types import SimpleNamespace

import gymnasium
import numpy as np
import polars as pl
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv, TaxiEnv
from helpers import by_label, refusal, start

import mcrun


class OneStep(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(1)
    seen, mask = 0, None

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.seen, {} if self.mask is None else {"action_mask": self.mask}

    def step(self, action):
        return self.seen, self.pay(action), True, False, {}

    def pay(self, action):
        return 1.0


def variant(**members):
    return type("Variant", (OneStep,), members)


def predict(env, **keys):
    return mcrun.predict(env=env, **{"episodes": 200, "jobs": 1} | keys)


def test_a_subclass_with_its_own_step_is_stepped():
    """Taxi is worth 7.93, by its table, and each episode delivers once."""

    class Tip(TaxiEnv):
        def step(self, action):
            state, reward, done, cut, info = super().step(action)
            return state, reward + 80 * done, done, cut, info

    assert "only be stepped" in refusal(mcrun.solve, env=Tip)
    result = predict(Tip, policy=mcrun.solve(env="gym:Taxi-v4").policy)
    assert start(result) == pytest.approx(87.93, abs=4 * start(result, "stderr"))


def test_only_gymnasiums_own_step_is_known_by_its_table():
    class Timed(FrozenLakeEnv):
        def reset(self, **keys):
            self.time = 0
            return super().reset(**keys)

    class Dry(FrozenLakeEnv):
        def __init__(self):
            super().__init__(is_slippery=False)

    def patched():
        env = FrozenLakeEnv()
        env.step = lambda action: (0, 5.0, True, False, {})
        return env

    lookalike = variant(P={0: {0: [(1.0, 0, 7.0, True)]}}, initial_state_distrib=[1.0])
    for env in (Timed, patched, lookalike):
        assert "only be stepped" in refusal(mcrun.solve, env=env)
    assert start(mcrun.solve(env=Dry), "exact") == 1


def in_constructor(make):
    def init(self):
        self.rng = make(42)

    return variant(__init__=init, pay=lambda self, action: self.rng.random() - 0.5)


def reseeded(seed_of):
    def reset(self, seed=0, options=None):
        self.rng = np.random.default_rng(seed_of(seed))
        return 0, {}

    return variant(reset=reset, pay=lambda self, action: self.rng.random() - 0.5)


SHARED = np.random.default_rng(42)


class KeepsItsSeed(OneStep):
    def reset(self, seed=None, options=None):
        self.kept = self.kept if seed is None else seed
        self.rng = np.random.default_rng(self.kept)
        return super().reset(seed=seed)

    def pay(self, action):
        return self.rng.random() - 0.5


class DrawsInReset(OneStep):
    def reset(self, seed=None, options=None):
        self.prize = np.random.default_rng(seed or 0).random() - 0.5
        return 0, {}

    def pay(self, action):
        return self.prize


class FromTheModule(OneStep):
    def step(self, action):
        return 0, SHARED.random() - 0.5, True, False, {}


@pytest.mark.parametrize(
    "env",
    [
        *map(in_constructor, (np.random.default_rng, np.random.RandomState, random.Random)),
        in_constructor(lambda _: np.random.default_rng())(),  # each run gets a copy of this one
        FromTheModule,
        reseeded(lambda seed: seed),
        reseeded(lambda seed: seed or 0),
        KeepsItsSeed,
        DrawsInReset,
        in_constructor(lambda seed: np.random.RandomState(np.random.PCG64(seed))),
    ],
)
def test_seeds_and_episodes_are_independent_however_a_generator_is_kept(env):
    before = SHARED.bit_generator.state
    played = [mcrun.sample(env=env, episodes=300, seed=s).episodes["reward"] for s in (1, 2, 1)]
    assert pl.concat(played[:2]).n_unique() == 600
    assert played[0].equals(played[2])
    assert SHARED.bit_generator.state == before
    result = predict(env, runs=10)
    assert abs(start(result)) < 4 * (1 / 12 / 2000) ** 0.5


def test_repeats_that_no_seed_can_cure_are_refused():
    assert "seeds `rng` with the same number" in refusal(predict, reseeded(lambda seed: 7))
    fixed = variant(reset=lambda self, seed=None: np.random.seed(0) or (0, {}))
    assert "seeds `np.random` with the same number" in refusal(predict, fixed)

    def init(self):
        self.market = SimpleNamespace(rng=np.random.default_rng(42))

    hidden = variant(
        __init__=init,
        action_space=spaces.Discrete(2),
        pay=lambda self, action: action + self.market.rng.normal(),
    )
    assert "the same for every seed" in refusal(predict, hidden, runs=5)
    assert start(predict(hidden), "ci_low") is not None
    assert start(predict(OneStep, runs=5)) == 1  # it has no luck to repeat


def test_a_step_may_change_its_action():
    def pay(self, action):
        action -= 1
        return float(action[0])

    result = predict(variant(action_space=spaces.MultiDiscrete([3]), pay=pay))
    assert by_label(result.action_values) == {(0, "0"): -1, (0, "1"): 0, (0, "2"): 1}


TWO = spaces.Discrete(2)
FIRST, BOTH = np.int8([1, 0]), np.int8([1, 1])


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.MultiDiscrete([2, 2]), np.int8([1, 0, 1, 1])),  # joined, as in sb3-contrib
        (spaces.MultiDiscrete([2, 2]), (FIRST, BOTH)),
        (spaces.Tuple([TWO, TWO]), (FIRST, None)),
        (spaces.Dict(b=TWO, a=TWO), {"b": BOTH, "a": FIRST}),
        (spaces.MultiBinary(2), np.int8([0, 2])),
        (spaces.MultiBinary(2), [True, False, True, True]),
    ],
)
@pytest.mark.parametrize("where", ["mask", "action_masks"])
def test_masks_by_dimension(space, mask, where):
    given = mask if where == "mask" else lambda self: mask
    result = predict(variant(action_space=space, **{where: given}))
    assert result.action_values["action"].to_list() == ["0 0", "0 1"]


def test_a_mask_beneath_a_wrapper_of_actions():
    class Mirror(gymnasium.ActionWrapper):
        def action(self, action):
            return 2 - action

    class Masked(Mirror):
        def action_masks(self):
            return self.env.action_masks[::-1]

    inner = variant(action_space=spaces.Discrete(3), action_masks=property(lambda self: [1, 1, 0]))
    assert "Mirror changes the actions" in refusal(predict, lambda: Mirror(inner()))
    assert predict(lambda: Masked(inner())).action_values["action"].to_list() == [1, 2]


@pytest.mark.parametrize("space", [spaces.MultiBinary(3), spaces.Box(0, 1, (3,))])
def test_a_mask_in_the_observation(space):
    env = variant(
        observation_space=spaces.Dict(action_mask=space),
        action_space=spaces.Discrete(3),
        seen={"action_mask": np.array([1, 1, 0], space.dtype)},
        pay=lambda self, action: [0, 1, 10][action],
    )
    for keys in ({}, {"horizon": 2}):
        assert mcrun.control(env=env, episodes=100, **keys).summary["policy_value"]["estimate"] == 1


@pytest.mark.parametrize("mask", [[1, 1], [0, 0, 0], [0, -np.inf, 0], [0, 1, 2], {"a": [1, 1, 0]}])
def test_a_mask_of_no_known_form(mask):
    assert "1 or 0" in refusal(predict, variant(action_space=spaces.Discrete(3), mask=mask))


@pytest.mark.parametrize("key", ["policy", "behavior"])
@pytest.mark.parametrize("chances", [(0.5, 0.3, 0.2), (1 / 3,) * 3])
def test_a_policy_that_takes_a_masked_action(key, chances):
    env = variant(action_space=spaces.Discrete(3), mask=[1, 1, 0])
    keys = {key: {0: dict(enumerate(chances))}, "algo": "offpolicy-weighted"}
    assert "rules out" in refusal(predict, env, **keys)


def test_bins_wherever_a_box_lies():
    level = spaces.Dict(level=spaces.Box(0, 1, (1,)), door=spaces.Discrete(2, start=5))
    env = variant(observation_space=level, seen={"level": np.float32([0.7]), "door": 6})
    assert "`bins`" in refusal(predict, env)
    assert by_label(predict(env, bins=[[0, 1, 2]]).values)[6, 1] == 1
    broken = variant(observation_space=spaces.Box(-1, 1, (1,)), seen=np.float32([np.nan]))
    assert "nan" in refusal(predict, broken, bins=[[-1, 1, 4]])


def test_a_log_is_binned_as_its_simulator_is():
    env = variant(observation_space=spaces.Box(-1, 1, (2,)), seen=np.float32([0.7, -3]))
    keys = {"env": env, "bins": [[-1, 1, 4], [-1, 1, 2]]}
    raw = pl.DataFrame({"episode": [1, 2], "state": [[0.7, -3.0], [0.5, -0.1]], "action": 0})
    for log in (raw.with_columns(reward=1), mcrun.sample(**keys, episodes=2).episodes):
        assert by_label(mcrun.predict(log=log, **keys).values, "visits")[3, 0] == 2


@pytest.mark.parametrize(
    "members",
    [
        {"reset": lambda self: 0},
        {"reset": lambda self, seed=None: 0},
        {"step": lambda self, action: (0, 1.0, True, {})},
    ],
)
def test_the_old_gym_interface_is_named(members):
    assert "old `gym` package" in refusal(predict, variant(**members))


def test_a_simulator_that_raises_is_closed():
    events = []
    env = variant(
        __init__=lambda self: events.append("made"),
        close=lambda self: events.append("closed"),
        pay=lambda self, action: 1 / 0,
    )
    with pytest.raises(mcrun.SimulatorError):
        predict(env)
    assert events.count("closed") == events.count("made") > 0


def test_a_time_limit_that_the_observation_counts_toward_stays():
    def make():
        return wrappers.TimeAwareObservation(gymnasium.make("FrozenLake-v1"), flatten=False)

    result = mcrun.sample(env=make, policy="always:3", episodes=1)  # up never leaves the top row
    assert (result.summary["steps"], result.summary["notes"]) == (100, [])
