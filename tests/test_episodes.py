"""Sampling is unbiased and repeatable, and episodes that don't end are handled."""

import gymnasium
import numpy as np
import polars as pl
import pytest
from helpers import STAY_OR_GO, by_label, refusal, start, tables_in, write_policy
from hypothesis import given
from hypothesis import strategies as st

import mcrun
from mcrun.episodes.rng import alias_table

# Pays 1 a step and ends one time in a thousand.
LONG = {"transitions": [["A", "x", "A", 0.999, 1], ["A", "x", None, 0.001, 1]]}
# Never ends. `a` pays 1 and `b` nothing.
ENDLESS = {"transitions": [["A", "a", "A", 1, 1], ["A", "b", "A", 1, 0]]}


def assert_near_exact(result, sigmas=4):
    error = abs(start(result) - start(result, "exact"))
    assert error < sigmas * start(result, "stderr")


@pytest.mark.slow
@given(st.lists(st.lists(st.floats(1e-12, 1), min_size=1, max_size=20), min_size=1, max_size=4))
def test_an_alias_table_holds_its_probabilities(rows):
    chances = np.concatenate([np.array(row) / sum(row) for row in rows])
    table = alias_table(np.cumsum([0, *map(len, rows)]), chances)
    held = np.zeros(len(chances))
    for first, mask in table.rows.tolist():
        for slot in table.slots[first : first + mask + 1]:
            share = float(slot["threshold"]) / 2**64
            np.add.at(held, slot["choices"], np.array([share, 1 - share]) / (mask + 1))
    assert held == pytest.approx(chances, abs=1e-14)


@pytest.mark.slow
def test_blackjack_agrees_with_hands_played_in_gymnasium():
    env, hands = gymnasium.make("Blackjack-v1", sab=True).unwrapped, []
    env.reset(seed=0)
    for _ in range(40_000):
        (state, _), first, ended = env.reset(), None, False
        natural = state[0] == 21
        while not ended:
            first = first or (state if state[0] >= 12 and not natural else None)
            state, reward, ended, _, _ = env.step(int(state[0] < 18))
        hands.append((*(first or (0, 0, 0)), reward))
    hands = pl.DataFrame(hands, ["player", "dealer", "usable_ace", "reward"], orient="row")
    exact = mcrun.solve(policy="stick-18")
    assert abs(hands["reward"].mean() - start(exact, "exact")) < 4 * hands["reward"].std() / 200
    played = hands.join(exact.values, ["player", "dealer", "usable_ace"])
    error = pl.col("reward") - pl.col("value")
    for column in ("player", "dealer", "usable_ace"):
        scores = played.group_by(column).agg(z=error.mean() / error.std() * pl.len().sqrt())
        assert scores["z"].abs().max() < 4


@pytest.mark.parametrize("episodes", [1, 7, 300])
@pytest.mark.slow
def test_long_episodes_in_flight_are_not_lost(episodes):
    result = mcrun.predict(env=LONG, episodes=episodes, runs=3000 // episodes, checkpoints=1)
    assert start(result, "exact") == pytest.approx(1000)
    assert_near_exact(result)


def test_very_long_episodes_are_not_cut():
    env = {"transitions": [["A", "x", "A", 1 - 5e-6, 1], ["A", "x", None, 5e-6, 1]]}
    result = mcrun.predict(env=env, episodes=60)
    assert result.summary["cut_episodes"] == 0
    assert_near_exact(result)


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        (mcrun.predict, {"episodes": 3_000_000}),
        (mcrun.predict, {"env": "gridworld", "algo": "every-visit", "episodes": 300_000}),
        (mcrun.predict, {"algo": "offpolicy-ordinary", "episodes": 50_000, "runs": 5}),
        (mcrun.control, {"algo": "onpolicy", "episodes": 50_000, "runs": 5}),
        (mcrun.control, {"algo": "es", "episodes": 1_000_000}),
    ],
)
def test_neither_threads_nor_checkpoints_change_the_tables(command, keys):
    for jobs in (1, 2, 3):
        command(**keys, jobs=jobs, checkpoints=10, out=f"jobs-{jobs}")
    command(**keys, checkpoints=[17, 20_000], out="other")
    assert tables_in("jobs-1") == tables_in("jobs-2") == tables_in("jobs-3")
    for name in ("values.csv", "action_values.csv"):
        assert tables_in("other")[name] == tables_in("jobs-1")[name]


@pytest.mark.parametrize("command", [mcrun.predict, mcrun.control])
def test_each_seed_gives_the_same_numbers_alone(command):
    together, alone = command(episodes=5000, seed=3, runs=3), command(episodes=5000, seed=4)
    assert together.values.filter(seed=4).equals(alone.values)
    assert not together.values.filter(seed=5)["value"].equals(alone.values["value"])


def test_a_checkpoint_shows_what_a_run_of_that_length_would():
    curve = mcrun.predict(episodes=300_000, checkpoints=[1000, 200_000]).curve
    assert curve["episode"].to_list() == [1000, 200_000, 300_000]
    shorter = mcrun.predict(episodes=200_000).summary
    assert curve["rmse"][1] == pytest.approx(shorter["rmse"])
    assert (curve["mean_return"].to_numpy()[:2] * [1000, 199_000]).sum() / 200_000 == pytest.approx(
        curve["start_value"][1]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "algo",
    ["first-visit", "every-visit", "offpolicy-per-decision", "offpolicy-discounting-weighted"],
)
def test_a_problem_with_no_ending_gets_its_true_value(algo):
    policy = write_policy({"A": {"a": 0.7, "b": 0.3}})
    result = mcrun.predict(env=ENDLESS, gamma=0.8, policy=policy, algo=algo, episodes=20_000)
    assert start(result, "exact") == pytest.approx(0.7 / 0.2)
    assert_near_exact(result)


@pytest.mark.parametrize(
    ("command", "instead"), [(mcrun.predict, "offpolicy-per-decision"), (mcrun.control, "onpolicy")]
)
@pytest.mark.parametrize("algo", ["offpolicy-ordinary", "offpolicy-weighted"])
def test_whole_episode_weights_are_refused_where_episodes_never_end(command, instead, algo):
    policy = write_policy({"A": "a"})
    assert instead in refusal(command, env=ENDLESS, gamma=0.9, policy=policy, algo=algo)


def test_they_are_also_refused_where_only_the_target_never_ends():
    keys = {"env": STAY_OR_GO, "gamma": 0.9, "policy": write_policy({"A": "stay"})}
    assert "never end" in refusal(mcrun.predict, **keys, algo="offpolicy-ordinary")


@pytest.mark.parametrize("algo", ["first-visit", "es", "offpolicy-weighted"])
def test_a_loop_that_never_pays_again_ends_the_episode(algo):
    rows = [["A", "go", "B", 1, 3], ["B", "wait", "B", 1, 0], ["B", "leave", None, 1, 5]]
    policy = write_policy({"B": "wait"})
    result = mcrun.predict(env={"transitions": rows}, policy=policy, algo=algo, episodes=200)
    assert by_label(result.values) == {"A": 3, "B": 0}


def test_a_cut_must_be_asked_for():
    message = refusal(mcrun.predict, env=LONG, max_steps=100)
    assert "cut: keep" in message
    assert "cut: drop" in message


def test_keep_and_drop():
    lengths = np.arange(1, 101)
    chances = 0.999 ** (lengths - 1) * 0.001
    expected = {"keep": (1 - 0.999**100) / 0.001, "drop": (lengths * chances).sum() / chances.sum()}
    for cut, value in expected.items():
        result = mcrun.predict(env=LONG, max_steps=100, cut=cut, episodes=20_000)
        assert abs(start(result) - value) < 4 * start(result, "stderr")
        assert result.summary["cut_episodes"] == pytest.approx(20_000 * 0.999**100, abs=4 * 42)


def test_an_episode_that_ends_at_the_limit_is_not_cut():
    rows = [["A", "x", "B", 1, 1], ["B", "x", None, 1, 1]]
    result = mcrun.predict(env={"transitions": rows}, start="A", max_steps=2, episodes=1000)
    assert (start(result), result.summary["cut_episodes"]) == (2, 0)


def test_a_behavior_must_cover_the_target():
    message = refusal(
        mcrun.predict, algo="offpolicy-weighted", policy="stick-20", behavior="stick-17"
    )
    assert "action 'hit' in state (player 17" in message
