"""Learning from logs, `sample`, `evaluate` and the trace."""

import numpy as np
import polars as pl
import pytest
import reference
from helpers import STEPPED_CARDS, by_label, refusal, scorer, start, write, write_log, write_policy
from polars.testing import assert_frame_equal

import mcrun
from mcrun.logs.verdicts import compare

HEADER = "episode,step,state,action,reward,probability\n"
SOFT = {"base": "stick-18", "epsilon": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "behavior", "learning"),
    [
        ({}, "stick-20", {"algo": "first-visit"}),
        ({"env": "gridworld"}, "uniform", {"algo": "every-visit"}),
        ({}, SOFT, {"algo": "offpolicy-weighted", "policy": "optimal"}),
        ({}, "uniform", {"algo": "offpolicy-ordinary", "policy": "stick-20"}),
        (
            {"env": "gridworld", "gamma": 0.5},
            "uniform",
            {"algo": "offpolicy-per-decision", "policy": {"base": "up", "epsilon": 0.9}},
        ),
        ({"env": "gridworld", "gamma": 0.5, "max_steps": 3}, "up", {"algo": "every-visit"}),
        ({"env": STEPPED_CARDS}, "uniform", {"algo": "first-visit"}),
    ],
)
def test_a_sampled_log_gives_the_simulated_estimates(keys, behavior, learning):
    keys = {"env": "blackjack", "episodes": 5000, "seed": 7} | keys
    mcrun.sample(**keys, policy=behavior, out="log")
    acting = {"behavior" if "policy" in learning else "policy": behavior}
    simulated = mcrun.predict(**keys, **learning, **acting)
    logged = mcrun.predict(**keys, **learning, log="log/episodes.csv")
    for table in ("values", "action_values"):
        columns = ("value", "visits", "ess")
        assert_frame_equal(logged[table][columns], simulated[table][columns], rel_tol=1e-9)
    assert start(logged) == pytest.approx(start(simulated))
    assert logged.summary["steps"] == simulated.summary["steps"]


def test_a_log_with_an_environment_is_graded_against_its_own_policy():
    mcrun.sample(policy="stick-17", episodes=50_000, out="log")
    result = mcrun.predict(log="log/episodes.csv", env="blackjack")
    assert start(result, "exact") == pytest.approx(start(mcrun.solve(policy="stick-17"), "exact"))


def test_control_from_a_log():
    mcrun.sample(policy="uniform", episodes=1_000_000, out="log")
    assert mcrun.control(log="log/episodes.csv", env="blackjack").summary["regret"] < 0.003


@pytest.mark.parametrize(
    "steps",
    [
        ["1", "2", "3"],
        ["9", "10", "11"],
        ["0.5", "1.25", "7"],
        ["2025-01-31", "2025-02-01", "2025-10-01"],
        ["2025-01-01T09:00:00Z", "2025-01-01T09:00:00.5Z", "2025-01-01T08:30:00-02:00"],
        ["31.01.2025 9:05", "01.02.2025 08:00", "01.02.2025 10:00"],
        ["1/31/2025", "2/1/2025", "10/1/2025"],
        ["31 Jan 2025", "1 Feb 2025", "1 Apr 2025"],
        ["9:05", "10:00", "10:00:01"],
    ],
)
def test_interleaved_rows_are_ordered_by_step(steps):
    first, second, third = steps
    rows = [("b", third, 4), ("a 1", second, 8), ("b", first, 1), ("b", second, 2)]
    text = "".join(f"{episode},{step},A,x,{reward},,note\n" for episode, step, reward in rows)
    log = write("log.csv", "episode,step,state,action,reward,,extra\n" + text)
    result = mcrun.predict(log=log, gamma=0.5, checkpoints=[1])
    assert result.curve["mean_return"].to_list() == [1 + 2 / 2 + 4 / 4, 8]


def test_own_column_names_and_several_state_columns():
    log = write(
        "log.csv", "Customer,Segment,Tenure,Action,Margin\n7,a,1,x,2\n07,a,1,x,6\n7,a,2,x,3\n"
    )
    columns = {"episode": "customer", "state": ["segment", "tenure"], "reward": "margin"}
    values = mcrun.predict(log=log, columns=columns).values
    assert values["segment", "tenure", "value"].rows() == [("a", "1", 5.5), ("a", "2", 3)]


@pytest.mark.parametrize(
    ("rows", "parts"),
    [
        ("1,0,A,x,1,0\n", ["row 2", "probability is '0'"]),
        ("1,0,A,x,1,1.5\n", ["row 2", "'1.5'"]),
        ("1,0,A,x,1,\n", ["row 2", "probability is empty"]),
        ("1,0,A,x,1,1\n1,1,A,x,,1\n", ["row 3", "reward is empty"]),
        ("1,0,A,x,lots,1\n", ["row 2", "'lots'"]),
        ("1,0,A,x,1,1\n2,0,A,x,1,1\n1,0,A,x,1,1\n", ["row 4", "twice"]),
        ("1,0,A,x,1,1\n1,2,A,x,1,1\n", ["row 3", "missing"]),
        ("1,0,A,x,1,1\n1,soon,A,x,1,1\n", ["row 3", "'soon'"]),
        ("1,0,A,x,1,1\n1,,A,x,1,1\n", ["row 3", "step is empty"]),
        ("1,01/02/2025,A,x,1,1\n1,02/01/2025,A,x,1,1\n", ["day or the month"]),
        ("1,0,A,x,1,1\n1,1,B,x,1,1\n", ["row 3", "no action for state 'B'"]),
        ("1,0,A,x,1,1\n1,1,,,1,\n", ["row 3", "one and only row"]),
        ("1,0,A,x,1,1\n2,0,A,,1,1\n", ["row 3", "action is empty"]),
        ("1,0,A,x,1,0.5\n2,0,A,X,1,0.5\n", ["row 3", "Spell both alike"]),
        (",0,A,x,1,1\n", ["row 2", "episode is empty"]),
        ("", ["no rows"]),
    ],
)
def test_a_bad_log_is_refused_with_its_row(rows, parts):
    message = refusal(
        mcrun.predict, log=write("log.csv", HEADER + rows), policy=write_policy({"A": "x"})
    )
    for part in ["log.csv", *parts]:
        assert part in message


def test_where_the_logging_policy_comes_from():
    log = write_log([("A", "x", 6)], [("A", "y", 0)], [("A", "y", 0)], [("A", "y", 0)])
    keys = {"log": log, "policy": write_policy({"A": "x"}), "algo": "offpolicy-ordinary"}
    assert "behavior: estimate" in refusal(mcrun.predict, **keys)
    assert start(mcrun.predict(**keys, behavior="uniform")) == 3
    assert (
        start(mcrun.predict(**keys, behavior=write_policy({"A": {"x": 0.1, "y": 0.9}}, "b.csv")))
        == 15
    )
    estimated = mcrun.predict(**keys, behavior="estimate")
    assert start(estimated) == 6
    assert "estimated from the action frequencies" in estimated.summary["warnings"][0]
    assert "row 2" in refusal(mcrun.predict, **keys, behavior=write_policy({"A": "y"}, "b.csv"))


@pytest.mark.slow
def test_a_behavior_that_contradicts_the_log_is_refused():
    log, policy = write_log([("A", "x", 1, 0.9)], [("A", "y", 1, 0.1)]), write_policy({"A": "x"})
    assert "the behavior gives 0.5" in refusal(
        mcrun.predict, log=log, policy=policy, behavior="uniform"
    )
    log = write_log(*[[("A", "x", 1)]] * 50, [("B", "y", 1)])
    assert "never shows" in refusal(mcrun.control, log=log, behavior="uniform")


def test_methods_that_a_log_does_not_allow():
    log = write_log([("A", "x", 1, 1)])
    assert "logging policy's values" in refusal(
        mcrun.predict, log=log, policy="uniform", algo="first-visit"
    )
    assert "chooses its own actions" in refusal(mcrun.control, log=log, algo="onpolicy")
    assert "never takes action 'y'" in refusal(
        mcrun.predict, log=log, policy=write_policy({"A": "y"})
    )


def test_a_truncated_episode_is_a_cut():
    log = write("log.csv", "episode,state,action,reward,truncated\n1,A,x,1,False\n2,A,x,5,True\n")
    assert "row 3" in refusal(mcrun.predict, log=log)
    assert [start(mcrun.predict(log=log, cut=cut)) for cut in ("keep", "drop")] == [3, 1]


def test_a_tail_that_completes_one_discount_is_a_cut_for_another():
    mcrun.sample(env="gridworld", policy="up", gamma=0.5, episodes=50, out="log")
    assert "cut: keep" in refusal(mcrun.predict, log="log/episodes.csv", env="gridworld", gamma=0.9)


@pytest.mark.slow
def test_evaluates_intervals_cover():
    """Over 1,000 logs a coverage of 95% has a standard error of 0.7%; each estimator has 2,000."""
    exact = {name: start(mcrun.solve(policy=name), "exact") for name in ("stick-20", "stick-17")}
    log = mcrun.sample(policy="uniform", episodes=2_000_000).episodes
    scores = scorer(log, env="blackjack", policy=list(exact))
    estimates, differences = [], []
    for episodes in np.arange(2_000_000).reshape(1000, -1):
        both = scores(episodes)
        differences.append(compare(*both)._asdict())
        for policy, found in zip(exact, both, strict=True):
            for name, estimate in found.estimates.items():
                row = estimate.reported()._asdict() | {"doubt": estimate.doubt or None}
                estimates.append({"policy": policy, "estimator": name} | row)

    def covered(truth):
        return truth.is_between(pl.col("ci_low"), pl.col("ci_high")).mean().alias("covered")

    stated = (
        pl.DataFrame(estimates, infer_schema_length=None).drop_nans("ci_low").drop_nulls("ci_low")
    )
    assert stated.height > 0.95 * 8000
    by_estimator = stated.group_by("estimator").agg(covered(pl.col("policy").replace_strict(exact)))
    assert by_estimator["covered"].is_between(0.93, 0.97).all()
    gap = pl.lit(exact["stick-20"] - exact["stick-17"])
    assert (
        0.93
        <= pl.DataFrame(differences, infer_schema_length=None)
        .fill_nan(None)
        .select(covered(gap))
        .item()
        <= 0.97
    )


def test_verdicts():
    mcrun.sample(policy=SOFT, episodes=20_000, out="log")
    mcrun.solve(out="best")
    write("twin.csv", mcrun.load("best").policy.write_csv())
    result = mcrun.evaluate(
        "log/episodes.csv", env="blackjack", policy=["stick-21", "optimal", "twin.csv"]
    )
    verdicts = {(a, b): v for a, b, v in result.comparisons["policy", "against", "verdict"].rows()}
    assert verdicts["stick-21", "logged"] == verdicts["stick-21", "optimal"] == "worse"
    assert verdicts["optimal", "logged"] == "better"
    assert verdicts["optimal", "twin"] == "unclear"


@pytest.mark.parametrize("behavior", [None, "estimate"])
def test_a_logger_that_never_tried_the_candidates_actions_cannot_tell(behavior):
    mcrun.sample(policy="stick-20", episodes=50_000, out="log")
    result = mcrun.evaluate(
        "log/episodes.csv", env="blackjack", policy="stick-17", behavior=behavior
    )
    assert result.comparisons["verdict"].to_list() == ["unclear"]
    diagnostics = result.diagnostics.row(1, named=True)
    assert diagnostics["mean_weight"] < 0.8
    assert diagnostics["unseen_actions"] == result.unseen_actions.height == 60
    assert set(result.unseen_actions["player"]) == {17, 18, 19}


def test_the_trace_of_a_prediction():
    log = write_log([("A", "x", 1, 0.5), ("A", "x", 2, 0.5)], [("A", "x", 4, 0.25)])
    keys = {"log": log, "policy": write_policy({"A": "x"}), "gamma": 0.5, "trace": True}
    result = mcrun.predict(**keys)
    states = result.trace.filter(of="V(A)")["return", "weight", "before", "after"].rows()
    assert states == [(2, 2, None, None), (2, 4, None, 2), (4, 4, 2, 3)]
    assert by_label(result.values) == {"A": 3}


@pytest.mark.slow
def test_the_trace_of_control_ends_where_the_run_does():
    mcrun.sample(env="gridworld", episodes=12, out="log")
    result = mcrun.control(
        log="log/episodes.csv", env="gridworld", algo="offpolicy-weighted", trace=True
    )
    traced = dict(result.trace["of", "after"].rows())
    for (row, col, action), value in by_label(result.action_values).items():
        assert traced.get(f"Q({row}, {col}, {action})") == value


def test_an_estimated_logger_cannot_tell_where_unseen_actions_could_matter():
    common = [[("A", "x", n % 3)] for n in range(87)]
    log = write_log(*common, *[[("V", "y", -10)]] * 13)
    result = mcrun.evaluate(log, policy=write_policy({"A": "x", "V": "x"}), behavior="estimate")
    assert result.comparisons["verdict"].to_list() == ["unclear"]
    mcrun.sample(policy="uniform", episodes=50_000, out="log")
    covered = mcrun.evaluate(
        "log/episodes.csv", env="blackjack", policy="optimal", behavior="estimate"
    )
    assert covered.comparisons["verdict"].to_list() == ["better"]


def test_a_verdict_where_episodes_never_end():
    rows = [["A", "a", "A", 0.5, 1], ["A", "a", "A", 0.5, 3], ["A", "b", "A", 1, 0]]
    keys = {"env": {"transitions": rows}, "gamma": 0.5}
    mcrun.sample(**keys, episodes=5000, out="log")
    result = mcrun.evaluate("log/episodes.csv", **keys, policy=write_policy({"A": "a"}))
    for row in result.estimates.tail(3).rows(named=True):
        assert abs(row["value"] - 4) < 4 * row["stderr"]
    assert result.comparisons["verdict"].to_list() == ["better"]


def test_a_log_is_graded_from_where_its_episodes_start():
    mcrun.sample(env="gridworld", start={"row": 0, "col": 1}, episodes=5000, out="log")
    assert start(mcrun.predict(log="log/episodes.csv", env="gridworld"), "exact") == pytest.approx(
        -14
    )


def test_wrong_probabilities_show_in_the_mean_weight():
    log = write_log(*([("A", "xxxxy"[n % 5], n % 2, 0.5)] for n in range(1000)))
    warnings = mcrun.evaluate(log, policy=write_policy({"A": "x"})).summary["warnings"]
    assert "mean weight of 1.6" in warnings[0]


@pytest.mark.parametrize("algo", ["offpolicy-weighted", "offpolicy-ordinary"])
def test_many_actions_are_learned_as_by_a_plain_search(algo):
    """Rewards of 0 and 1 make ties."""
    random = np.random.default_rng(0)
    steps = zip(*random.integers([2, 45, 2], size=(300, 3)).T.tolist(), strict=True)
    rows = [(f"s{state}", f"a{action}", reward, 1 / 64) for state, action, reward in steps]
    episodes, actions = (
        [rows[t : t + 3] for t in range(0, 300, 3)],
        sorted({row[1] for row in rows}),
    )
    expected = reference.control(episodes, actions, 1, 0, weighted="weighted" in algo)
    found = by_label(mcrun.control(log=write_log(*episodes), algo=algo, book=True).action_values)
    assert {pair: v for pair, v in found.items() if v is not None} == pytest.approx(expected)
