"""Cases small enough to work by hand. Each is a mistake that implementations are known to make."""

import pytest
from helpers import STAY_OR_GO, by_label, refusal, start, write, write_log, write_policy

import mcrun

X_THEN_Y = [("A", "x", 0, 0.5), ("B", "y", 1, 0.5)]
X_THEN_X = [("A", "x", 0, 0.5), ("B", "x", 5, 0.5)]


@pytest.mark.parametrize(
    ("algo", "gamma", "value"),
    [("first-visit", 1, 7), ("every-visit", 1, (7 + 6 + 4) / 3), ("first-visit", 0.5, 3)],
)
def test_a_state_visited_three_times(algo, gamma, value):
    log = write_log([("A", "x", 1), ("A", "x", 2), ("A", "x", 4)])
    assert by_label(mcrun.predict(log=log, algo=algo, gamma=gamma).values) == pytest.approx(
        {"A": value}
    )


def test_a_first_visit_to_a_pair_need_not_be_the_first_to_its_state():
    result = mcrun.predict(log=write_log([("A", "x", 1), ("A", "y", 2)]))
    assert by_label(result.action_values) == {("A", "x"): 3, ("A", "y"): 2}


def off_policy(form, *episodes):
    policy = write_policy({"A": "x", "B": "y"})
    result = mcrun.predict(log=write_log(*episodes), policy=policy, algo=f"offpolicy-{form}")
    return by_label(result.values) | by_label(result.action_values)


def test_an_actions_own_ratio_counts_for_its_state_only():
    assert off_policy("ordinary", X_THEN_Y) == {("B", "y"): 1, ("A", "x"): 2, "B": 2, "A": 4}


def test_ordinary_counts_the_visits_of_weight_zero():
    ordinary, weighted = (off_policy(form, X_THEN_Y, X_THEN_X) for form in ("ordinary", "weighted"))
    assert (ordinary["A", "x"], ordinary["A"]) == (1, 2)
    assert (weighted["A", "x"], weighted["A"]) == (1, 1)


def test_weighted_is_unknown_while_there_is_no_weight():
    assert off_policy("weighted", X_THEN_X)["A"] is None


def test_control_updates_before_it_compares_with_the_greedy_action():
    log = write_log([("A", "x", 0, 0.5), ("B", "y", -1, 0.5)])
    result = mcrun.control(log=log, algo="offpolicy-weighted", book=True)
    tried = {
        pair: value for pair, value in by_label(result.action_values).items() if value is not None
    }
    assert tried == {("B", "y"): -1}
    # The policy written never prefers an untried action, and is uniform where nothing was tried.
    assert by_label(result.policy, "probability") == {
        ("A", "x"): 0.5,
        ("A", "y"): 0.5,
        ("B", "y"): 1,
    }


def test_the_four_estimators_of_a_start_value():
    log = write_log(
        [("A", "x", 1, 0.25)], [("A", "y", 3, 1), ("B", "x", 4, 0.5)]
    )  # ratios 2; .5, 2
    result = mcrun.evaluate(log, policy=write_policy({"A": {"x": 0.5, "y": 0.5}, "B": "x"}))
    rows = result.estimates.filter(policy="target").head(4)
    expected = {
        "ordinary": 4.5,
        "weighted": 3,
        "per-decision": 3.75,
        "weighted-per-decision": 41 / 15,
    }
    assert dict(rows["estimator", "value"].rows()) == pytest.approx(expected)
    assert rows["ess"].to_list() == pytest.approx([1.8] * 4)


def long_episodes(probability):
    return write_log(
        *([("A", "x", 0, probability)] * 1099 + [("A", "x", r, probability)] for r in (1, 3))
    )


@pytest.mark.parametrize("algo", ["offpolicy-weighted", "offpolicy-discounting-weighted"])
@pytest.mark.parametrize(("probability", "target"), [(0.5, "x"), (0.8, {"x": 0.4, "y": 0.6})])
def test_weights_of_two_to_the_plus_or_minus_1100(algo, probability, target):
    result = mcrun.predict(
        log=long_episodes(probability), policy=write_policy({"A": target}), algo=algo
    )
    assert (start(result), by_label(result.values, "ess")["A"]) == pytest.approx((2, 2))


@pytest.mark.parametrize("algo", ["offpolicy-ordinary", "offpolicy-per-decision"])
def test_an_ordinary_estimate_that_overflows_is_unknown(algo):
    result = mcrun.predict(log=long_episodes(0.5), policy=write_policy({"A": "x"}), algo=algo)
    assert start(result) is None
    assert "too large for a float" in result.summary["warnings"][0]


def test_huge_weights_in_control_and_evaluate():
    log = long_episodes(0.5)
    assert start(mcrun.control(log=log, algo="offpolicy-weighted")) == pytest.approx(2)
    estimates = mcrun.evaluate(log, policy=write_policy({"A": "x"})).estimates.filter(
        policy="target"
    )
    assert estimates["value"][:4].to_list() == pytest.approx([None, 2, None, 2])
    assert estimates["value"][5] == pytest.approx(2)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["es", "policy-iteration", "onpolicy", "offpolicy-weighted"])
def test_control_leaves_a_loop_that_it_begins_in(algo):
    result = mcrun.control(
        env=STAY_OR_GO, policy=write_policy({"A": "stay"}), algo=algo, episodes=500
    )
    assert by_label(result.policy, "probability") == {("A", "go"): 1}


def test_predicting_a_loop_is_refused():
    message = refusal(mcrun.predict, env=STAY_OR_GO, policy=write_policy({"A": "stay"}))
    assert "state 'A'" in message
    assert "gamma" in message


@pytest.mark.parametrize("algo", ["first-visit", "every-visit"])
def test_max_steps_with_a_discount_is_no_cut(algo):
    env = {"transitions": [["A", "x", "A", 1, 1]]}
    result = mcrun.predict(env=env, gamma=0.9, max_steps=10, algo=algo, episodes=5)
    assert start(result) == pytest.approx(10, abs=1e-6)
    assert result.summary["cut_episodes"] == 0
    assert result.values["visits"][0] == (5 if algo == "first-visit" else 50)


@pytest.mark.parametrize("command", [mcrun.solve, mcrun.predict, mcrun.control])
def test_a_state_has_only_its_own_actions(command):
    rows = [["A", "x", None, 1, -1], ["B", "x", "A", 1, 0], ["B", "y", None, 1, 0]]
    result = command(env={"transitions": rows}, episodes=1000)
    assert by_label(result.values)["A"] == -1
    assert ("A", "y") not in by_label(result.action_values)


def test_probabilities_must_sum_to_one():
    rows = "".join(f"A,x,,{probability},0\n" for probability in (0.45, 0.9, 0.45))
    message = refusal(
        mcrun.solve, env=write("m.csv", "state,action,next_state,probability,reward\n" + rows)
    )
    for part in ("m.csv", "'A'", "'x'", "1.8"):
        assert part in message


@pytest.mark.parametrize(
    "algo", ["first-visit", "every-visit", "offpolicy-weighted", "offpolicy-ordinary"]
)
def test_large_rewards_keep_their_standard_error(algo):
    def stderr(middle):
        rows = [["A", "x", None, 0.5, middle + change] for change in (-1, 1)]
        return start(
            mcrun.predict(env={"transitions": rows}, algo=algo, episodes=300_000), "stderr"
        )

    assert stderr(10**9) == pytest.approx(stderr(0), rel=1e-9)
    assert stderr(0) == pytest.approx(300_000**-0.5, rel=1e-3)


def test_yaml_is_read_as_typed():
    rows = "".join(f"    - [{state}, go, null, 1, 0]\n" for state in ("on", "no", "010"))
    result = mcrun.predict(write("a.yaml", f"episodes: 1e6\nenv:\n  transitions:\n{rows}"))
    assert result.summary["episodes"] == result.values["visits"].sum() == 1_000_000
    assert result.values["state"].to_list() == ["on", "no", "010"]
    assert "twice" in refusal(mcrun.predict, write("b.yaml", "gamma: 0.9\ngamma: 1\n"))
    assert "'yes'" in refusal(mcrun.predict, write("c.yaml", "episodes: yes\n"))
