"""A user's rule is written as ours are, gets what ours get, and means one thing however it runs."""

import inspect
import signal
import subprocess
from pathlib import Path

import book_boxes as boxes
import numpy as np
import polars as pl
import pytest
from helpers import (
    STAY_OR_GO,
    STEPPED_CARDS,
    by_label,
    refusal,
    spawn,
    start,
    write,
    write_log,
    write_policy,
)
from numpy.random import normal

import mcrun
from mcrun.methods import METHODS, off_policy_control_book, policy_iteration

# In a, `quit` costs 3. `go` leads to b, whose one action costs 10.
UNEVEN = {
    "transitions": [["a", "quit", None, 1, -3], ["a", "go", "b", 1, 0], ["b", "pay", None, 1, -10]]
}
NOT_COMPILED = {}  # a rule that makes text of a dict runs as plain Python


def walk(algo, **keys):
    return mcrun.predict(env="random-walk", algo=algo, jobs=1, **{"episodes": 50} | keys)


def assert_same(ours, theirs, *columns):
    assert ours[columns[0]].count() > 1
    for column in columns:
        np.testing.assert_allclose(theirs[column], ours[column], rtol=1e-7, atol=1e-10)


def copied(rule):
    """The whole file, as a student would take it."""
    return f"{write('borrowed.py', Path(inspect.getfile(rule)).read_text('utf-8'))}:{rule.__name__}"


def method(command, name):
    return next(method for method in METHODS[command] if method.name == name)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("first-visit", {"env": "blackjack"}),
        ("first-visit", {"env": "gridworld", "gamma": 0.9}),
        ("first-visit", {"env": STEPPED_CARDS}),
        ("every-visit", {"env": "random-walk", "visit": "every"}),
        ("offpolicy-weighted", {"policy": "stick-17", "behavior": "uniform"}),
        ("offpolicy-per-decision", {"policy": "stick-17", "behavior": "uniform"}),
        ("offpolicy-discounting-weighted", {"behavior": "uniform"}),
    ],
)
@pytest.mark.slow
def test_a_copy_of_our_prediction_has_our_values_and_intervals(name, keys):
    algo = copied(method("predict", name).rule)
    ours, theirs = (mcrun.predict(**keys, algo=one, episodes=4000) for one in (name, algo))
    for table in ("values", "action_values"):
        assert_same(ours[table], theirs[table], "value", "stderr", "ci_low", "ci_high", "ess")
    assert theirs.summary["start_value"] == pytest.approx(ours.summary["start_value"])
    assert theirs.summary["notes"] == ours.summary["notes"]


@pytest.mark.parametrize(
    ("rule", "ours", "theirs"),
    [
        (method("control", "onpolicy").rule, {"algo": "es"}, {"explore": "starts"}),
        (method("control", "onpolicy").rule, {"algo": "onpolicy"}, {"explore": "detours"}),
        (
            method("control", "offpolicy-ordinary").rule,
            {"algo": "offpolicy-ordinary", "initial_value": 0},
            {"explore": "detours", "visit": "every"},
        ),
        (
            off_policy_control_book.weighted,
            {"algo": "offpolicy-weighted", "book": True},
            {"book": True, "epsilon": 0.3, "visit": "every"},
        ),
        (
            policy_iteration.policy_iteration,
            {"algo": "policy-iteration", "book": True},
            {"explore": "starts", "book": True},
        ),
        (method("control", "expected-sarsa").rule, {"algo": "expected-sarsa"}, {}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.slow
def test_a_copy_of_our_control_has_our_values(rule, ours, theirs):
    keys = {"env": {"name": "gridworld", "slip": 0.1}, "episodes": 2000}
    expected, found = (
        mcrun.control(**keys, **ours),
        mcrun.control(**keys, **theirs, algo=copied(rule)),
    )
    assert_same(expected.action_values, found.action_values, "value", "visits", "ess")
    assert found.policy.equals(expected.policy)
    assert not any("plain Python" in note for note in found.summary["notes"])


def test_a_copy_of_the_fitted_model():
    keys = {"log": mcrun.sample(episodes=5000, policy="uniform").episodes, "env": "blackjack"}
    algo = copied(method("control", "fitted-model").rule)
    assert mcrun.control(**keys, algo=algo).policy.equals(mcrun.control(**keys).policy)


@pytest.mark.slow
def test_averages_take_plain_weights_and_work_in_plain_python_and_by_cluster():
    def weighted(episode, Q: "mcrun.Averages", gamma):
        G, W = len(str(NOT_COMPILED)) - 2, 1
        for step in reversed(episode):
            G = gamma * G + step.reward
            Q.add_weighted(step, G, W)
            W *= step.ratio

    log = mcrun.sample(env="gridworld", episodes=200).episodes
    log = log.with_columns(cluster=pl.col("episode") % 67)
    keys = {"log": log, "env": "gridworld", "policy": {"base": "optimal", "epsilon": 0.9}}
    ours, theirs = mcrun.predict(**keys), mcrun.predict(**keys, algo=weighted)
    assert_same(ours.action_values, theirs.action_values, "value", "stderr", "ess")
    assert "plain Python" in theirs.summary["notes"][0]
    assert start(theirs, "ci_low") is None  # it has no V


def test_a_rule_that_skips_some_first_steps_has_no_average_of_whole_episodes():
    def lucky(episode, V: mcrun.Averages):
        if episode[0].reward > 0:
            V.add(episode[0], episode[0].reward)

    log = write_log(*[[("A", "x", 1)], [("A", "x", 1)], [("B", "x", 0)]] * 40)
    assert start(mcrun.predict(log=log, algo=lucky)) is None


@pytest.mark.parametrize("env", ["blackjack", {"name": "gridworld", "slip": 0.1}, STEPPED_CARDS])
@pytest.mark.parametrize(
    ("rule", "algo", "keys"),
    [
        (boxes.running_mean, "onpolicy", {}),
        (boxes.sum_over_count, "onpolicy", {}),
        (boxes.off_policy, "offpolicy-weighted", {"epsilon": 0.2}),
        (boxes.sarsa, "sarsa", {}),
    ],
)
@pytest.mark.slow
def test_homework_gives_the_books_numbers(rule, algo, keys, env):
    keys = keys | {"env": env, "episodes": 3000, "runs": 3, "jobs": 1}
    book, mine = mcrun.control(**keys, algo=algo, book=True), mcrun.control(**keys, algo=rule)
    # A pair that was visited, but only before a `break`, still holds its initial 0.
    assert_same(book.action_values.fill_null(0), mine.action_values.fill_null(0), "value")
    assert mine.curve["mean_return"].equals(book.curve["mean_return"])
    assert mine.policy.equals(book.policy) or rule is boxes.off_policy


@pytest.mark.slow
@pytest.mark.parametrize("rule", [boxes.running_mean, boxes.sum_over_count])
def test_homework_with_exploring_starts(rule):
    book = mcrun.control(book=True, episodes=20_000)
    mine = mcrun.control(algo=rule, explore="starts", episodes=20_000)
    assert_same(book.action_values, mine.action_values, "value")


def test_a_first_visit_to_a_state_is_not_one_to_a_pair():
    """A's returns are 3 and then 2, after different actions."""
    log = write_log([("A", "x", 1), ("A", "y", 2)])
    assert start(mcrun.predict(log=log, algo=boxes.state_values)) == 3


RNG = np.random.default_rng(0)


def test_every_generator_follows_the_seed():
    def by_another_name(episode, V):
        V[episode[0].state] += normal()

    def own_generator(episode, V):
        V[episode[0].state] += RNG.normal()

    for rule in (by_another_name, own_generator):
        values = walk(rule, runs=3).runs["start_value"]
        assert values.n_unique() == 3
        assert start(walk(rule, seed=1)) == values[1]


@pytest.mark.slow
def test_a_log_needs_probabilities_only_if_the_rule_really_reads_them():
    def half(episode, Q):
        ratio = 0.5
        Q[episode[0].state, episode[0].action] = ratio * episode[0].reward

    def capped(episode, Q):
        Q[episode[0].state, episode[0].action] = min(episode[0].ratio, 1)

    def in_python(episode, Q):
        Q[0, 0] = getattr(episode[0], "prob" + "ability") + len(str(NOT_COMPILED)) - 2

    log = write_log([("a", "x", 4)])
    assert mcrun.control(log=log, algo=half).action_values["value"][0] == 2
    for rule in (capped, in_python):
        assert "no `probability` column" in refusal(mcrun.control, log=log, algo=rule)


RETURNS = {}


def test_each_seed_of_an_object_begins_afresh():
    def with_dict(episode, V):
        G = 0.0
        for step in reversed(episode):
            G += step.reward
            if step.first_state_visit:
                RETURNS.setdefault(step.state, []).append(G)
                V[step.state] = np.mean(RETURNS[step.state])

    ours = walk("first-visit", episodes=20, runs=30).values
    for _ in range(2):
        assert_same(ours, walk(with_dict, episodes=20, runs=30).values, "value")


def test_flags_mean_the_same_compiled_and_in_plain_python():
    body = "V[step.state] += 0.1 * (step.reward + V[step.next_state] * (not step.done))"
    body += " + (1 * step.last + step.done - (not step.opens) + (step.state - step.next_state)) / 8"
    source = f"D = {{}}\ndef fast(step, V): {body}\ndef slow(step, V): str(D); {body}"
    fast, slow = (walk(f"{write('mine.py', source)}:{name}") for name in ("fast", "slow"))
    assert (len(fast.summary["notes"]), len(slow.summary["notes"])) == (0, 1)
    assert_same(fast.values, slow.values, "value")


def test_further_estimates_are_made_like_Q():
    def double(step, Q, Q1, Q2, gamma, alpha=0.1):
        s, a, following = step.state, step.action, step.next_state
        X, Y = (Q1, Q2) if np.random.random() < 0.5 else (Q2, Q1)
        X[s, a] += alpha * (step.reward + gamma * Y[following, np.argmax(X[following])] - X[s, a])
        Q[s, a] = (Q1[s, a] + Q2[s, a]) / 2

    assert mcrun.control(env=UNEVEN, start="a", algo=double, episodes=3000).summary["regret"] == 0


def test_a_rule_is_told_how_many_actions_a_state_has():
    def count(step, V, actions):
        V[step.state] = 10 * actions[step.state] + actions[step.next_state]

    policy = write_policy({"a": "go", "b": "pay"})
    result = mcrun.predict(env=UNEVEN, start="a", policy=policy, algo=count, episodes=1)
    assert by_label(result.values) == {"a": 21, "b": 11}


@pytest.mark.parametrize(
    "rows",
    [
        "1,a,x,0,a,0\n2,b,x,1,,1\n",
        "1,a,x,0,c,0\n1,c,x,0,,0\n2,b,x,1,,1\n",  # where the second step led isn't known
    ],
)
def test_traces_end_with_a_cut_episode(rows):
    def td_lambda(step, V, E):
        E[step.state] += 1
        V += (step.reward + V[step.next_state] - V[step.state]) * E
        if step.last:
            E[:] = 0

    log = write("log.csv", "episode,state,action,reward,next_state,done\n" + rows)
    values = by_label(mcrun.predict(log=log, algo=td_lambda).values)
    assert (values["a"], values["b"]) == (0, 1)


@pytest.mark.parametrize("plain", ["", "str(D); "])
@pytest.mark.parametrize(("reading", "stays"), [("step.next_action", 2), ("len('next_action')", 1)])
@pytest.mark.slow
def test_the_next_action_is_kept_only_if_the_rule_has_read_it(reading, stays, plain):
    """`stay` is greedy until its first update. Sarsa has chosen it once more by then."""
    source = f"D = {{}}\ndef learn(step, Q): {plain}Q[0, 0] = -9 - 0 * {reading}; Q[0, 1] = -5"
    source += "\ndef first(q, n, visits): return [1.0, 0.0] if q[0] > -9 else [0.0, 1.0]"
    file = write("mine.py", source)
    result = mcrun.control(
        env=STAY_OR_GO, algo=f"{file}:learn", explore=f"{file}:first", episodes=1
    )
    assert result.action_values["visits"].to_list() == [stays, 1]


@pytest.mark.slow
def test_an_episodes_next_actions_are_those_that_were_taken():
    def mismatches(episode, Q):
        for t in range(len(episode)):
            following = episode[t + 1].action if t + 1 < len(episode) else 0
            Q[:-1] += episode[t].next_action != following

    for keys in ({"env": "gridworld"}, {"env": "blackjack"}):
        for run in (mcrun.control, mcrun.predict):
            assert run(**keys, algo=mismatches, episodes=300).action_values["value"].max() == 0


@pytest.mark.slow
def test_expected_sarsa_gets_the_epsilon_of_the_next_state():
    """In episode n, B has had n - 1 visits. With a step of 1, A's value is the last target."""
    rows = [["A", "x", "B", 1, 0], ["B", "good", None, 1, 1], ["B", "bad", None, 1, 0]]
    keys = {"env": {"transitions": rows}, "start": "A", "episodes": 91, "step_size": 1}
    result = mcrun.control(**keys, algo="expected-sarsa", epsilon={"visits": 10})
    assert by_label(result.action_values)["A", "x"] == pytest.approx(1 - 0.1 / 2)


@pytest.mark.parametrize(
    ("source", "command", "part"),
    [
        ("def learn(episode, V: A, Q: A): pass", "control", "only Q can be"),
        ("def learn(episode, V, N: A): pass", "predict", "`N` is an array"),
        ("def learn(episode, Q, policy): pass", "control", "Q: mcrun.Averages"),
        ("def learn(episode, V: 'Nothing'): pass", "predict", "can't be read"),
    ],
)
def test_averages_in_the_wrong_place(source, command, part):
    algo = write("mine.py", f"from mcrun import Averages as A\n{source}") + ":learn"
    assert part in refusal(getattr(mcrun, command), algo=algo)


@pytest.mark.parametrize("plain", ["", "str(D)"])
@pytest.mark.slow
def test_sigterm_stops_a_rule_that_loops(plain):
    source = f"""
D = {{}}
def learn(episode, V, n):
    {plain}
    V[episode[0].state] = 1
    if n == 50_000:  # so late that Python is unlikely to witness it
        while V[0] < 2:
            V[1] += 1
"""
    algo = write("mine.py", source) + ":learn"
    command = spawn("predict", "--env", "random-walk", "--algo", algo, "--out", "out")
    with pytest.raises(subprocess.TimeoutExpired):
        command.wait(12)
    command.send_signal(signal.SIGTERM)
    assert command.wait(60) == 130
    assert "Traceback" not in command.communicate()[1]
    assert Path("out").exists() == bool(plain)  # only Python can be broken off


def test_a_copied_object_still_shows_its_line_and_averages_refuse_to_be_read():
    def reads(episode, V: mcrun.Averages):
        V.add(episode[0], V[episode[0].next_state])

    with pytest.raises(mcrun.UserCodeError) as caught:
        walk(reads)
    for part in ("test_rules_like_ours.py", "V.add(episode[0], V[", "can only be added to"):
        assert part in str(caught.value)


def test_a_parameter_that_only_looks_like_controls_epsilon_is_named():
    def learn(step, Q, epsilon=0.1):
        Q[step.state, step.action] = epsilon

    assert not mcrun.control(algo=learn, episodes=10).summary["notes"]
    assert (
        "parameter `epsilon`"
        in mcrun.control(algo=learn, episodes=10, epsilon=1).summary["notes"][0]
    )


def test_two_closures_of_one_function_are_two_rules():
    def make(worth):
        def rule(step, V):
            V[step.state] = worth

        return rule

    result = mcrun.sweep(env="random-walk", episodes=5, sweep={"algo": [make(1), make(2)]}, jobs=1)
    assert result.sweep["start_value"].to_list() == [1, 2]
