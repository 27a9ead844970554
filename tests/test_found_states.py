"""States that are found as play reaches them, and policies that can act in any."""

import itertools
import random
import threading
from functools import partial

import gymnasium
import numpy as np
import polars as pl
import pytest
from gymnasium import spaces
from helpers import assert_same_tables, by_label, cli, refusal, start, summary_of, write

import mcrun
from mcrun.mdp import space


class Sparse(gymnasium.Env):
    """It declares 2^40 states, and sets one flag at each step."""

    observation_space, action_space = spaces.MultiDiscrete([2] * 40), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.flags = np.zeros(40, int)
        return self.flags.copy(), {}

    def step(self, action):
        self.flags[self.flags.sum()] = 1
        return self.flags.copy(), 1.0, self.flags.sum() == 3, False, {}


def test_few_of_very_many_states():
    result = mcrun.predict(env=Sparse, episodes=100)
    assert start(result) == 3 and result.values["value"].to_list() == [3, 2, 1]


class Counter(gymnasium.Env):
    """Action a adds a + 1, or one more. Passing 9 ends it, and pays what is left of 12."""

    action_space = spaces.Discrete(3)

    def __init__(self, declared=10**9, masks=False):
        self.observation_space, self.masks = spaces.Discrete(declared), masks

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.set_state(0)

    def set_state(self, total):
        assert total < 10 or self.observation_space.n == 10
        self.total = total
        return {"action_mask": np.array([1, 1, 1 - total % 2], np.int8)} if self.masks else {}

    def step(self, action):
        assert not (self.masks and action == 2 and self.total % 2)
        total = self.total + action + self.np_random.integers(1, 3)
        if total > 9:
            return 0, 12.0 - total, True, False, {}
        return total, 0.0, False, False, self.set_state(total)


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("keys", [{}, {"algo": "es"}, {"start": 7}, {"horizon": 4}])
def test_a_large_space_gives_what_a_small_one_does(masks, keys):
    large, small = (
        mcrun.predict(env={"name": Counter, "declared": n, "masks": masks}, episodes=3000, **keys)
        for n in (10**9, 10)
    )
    for name in ("values", "action_values"):
        ours, theirs = (by_label(r[name].filter(pl.col("visits") > 50)) for r in (large, small))
        errors = [by_label(r[name], "stderr") for r in (large, small)]
        both = ours.keys() & theirs.keys()
        assert len(both) >= 2
        for key in both:
            assert abs(ours[key] - theirs[key]) <= 4.5 * np.hypot(*(e[key] or 0 for e in errors))
    assert small.values.height == 10 * keys.get("horizon", 1) >= large.values.height
    odd = large.action_values.filter(pl.col("state") % 2 == 1)
    assert (2 in odd["action"]) is not masks


@pytest.mark.slow
def test_the_largest_space_that_keeps_a_row_for_each_state():
    rows = [
        mcrun.predict(env={"name": Counter, "declared": n}, episodes=300).values.height
        for n in (100_000, 100_001)
    ]
    assert rows == [100_000, 10]
    indexed = mcrun.predict(
        env={"name": Counter, "declared": 100_001}, policy=np.zeros(100_001, int), episodes=50
    )
    assert set(indexed.action_values.drop_nulls("value")["action"]) == {0}


@pytest.mark.slow
def test_helpers_and_control_in_a_large_space():
    keys = {"env": {"name": Counter, "masks": True}, "episodes": 60_000}
    assert_same_tables(mcrun.predict(**keys, jobs=1), mcrun.predict(**keys, jobs=2))
    learned = mcrun.control(**keys | {"episodes": 10_000})
    # From 8, adding 1 or 2 gives 1.75 or 2; from 9, it gives 2 or 1.
    assert by_label(learned.policy, "action")[9, 0] == 0
    assert by_label(learned.values)[9] == pytest.approx(1.5, abs=0.1)


def drift(state, action, rng):
    return state + rng.random(), 1.0, rng.random() < 0.2


DRIFT = mcrun.simulator(step=drift, start=0.0, actions=range(10))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [mcrun.predict, partial(mcrun.control, algo="onpolicy"), mcrun.sample]
)
def test_past_the_limit_the_results_so_far_are_kept(command, monkeypatch):
    monkeypatch.setattr(space, "MAX_PAIRS", 20_000)
    with pytest.raises(
        mcrun.InputError, match=r"20,000 state-action pairs.*`observe`.*`bins`"
    ) as caught:
        command(env=DRIFT, episodes=100_000, out="out")
    kept = mcrun.load("out")
    assert not kept.summary["complete"] and 300 < kept.summary["episodes_played"] < 700
    assert caught.value.result.summary == kept.summary
    if command is mcrun.predict:
        assert 1950 < kept.values.height <= 2000 and abs(start(kept) - 5) < 4 * start(
            kept, "stderr"
        )
    coarse = mcrun.simulator(step=drift, start=0.0, actions=range(10), observe=lambda x: int(x))
    assert command(env=coarse, episodes=10_000).summary["complete"]


def test_so_are_those_of_rollouts(monkeypatch):
    monkeypatch.setattr(space, "MAX_PAIRS", 20_000)
    with pytest.raises(mcrun.InputError, match="20,000 state-action pairs") as caught:
        mcrun.control(env=DRIFT, algo="rollout", episodes=100_000)
    assert 1950 < caught.value.result.values.height <= 2000


def lottery(state, action, rng):
    """The second state is one of a million tickets. There, `cash` pays 1."""
    if state == 0:
        return 1 + rng.integers(10**6), 0.0, False
    return state, 1.0 if action == "cash" else 0.0, True


LOTTERY = mcrun.simulator(step=lottery, start=0, actions=["lose", "cash"])


@pytest.mark.slow
@pytest.mark.parametrize(("given", "worth"), [(None, 0.5), ("always:cash", 1)])
def test_a_learned_policy_says_who_acts_where_it_has_never_been(given, worth):
    result = mcrun.control(env=LOTTERY, episodes=1000, policy=given, algo="onpolicy", out="out")
    summary = result.summary
    assert summary["otherwise"] == (given or "uniform")
    assert summary["unseen_share"] == pytest.approx(0.5, abs=0.005)  # one step of each two
    assert summary["policy_value"]["estimate"] == pytest.approx(worth, abs=4 * 0.5 / 1000**0.5)
    assert "otherwise: uniform" in refusal(
        mcrun.predict, env=LOTTERY, policy="out/policy.csv", seed=1
    )
    policy = {"file": "out/policy.csv", "otherwise": "always:lose"}
    assert start(mcrun.predict(env=LOTTERY, policy=policy, episodes=1000, seed=1)) < 0.01


RULES = """
from limits import DEALER_HIGH

def threshold(hand, stick=17, bold=False):
    return "stick" if hand.player >= stick + (bold and hand.dealer >= DEALER_HIGH) else "hit"
"""


@pytest.mark.slow
def test_a_policy_function_from_a_file_on_a_model():
    write("rules.py", RULES), write("limits.py", "DEALER_HIGH = 7")
    expected = {n: start(mcrun.solve(policy=f"stick-{n}"), "exact") for n in (17, 19)}
    flags = ["solve", "--policy", "rules.py:threshold"]
    assert summary_of(*flags)["start_value"]["exact"] == expected[17]
    changed = summary_of(*flags, "--set", "policy.stick=19", "--out", "out")
    assert changed["start_value"]["exact"] == expected[19]
    assert summary_of("solve", "out/config.yaml")["start_value"]["exact"] == expected[19]
    assert "policy threshold(stick=19)" in cli(*flags, "--set", "policy.stick=19").stdout
    assert "policy mine" in cli(*flags, "--set", "policy.label=mine").stdout
    assert "Did you mean 'stick'?" in cli(*flags, "--set", "policy.stik=3", status=2).stderr
    soft = mcrun.solve(policy={"name": "rules.py:threshold", "epsilon": 0.2})
    assert start(soft, "exact") == start(
        mcrun.solve(policy={"base": "stick-17", "epsilon": 0.2}), "exact"
    )


def test_otherwise_fills_a_files_gaps_on_a_model_and_a_log():
    write("part.csv", "player,action\n18,hit\n19,hit\n")
    policy = {"file": "part.csv", "otherwise": "stick-18", "label": "patched"}
    assert start(mcrun.solve(policy=policy), "exact") == start(
        mcrun.solve(policy="stick-20"), "exact"
    )
    log = mcrun.sample(policy="uniform", episodes=2000).episodes
    scored = mcrun.evaluate(log, env="blackjack", policy=[policy, "stick-20"]).estimates
    assert scored.filter(policy="patched")["value"].equals(
        scored.filter(policy="stick-20")["value"]
    )


def test_a_policy_that_draws_is_refused():
    own = np.random.default_rng(0)
    for rule in (
        lambda s: own.choice(["lose", "cash"]),
        lambda s: ["cash"][np.random.randint(1, 3) * 0],
    ):
        assert "draws random numbers" in refusal(mcrun.predict, env=LOTTERY, policy=rule)


def test_labels_name_an_algorithm_and_an_environment():
    result = mcrun.control(
        env={"name": "gridworld", "label": "the grid"},
        algo={"name": "onpolicy", "label": "soft"},
        episodes=100,
        out="out",
    )
    assert (result.summary["env"], result.summary["algo"]) == ("the grid", "soft")
    assert mcrun.control("out/config.yaml").summary["algo"] == "soft"


@pytest.mark.parametrize("cell", ['"0,5"', "0.5 kg", "NaN"])
def test_otherwise_hides_no_spoilt_number(cell):
    env = mcrun.simulator(lambda state, action, rng: (None, action, True), 0.5, [0, 1])
    policy = {"file": write("p.csv", f"state,action\n{cell},1\n"), "otherwise": "always:0"}
    assert "row 2" in refusal(mcrun.predict, env=env, policy=policy, episodes=2)


def test_a_draw_in_another_thread_is_not_held_against_a_policy():
    """As in a process that also serves a Dask cluster."""
    calls = itertools.count()

    def rule(state):
        if next(calls) % 7 == 0:
            (other := threading.Thread(target=random.random)).start()
            other.join()
        return "cash" if isinstance(state, int) else "stick"

    def value(policy, **keys):
        return mcrun.predict(policy=policy, episodes=50, **keys).summary["start_value"]

    assert value(rule, env=LOTTERY) == value("always:cash", env=LOTTERY)
    assert value(rule) == value("always:stick")


def late_halves(state, action, rng):
    """Each seed finds its states in another order, and the fractions come late."""
    following = int(rng.integers(40)) + 0.5 * (rng.random() < 0.001)
    return following, state + 100 * action, rng.random() < 0.3


def test_each_row_keeps_its_labels_across_blocks_and_seeds():
    keys = {"env": mcrun.simulator(late_halves, 0, [0, 1]), "episodes": 3000}
    log = mcrun.sample(**keys).episodes
    assert (log["state"] % 1 > 0).any()
    assert (log["reward"] == log["state"] + 100 * log["action"].cast(int)).all()
    values = mcrun.predict(**keys, gamma=0, runs=3).action_values.drop_nulls("value")
    assert values["seed"].n_unique() == 3
    assert (values["value"] == values["state"] + 100 * values["action"].cast(int)).all()


class Barred(gymnasium.Env):
    """Two steps that each cost the action plus 1. State s lacks action s."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.state = 0
        return 0, {"action_mask": np.arange(3) != 0}

    def step(self, action):
        self.state += 1
        return 1, -1.0 - action, self.state == 2, False, {"action_mask": np.arange(3) != 1}


def test_a_log_has_no_action_that_its_simulator_masks():
    keys = {"env": Barred, "log": mcrun.sample(env=Barred, episodes=2000).episodes}
    scored = mcrun.evaluate(**keys, policy=["uniform", lambda state: 2 - 2 * state])
    assert scored.diagnostics["unseen_actions"].to_list() == [0, 0, 0]
    assert scored.diagnostics["mean_weight"][1] == pytest.approx(1)
    assert scored.estimates.filter(policy="function", estimator="weighted")["value"][0] == -4
    # The best is -2 and then -1. A masked action that stayed at 0 would hide the second cost.
    assert start(mcrun.control(**keys, algo="q-learning")) == pytest.approx(-3)
