"""`rollout`: each action of a state meets the same luck."""

import control
import numpy as np
import policies
import pytest
from baselines import inventories
from helpers import STEPPED_CARDS, assert_same_tables, by_label, in_python, refusal, start

import mcrun

TWO_DAYS = "lost sales, lead time 2"


@pytest.mark.parametrize("given", [None, inventories.order_up_to])
@pytest.mark.slow
def test_lost_sales(given):
    assert (
        np.median(policies.regrets(TWO_DAYS, 1e7, 2, **({"policy": given} if given else {})))
        < 0.003
    )


@pytest.mark.slow
@pytest.mark.parametrize("problem", ["Taxi", "random maze 11", "random maze 12", "CliffWalking"])
def test_it_finds_a_far_goal(problem):
    keys = (control.PROBLEMS | control.UNTUNED)[problem]
    regrets = mcrun.control(**keys, algo="rollout", runs=3, checkpoints=1).runs["regret"]
    assert regrets.median() < 0.01 * abs(start(mcrun.solve(**keys), "exact"))


def noisy(day, action, rng):
    """The first action is worth 0.01 more, and the rest of the return has a deviation of 100."""
    return day + 1, rng.normal(0, 32) + 0.01 * (action == "better"), day == 9


@pytest.mark.slow
def test_shared_luck_cancels():
    env = mcrun.simulator(step=noisy, start=0, actions=["worse", "better"])
    result = mcrun.control(env=env, algo="rollout", episodes=200)
    assert result.summary["episodes_played"] == 200
    assert set(result.policy["action"]) == {"better"}
    Q = by_label(result.action_values)
    assert [Q[day, "better"] - Q[day, "worse"] for day in range(10)] == pytest.approx([0.01] * 10)


def test_a_discount_is_a_chance_of_ending():
    env = mcrun.simulator(step=lambda s, a, rng: (1 - s, 1.0, False), start=0, actions=[0])
    result = mcrun.control(env=env, gamma=0.9, episodes=100_000, recency=0)
    # A geometric length has a deviation of 9.5, and each state gets about half of the trials.
    assert result.values["value"].to_list() == pytest.approx([10, 10], abs=4 * 9.5 / 45_000**0.5)


def kept_secret(state, action, rng):
    """The coin is hidden. Waiting keeps it, so paths that look alike must not be joined."""
    coin, said, day = state
    if day == 0:
        return (coin, action, 1), 0.0, False
    return state, float(said == 1) * (0.2 + coin), True


@pytest.mark.parametrize("step", [kept_secret, in_python(kept_secret)], ids=["compiled", "python"])
def test_states_that_only_look_alike_are_played_to_the_end(step):
    env = mcrun.simulator(
        step=step, start=lambda rng: (rng.integers(2), 0, 0), actions=[0, 1], observe=lambda s: s[2]
    )
    result = mcrun.control(env=env, episodes=20_000)
    assert result.summary["algo"] == "rollout"
    Q = by_label(result.action_values)
    assert Q[0, 0] == 0 and Q[0, 1] == pytest.approx(0.7, abs=4 * 0.5 / 4000**0.5)


@pytest.mark.slow
def test_a_model_and_checkpoints():
    keys = {"env": inventories.model(TWO_DAYS), "gamma": 0.99, "algo": "rollout", "episodes": 1e6}
    one, other = (mcrun.control(**keys, checkpoints=count) for count in (1, 30))
    assert one.action_values.equals(other.action_values)
    assert one.summary["regret"] < 0.03 * 684.16


@pytest.mark.parametrize("make", [inventories.model, inventories.simulator])
def test_it_keeps_a_given_policy_that_it_cant_beat(make):
    model = {"env": inventories.model(TWO_DAYS), "gamma": 0.99}
    best = mcrun.solve(**model)
    result = mcrun.control(
        env=make(TWO_DAYS), gamma=0.99, algo="rollout", policy=best.policy, episodes=50_000
    )
    summary, policy = result.summary, {"file": result.policy, "otherwise": best.policy}
    assert "was kept" in summary["warnings"][summary["warning_kinds"].index("worse")]
    assert summary["policy_value"]["estimate"] == summary["initial_policy_value"]["estimate"]
    assert mcrun.solve(**model, policy=policy).summary["regret"] == 0


@pytest.mark.slow
def test_the_same_numbers_in_python():
    step, keys = (
        inventories.lost_sales_step,
        {"gamma": 0.9, "episodes": 5000, "policy": inventories.order_up_to},
    )
    results = [
        mcrun.control(env=mcrun.simulator(step=f, start=(0, 0), actions=range(13)), **keys)
        for f in (step, in_python(step))
    ]
    assert_same_tables(*results)


def test_gymnasium_is_refused():
    assert "can't be put back" in refusal(mcrun.control, env=STEPPED_CARDS, algo="rollout")
