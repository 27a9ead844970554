"""Problems and policies as people have them: arrays, functions, DataFrames and objects."""

from collections import namedtuple
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import (
    CONFIGS,
    STEPPED_CARDS,
    by_label,
    cli,
    refusal,
    start,
    summary_of,
    write,
    write_log,
    write_policy,
)
from scipy import sparse

import mcrun

# pymdptoolbox's forest: wait, or cut it down. The values are its own, at a discount of 0.9.
P = np.array([[[0.1, 0.9, 0], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]]])
R = np.array([[0, 0], [0, 1], [4, 2.0]])
FOREST = [26.244, 29.484, 33.484]
ROWS = [
    {"state": s, "action": a, "next_state": n, "probability": P[s, a, n], "reward": R[s, a]}
    for s, a, n in np.argwhere(P).tolist()
]


def values(env, **keys):
    return mcrun.solve(env=env, **{"gamma": 0.9} | keys).values["value"].to_list()


def forest(state, action):
    return [(P[state, action, following], following, R[state, action]) for following in range(3)]


def saved(**arrays):
    np.savez("model.npz", **arrays)
    return "model.npz"


@pytest.mark.parametrize(
    "make",
    [
        lambda: mcrun.model(P, R),
        lambda: mcrun.model(P.tolist(), np.repeat(R[:, :, None], 3, axis=2)),
        lambda: mcrun.model([sparse.csr_matrix(P[:, action]) for action in (0, 1)], R),
        lambda: mcrun.model(
            sparse.csr_array(P.reshape(6, 3)), sparse.csr_array(R), layout="state-first"
        ),
        lambda: mcrun.model(P.transpose(1, 0, 2), R),
        lambda: mcrun.model(outcomes=forest, actions=range(2), start=0),
        lambda: saved(P=P, R=R),
        lambda: pl.DataFrame(ROWS),
        lambda: pd.DataFrame(ROWS).set_index(["state", "action"]),
        lambda: lambda: mcrun.model(P, R),
    ],
)
def test_every_form_of_the_forest(make):
    assert values(make()) == pytest.approx(FOREST)


def test_endings_starts_and_unavailable_actions_in_arrays():
    barred = np.where([[0, 0], [1, 0], [0, 0]], -np.inf, R)
    result = mcrun.solve(env=mcrun.model(P, barred, start=[0.5, 0.25, 0.25], terminal=[0]))
    assert by_label(result.action_values) == pytest.approx({(1, 1): 1, (2, 0): 40, (2, 1): 2})
    assert start(result, "exact") == pytest.approx(41 / 4)


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        ({"P": P.transpose(1, 0, 2), "R": R, "layout": "state-first"}, "(states, actions, states)"),
        ({"P": P * 0.9, "R": R}, "P[0, 0] sums to 0.9"),
        ({"P": P, "R": R.T}, "(3, 2) or (3, 2, 3)"),
        ({"P": P, "R": R * np.nan}, "NaN"),
        ({"P": P, "R": R, "start": 3}, "from 0 to 2"),
        ({"P": P, "R": R, "start": [0.5, 0.1, 0.1]}, "sum to 1"),
        ({"P": [[1], [0, 1]], "R": R}, "array of numbers"),
        ({"P": P}, "R must have"),
        ({}, "either"),
        ({"outcomes": forest, "actions": [0]}, "`start`"),
        (
            {"outcomes": lambda s, a: [(0.5, None, 0)], "actions": "x", "start": 0},
            "outcomes(0, 'x') sum to 0.5",
        ),
        ({"outcomes": lambda s, a: [(1, None)], "actions": "x", "start": 0}, "gave (1, None)"),
        ({"outcomes": lambda s, a: [(1, [s], 0)], "actions": "x", "start": 0}, "can't be a state"),
    ],
)
def test_a_bad_model(arguments, part):
    assert part in refusal(mcrun.model, **arguments)


@pytest.mark.parametrize(
    "keys",
    [
        {"env": P},
        {"env": object()},
        {"env": lambda: 3},
        {"env": pl.DataFrame()},
        {"policy": object()},
        {"policy": np.zeros((3, 3))},
        {"policy": pd.DataFrame({"a": [1]})},
        {"policy": lambda state: "fold"},
        {"log": [1, 2]},
        {"start": object()},
        {"config": 3},
    ],
    ids=lambda keys: str(keys)[:20],
)
def test_anything_else_is_an_input_error(keys):
    assert refusal(mcrun.predict, episodes=10, **keys)


def test_a_named_tuple_names_the_columns_and_a_policy_gets_it_back():
    Spot = namedtuple("Spot", "floor lit")

    def outcomes(spot, action):
        yield 1, Spot(spot.floor + 1, not spot.lit) if action == "up" else None, spot.floor

    model = mcrun.model(
        outcomes=outcomes, actions=lambda s: ["up", "out"][s.floor > 1 :], start=Spot(0, True)
    )
    result = mcrun.solve(env=model, policy=lambda spot: "up" if spot == Spot(0, True) else "out")
    assert result.values["floor", "lit", "value"].rows() == [(0, 1, 1), (1, 0, 1), (2, 1, 2)]
    assert result.summary["regret"] == 2


@pytest.mark.parametrize(
    "policy",
    [
        {0: 0, 1: 1, 2: {1: 1.0}},
        np.array([0, 1, 1]),
        [0, 1, 1],
        np.array([[1, 0], [0, 1], [0, 1.0]]),
        lambda state: min(state, 1),
        lambda state: np.eye(2)[min(state, 1)],
        pd.DataFrame({"state": [0, 1, 2], "action": [0, 1, 1]}),
        pd.Series([0, 1, 1]),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_every_form_of_a_policy(policy):
    """Cutting at age 1 gives V0 = 0.9 (0.1 V0 + 0.9 (1 + 0.9 V0))."""
    young = 0.81 / (1 - 0.09 - 0.729)
    assert values(mcrun.model(P, R), policy=policy) == pytest.approx(
        [young, 1 + 0.9 * young, 2 + 0.9 * young]
    )


def test_policies_of_several_columns_and_always():
    known = start(mcrun.solve(policy="stick-17"), "exact")
    chart = np.zeros((22, 11, 2), int)
    chart[:17] = 1  # by its place, action 1 is `hit`
    for policy in (chart, lambda state: "stick" if state.player >= 17 else "hit"):
        assert start(mcrun.solve(policy=policy), "exact") == pytest.approx(known)
    assert mcrun.solve(policy="always:stick").policy.equals(mcrun.solve(policy="stick-12").policy)
    assert "Did you mean 'stick'" in refusal(mcrun.solve, policy="always:stik")


def test_a_results_own_tables_go_back_in():
    log, learned = (
        mcrun.sample(policy="uniform", episodes=5000),
        mcrun.control(episodes=5000, seed=1),
    )
    exact = start(mcrun.solve(policy=learned.policy), "exact")
    assert exact == pytest.approx(learned.summary["policy_value"]["exact"])
    episodes = pd.DataFrame(log.episodes.to_dict(as_series=False))
    result = mcrun.evaluate(episodes, env="blackjack", policy=[learned.policy, lambda state: "hit"])
    assert result.comparisons["verdict"].to_list() == ["better", "worse", "better"]


@pytest.mark.slow
def test_objects_are_known_by_their_content():
    def folder(env):
        return mcrun.sweep(
            command="solve", env=env, sweep={"gamma": np.linspace(0.5, 0.9, 2)}
        ).folder

    assert (
        folder(mcrun.model(P, R))
        == folder(mcrun.model(P.copy(), R.copy()))
        != folder(mcrun.model(P, R + 1))
    )
    assert "Python object" in refusal(mcrun.sweep, folder(pl.DataFrame(ROWS)) / "config.yaml")
    mcrun.solve(env=mcrun.model(P, R), gamma=0.9, out="out")
    again = mcrun.solve("out/config.yaml", env=mcrun.model(P, R), out="out")
    assert again.values["value"].to_list() == pytest.approx(FOREST)


@pytest.mark.slow
def test_an_environment_that_is_an_object():
    class Coin(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, prize=1):
            self.prize = prize

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, self.prize * action, True, False, {}

    keys = {"command": "control", "episodes": 50, "runs": 2, "jobs": 2}
    result = mcrun.sweep(**keys, sweep={"env": [Coin, Coin(2), Coin(3), lambda: Coin(4)]})
    assert result.ranking["mean"].to_list() == [1, 2, 3, 4]
    lake = start(mcrun.solve(env="gym:FrozenLake-v1"), "exact")
    script = write(
        "lake.py", "import gymnasium\ndef make(): return gymnasium.make('FrozenLake-v1')"
    )
    for env in (gymnasium.make("FrozenLake-v1"), f"{script}:make"):
        assert start(mcrun.solve(env=env), "exact") == lake == pytest.approx(14 / 17)


def test_a_chain_needs_no_action():
    chain = write("chain.csv", "state,next_state,probability,reward\nA,A,0.5,1\nA,,0.5,1\n")
    assert values(chain, gamma=1) == [2]


def test_a_horizon_on_a_model():
    """With one step left it is best to cut. With two, waiting gives 0.9 of the next age's."""
    result = mcrun.solve(env=mcrun.model(P, R, start=1), horizon=2)
    assert by_label(result.values) == pytest.approx(
        {(0, 0): 0.9, (0, 1): 0, (1, 0): 3.6, (1, 1): 1, (2, 0): 7.6, (2, 1): 4}
    )
    assert start(result, "exact") == pytest.approx(3.6)
    keys = {"env": mcrun.model(P, R, start=1), "horizon": 2}
    assert mcrun.solve(**keys, policy=result.policy).summary["regret"] == 0
    assert start(mcrun.solve(**keys, policy=write_policy({0: 1, 1: 1, 2: 1})), "exact") == 1
    assert mcrun.control(**keys, episodes=5000).summary["regret"] == 0


def test_a_horizon_on_a_simulator_and_a_log():
    keys = {"horizon": 3, "episodes": 4000, "policy": "always:1"}
    lake = {"name": "gym:FrozenLake-v1", "desc": ["SF", "FG"]}
    exact = start(mcrun.solve(env=lake, horizon=3, policy="always:1"), "exact")
    stepped = mcrun.predict(env=lake | {"max_episode_steps": 99}, **keys)
    mcrun.sample(env=lake, episodes=4000, policy="always:1", out="log")
    logged = mcrun.predict(log="log/episodes.csv", horizon=3)
    for result in (stepped, logged):
        assert start(result) == pytest.approx(exact, abs=4 * start(result, "stderr"))
        assert result.values["time"].max() == 2
    log = write_log([("A", "x", 1), ("A", "x", 2), ("A", "x", 4)])
    assert by_label(mcrun.predict(log=log, horizon=2).values) == {("A", 0): 3, ("A", 1): 2}


@pytest.mark.slow
def test_bins():
    summary = mcrun.control(CONFIGS / "examples/cartpole.yaml").summary
    assert summary["policy_value"]["ci_low"] > 100  # at random it stands for 22 steps
    assert "observes 4 numbers" in refusal(mcrun.predict, env="gym:CartPole-v1", bins=[[0, 1, 2]])
    assert "is a model" in refusal(mcrun.predict, bins=[[0, 1, 2]])


@pytest.mark.parametrize("rules", [{"sab": True}, {"sab": False}, {"sab": False, "natural": True}])
@pytest.mark.slow
def test_gymnasiums_blackjack_has_a_faithful_model(rules):
    env = {"name": "gym:Blackjack-v1", **rules}
    hands = mcrun.sample(env=STEPPED_CARDS | rules, episodes=20_000).episodes
    result = mcrun.predict(log=hands, env=env, behavior="uniform")
    assert start(result) == pytest.approx(start(result, "exact"), abs=4 * start(result, "stderr"))
    # A natural wins unless the dealer ties: under `sab` only with a natural, and else with any 21.
    stick = (
        mcrun.solve(env=env, policy="stick-17").values.filter(natural=1, state_1=10)["value"].item()
    )
    expected = 12 / 13 if rules["sab"] else (1 - 0.1114) * (1.5 if "natural" in rules else 1)
    assert stick == pytest.approx(expected, abs=1e-3)
    if rules["sab"]:
        assert start(mcrun.solve(env=env), "exact") == pytest.approx(start(mcrun.solve(), "exact"))


def test_solve_grades_a_submission():
    mcrun.solve(policy="stick-17", out="student")
    shown = cli("solve", "--policy", "student/policy.csv", "--max-regret", 0.01, status=3).stdout
    assert "differs from the optimal policy" in shown
    mcrun.solve(out="best")
    assert summary_of("solve", "--policy", "best/policy.csv", "--max-regret", 0)["regret"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value"),
    [("gambler", 0.4), ("windy", -15), ("car-rental", 421.4), ("secretary", 0.37104)],
)
def test_the_problems_that_courses_set(name, value):
    """The book's values; for the secretary, 0.37 times the sum of 1 / k from 37 to 99."""
    result = mcrun.solve(CONFIGS / "examples" / f"{name}.yaml")
    assert start(result, "exact") == pytest.approx(value, rel=1e-4)


def test_easy21_agrees_with_hands_played_by_its_rules():
    random, rewards = np.random.default_rng(0), []

    def play(total, sticks):
        while 1 <= total < sticks:
            total += random.integers(1, 11) * (1 if random.random() < 2 / 3 else -1)
        return total if 1 <= total <= 21 else 0

    for player, dealer in random.integers(1, 11, (20_000, 2)).tolist():
        rewards.append(np.sign(player - play(dealer, 17)) if (player := play(player, 15)) else -1)
    result = mcrun.solve(
        CONFIGS / "examples/easy21.yaml", policy=lambda s: "stick" if s.player >= 15 else "hit"
    )
    assert np.mean(rewards) == pytest.approx(
        start(result, "exact"), abs=4 * np.std(rewards) / 20_000**0.5
    )
    assert not Path("results").exists()
