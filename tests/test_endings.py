"""Endings as other programs write them. Each expected value is worked by hand from its few rows."""

import gymnasium
import pandas as pd
import pytest
from helpers import by_label, cli, refusal, start, write, write_policy

import mcrun

# Two episodes: A pays 1 and then B pays 2; and A pays 5. So A is worth 4, and B 2.
LOGS = {
    "a buffer": "state,action,reward,next_state,done|A,x,1,B,False|B,x,2,T,True|A,x,5,T,True",
    "only ends marked": "state,action,reward,terminal|A,x,1,|B,x,2,1|A,x,5,1",
    "D4RL": "state,action,reward,terminals,timeouts|A,x,1,0.0,0.0|B,x,2,1.0,0.0|A,x,5,1.0,0",
    "vectors": "state,action,reward,dones|A,x,[1.],[False]|B,x,[2.],[ True]|A,x,[5.],[ True]",
    "steps that restart": "step,state,action,reward,done|0,A,x,1,0|1,B,x,2,1|0,A,x,5,1",
    "one clock, shuffled": "step,state,action,reward,done|7,A,x,5,1|5,A,x,1,0|6,B,x,2,1",
    "a counter that restarts": "episode,state,action,reward,done|0,A,x,1,F|0,B,x,2,T|0,A,x,5,T",
    "both restart": "episode,step,state,action,reward,done|0,0,A,x,1,0|0,1,B,x,2,1|0,0,A,x,5,1",
    "shuffled ids": "episode,step,state,action,reward,done|0,1,B,x,2,1|1,0,A,x,5,1|0,0,A,x,1,0",
    "final state": "episode,step,state,action,reward|0,0,A,x,1|0,1,B,x,2|0,2,T,,|1,0,A,x,5|1,1,T,,",
    "a final state in R": "episode,state,action,reward|0,A,x,1|0,B,x,2|0,T,NA,NA|1,A,x,5|1,T,NA,NA",
    "a final state paying 0": "episode,state,action,reward|0,A,x,1|0,B,x,2|0,T,,0|1,A,x,5|1,T,,0",
    "done on the final state": "state,action,reward,done|A,x,1,0|B,x,2,0|T,,,1|A,x,5,0|T,,,1",
    "done before it": "state,action,reward,done|A,x,1,0|B,x,2,1|T,NA,NA,NA|A,x,5,1|T,,,1",
    "ended wins": "state,action,reward,terminated,truncated|A,x,1,0,0|B,x,2,1,1|A,x,5,1,0",
}


def file(text, name="log.csv"):
    return write(name, text.replace("|", "\n") + "\n")


@pytest.mark.parametrize("form", LOGS)
def test_a_log_is_read_as_its_writer_meant(form):
    result = mcrun.predict(log=file(LOGS[form]))
    assert by_label(result.values) == {"A": 4, "B": 2}
    assert (result.summary["episodes"], result.summary["steps"]) == (2, 3)


@pytest.mark.parametrize(
    "text",
    [
        "episode,state,action,reward,done|1,A,x,1,0|1,B,x,2,1|2,A,x,1,0",
        "state,action,reward,done|A,x,1,0|B,x,2,1|A,x,1,0",
        "state,action,reward,done,timeouts|A,x,1,0,1|A,x,1,0,0|B,x,2,1,0",
        "state,action,reward,done,terminated,truncated|A,x,1,1,0,1|A,x,1,0,0,0|B,x,2,1,1,0",
        "state,action,reward,done|A,x,1,0|B,,,0|A,x,1,0|B,x,2,1",
    ],
)
def test_an_episode_whose_last_row_is_not_done_was_cut(text):
    assert "cut: keep" in refusal(mcrun.predict, log=file(text))
    assert [start(mcrun.predict(log="log.csv", cut=cut)) for cut in ("drop", "keep")] == [3, 2]


def test_episodes_under_one_id_count_in_the_files_order():
    log = file("episode,state,action,reward,done|0,A,x,1,1|1,A,x,2,1|0,A,x,3,1|1,A,x,4,1")
    result = mcrun.predict(log=log)
    assert result.curve["mean_return"].to_list() == [1, 2, 3, 4]
    assert "2 episodes began under the id" in result.summary["warnings"][0]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("state,action,reward|A,x,1", ["'episode' or 'done'", "bandit: true"]),
        ("state,action,reward,next_state,done|A,x,1,B,0|A,x,1,B,0|B,x,2,T,1", ["row 2", "order"]),
        ("step,state,action,reward,done|0,A,x,1,0|0,A,x,1,0|1,B,x,2,1", ["row 3", "truncated"]),
        ("episode,state,action,reward,done|0,A,x,1,1|0,T,x,0,1|0,T,x,0,1", ["row 3", "pad"]),
        ("episode,state,action,reward|0,A,x,1|0,B,,|0,A,x,1", ["row 3", "action is empty"]),
        ("episode,state,action,reward|0,A,x,0|0,T,,7", ["row 3", "action is empty"]),
        ("state,action,reward,done|A,x,1,NA|A,x,1,1", ["row 2", "done is 'NA'"]),
        ("episode,state,action,reward,terminal|0,A,x,1,B2", ["row 2", "rename"]),
    ],
)
def test_what_is_ambiguous_is_refused(text, parts):
    message = refusal(mcrun.predict, log=file(text))
    for part in parts:
        assert part in message


def test_a_buffer_of_several_environments():
    rows = "0,A,x,1,B,0|1,A,x,5,T,1|0,B,x,2,T,1"
    log = file(f"env,state,action,reward,next_state,done|{rows}")
    assert "several environments" in refusal(mcrun.predict, log=log)
    assert start(mcrun.predict(log=log, columns={"episode": "env"})) == 4


def test_a_state_column_may_have_a_flags_name():
    log = file("episode,terminal,action,reward|0,1,x,1|0,0,x,2")
    assert by_label(mcrun.predict(log=log, columns={"state": "terminal"}).values) == {
        "1": 3,
        "0": 2,
    }


def test_a_bandit_log_needs_no_state():
    log = file("action,reward,probability|x,1,0.5|y,0,0.5|x,3,0.5|y,0,0.5")
    policy = file("action|x", "policy.csv")
    assert start(mcrun.predict(log=log, bandit=True, policy=policy)) == 2
    cli("control", "--bandit", "--log", log, "--algo", "offpolicy-weighted", "--out", "learned")
    assert start(mcrun.predict(log=log, bandit=True, policy="learned/policy.csv")) == 2
    log = file("episode,state,action,reward|1,A,x,1|1,B,x,2")
    assert by_label(mcrun.predict(log=log, bandit=True).values) == {"A": 1, "B": 2}


@pytest.mark.parametrize("flag", ["done", "terminated", "terminal", "terminals", "dones"])
def test_done_ends_a_models_episode_whatever_the_next_state(flag):
    model = file(
        f"state,action,probability,next_state,reward,{flag}|A,x,1,B,0,False|B,x,1,A,10,True"
    )
    assert by_label(mcrun.solve(env=model, gamma=0.9).values) == {"A": 9, "B": 10}


def test_a_model_that_is_not_done_must_go_on():
    model = file("state,action,probability,next_state,reward,done|A,x,1,,0,False")
    assert "isn't done" in refusal(mcrun.solve, env=model)


def test_taxis_own_table_saved_with_done():
    table = gymnasium.make("Taxi-v4").unwrapped.P
    rows = [(s, a, *row) for s in table for a in table[s] for row in table[s][a]]
    names = ["state", "action", "probability", "next_state", "reward", "done"]
    pd.DataFrame(rows, columns=names).to_csv("taxi.csv")
    saved, own = (mcrun.solve(env=env, gamma=0.9).values for env in ("taxi.csv", "gym:Taxi-v4"))
    assert saved["value"].to_list() == pytest.approx(own["value"].to_list())
    # State 1 takes nine steps at -1 and then gets 20.
    assert saved["value"][1] == pytest.approx(-(1 - 0.9**9) / 0.1 + 20 * 0.9**9)


def test_a_model_whose_state_has_several_columns():
    header = "cake,sky,action,next_cake,next_sky,probability,reward"
    model = file(f"{header}|2,rain,eat,1.0,sun,1,3|1,sun,eat,,,1,1", "m.csv")
    expected = {("2", "rain"): 4, ("1", "sun"): 1}
    columns = {"state": ["cake", "sky"], "next_state": ["next_cake", "next_sky"]}
    assert by_label(mcrun.solve(env=model, columns=columns, out="best").values) == expected
    again = mcrun.solve(env=model, columns={"state": ["cake", "sky"]}, policy="best/policy.csv")
    assert by_label(again.values) == expected
    half = file(f"{header}|2,rain,eat,,sun,1,3", "m.csv")
    assert "No row has that state" in refusal(mcrun.solve, env=half, columns=columns)


@pytest.mark.parametrize("mark", ["NA", "nan", "NaN", "None", "<NA>", "NULL"])
def test_a_missing_mark_ends_the_episode_unless_a_state_has_that_name(mark):
    text = f"state,action,next_state,probability,reward|A,x,{mark},1,1"
    assert start(mcrun.solve(env=file(text)), "exact") == 1
    assert by_label(mcrun.solve(env=file(f"{text}|{mark},x,,1,4")).values)["A"] == 5


def test_minus_infinity_marks_an_action_as_unavailable():
    """Puterman's Example 3.1, in the form that QuantEcon takes: B is -1 / 0.05, and A solves
    A = 5 + 0.95 (A + B) / 2."""
    rows = "A,x,A,0.5,5|A,x,B,0.5,5|A,y,B,1,10|B,x,B,1,-1|B,y,B,1,-inf"
    model = file(f"state,action,next_state,probability,reward|{rows}")
    result = mcrun.solve(env=model, gamma=0.95)
    assert by_label(result.values) == pytest.approx({"A": -4.5 / 0.525, "B": -20})
    assert ("B", "y") not in by_label(result.action_values)
    assert "none such" in refusal(mcrun.solve, env=model, policy=write_policy({"B": "y"}))
    barred = file("state,action,next_state,probability,cost|A,x,,1,Inf")
    assert "All of its actions" in refusal(mcrun.solve, env=barred)
