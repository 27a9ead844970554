"""What every method must do, whether ours or a user's, and the baselines by hand."""

import polars as pl
import pytest
from helpers import ROOT, by_label, cli, start, tables_in, write, write_log

import mcrun
from mcrun.methods import METHODS
from mcrun.methods.method import Need

RULES = ROOT / "tests" / "own_rules.py"
ALL = [
    *((command, m.name, m.needs) for command, methods in METHODS.items() for m in methods),
    ("predict", f"{RULES}:every_visit", ()),
    ("control", f"{RULES}:q_learning", ()),
    ("control", f"{RULES}:first_visit", ()),
]
# From A, `short` pays 1 and `long` leads to B, where `good` pays 2 or 4. With a discount of 0.9
# the best is worth 2.7. At random B is worth (3 + 0) / 2, and A (1 + 0.9 * 1.5) / 2 = 1.175.
FORK = {
    "env": {
        "transitions": [
            ["A", "short", None, 1, 1],
            ["A", "long", "B", 1, 0],
            ["B", "good", None, 0.5, 2],
            ["B", "good", None, 0.5, 4],
            ["B", "bad", None, 1, 0],
        ]
    },
    "gamma": 0.9,
    "start": "A",
}
FORK_SIMULATOR = """
import gymnasium

class Fork(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def set_state(self, state):
        self.state = state

    def step(self, action):
        if self.state == 0:
            self.state = 1
            return 1, 1 - action, action == 0, False, {}
        return 1, self.np_random.choice([2, 4]) * (action == 0), True, False, {}
"""


@pytest.mark.parametrize(("command", "algo", "needs"), ALL, ids=lambda value: str(value)[-30:])
@pytest.mark.slow
def test_conformance(command, algo, needs):
    run, keys = getattr(mcrun, command), {"algo": algo, "episodes": 2000, "runs": 20}
    mcrun.sample(**FORK, episodes=2000, out="played")
    sources = {
        "model": FORK | keys,
        "simulator": keys
        | {"env": write("fork.py", FORK_SIMULATOR) + ":Fork", "gamma": 0.9, "runs": 6},
        "log": FORK | {"algo": algo, "log": "played/episodes.csv"},
    }
    if Need.COUNTS in needs:  # Gymnasium can't be sampled in each state
        del sources["simulator"]
    for name, source in sources.items():
        if name == "log" and Need.CHOICE in needs:
            with pytest.raises(mcrun.InputError, match="chooses its own actions"):
                run(**source)
            continue
        if name == "simulator" and Need.BRANCHING in needs:
            with pytest.raises(mcrun.InputError, match="can't be put back"):
                run(**source)
            continue
        result = run(**source, jobs=1, out=name)
        if command == "control":
            best = (
                [("0", "1"), ("1", "0")] if name == "simulator" else [("A", "long"), ("B", "good")]
            )
            assert set(result.policy.cast(pl.String)["state", "action"].rows()) == set(best)
        elif name == "log":  # a constant step of 0.1 leaves a deviation of 1.1 * √(0.1 / 1.9)
            assert start(result) == pytest.approx(1.175, abs=4 * (start(result, "stderr") or 0.25))
        else:
            assert abs(start(result) - 1.175) < 5 * start(result, "stderr")
        assert result.curve["episode"].max() == 2000
        # The saved config gives the same tables, on any number of threads.
        run(f"{name}/config.yaml", jobs=2, out=f"{name}-again")
        assert tables_in(name) == tables_in(f"{name}-again")

    if Need.COUNTS in needs:
        return
    alone = run(**FORK | keys | {"seed": 7, "runs": 1, "checkpoints": [3]})
    assert alone.values.equals(mcrun.load("model").values.filter(seed=7))
    once = run(algo=algo, episodes=200).values
    assert (
        once.filter(visits=0).height == once.filter(pl.col("value").is_null(), visits=0).height > 0
    )


def test_td0_by_hand():
    log = write_log([("A", "x", 1), ("B", "x", 2)], [("A", "x", 1), ("B", "x", 0)])
    result = mcrun.predict(log=log, algo="td0", step_size=0.5, initial_value=4, gamma=0.5)
    # A: 4 -> 4 + (1 + 2 - 4) / 2 = 3.5 -> 3.5 + (1 + 1.5 - 3.5) / 2. B: 4 -> 3 -> 1.5.
    assert by_label(result.values) == {"A": 3, "B": 1.5}
    assert start(result, "ci_low") is None


@pytest.mark.parametrize(("algo", "value"), [("first-visit", 3.5), ("every-visit", 4.25)])
def test_constant_step_monte_carlo_by_hand(algo, value):
    # The returns are 3 and then 2. Backward from 4, every-visit goes to 3 and stays; first-visit
    # goes to 3.5. A second episode, whose return is 5.5 or 3.5, then gives these.
    log = write_log([("A", "x", 1), ("A", "x", 2)], [("A", "x", 5.5 if "every" in algo else 3.5)])
    result = mcrun.predict(log=log, algo=algo, step_size=0.5, initial_value=4)
    assert by_label(result.values) == {"A": value}
    assert by_label(result.action_values) == {("A", "x"): value}


@pytest.mark.parametrize(
    ("algo", "value"), [("sarsa", 0.8), ("expected-sarsa", 0.8), ("q-learning", 1)]
)
@pytest.mark.slow
def test_what_each_baseline_converges_to(algo, value):
    """With an epsilon of 0.4, B's good action is taken 80% of the time."""
    rows = [["A", "x", "B", 1, 0], ["B", "good", None, 1, 1], ["B", "bad", None, 1, 0]]
    keys = {"env": {"transitions": rows}, "start": "A", "episodes": 3000, "epsilon": 0.4}
    result = mcrun.control(**keys, algo=algo, step_size=0.02, runs=30)
    assert start(result, "exact") == pytest.approx(value)
    assert start(result) == pytest.approx(value, abs=4 * (start(result, "stderr") or 1e-9))


def test_a_step_rule_looks_past_a_cut():
    """Paying 1 for ever is worth 2 at a discount of a half, wherever the log stops."""
    rows = "".join(f"{episode},A,x,1,A,0\n" for episode in range(60))
    log = write("log.csv", "episode,state,action,reward,next_state,done\n" + rows)
    assert start(mcrun.predict(log=log, algo="td0", step_size=1, gamma=0.5)) == pytest.approx(2)
    rows = "".join(f"{episode},A,x,1,0\n" * 2 for episode in range(60))
    log = write("log.csv", "episode,state,action,reward,done\n" + rows)
    assert start(mcrun.predict(log=log, algo="td0", step_size=1, gamma=0.5)) == pytest.approx(2)


@pytest.mark.parametrize(
    "arguments",
    [
        ("predict", "--algo", "offpolicy-weighted"),
        ("control", "--algo", "offpolicy-weighted"),
        ("control", "--algo", "policy-iteration", "--rounds", 5),
        ("control", "--algo", "sarsa"),
        ("predict", "--algo", f"{RULES}:every_visit"),
    ],
    ids=lambda arguments: f"{arguments[0]}-{arguments[2][-18:]}",
)
@pytest.mark.slow
def test_a_debugger_gets_the_same_numbers(arguments):
    common = (*arguments, "--env", "gridworld", "--episodes", 60)
    cli(*common, "--out", "compiled")
    cli(*common, "--out", "plain", NUMBA_DISABLE_JIT="1")
    compiled, plain = (mcrun.load(name).values["value"].to_list() for name in ("compiled", "plain"))
    assert plain == pytest.approx(compiled)


@pytest.mark.slow
def test_a_debugger_gets_the_same_comparison():
    common = ("compare", "--policy", "optimal", "--policy", "uniform", "--episodes", 60)
    cli(*common, "--out", "compiled")
    cli(*common, "--out", "plain", NUMBA_DISABLE_JIT="1")
    compiled, plain = (mcrun.load(name).estimates for name in ("compiled", "plain"))
    for column in ("value", "stderr"):
        assert plain[column].to_list() == pytest.approx(compiled[column].to_list())
