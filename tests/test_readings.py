"""Arrays, policies and logs that could be read in more than one way. The values are by hand."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import by_label, refusal, start, write
from scipy import sparse

import mcrun

# pymdptoolbox's small example. Its own answer at a discount of 0.9 is 42.44 and 36.05.
SMALL_P = np.array([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]])
SMALL_R = np.array([[5, 10], [-1, 2]])
# From state 0, action 0 leads to state 1 and action 1 to state 2.
FORK = np.array([[[0, 1, 0], [0, 0, 1]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2])


def values(env, **keys):
    return mcrun.solve(env=env, **keys).values["value"].to_list()


@pytest.mark.parametrize(
    ("P", "layout"),
    [
        (SMALL_P, "action-first"),
        (list(SMALL_P), "action-first"),
        (sparse.csr_array(np.vstack(SMALL_P)), "action-first"),
        (SMALL_P.transpose(1, 0, 2), "state-first"),
    ],
)
def test_a_layout_is_asked_for_where_both_fit(P, layout):
    assert "layout=" in refusal(mcrun.model, P, SMALL_R)
    model = mcrun.model(P, SMALL_R, layout=layout)
    assert values(model, gamma=0.9) == pytest.approx([42.44, 36.05], abs=0.01)


def test_a_layout_in_a_file_and_for_the_rewards():
    np.savez("small.npz", P=SMALL_P, R=SMALL_R, layout="action-first")
    assert values("small.npz", gamma=0.9)[0] == pytest.approx(42.44, abs=0.01)
    even, by_outcome = np.full((2, 2, 2), 0.5), np.repeat(SMALL_R.T[:, :, None], 2, axis=2)
    assert values(mcrun.model(even, SMALL_R), gamma=0) == [10, 2]  # both readings are the same
    assert "R has the shape" in refusal(mcrun.model, even, by_outcome)
    assert values(mcrun.model(even, by_outcome, layout="action-first"), gamma=0) == [10, 2]
    assert "(actions, states, states)" in refusal(mcrun.model, FORK, [0] * 3, layout="action-first")


@pytest.mark.parametrize("layout", [None, "state-first"])
def test_a_row_for_each_feasible_pair_is_refused(layout):
    have, keep = np.array([0, 1, 1, 2, 2, 2]), np.array([0, 0, 1, 0, 1, 2])
    P = sparse.csr_array((np.ones(6), (np.arange(6), keep)))
    assert "-inf" in refusal(mcrun.model, P, np.sqrt(have - keep), layout=layout)


def test_a_terminal_state_of_arrays_pays_nothing():
    assert "R[:, :, 1]" in refusal(mcrun.model, FORK, [-0.04, -1, 1], terminal=[1, 2])
    on_arrival = np.zeros((3, 2, 3))
    on_arrival[0] = -0.04 + np.array([0, -1, 1])
    assert values(mcrun.model(FORK, on_arrival, terminal=[1, 2])) == [0.96]
    assert "True and False" in refusal(mcrun.model, FORK, on_arrival, terminal=np.array([0, 1, 1]))
    assert values(mcrun.model(FORK, on_arrival, terminal=[False, True, True])) == [0.96]


def test_a_masked_reward_is_an_unavailable_action():
    R = np.ma.array([[1, 9], [0, 0], [0, 0]], mask=[[0, 1], [0, 0], [0, 0]])
    assert values(mcrun.model(FORK, R, terminal=[1, 2])) == [1]


def test_a_terminal_names_a_state():
    sell = {"outcomes": lambda s, a: [(1, "sold", 10)], "actions": "sell", "start": "own"}
    assert "Did you mean 'sold'" in refusal(mcrun.model, **sell, terminal=["Sold"])
    assert values(mcrun.model(**sell, terminal="sold"), gamma=0.9) == [10]
    walk = {"outcomes": lambda s, a: [(1, (2, 2), 1)], "actions": [0], "start": (0, 0)}
    assert "[(2, 2)]" in refusal(mcrun.model, **walk, terminal=(2, 2))
    assert values(mcrun.model(**walk, terminal=[(2, 2)])) == [1]


def test_too_many_pairs_are_refused_before_any_outcome_is_asked_for():
    wide = {"actions": range(100_000), "start": range(10_000)}
    assert "limit" in refusal(mcrun.model, outcomes=pytest.fail, **wide)


def test_a_policy_array_is_read_in_the_one_way_that_fits():
    def exact(policy, **keys):
        return start(mcrun.solve(policy=policy, **keys), "exact")

    grid = {"env": "gridworld", "gamma": 0.9}
    assert exact(np.full((14, 4), 0.25), **grid) == pytest.approx(exact("uniform", **grid))
    assert exact(np.eye(4)[[3] * 14], **grid) == exact("left", **grid)
    assert "two ways" in refusal(exact, np.eye(4, dtype=int)[[3] * 14], **grid)

    # One state, where action a pays a, for three steps.
    timed = {"env": mcrun.model(np.ones((1, 3, 1)), [[0, 1, 2]]), "horizon": 3}
    assert exact(np.array([[2, 0, 1]]), **timed) == 3
    assert exact(np.array([[0, 0.5, 0.5]]), **timed) == 4.5
    assert "two ways" in refusal(exact, np.array([[0, 0, 1]]), **timed)


def scored(log, policy, **keys):
    return mcrun.evaluate(log, bandit=True, policy=policy, **keys).estimates["value"][-1]


def test_an_array_goes_by_a_logs_numbers_and_not_by_the_order_of_its_rows():
    rows = [(s, a, float(s == a), 0.5) for s in (1, 0) for a in (1, 0)] * 50
    log = pd.DataFrame(rows, columns=["state", "action", "reward", "probability"])
    for policy in (np.array([0, 1]), np.eye(2), lambda state: np.eye(2)[state]):
        assert scored(log, policy) == 1
    named = log.assign(action=log["action"].map({0: "x", 1: "y"}))
    for policy in (lambda state: [0.9, 0.1], {0: [0.9, 0.1], 1: [1, 0]}):
        assert "no order" in refusal(scored, named, policy)
    assert "own numbers" in refusal(scored, log.assign(state=log["state"] + 1), np.array([0, 1]))


def test_what_else_a_policy_must_not_leave_to_a_guess():
    backward = mcrun.model(outcomes=lambda s, a: [(1, None, a)], actions=[1, 0], start=0)
    assert "no order" in refusal(values, backward, policy=lambda state: [1.0, 0])
    assert "draws random" in refusal(values, backward, policy=lambda state: np.random.choice(2))
    assert "16 actions" in refusal(values, "gym:FrozenLake-v1", policy=np.ones(64, int))


def saved_as(frame, kind):
    if kind in ("pandas", "polars"):
        return frame if kind == "pandas" else pl.DataFrame(frame.to_dict("list"))
    save = {"parquet": frame.to_parquet, "xlsx": frame.to_excel, "json": frame.to_json}[kind]
    save(f"data.{kind}")
    return f"data.{kind}"


@pytest.mark.parametrize("kind", ["pandas", "polars", "parquet", "xlsx", "json"])
@pytest.mark.parametrize("states", [["1", "2"], [1, 2], ["no", "yes"], [True, False], [0.5, 1.5]])
def test_a_function_gets_the_values_that_the_data_holds(kind, states):
    rows = {"state": states, "action": "x", "reward": 1, "probability": 1, "next_state": None}
    data, seen = saved_as(pd.DataFrame(rows), kind), []
    scored(data, lambda state: seen.append(state) or "x")
    mcrun.solve(env=data, policy=lambda state: seen.append(state) or "x")
    assert set(map(json.dumps, seen)) == set(map(json.dumps, states))


def test_in_text_only_numbers_and_truth_values_are_more_than_text():
    rows = "".join(f"{state},x,1,1\n" for state in ("1", "0.5", "007", "no", "False"))
    log, seen = write("log.csv", "state,action,reward,probability\n" + rows), []
    scored(log, lambda state: seen.append(state) or "x")
    assert json.dumps(seen[:5]) == json.dumps([1, 0.5, "007", "no", False])


def test_a_table_with_some_of_the_states_columns():
    rows = [
        (d, t, a, float((d == "pc") == (a == "x")), 0.5)
        for d in ("pc", "tv")
        for t in (1, 2)
        for a in "xy"
    ]
    log = pd.DataFrame(rows * 50, columns=["device", "tier", "action", "reward", "probability"])
    keys = {"columns": {"state": ["device", "tier"]}}
    assert scored(log, pd.DataFrame({"device": ["pc", "tv"], "action": ["x", "y"]}), **keys) == 1
    assert "none of the state's" in refusal(scored, log, pd.DataFrame({"action": ["x"]}), **keys)


def test_always_never_turns_into_the_logger():
    old = {"state": "old", "action": ["call", "none"] * 200, "reward": [1, 0, 0, 0] * 100}
    new = old | {"state": "new", "action": ["mail", "none"] * 200}
    log = pl.concat(map(pl.DataFrame, (old, new))).with_columns(probability=0.5)
    policies = ["always:mail", {"old": "mail", "new": "mail"}, lambda state: "mail"]
    found = mcrun.evaluate(log, bandit=True, policy=policies).estimates.filter(
        pl.col("policy") != "logged"
    )
    assert set(found["doubt"]) == {"uncovered"}


def test_a_blank_context_is_a_label():
    log = write("log.csv", "device,coupon,action,reward,probability\npc,,a,1,1\npc,SPRING,a,0,1\n")
    keys = {"columns": {"state": ["device", "coupon"]}}
    assert start(mcrun.predict(log=log, bandit=True, **keys)) == 0.5
    policy = write("policy.csv", "device,coupon,action\npc,,a\npc,SPRING,a\n")
    assert scored(log, policy, **keys) == 0.5


@pytest.mark.parametrize(
    "flags",
    [
        {"terminated": [0, 0, 1], "done": [1, 0, 1]},
        {"terminateds": [0, 0, 1], "truncateds": [1, 0, 0]},
        {"is_terminal": [0, 0, 1], "is_last": [1, 0, 1]},
        {"dones": [1, 0, 1], "timeouts": [1, 0, 0]},
        {"done": [1, 0, 1], "TimeLimit.truncated": [1, 0, 0]},
        {"episode": [1, 2, 2], "truncateds": [1, 0, 0]},
    ],
)
def test_a_cut_is_never_an_ending(flags):
    log = pl.DataFrame(
        {"state": list("aab"), "action": "go", "reward": 1, "probability": 1} | flags
    )
    for command in (mcrun.predict, mcrun.control):
        assert "cut: keep" in refusal(command, log=log)
    assert start(mcrun.predict(log=log, cut="keep")) == 1.5
    assert start(mcrun.predict(log=log, cut="drop")) == 2


@pytest.mark.parametrize("algo", ["fitted-model", "offpolicy-weighted", "q-learning"])
def test_control_without_the_cut_episodes(algo):
    rows = []
    for episode in range(400):
        rows.append((episode, "a", "xy"[episode // 2 % 2], 0, 0.5, False))
        rows += [(episode, "b", "x", 1, 1.0, True)] * (episode % 2)
    log = pd.DataFrame(
        rows, columns=["episode", "state", "action", "reward", "probability", "done"]
    )
    assert "cut: drop" in refusal(mcrun.control, log=log, algo=algo)
    summary = mcrun.control(log=log, algo=algo, cut="drop").summary
    assert summary["logged_value"]["estimate"] == 1
    assert "Dropped 200" in summary["warnings"][0]


def test_the_row_of_an_automatic_reset_is_no_step():
    def buffer(rows):
        return pd.DataFrame(rows, columns=["state", "action", "reward", "next_state", "terminated"])

    real, reset = (0, 2, 1.0, 1, True), (1, 2, 0.0, 0, False)
    assert "resets itself" in refusal(mcrun.predict, log=buffer([real, reset] * 50 + [real]))
    several = pd.concat(buffer([real, reset, real]).assign(episode=env) for env in range(4))
    assert "resets itself" in refusal(mcrun.predict, log=several)
    first, last = (0, 2, 0.0, 5, False), (5, 2, 1.0, 1, True)
    in_turns = buffer([row for row in (first, last, reset, first, last) for _ in range(2)])
    by_episode = in_turns.assign(episode=[0, 1] * 2 + [2, 3] * 3)
    assert "resets itself" in refusal(mcrun.predict, log=by_episode)
    renamed = several.rename(columns={"state": "obs"})
    assert "resets itself" in refusal(mcrun.predict, log=renamed, columns={"state": "obs"})
    # Here an ending's `next_state` is the new start, and the first step truly pays nothing.
    same_step = buffer([(0, 2, 0.0, 1, False), (1, 2, 1.0, 0, True)] * 50)
    assert start(mcrun.predict(log=same_step, gamma=0.9)) == pytest.approx(0.9)


def test_what_else_a_pandas_log_may_hold():
    log = pd.DataFrame({"episode": 1, "state": [0, 1], "action": "x", "reward": [1, 2]})
    log.set_index("state").set_axis(pd.RangeIndex(2, name="state")).to_parquet("log.parquet")
    log.assign(step=pd.period_range("2020", periods=2, freq="M"))[::-1].to_parquet("months.parquet")
    for form in (
        log.assign(info=[{1: 2, "a": 3}, {}]),
        log.set_index(["episode", "state"], drop=False).drop(columns="state"),
        log.assign(step=pd.to_timedelta([5, 70], "min"))[::-1],
        "log.parquet",
        "months.parquet",
    ):
        assert by_label(mcrun.predict(log=form).values) == {"0": 3, "1": 2}


@pytest.mark.parametrize("header", ["qaly,other", "qaly,reward"])
def test_a_named_column_that_no_file_has(header):
    model = write("model.csv", f"state,action,next_state,probability,{header}\nA,x,,1,5,0\n")
    assert "no column 'qalys'" in refusal(
        mcrun.solve, env=model, columns={"reward": "qalys"}
    ).replace("no file has a", "no")
    assert values(model, columns={"reward": "qaly"}) == [5]


def test_a_file_past_its_limit_is_told_its_own():
    message = refusal(
        mcrun.solve, env={"name": "gridworld", "map": write("m.txt", "." * 2_000_001)}
    )
    assert "2 MB" in message
    assert "CSV" not in message


def test_a_loop_of_a_few_logged_steps_is_thin_data():
    rows = [(e, "a", "wait", -1, 0.01) for e in range(8)] + [
        (e, "a", "go", -1, 0.99) for e in range(800)
    ]
    log = pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "probability"])
    assert mcrun.evaluate(log, policy="always:wait").estimates["doubt"][-1] == "thin_data"
