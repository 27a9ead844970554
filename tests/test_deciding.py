"""A policy that decides by rollouts. Expected values are by hand, or from exact grading."""

import random
from functools import partial

import pytest
from baselines import exact_answers, problems
from helpers import CONFIGS, assert_same_tables, in_python, refusal, summary_of, write

import mcrun


def invest(state, action, rng):
    """To take pays 1 at once. To wait three times in a row pays 10."""
    noise = rng.normal(0, 100)  # which all actions share
    if action == "take":
        return state, 1 + noise, True
    return state + 1, 10.0 * (state == 2) + noise, state == 2


def takes_at_first(state):
    return "wait" if state else "take"


@pytest.mark.slow
@pytest.mark.parametrize("step", [invest, in_python(invest)], ids=["compiled", "python"])
@pytest.mark.parametrize(
    ("keys", "depth", "best"),
    [
        ({}, None, "wait"),
        ({}, 2, "take"),
        ({"gamma": 0}, None, "take"),
        ({"horizon": 2}, 9, "take"),
    ],
)
def test_a_try_goes_as_far_as_the_goal_and_the_depth_allow(step, keys, depth, best):
    env = mcrun.simulator(step, 0, ["take", "wait"])
    policy = {"base": takes_at_first, "rollouts": 20_000, "depth": depth}
    assert mcrun.policy(policy, env=env, **keys)(0, time=0) == best


def test_it_cannot_see_the_episodes_own_luck():
    """With the episode's own numbers, a single try would call every toss."""
    env = mcrun.simulator(
        lambda s, a, rng: (s + 1, 1.0 * (rng.integers(2) == a), s == 9), 0, [0, 1]
    )
    row = mcrun.compare(env=env, policy={"base": "uniform", "rollouts": 2}, episodes=2000).estimates
    assert abs(row["value"][0] - 5) < 4 * row["stderr"][0]


def walk(state, stride, rng):
    state = state + stride - rng.integers(2)
    return state, -1.0 - 0.3 * stride**2 - (state % 3 == 0), state >= 12


def strides(state):
    return range(1, 2 + state % 4)


@pytest.mark.parametrize("base", ["uniform", lambda state: 1], ids=["uniform", "function"])
def test_cores_and_compiling_change_nothing(base):
    keys = {"policy": {"base": base, "rollouts": 200}, "episodes": 200}
    one = mcrun.compare(env=mcrun.simulator(walk, 0, strides), **keys, jobs=1)
    assert not one.summary["notes"]
    assert_same_tables(one, mcrun.compare(env=mcrun.simulator(walk, 0, strides), **keys, jobs=2))
    slowly = mcrun.compare(env=mcrun.simulator(in_python(walk), 0, strides), **keys, jobs=1)
    assert one.estimates["value"].equals(slowly.estimates["value"])


def test_a_state_that_changes_in_place_and_a_global_generator_are_left_as_they_were():
    def step(cells, place, rng):
        cells[place] += 1
        return cells, place + random.random(), sum(cells) == 3

    act = mcrun.policy(
        {"base": "always:0", "rollouts": 400}, env=mcrun.simulator(step, [0, 0], [0, 1])
    )
    cells = [1, 0]
    before = random.getstate()
    assert act(cells) == 1
    assert cells == [1, 0] and random.getstate() == before


def test_in_the_long_run_a_try_begins_again():
    """A quick job pays 3 in one step. A long one pays 4 in two, which is more, but slower."""

    def step(state, is_long, rng):
        if state == 0 and is_long:
            return 1, 0.0, False
        return 0, 3.0 + state, True

    env = mcrun.simulator(step, 0, [0, 1])
    policy = {"base": lambda state: 0, "rollouts": 100, "depth": 6}
    assert mcrun.policy(policy, env=env)(0) == 1
    assert mcrun.policy(policy, env=env, per="step")(0) == 0


def test_on_a_model_it_is_one_step_of_policy_improvement():
    base = mcrun.solve(policy="stick-20")
    greedy = base.action_values.sort("value").unique(
        ["player", "dealer", "usable_ace"], keep="last"
    )
    improved = mcrun.solve(policy=greedy.drop("value")).summary["regret"]
    regret = mcrun.solve(policy={"base": "stick-20", "rollouts": 20_000}).summary["regret"]
    assert regret == pytest.approx(improved, abs=0.002) and regret < base.summary["regret"] / 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("level", "cap", "rollouts", "most"), [(16, 15, 1000, 4.45), (17, 5, 100, 4.43)]
)
def test_it_improves_a_poor_rule_and_leaves_a_good_one_alone(level, cap, rollouts, most):
    """The optimum costs 4.40, and the two rules 4.64 and 4.41."""
    rule = {"name": problems.base_stock, "level": level, "cap": cap}
    policy = {"base": rule, "rollouts": rollouts, "depth": 20}
    act = mcrun.policy(policy, env=problems.lost_sales(2), per="step")
    assert -exact_answers.lost_sales(act, lead=2) < most


@pytest.mark.slow
def test_play_and_the_saved_config():
    source = "import mcrun\nenv = mcrun.simulator(lambda s, a, rng: (s, a, True), 0, [0, 5, 1])\n"
    write("sim.py", source + "def lazy(state):\n    return 0\n")
    flags = ["--env=sim.py:env", "--policy=sim.py:lazy", "--set=policy.rollouts=60", "--out=out"]
    assert summary_of("play", *flags)["policy_name"] == "lazy with 60 rollouts"
    assert mcrun.play("out/config.yaml").episodes["action"].to_list() == [5, 5, 5]


@pytest.mark.slow
def test_a_fault_in_a_try_is_reported():
    env = mcrun.simulator(lambda s, a, rng: (s + 1, 1 / (2 - s), s == 5), 0, [0, 1])
    with pytest.raises(mcrun.SimulatorError, match="ZeroDivisionError"):
        mcrun.policy({"base": "uniform", "rollouts": 9}, env=env)(0)
    wrong = {"base": lambda state: 7 * state, "rollouts": 9}
    assert "takes the action 7" in refusal(mcrun.policy(wrong, env=env), 0)


ENDLESS = partial(mcrun.simulator, lambda s, a, rng: (s, 1.0, False), 0, [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"env": ENDLESS(observe=bool)}, "what `observe` hides"),
        ({"env": "gym:CartPole-v1"}, "go back to a state"),
        ({"env": ENDLESS()}, "`depth`"),
        ({"env": ENDLESS(), "per": "step"}, "`depth`"),
        ({"env": problems.queue(), "per": "hours"}, "`per: step`"),
        ({"policy": {"base": "uniform", "depth": 3}}, "goes with `rollouts`"),
        ({"policy": {"base": "uniform", "rollout": 3}}, "rollouts"),
        ({"env": "racetrack", "policy": {"base": "uniform", "rollouts": 10**6}}, "the limit"),
    ],
)
def test_refusals(keys, cause):
    assert cause in refusal(mcrun.compare, **{"policy": {"base": "uniform", "rollouts": 9}} | keys)


@pytest.mark.slow
def test_2048():
    result = mcrun.compare(CONFIGS / "examples" / "2048.yaml", episodes=4)
    by_chance, by_rollouts = result.estimates["value"]
    assert by_rollouts > 10 * by_chance and not result.summary["notes"]
