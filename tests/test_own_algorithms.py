"""A user's algorithm gets what a built-in one does, and their mistakes are shown to them."""

import json
from pathlib import Path

import numpy as np
import own_rules as rules
import pytest
from helpers import (
    ROOT,
    STAY_OR_GO,
    STEPPED_CARDS,
    by_label,
    cli,
    refusal,
    start,
    write,
    write_log,
    write_policy,
)

import mcrun

RULES = ROOT / "tests" / "own_rules.py"


def own(source, name="learn"):
    return f"{write('mine.py', source)}:{name}"


def assert_same_values(ours, theirs):
    assert theirs["value"].count() > 1
    np.testing.assert_allclose(theirs["value"], ours["value"], rtol=1e-9, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"env": "blackjack"},
        {"env": "gridworld", "gamma": 0.5, "policy": "up", "max_steps": 5},
        {"env": "gridworld", "max_steps": 5, "cut": "drop"},
        {"env": STEPPED_CARDS},
    ],
)
def test_an_every_visit_rule_gives_the_built_in_estimates(keys):
    ours = mcrun.predict(**keys, algo="every-visit", episodes=3000, seed=5)
    theirs = mcrun.predict(**keys, algo=f"{RULES}:every_visit", episodes=3000, seed=5)
    assert_same_values(ours.values, theirs.values)
    assert theirs.values["visits"].equals(ours.values["visits"])
    assert theirs.curve["mean_return"].to_list() == pytest.approx(
        ours.curve["mean_return"].to_list()
    )
    assert theirs.runs["steps", "cut_episodes"].equals(ours.runs["steps", "cut_episodes"])
    assert "plain Python" not in " ".join(theirs.summary["notes"])


@pytest.mark.slow
def test_weighted_and_first_visit_rules_give_the_built_in_estimates():
    keys = {"env": "gridworld", "policy": {"base": "optimal", "epsilon": 0.5}, "episodes": 3000}
    ours = mcrun.predict(**keys, algo="offpolicy-weighted", visit="every")
    theirs = mcrun.predict(**keys, algo=rules.weighted, behavior="uniform")
    assert_same_values(ours.action_values, theirs.action_values)
    ours, theirs = (mcrun.predict(**keys, algo=algo) for algo in ("first-visit", rules.first_visit))
    assert not theirs.summary["notes"]
    assert_same_values(ours.action_values, theirs.action_values)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["gridworld", STEPPED_CARDS])
def test_a_users_q_learning_is_ours(env):
    ours = mcrun.control(env=env, algo="q-learning", step_size=0.3, episodes=500)
    theirs = mcrun.control(env=env, algo={"name": rules.q_learning, "alpha": 0.3}, episodes=500)
    assert theirs.action_values.equals(ours.action_values)
    assert not theirs.summary["notes"]


def test_what_a_rule_is_given():
    fields = [
        "state",
        "action",
        "next_state",
        "next_action",
        "reward",
        "probability",
        "ratio",
        "done",
        "counted",
    ]
    fields += ["first_visit", "first_state_visit", "opens", "last"]

    def learn(episode, Q, C, gamma, n, label="none"):
        steps = {name: [+getattr(step, name) for step in episode] for name in fields}
        write(f"{n}.json", json.dumps([gamma, label, Q.tolist(), C.shape, steps]))

    log = write_log(
        [("A", "y", 1, 0.25), ("B", "x", 2, 1), ("A", "y", 3, 0.5)], [("A", "x", 0, 0.5)]
    )
    policy = write_policy({"A": {"x": 0.5, "y": 0.5}, "B": "x"})
    algo = {"name": learn, "label": "010"}
    mcrun.predict(log=log, policy=policy, algo=algo, gamma=0.5, initial_value=7)
    (gamma, label, Q, shape, steps), second = (
        json.loads(Path(f"{n}.json").read_text()) for n in (1, 2)
    )
    assert (gamma, label, shape) == (0.5, "010", [3, 2])
    assert [[7, 7], [7, -np.inf], [0, 0]] == Q
    assert steps == {
        "state": [0, 1, 0],
        "action": [0, 0, 0],
        "next_state": [1, 0, 2],
        "next_action": [0, 0, 0],
        "reward": [1, 2, 3],
        "probability": [0.25, 1, 0.5],
        "ratio": [2, 1, 1],
        "done": [False, False, True],
        "counted": [True, True, True],
        "first_visit": [True, True, False],
        "first_state_visit": [True, True, False],
        "opens": [True, False, False],
        "last": [False, False, True],
    }
    assert second[-1]["action"] == [1]


@pytest.mark.slow
def test_in_control_the_ratio_is_that_of_the_greedy_policy_when_it_acted(capfd):
    def learn(step, Q):
        print(step.action, step.probability, round(step.ratio, 9))
        Q[step.state] = [0, 1]

    rows = [["A", "x", None, 1, 0], ["A", "y", None, 1, 0]]
    mcrun.control(env={"transitions": rows}, algo=learn, epsilon=0.5, episodes=100)
    seen = {tuple(map(float, line.split())) for line in capfd.readouterr().out.splitlines()}
    assert seen - {(0, 0.5, 1), (1, 0.5, 1)} == {(0, 0.25, 0), (1, 0.75, round(4 / 3, 9))}


@pytest.mark.slow
def test_in_control_the_second_half_of_a_cut_episode_does_not_count():
    keys = {"env": STAY_OR_GO, "behavior": write_policy({"A": {"stay": 1 - 1e-9, "go": 1e-9}})}
    result = mcrun.control(**keys, algo=rules.first_visit, max_steps=10, episodes=1)
    assert result.action_values["value", "visits"].row(0) == (-10, 5)


def test_what_numba_cannot_compile_runs_as_python_and_each_seed_begins_afresh():
    keys = {"env": "random-walk", "episodes": 200, "runs": 3}
    result = mcrun.predict(**keys, algo=f"{RULES}:with_a_dict")
    assert_same_values(mcrun.predict(**keys, algo="every-visit").values, result.values)
    assert "plain Python" in result.summary["notes"][0]
    assert "a dict is compiled only if it never changes" in result.summary["notes"][0]


@pytest.mark.slow
@pytest.mark.parametrize("uncompiled", ["", "; {1, 'a'}.union({})"])
@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("V[step.state + 10**9] = 1", "IndexError"),
        ("V[step.state] = episode[len(episode)].reward", "IndexError"),
        ("raise ValueError('too late')", "ValueError: too late"),
        ("V[step.state] = 1 / (step.state - step.state)", "ZeroDivisionError"),
    ],
)
def test_an_exception_shows_the_users_line(line, error, uncompiled):
    algo = own(f"def learn(episode, V, n):\n step = episode[0]{uncompiled}\n if n > 900:\n  {line}")
    with pytest.raises(mcrun.UserCodeError) as caught:
        mcrun.predict(algo=algo, episodes=1000, out="out")
    for part in ('mine.py", line 4', line, error):
        assert part in str(caught.value)
    assert str(caught.value).count("File ") == 1
    assert not Path("out").exists()


def test_the_exception_is_that_of_the_episode_that_failed():
    """Blackjack's episodes come in batches, and its naturals count in `n` but call no rule."""
    algo = own(
        "def learn(episode, V, n):\n if n >= 5000:\n  raise ValueError(n, V.sum())\n V[0] = n"
    )
    with pytest.raises(mcrun.UserCodeError, match=r"ValueError: \(5000, \D*(64\()?4999\.0"):
        mcrun.predict(algo=algo, episodes=9000, checkpoints=1)


def test_a_rule_that_scribbles_on_all_it_is_given_harms_only_its_estimates():
    source = """
import numpy as np
def learn(step, Q):
    Q[:] = np.nan
    step.state = step.next_state = step.action = step.next_action = -(10**12)
"""
    result = mcrun.control(env="gridworld", algo=own(source), episodes=200)
    assert result.values["value"].count() == 0
    assert "infinite or NaN" in result.summary["warnings"][0]


def test_recursion_without_end_is_an_error_and_no_crash():
    algo = own("def down(k): return down(k + 1) + 1\ndef learn(step, V): V[0] = down(0)")
    assert "RecursionError" in cli("predict", "--algo", algo, status=1).stderr


@pytest.mark.parametrize(
    ("source", "command", "part"),
    [
        ("def learn(V): pass", "predict", "`episode` or `step`"),
        ("def learn(step, episode, V): pass", "predict", "`episode` or `step`"),
        ("def learn(step, V, alpha): pass", "predict", "nothing to pass as 'alpha'"),
        ("def learn(step, N): pass", "predict", "`V` or `Q`"),
        ("def learn(step, V): pass", "control", "acts on `Q`"),
        ("def learn(step, V): yield", "predict", "yield"),
        ("def lean(step, V): pass", "predict", "Did you mean 'lean'"),
        ("class learn(dict): pass", "predict", "no function"),
    ],
)
def test_a_function_that_is_no_rule(source, command, part):
    assert part in refusal(getattr(mcrun, command), algo=own(source))


@pytest.mark.slow
def test_parameters():
    log, name = write_log([("A", "x", 8)]), f"{RULES}:constant_alpha"
    cli("predict", "--log", log, "--algo", name, "--set", "algo.alpha=0.25", "--out", "out")
    assert start(mcrun.load("out")) == start(mcrun.predict("out/config.yaml")) == 2
    assert start(mcrun.predict(log=log, algo={"name": name, "alpha": 1})) == 8
    assert "Did you mean 'alpha'" in refusal(mcrun.predict, algo={"name": name, "alhpa": 1})
    assert "use a number" in refusal(mcrun.predict, algo={"name": name, "alpha": "big"})
    assert "no parameter 'alpha'" in refusal(mcrun.predict, algo={"name": "td0", "alpha": 1})
    assert "mine.py:learn" in refusal(mcrun.predict, algo="mine.py")


def test_a_rules_random_numbers_follow_the_seed():
    keys = {"env": "gridworld", "algo": f"{RULES}:double_q", "episodes": 300}
    together, alone = mcrun.control(**keys, runs=3, jobs=2), mcrun.control(**keys, seed=2)
    assert together.action_values.filter(seed=2).equals(alone.action_values)


def test_rules_that_overlook_something_are_told():
    keys = {"env": "gridworld", "algo": rules.constant_alpha, "episodes": 50}
    assert not mcrun.predict(**keys).summary["warnings"]
    assert "step.counted" in mcrun.predict(**keys, policy="up", gamma=0.5).summary["warnings"][0]
    off_policy = mcrun.predict(**keys, policy="optimal", behavior="uniform").summary
    assert (off_policy["warning_kinds"], "step.ratio" in off_policy["warnings"][0]) == (
        ["algorithm"],
        True,
    )


@pytest.mark.slow
def test_an_edit_meets_no_old_kernel_and_no_old_seed():
    algo = own("from helper import worth\ndef learn(step, V): V[step.state] = worth()")
    keys = {"env": "random-walk", "episodes": 10, "sweep": {"algo": [algo, "td0"]}, "jobs": 1}
    for runs, worth in enumerate((1, 2), 2):
        write("helper.py", f"def worth(): return {worth}")
        assert start(mcrun.predict(env="random-walk", algo=algo, episodes=10)) == worth
        result = mcrun.sweep(**keys, runs=runs)
        assert result.sweep.filter(algo=algo)["start_value"].to_list() == [worth] * runs


@pytest.mark.slow
def test_a_sweep_pairs_a_function_with_ours_and_sweeps_its_parameter():
    lists = {"algo": [rules.constant_alpha, "every-visit"], "algo.alpha": [0.1, 0.5]}
    result = mcrun.sweep(env="random-walk", episodes=200, runs=30, sweep=lists, jobs=2)
    assert result.ranking["algo"].to_list() == ["constant_alpha"] * 2 + ["every-visit"] * 2
    assert result.ranking["verdict"].to_list() == ["worse", "worse", "best", "tied"]
    assert "Python object constant_alpha" in refusal(mcrun.sweep, result.folder / "config.yaml")


@pytest.mark.slow
def test_one_key_sweeps_the_step_size_of_theirs_and_ours():
    lists = {"algo": [f"{RULES}:double_q", "q-learning"], "step_size": [0.5, 1]}
    keys = {"command": "control", "env": {"transitions": [["A", "x", None, 1, 8]]}, "episodes": 1}
    assert mcrun.sweep(**keys, sweep=lists, jobs=1).sweep["start_value"].to_list() == [2, 4, 4, 8]


def test_the_trace_shows_what_each_call_changed():
    log = write_log([("A", "x", 1), ("B", "x", 2)])
    trace = mcrun.predict(log=log, algo="td0", step_size=0.5, trace=True).trace
    assert trace["row", "of", "before", "after"].rows() == [(2, "V(A)", 0, 0.5), (3, "V(B)", 0, 1)]
    result = mcrun.predict(log=log, algo=f"{RULES}:every_visit", trace=True)
    assert dict(result.trace["of", "after"].rows()) == {"V(A)": 3, "V(B)": 2, "N(A)": 1, "N(B)": 1}
    assert by_label(result.values) == {"A": 3, "B": 2}
