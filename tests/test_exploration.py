"""The ways in which control acts, and the line that says where a run leaves the book."""

import control
import gymnasium
import numpy as np
import pytest
from helpers import STEPPED_CARDS, by_label, cli, refusal, start, write, write_log

import mcrun

BANDIT = {
    "env": {
        "transitions": [
            ["A", name, None, 1, pay] for name, pay in zip("xyz", (0, 1, 2), strict=True)
        ]
    }
}


class Bandit(gymnasium.Env):
    """The same. Its last action may be barred."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(3)

    def __init__(self, mask=(1, 1, 1)):
        self.info = {"action_mask": np.array(mask, np.int8)}

    def reset(self, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        return 0, action, True, False, self.info


def visits(**keys):
    return mcrun.control(**keys).action_values["visits"].to_numpy()


def assert_shares(counts, shares):
    shares = np.array(shares) / np.sum(shares)
    errors = np.sqrt(counts.sum() * shares * (1 - shares))
    assert (np.abs(counts - counts.sum() * shares) <= 4 * errors + 3).all()  # 3 to try each once


@pytest.mark.parametrize(
    "source", [BANDIT, {"env": Bandit}, BANDIT | {"algo": "offpolicy-weighted"}]
)
@pytest.mark.slow
def test_softmax_acts_by_the_exponentials_of_the_values(source):
    explore = {"name": "softmax", "temperature": 2}
    assert_shares(visits(**source, explore=explore, episodes=6000), np.exp([0, 0.5, 1]))


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["onpolicy", "offpolicy-weighted"])
def test_ucb_is_equation_2_10(algo):
    N = np.ones(3)
    for t in range(4, 501):
        N[np.argmax(np.arange(3) + 3 * np.sqrt(np.log(t) / N))] += 1
    found = visits(**BANDIT, algo=algo, explore={"name": "UCB", "c": 3}, episodes=500)
    assert found.tolist() == N.tolist()


@pytest.mark.parametrize("plain", ["", "str(D); "])
def test_a_users_function_sees_only_the_allowed_actions(plain):
    source = f"""
import numpy as np
D = {{}}
def explore(q, visits, n, state, share=0.5):
    {plain}assert len(q) == 2 and state == 0 and visits.sum() == n - 1
    return np.array([share, 1 - share])
"""
    keys = {"env": {"name": Bandit, "mask": [1, 0, 1]}, "episodes": 2000, "test_episodes": 10}
    result = mcrun.control(
        **keys, explore={"name": write("mine.py", source) + ":explore", "share": 0.2}
    )
    assert result.action_values["value"].to_list() == [0, 2]
    assert_shares(result.action_values["visits"].to_numpy(), [0.2, 0.8])
    assert any("plain Python" in note for note in result.summary["notes"]) == bool(plain)


@pytest.mark.slow
def test_a_rule_gets_the_probability_that_the_function_gave():
    def keep(step, Q):
        Q[step.state, step.action] = step.probability

    result = mcrun.control(**BANDIT, algo=keep, explore=lambda q: (0.2, 0.3, 0.5), episodes=200)
    assert result.action_values["value"].to_list() == [0.2, 0.3, 0.5]
    result = mcrun.control(**BANDIT, algo=keep, explore="starts", episodes=200)
    assert result.action_values["value"].to_list() == [1 / 3] * 3


def test_a_mask_holds_for_random_actions_further_estimates_and_the_count():
    def keep(step, Q, Q2, actions):
        Q[step.state, step.action] = actions[step.state] + 10 * np.isinf(Q2[step.state]).sum()

    keys = {"env": {"name": Bandit, "mask": [0, 1, 1]}, "episodes": 600, "test_episodes": 0}
    found = mcrun.control(**keys, algo=keep, epsilon=1).action_values
    assert found["value"].to_list() == [12, 12]
    assert_shares(found["visits"].to_numpy(), [1, 1])
    assert found["visits"].sum() == 600


@pytest.mark.parametrize(
    "answer", ["q.argmax()", "q * np.nan", "[0.5, 0.5]", "[2.0, -1.0, 0.0]", "q * 0 + 0.3", "None"]
)
def test_an_answer_that_is_no_distribution(answer):
    source = f"import numpy as np\ndef explore(q): return {answer}"
    message = refusal(mcrun.control, **BANDIT, explore=write("mine.py", source) + ":explore")
    assert "for q = [0.0, 0.0, 0.0] it returned" in message
    assert "each of these 3 actions" in message


@pytest.mark.slow
def test_an_exception_in_exploring_shows_the_users_line():
    source = "def explore(q, n):\n q[:] = 1 / 3\n q[n // 50] = 1 / 3\n return q"
    with pytest.raises(mcrun.UserCodeError, match=r'(?s)mine.py", line 3.*IndexError'):
        mcrun.control(**BANDIT, algo="sarsa", explore=write("mine.py", source) + ":explore")


@pytest.mark.parametrize(
    ("keys", "part"),
    [
        ({"explore": "sofmax"}, "Did you mean 'softmax'"),
        ({"explore": {"name": "softmax", "temprature": 1}}, "Did you mean 'temperature'"),
        ({"explore": lambda q, size: q}, "nothing to pass as 'size'"),
        ({"explore": "ucb", "algo": "expected-sarsa"}, "takes `epsilon`"),
        ({"explore": "starts", "algo": "sarsa", "env": STEPPED_CARDS}, "can't be placed"),
    ],
)
def test_refusals(keys, part):
    assert part in refusal(mcrun.control, **keys)


@pytest.mark.slow
def test_exploring_starts_for_any_rule():
    """From the start alone, the greedy policy would never come to B."""
    rows = [["A", "x", None, 1, 0], *(["B", a, None, 1, pay] for a, pay in (("x", 1), ("y", 2)))]
    keys = {"env": {"transitions": rows}, "start": "A", "algo": "q-learning", "step_size": 1}
    result = mcrun.control(**keys, explore="starts", episodes=4000)
    assert by_label(result.values) == {"A": 0, "B": 2}
    assert_shares(result.action_values["visits"].to_numpy(), [2, 1, 1])


@pytest.mark.slow
def test_a_simulator_follows_an_epsilon_by_visits():
    """A worse action is taken two thirds of the random times."""
    keys = {"env": Bandit, "episodes": 400, "runs": 20, "test_episodes": 0, "jobs": 1}
    result = mcrun.control(**keys, epsilon={"visits": 20}, initial_value=3)
    worse = result.action_values.filter(action=0)["visits"].mean()
    chances = 20 / (20 + np.arange(400)) / 3
    assert worse == pytest.approx(chances.sum(), abs=4 * (chances.sum() / 20) ** 0.5 + 1)


@pytest.mark.slow
def test_a_sweep_compares_ways_and_their_parameters():
    mine = write("mine.py", "def explore(q): return q * 0 + 1 / len(q)") + ":explore"
    lists = {"explore": ["softmax", mine], "explore.temperature": [0.5, 5]}
    keys = {"command": "control", "episodes": 300, "runs": 2, "checkpoints": 1, "jobs": 2}
    result = mcrun.sweep(**BANDIT, **keys, sweep=lists, out="out")
    folders = result.sweep["folder"].unique(maintain_order=True)
    cold, warm, uniform = (
        mcrun.load(f"out/{name}").curve["mean_return"].mean() for name in folders
    )
    assert cold > warm + 0.3 > uniform + 0.3
    assert (
        mcrun.sweep("out/config.yaml", out="again").ranking["mean"].equals(result.ranking["mean"])
    )


@pytest.mark.slow
@pytest.mark.parametrize("algo", control.BOOKS)
def test_book_is_short_for_its_keys_and_one_line_says_where_a_run_departs(algo):
    keys = {"algo": algo, "episodes": 2000}
    book, spelled = (
        mcrun.control(**keys, book=True),
        mcrun.control(**keys, recency=0, initial_value=0),
    )
    assert book.action_values.equals(spelled.action_values)
    assert (book.config, book.summary["notes"]) == (spelled.config, [])
    (note,) = mcrun.control(**keys).summary["notes"]
    assert "later episodes weigh more" in note
    assert "--book" in note
    assert ("detour" in note) == (algo not in ("exploring-starts", "policy-iteration"))


@pytest.mark.slow
def test_the_flag_and_keys_that_have_no_use():
    assert "--book" not in cli("control", "--book", "--episodes", 10).stderr
    assert "--book" in cli("control", "--episodes", 10).stderr
    log = write_log([("A", "x", 1, 1)])
    done = cli("control", "--log", log, "--step-size", 0.5, "--explore", "ucb")
    assert "fitted-model on" in done.stdout
    assert "`step_size` isn't used with fitted-model" in done.stderr
    assert "`explore` isn't used with a log" in done.stderr


def test_recency_follows_the_length_of_episodes():
    """With weights n ** k, the effective size is (2k + 1) / (k + 1) ** 2 of the episodes."""
    for length, k in ((1, 0), (3, 1), (9, 3)):
        rows = [[t, "x", t + 1 if t + 1 < length else None, 1, 0] for t in range(length)]
        keys = {"env": {"transitions": rows}, "start": 0, "algo": "onpolicy", "explore": "epsilon"}
        size = mcrun.control(**keys, episodes=20_000).action_values["ess"][0]
        assert size / 20_000 == pytest.approx((2 * k + 1) / (k + 1) ** 2, rel=0.01)


@pytest.mark.parametrize("algo", control.METHODS)
@pytest.mark.slow
def test_on_blackjack_the_defaults_are_no_worse_than_the_book(algo):
    def regrets(**keys):
        return mcrun.control(algo=algo, runs=60, checkpoints=1, **keys).runs["regret"].to_numpy()

    excess = regrets() - 1.2 * regrets(book=True)
    assert excess.mean() < 2 * excess.std() / 60**0.5


@pytest.mark.parametrize("seed", [11, 12, 13])
@pytest.mark.slow
def test_on_policy_control_finds_the_far_goal_of_a_maze(seed):
    result = mcrun.control(**control.random_maze(seed), algo="onpolicy", runs=5, checkpoints=1)
    best_soft = start(result, "exact")
    for one in range(5):
        policy = {"base": result.policy.filter(seed=one), "epsilon": 0.1}
        worth = start(mcrun.solve(**control.random_maze(seed), policy=policy), "exact")
        assert worth >= best_soft - 0.06 * abs(best_soft)


def test_the_flag_wins_over_a_saved_config():
    keys = {"algo": "offpolicy-weighted", "episodes": 500}
    mcrun.control(**keys, out="out")
    book = mcrun.control(**keys, book=True)
    assert mcrun.control("out/config.yaml", book=True).action_values.equals(book.action_values)
    assert "initial_value: 5" in mcrun.control(**keys, book=True, initial_value=5).config


SHARED = """
import numpy as np
TAKEN = np.zeros(3)

def learn(step, Q):
    TAKEN[step.action] += 1

def explore(q):
    return np.arange(3) == TAKEN.argmin()
"""


@pytest.mark.slow
def test_a_rule_and_its_exploration_share_their_globals_afresh_in_each_seed():
    """The second would compile, and then see the array as it was."""
    file = write("mine.py", SHARED)
    exec(SHARED, objects := {"__name__": "notebook"})
    for algo, explore in (
        (f"{file}:learn", f"{file}:explore"),
        (objects["learn"], objects["explore"]),
    ):
        found = visits(**BANDIT, algo=algo, explore=explore, episodes=7, runs=2, jobs=1)
        assert found.tolist() == [3, 2, 2] * 2


@pytest.mark.parametrize("explore", ["softmax", "ucb"])
def test_a_rule_that_diverges_is_blamed_itself(explore):
    def overflow(step, Q):
        Q[step.state, step.action] = np.inf if step.action else np.nan

    result = mcrun.control(**BANDIT, algo=overflow, explore=explore, episodes=100)
    assert "overflow made 3 estimates infinite or NaN" in result.summary["warnings"][0]
