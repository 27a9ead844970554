"""`fitted-model` on a simulator. Exact answers are from `baselines/exact_answers.py`."""

import math

import numpy as np
import pytest
from baselines import exact_answers, problems
from helpers import assert_same_tables, by_label, in_python
from scipy import stats

import mcrun
from mcrun.episodes.rng import STEP_STRIDE
from mcrun.mdp import space
from mcrun.worlds.generator import BitGenerator


def regret(worth, best):
    return (best - worth) / abs(best)


@pytest.mark.slow
def test_the_plant_is_solved_and_its_values_are_right():
    result = mcrun.control(env=problems.plant(), gamma=0.98)
    assert result.summary["algo"] == "fitted-model" and result.summary["complete"]
    best = exact_answers.plant()
    assert regret(exact_answers.plant(mcrun.policy(result))[0], best[0]) < 0.0005
    assert result.values["value"].to_numpy() == pytest.approx(best, rel=0.005)
    tested = result.summary["policy_value"]
    assert abs(tested["estimate"] - best[0]) < 4 * tested["stderr"]


def unless_unseen(result, otherwise):
    actions = {row[1:-2]: row[-2] for row in result.policy.filter(probability=1).rows()}
    return lambda state: actions.get(state, otherwise(state))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lead", "penalty", "published"),
    [(2, 4.0, 4.40), pytest.param(4, 19.0, 8.89, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("rule", [problems.base_stock, None])
def test_states_without_a_bound(lead, penalty, published, rule):
    """The published optima are from Zipkin (2008)."""
    result = mcrun.control(env=problems.lost_sales(lead, penalty), per="step", policy=rule)
    best = exact_answers.lost_sales(None, lead, penalty)
    assert round(-best, 2) == published
    policy = unless_unseen(result, rule or (lambda state: None))
    assert regret(exact_answers.lost_sales(policy, lead, penalty), best) < 0.001
    assert not result.summary["warnings"]


@pytest.mark.slow
def test_pig():
    result = mcrun.control(env=problems.pig(), policy=problems.hold_at)
    best = exact_answers.pig()
    assert regret(exact_answers.pig(unless_unseen(result, problems.hold_at)), best) < 0.003
    assert result.values["value"][0] == pytest.approx(best, rel=0.01)


def dice(state, action, rng):
    """A race to 150, in which a bold move goes further, but may lose the turn's points."""
    banked, turn = state
    if action == 0:
        return (banked + turn, 0), -1.0, banked + turn >= 150
    die = rng.integers(1, 7)
    if die == 1:
        return (banked, 0), -1.0, False
    return (banked, min(turn + die, 30)), 0.0, rng.random() < 0.05


@pytest.mark.slow
def test_many_small_groups_of_states_give_the_exact_solvers_answer():
    def outcomes(state, action):
        banked, turn = state
        if action == 0:
            yield 1, (banked + turn, 0) if banked + turn < 150 else None, -1
            return
        yield 1 / 6, (banked, 0), -1
        yield 5 / 6 * 0.05, None, 0
        for die in range(2, 7):
            yield 0.95 / 6, (banked, min(turn + die, 30)), 0

    model = mcrun.model(outcomes=outcomes, actions=[0, 1], start=(0, 0))
    learned = mcrun.control(env=mcrun.simulator(dice, (0, 0), [0, 1]), gamma=0.95)
    graded = mcrun.solve(env=model, gamma=0.95, policy=learned.policy).summary
    assert graded["regret"] < 0.001 * abs(graded["start_value"]["exact"])


def test_a_rare_loss_is_found():
    """Going without insurance loses 3,000 once in 2,000 steps, which is worse than paying 1."""

    def step(state, insures, rng):
        return 0, -1.0 if insures else -3000.0 * (rng.random() < 0.0005), True

    for seed in range(5):
        result = mcrun.control(env=mcrun.simulator(step, 0, [0, 1]), seed=seed, test_episodes=0)
        assert result.policy["action"].to_list() == [1]
        assert by_label(result.action_values)[0, 0] == pytest.approx(-1.5, rel=0.1)


def test_a_trap_that_never_ends_is_avoided():
    def step(state, action, rng):
        if state == 1 or action == "enter":
            return 1, -0.001, False
        return 0, -5.0, True

    result = mcrun.control(env=mcrun.simulator(step, 0, ["enter", "leave"]))
    assert by_label(result.values) == {0: -5, 1: None}


def test_starts_that_no_step_leads_to_are_all_found():
    def step(context, action, rng):
        return context, 1.0 * (action == context % 3) + rng.random(), True

    env = mcrun.simulator(step, lambda rng: rng.integers(3000), [0, 1, 2])
    policy = mcrun.control(env=env).policy
    assert policy.height == 3000 and (policy["action"] == policy["state"] % 3).all()


def shop(state, order, rng):
    demand = rng.poisson(2.0) + rng.poisson(1.0, 2).sum()
    left = max(state - demand, 0)
    return left + order, -left - 5.0 * max(demand - state, 0), False


@pytest.mark.slow
def test_python_takes_the_same_samples():
    keys = {"gamma": 0.9, "episodes": 200, "test_episodes": 0}
    compiled = mcrun.control(env=mcrun.simulator(shop, 0, range(7)), **keys)
    slowly = mcrun.control(env=mcrun.simulator(in_python(shop), 0, range(7)), **keys)
    assert compiled.summary["compiled"] and not slowly.summary["compiled"]
    assert_same_tables(compiled, slowly)


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [1, 10, 300])
def test_episodes_bound_the_steps(episodes):
    result = mcrun.control(env=problems.plant(), gamma=0.9, episodes=episodes, test_episodes=0)
    assert 0 < result.summary["steps"] <= 1000 * episodes and result.summary["complete"]
    assert result.curve["episode"][-1] == episodes
    assert "came to its limit" in " ".join(result.summary["warnings"] + result.summary["notes"])


@pytest.mark.slow
def test_with_too_many_states_the_given_policy_stands(monkeypatch):
    monkeypatch.setattr(space, "MAX_PAIRS", 200_000)
    rule = {"name": problems.base_stock, "level": 36, "cap": 5}
    with pytest.raises(mcrun.InputError, match="more states than tables can hold") as caught:
        mcrun.control(env=problems.lost_sales(6), policy=rule, per="step")
    result = caught.value.result
    assert result.runs["kept_initial"][0] == 1
    for _, *state, action, _ in result.policy.rows():
        assert action == problems.base_stock(state, 36, 5)


@pytest.mark.slow
def test_seeds_and_sweeps():
    keys = {"env": mcrun.simulator(shop, 0, range(7)), "gamma": 0.9, "episodes": 2000, "runs": 3}
    sweep = {"algo": ["fitted-model", "rollout"]}
    ranking = mcrun.sweep(command="control", **keys, sweep=sweep, out="out").ranking
    assert by_label(ranking.select("algo", value="difference"))["fitted-model"] == 0
    assert_same_tables(mcrun.control(**keys, jobs=1), mcrun.control(**keys, jobs=2))


def test_a_model_is_sampled_and_graded():
    summary = mcrun.control(env="gridworld", algo="fitted-model", episodes=1000).summary
    assert summary["regret"] == 0


def test_evenly_spread_draws_have_the_right_distribution():
    bits = BitGenerator()
    bits.spread_evenly(np.uint64(5))
    rng = bits.generator()
    draws = []
    for step in range(1024):
        bits.luck.counter = (5 + step * int(STEP_STRIDE)) % 2**64
        draws.append((rng.random(), rng.poisson(5.0), rng.normal()))
    uniform, poisson, normal = np.array(draws).T
    assert sorted(np.floor(1024 * uniform)) == list(range(1024))
    for count in range(15):
        assert abs((poisson <= count).mean() - stats.poisson.cdf(count, 5)) <= 1 / 1024
    assert abs(normal.mean()) < 4 / math.sqrt(1024)
    assert abs(np.corrcoef(uniform, poisson)[0, 1]) < 4 / math.sqrt(1024)


@pytest.mark.parametrize("algo", ["fitted-model", "rollout"])
def test_without_luck_the_shorter_way_replaces_the_given_one(algo):
    env = mcrun.simulator(lambda s, a, rng: (s + a, -1.0, s + a >= 100), 0, [1, 50])
    result = mcrun.control(env=env, algo=algo, policy="always:1", episodes=2000)
    assert result.summary["improvement"]["estimate"] == 98
