"""The exact solver against published figures, closed forms and QuantEcon."""

from fractions import Fraction
from itertools import product

import numpy as np
import polars as pl
import pytest
from helpers import HARD_13, STAY_OR_GO, by_label, refusal, start
from quantecon.markov import DiscreteDP

import mcrun
from mcrun.mdp.solver import Solver
from mcrun.statistics import grading


def exact(**keys):
    return start(mcrun.solve(**keys), "exact")


def test_blackjack_values():
    """From a separate dynamic program over the cards. The book simulated -0.27726 for the first."""
    values = by_label(mcrun.solve(policy="stick-20").values)
    assert values[tuple(HARD_13.values())] == pytest.approx(-0.2772041918, abs=1e-10)
    assert values[20, 10, 0] == pytest.approx(0.4349577537, abs=1e-10)
    assert exact(policy="stick-20") == pytest.approx(-0.350111, abs=1e-6)
    assert exact() == pytest.approx(-0.043113, abs=1e-6)


def test_blackjack_chart_is_the_books_figure_5_2():
    sticks = mcrun.solve().policy.filter(action="stick")
    lowest = (
        sticks.group_by("usable_ace", "dealer")
        .agg(pl.col("player").min())
        .sort("usable_ace", "dealer")
    )
    assert lowest["player"][:10].to_list() == [17, 13, 13, 12, 12, 12, 17, 17, 17, 17]
    assert lowest["player"][10:].to_list() == [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]


def test_gridworld_is_the_books_figure_4_1():
    values = mcrun.solve(env="gridworld", policy="uniform").values["value"].to_list()
    assert values == pytest.approx(
        [-14, -20, -22, -14, -18, -20, -20, -20, -20, -18, -14, -22, -20, -14]
    )


@pytest.mark.parametrize("size", [1, 5, 20_000])
def test_random_walk_is_a_gamblers_ruin(size):
    values = mcrun.solve(env={"name": "random-walk", "size": size}).values
    assert values["value"].to_numpy() == pytest.approx(
        values["state"].to_numpy() / (size + 1), abs=1e-8
    )


@pytest.mark.parametrize(
    ("env", "value"), [("FrozenLake-v1", 14 / 17), ("CliffWalking-v1", -13), ("Taxi-v4", 7.93)]
)
def test_gymnasiums_known_optima_and_the_policy_achieves_them(env, value):
    assert exact(env=f"gym:{env}", out="best") == pytest.approx(value, abs=1e-9)
    assert exact(env=f"gym:{env}", policy="best/policy.csv") == pytest.approx(value, abs=1e-9)


def random_model(seed, states, actions, branches):
    """As a file, and as QuantEcon's arrays."""
    random = np.random.default_rng(seed)
    shape = (states, actions, branches)
    following, rewards = random.integers(states, size=shape), random.normal(size=shape)
    chances = random.dirichlet(np.ones(branches), shape[:2])
    state, action, _ = np.indices(shape)
    columns = {"state": state, "action": action, "next_state": following}
    columns |= {"probability": chances, "reward": rewards}
    pl.DataFrame({name: column.ravel() for name, column in columns.items()}).write_csv("random.csv")
    transitions = np.zeros((states, actions, states))
    np.add.at(transitions, (state, action, following), chances)
    return (chances * rewards).sum(axis=2), transitions


@pytest.mark.parametrize(
    ("seed", "states", "gamma"),
    [(0, 2, 0.5), (1, 7, 0.9), (2, 40, 0.99), (3, 200, 0.999), (4, 2000, 0.95)],
)
def test_random_models_agree_with_quantecon(seed, states, gamma):
    theirs = DiscreteDP(*random_model(seed, states, 3, 4), gamma).solve("policy_iteration")
    ours = mcrun.solve(env="random.csv", gamma=gamma)
    assert ours.values["value"].to_numpy() == pytest.approx(theirs.v, rel=1e-9)
    assert ours.policy["action"].cast(int).to_list() == theirs.sigma.tolist()


def test_the_best_soft_values_agree_with_quantecon():
    """Section 5.4: they are the optimal values of a problem that overrules some actions."""
    arrays = [0.8 * a + 0.2 * a.mean(axis=1, keepdims=True) for a in random_model(5, 12, 3, 3)]
    ours = mcrun.control(env="random.csv", gamma=0.9, algo="onpolicy", epsilon=0.2, episodes=1)
    assert ours.values["exact"].to_numpy() == pytest.approx(DiscreteDP(*arrays, 0.9).solve().v)


def test_a_loop_that_pays_nothing_is_worth_zero_and_may_be_best():
    rows = [
        ["A", "pay", None, 1, -1],
        ["A", "wait", "B", 1, 0],
        ["B", "wait", "A", 1, 0],
        ["C", "go", "A", 1, 2],
    ]
    result = mcrun.solve(env={"transitions": rows})
    assert by_label(result.values) == {"A": 0, "B": 0, "C": 2}
    assert ("A", "wait") in by_label(result.policy, "probability")


def test_the_policy_does_not_loop_among_tied_actions():
    rows = [["A", "wait", "A", 1, 0], ["A", "win", None, 1, 1]]
    assert mcrun.solve(env={"transitions": rows}).policy["action"].to_list() == ["win"]


@pytest.mark.parametrize("command", [mcrun.solve, mcrun.control])
@pytest.mark.parametrize(
    "rows",
    [
        [["A", "end", None, 1, 0], ["A", "milk", "B", 1, 2], ["B", "back", "A", 1, -1]],
        [["A", "end", None, 1, 0], ["A", "fall", "B", 1, 0], ["B", "stay", "B", 1, -1]],
    ],
)
def test_optimal_values_that_are_not_finite_are_refused(command, rows):
    assert "aren't finite" in refusal(command, env={"transitions": rows})


def test_a_discount_gives_a_loop_its_value():
    assert exact(env=STAY_OR_GO, policy="uniform", gamma=0.5) == pytest.approx(-1 / (1 - 0.25))


def test_a_huge_penalty_elsewhere_does_not_blur_a_small_choice():
    rows = [["A", "x", "A", 1, 1], ["A", "y", "A", 1, 1.0001], ["B", "x", "A", 1, -1e9]]
    assert by_label(mcrun.solve(env={"transitions": rows}, gamma=0.5).values)["A"] == pytest.approx(
        2.0002
    )


@pytest.mark.parametrize("command", [mcrun.predict, mcrun.control])
def test_a_run_too_costly_to_grade_still_delivers(command, monkeypatch):
    monkeypatch.setattr(grading, "LEAST_WORK", 0)
    monkeypatch.setattr(grading, "WORK_PER_EPISODE", 0)
    result = command(env="gridworld", episodes=2000)
    assert result.values["value"].null_count() == result.values["exact"].count() == 0
    assert result.summary["rmse"] is None
    assert "wasn't graded" in result.summary["warnings"][0]


def test_a_huge_penalty_in_an_unrelated_state_changes_nothing():
    rows = [["S", "cheap", None, 1, -1], ["S", "detour", "T", 1, 0], ["T", "go", None, 1, 5]]
    assert exact(env={"transitions": [*rows, ["ruin", "pay", None, 1, -1e16]]}, start="S") == 5
    random_model(6, 3000, 2, 4)
    before = mcrun.solve(env="random.csv", gamma=0.95).values["value"].to_numpy()
    with open("random.csv", "a") as file:
        file.write("ruin,pay,0,1,-1e16\n")
    after = mcrun.solve(env="random.csv", gamma=0.95).values["value"].to_numpy()
    assert after[:-1] == pytest.approx(before, rel=1e-9)


def exact_values(rows, choice, gamma):
    """A policy's values in fractions, by Gauss-Jordan elimination."""
    size = len(choice)
    system = [[Fraction(i == j) for j in range(size + 1)] for i in range(size)]
    for state, action, following, chance, reward in rows:
        if choice[state] == action:
            system[state][size] += Fraction(chance) * Fraction(reward)
            if following is not None:
                system[state][following] -= Fraction(gamma) * Fraction(chance)
    for i, pivot in enumerate(system):
        pivot[:] = [entry / pivot[i] for entry in pivot]
        for other in system:
            if other is not pivot:
                other[:] = [a - other[i] * b for a, b in zip(other, pivot, strict=True)]
    return [row[size] for row in system]


@pytest.mark.parametrize("seed", range(60))
def test_rewards_of_very_different_sizes_against_exact_fractions(seed):
    """The best of all policies in each state is the optimum. Most actions carry a penalty."""
    random, states, gamma = np.random.default_rng(seed), 4, [0.5, 0.96875, 1][seed % 3]
    rows = []
    for state, action in product(range(states), range(3)):
        size = [1e-6, 1.0, 1e3][seed // 20] if random.random() < 0.5 else 1.0
        for following, chance in zip(
            [None, *random.integers(states, size=2).tolist()], (0.125, 0.25, 0.625), strict=True
        ):
            penalty = -(10.0 ** random.integers(9, 16)) * (action == 2 or random.random() < 0.15)
            rows.append([state, action, following, chance, penalty or size * random.normal()])
    policies = {c: exact_values(rows, c, gamma) for c in product(range(3), repeat=states)}
    best = [float(max(values)) for values in zip(*policies.values(), strict=True)]

    keys = {"env": {"transitions": rows}, "gamma": gamma}
    solved = mcrun.solve(**keys)
    assert solved.values["value"].to_list() == pytest.approx(best, rel=1e-10, abs=0)
    chosen = tuple(solved.policy["action"].cast(int))
    assert list(map(float, policies[chosen])) == pytest.approx(best, rel=1e-10, abs=0)
    for state, action in mcrun.control(**keys, episodes=1).optimal.cast(int).rows():
        value = policies[*chosen[:state], action, *chosen[state + 1 :]][state]
        assert float(value) == pytest.approx(best[state], rel=1e-6, abs=0)


def test_penalties_in_most_rows_do_not_blur_a_large_model():
    """Three thousand states are solved by iteration. Nothing leads to those with the penalties."""
    random_model(7, 3000, 2, 4)
    before = mcrun.solve(env="random.csv", gamma=0.95).values["value"].to_numpy()
    with open("random.csv", "a") as file:
        file.writelines(f"ruin {n},pay,{n % 3000},1,-1e15\n" for n in range(30_000))
    after = mcrun.solve(env="random.csv", gamma=0.95).values["value"].to_numpy()
    assert after[:3000] == pytest.approx(before, rel=1e-9)


def quit_or_go(length, forward):
    """Quitting pays 1. Going on moves forward or back, and the far end pays 10 for each state."""
    rows = [[state, "quit", None, 1, 1] for state in range(length)]
    for state in np.random.default_rng(0).permutation(length).tolist():
        last = state == length - 1
        rows.append([state, "go", None if last else state + 1, forward, 10 * length * last])
        rows.append([state, "go", max(state - 1, 0), 1 - forward, 0])
    return {"transitions": rows}


@pytest.mark.parametrize("forward", [0.5, 0.7])
@pytest.mark.slow
def test_a_long_chain_takes_few_rounds(forward, monkeypatch):
    """Without a discount, going on surely reaches the far end."""
    calls, values = [], Solver.values
    monkeypatch.setattr(Solver, "values", lambda *given: calls.append(0) or values(*given))
    found = mcrun.solve(env=quit_or_go(5000, forward)).values["value"]
    assert found.to_list() == pytest.approx([50_000] * 5000)
    assert len(calls) < 30  # round by round, it takes over a hundred


@pytest.mark.parametrize("gamma", [0.99, 0.999, 0.9999])
@pytest.mark.slow
def test_leaps_stop_where_quitting_is_better(gamma):
    length, values = 600, np.ones(600)
    # Policy iteration with dense algebra, from the policy that always quits.
    go = (np.eye(length, k=1) + np.eye(length, k=-1)) / 2
    go[0, 0], paid, goes = 0.5, 5 * length * (np.arange(length) == length - 1), None
    while not np.array_equal(goes, goes := paid + gamma * go @ values > 1):
        matrix = np.eye(length) - gamma * go * goes[:, None]
        values = np.linalg.solve(matrix, np.where(goes, paid, 1))
    found = by_label(mcrun.solve(env=quit_or_go(length, 0.5), gamma=gamma).values)
    assert [found[str(state)] for state in range(length)] == pytest.approx(values, rel=1e-9)
