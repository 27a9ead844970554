"""Verdicts on logs whose truth is known: how often they are false, and how often they come."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import polars as pl
from timing import print_table

import mcrun
from mcrun.logs.verdicts import ESTIMATORS

LOG = "log.parquet"


@dataclass
class Trial:
    """The candidate's true value and the logger's, and what mcrun said."""

    value: float
    logged: float
    comparison: dict
    estimates: dict  # by estimator: the value, and its interval
    best: float | None = None  # the most that a learned policy could be worth


def judged(value, logged, **keys):
    result = mcrun.evaluate(LOG, **keys)
    rows = result.estimates.filter(pl.col("policy") != "logged").rows(named=True)
    estimates = {row["estimator"]: (row["value"], row["ci_low"], row["ci_high"]) for row in rows}
    return Trial(value, logged, result.summary["comparisons"][0], estimates)


def always(action, states=("any",)):
    pl.DataFrame({"state": list(states), "action": action}).write_csv("candidate.csv")
    return "candidate.csv"


def rare_clicks(seed):
    """80 items, some shown a hundred times as often as others. None is better than another."""
    shares = np.random.default_rng(0).lognormal(0, 1.5, 80) + 0.15
    shares, random = shares / shares.sum(), np.random.default_rng(seed)
    action = random.choice(80, 10_000, p=shares)
    reward = 1.0 * (random.random(10_000) < 0.005)
    pl.DataFrame({"action": action, "reward": reward, "probability": shares[action]}).write_parquet(
        LOG
    )
    pl.DataFrame({"action": range(80), "probability": 1 / 80}).write_csv("candidate.csv")
    return judged(0.005, 0.005, bandit=True, policy="candidate.csv")


def rare_losses(seed):
    """A loss of 1,000 one time in a thousand, whatever is done."""
    random = np.random.default_rng(seed)
    action = 1 * (random.random(10_000) < 0.1)
    reward = random.normal(size=10_000) - 1000 * (random.random(10_000) < 0.001)
    pl.DataFrame(
        {"action": action, "reward": reward, "probability": np.where(action, 0.1, 0.9)}
    ).write_parquet(LOG)
    return judged(-1, -1, bandit=True, policy=always(1))


def customers(seed):
    """200 customers with 20 visits each. Half gain from the offer what the others lose."""
    random, customer = np.random.default_rng(seed), np.repeat(np.arange(200), 20)
    action = random.integers(2, size=4000)
    reward = random.normal(size=200)[customer] * (2 * action - 1) + random.normal(size=4000)
    pl.DataFrame(
        {"cluster": customer, "action": action, "reward": reward, "probability": 0.5}
    ).write_parquet(LOG)
    return judged(0, 0, bandit=True, policy=always(1))


def hidden_debt(seed):
    """For 25 steps, borrowing pays 1 now and costs 1.3 at the end. The state is only the step."""
    random = np.random.default_rng(seed)
    action = random.integers(2, size=(2000, 25))
    reward = action + random.normal(size=action.shape)
    reward[:, -1] -= 1.3 * action.sum(axis=1)
    episode, step = np.indices(action.shape).reshape(2, -1)
    columns = {
        "episode": episode,
        "state": step,
        "action": action.ravel(),
        "reward": reward.ravel(),
    }
    pl.DataFrame(columns | {"probability": 0.5}).write_parquet(LOG)
    return judged(-0.3 * 25, -0.3 * 12.5, policy=always(1, range(25)))


def write_bandit(action, reward, chance_of_1, **more):
    taken = np.where(action, chance_of_1, 1 - chance_of_1)
    pl.DataFrame({"action": action, "reward": reward, "probability": taken, **more}).write_parquet(
        LOG
    )


def best_customers(seed, share=0.2):
    """The best customers aren't marked in the log, and always get an offer that does nothing."""
    random = np.random.default_rng(seed)
    best = random.random(5000) < share
    chance = np.where(best, 1, 0.5)
    write_bandit(1 * (random.random(5000) < chance), best + random.normal(size=5000), chance)
    return judged(share, share, bandit=True, policy=always(0))


def fixed_rule(seed):
    """The logger follows a score that the log lacks, so every probability is 1. No effect."""
    random = np.random.default_rng(seed)
    score = random.normal(size=5000)
    write_bandit(1 * (score > 0), 0.2 * score + random.normal(size=5000), 1.0 * (score > 0))
    return judged(0, 0, bandit=True, policy=always(1))


def staged_launch(seed, effect=0.0, first=0.0):
    """A feature reaches `first`, 10%, 25%, 50% and then 90%, while the season improves."""
    random, season = np.random.default_rng(seed), np.arange(5000) / 5000
    chance = np.repeat([first, 0.1, 0.25, 0.5, 0.9], 1000)
    action = 1 * (random.random(5000) < chance)
    write_bandit(action, season + effect * action + random.normal(size=5000), chance)
    logged = season.mean() + effect * chance.mean()
    return judged(season.mean() + effect, logged, bandit=True, policy=always(1))


def write_weeks(action, reward):
    episode, week = np.indices(action.shape).reshape(2, -1)
    write_bandit(
        action.ravel(), reward.ravel(), np.full(action.size, 0.5), episode=episode, state=week
    )


def coupons(seed, lift=0.03, back=1.0, markov=False):
    """For six weeks, a coupon lifts this week's sales and takes `back` so much from the next."""
    random = np.random.default_rng(seed)
    action, chance = random.integers(2, size=(2000, 6)), np.full((2000, 6), 0.3)
    chance[:, :-1] += lift * action[:, :-1]
    chance[:, 1:] -= back * lift * action[:, :-1]
    write_weeks(action, 1.0 * (random.random(action.shape) < chance))
    gain = 5 * lift * (1 - back)
    return judged(1.8 + gain, 1.8 + gain / 2, policy=always(1, range(6)), markov=markov)


def fatigue(seed):
    """For ten weeks each message pays 0.1, but a third in a row costs as much."""
    random = np.random.default_rng(seed)
    action = random.integers(2, size=(2000, 10))
    reward = 0.1 * action + random.normal(size=action.shape)
    reward[:, 2:] -= 0.1 * (action[:, 2:] & action[:, 1:-1] & action[:, :-2])
    write_weeks(action, reward)
    return judged(1 - 0.8, 0.5 - 0.1, policy=always(1, range(10)))


def fifth_message(seed):
    """For ten weeks each message pays 0.1, but a fifth in a row costs 0.15."""
    random = np.random.default_rng(seed)
    sent = random.integers(2, size=(10_000, 10))
    reward = 0.1 * sent + random.normal(size=sent.shape)
    reward[:, 4:] -= 0.15 * (sum(sent[:, week : week + 6] for week in range(5)) == 5)
    write_weeks(sent, reward)
    return judged(1 - 0.9, 0.5 - 0.9 / 32, policy=always(1, range(10)))


def barred_arm(seed):
    """Of three arms, the best fifth of the customers never get the first. No effect."""
    random = np.random.default_rng(seed)
    best = random.random(5000) < 0.2
    columns = {"action": random.integers(1 * best, 3), "reward": best + random.normal(size=5000)}
    pl.DataFrame(columns | {"probability": 1 / (3 - best)}).write_parquet(LOG)
    return judged(0.2, 0.2, bandit=True, policy=always(0))


def adaptive_test(seed):
    """Each day, 90% of the traffic goes to the arm that leads so far. Demand drifts. No effect."""
    random, demand = np.random.default_rng(seed), 0.05 + 0.1 * np.arange(20) / 20
    action, reward, chance = np.zeros((3, 20, 300))
    for day in range(20):
        means = [reward[:day][action[:day] == arm].mean() if day else 0 for arm in (0, 1)]
        chance[day] = 0.5 + 0.4 * np.sign(means[1] - means[0])
        action[day], reward[day] = (
            random.random(300) < chance[day],
            random.random(300) < demand[day],
        )
    write_bandit(action.ravel().astype(int), reward.ravel(), chance.ravel())
    return judged(demand.mean(), demand.mean(), bandit=True, policy=always(1))


def churn(seed):
    """For up to 8 months, a discount costs 0.2 and keeps a customer now. Then they expect it."""
    random = np.random.default_rng(seed)

    def leaving(now, before):
        return 0.2 - 0.1 * now + 0.08 * before * (1 - now) + 0.04 * before * now

    def worth(chance, before=0, month=0):
        return month < 8 and sum(
            p * (1 - 0.2 * now + (1 - leaving(now, before)) * worth(chance, now, month + 1))
            for now, p in ((0, 1 - chance), (1, chance))
        )

    action = random.integers(2, size=(3000, 8))
    leaves = random.random(action.shape) < leaving(action, np.pad(action[:, :-1], ((0, 0), (1, 0))))
    episode, month = np.nonzero(np.cumsum(leaves, axis=1) - leaves == 0)
    taken = action[episode, month]
    write_bandit(taken, 1 - 0.2 * taken, np.full(len(taken), 0.5), episode=episode, state=month)
    return judged(worth(1), worth(0.5), policy=always(1, range(8)))


def equal_candidates(seed):
    """Eight arms, all alike. The trial has the pair of them that is nearest to a verdict."""
    random = np.random.default_rng(seed)
    columns = {"action": random.integers(8, size=8000), "reward": random.normal(size=8000)}
    pl.DataFrame(columns | {"probability": 1 / 8}).write_parquet(LOG)
    rows = mcrun.evaluate(LOG, bandit=True, policy=[f"always:{a}" for a in range(8)]).summary
    return Trial(0, 0, max(rows["comparisons"], key=lambda c: max(c["ci_low"], -c["ci_high"])), {})


def write_noise(seed):
    random = np.random.default_rng(seed)
    state, action = random.integers(50, size=10_000), random.integers(4, size=10_000)
    columns = {"state": state, "action": action, "reward": random.normal(size=10_000)}
    pl.DataFrame(columns | {"probability": 0.25}).write_parquet(LOG)


def learned(value, logged, summary, best=None):
    interval = tuple(summary["policy_value"][key] for key in ("estimate", "ci_low", "ci_high"))
    comparison = summary["comparisons"][0]
    return Trial(value, logged, comparison, {comparison["estimator"]: interval}, best)


def noise_learned(seed, algo=None):
    write_noise(seed)
    return learned(0, 0, mcrun.control(log=LOG, bandit=True, algo=algo, checkpoints=1).summary)


def noise_judged_again(seed):
    write_noise(seed)
    algo = ("fitted-model", "offpolicy-weighted", "q-learning")[seed % 3]
    result = mcrun.control(log=LOG, bandit=True, algo=algo, checkpoints=1)
    return judged(0, 0, bandit=True, policy=result.policy)


def segments_learned(seed):
    """A randomised trial with 20 segments. Action 1 is better by 0.2 in each."""
    random = np.random.default_rng(seed)
    state, action = random.integers(20, size=4000), random.integers(2, size=4000)
    reward = (state - 9.5) / 20 + 0.2 * action + random.normal(size=4000)
    write_bandit(action, reward, np.full(4000, 0.5), state=state)
    result = mcrun.control(log=LOG, bandit=True, markov=True, checkpoints=1)
    value = 0.2 * result.policy.filter(action=1)["probability"].sum() / 20
    return learned(value, 0.1, result.summary, best=0.2)


@cache
def thin_model():
    """700 states with 25 actions. Episodes end one step in eight, and pay 0 or 1 then."""
    random, row = np.random.default_rng(0), np.arange(700 * 25 * 5)
    health = random.beta(4, 1.5, 700 * 25)
    chance = np.column_stack([*[np.full(700 * 25, 7 / 24)] * 3, health / 8, (1 - health) / 8])
    following = pl.Series(random.integers(700, size=len(row))).scatter(row[row % 5 > 2], None)
    columns = {"state": row // 125, "action": row // 5 % 25, "next_state": following}
    pl.DataFrame(
        columns | {"probability": chance.ravel(), "reward": 1 * (row % 5 == 3)}
    ).write_parquet("thin.parquet")
    return "thin.parquet"


PROBLEMS = {
    "blackjack": lambda: {"env": "blackjack"},
    "lake": lambda: {"env": "gym:FrozenLake-v1", "gamma": 0.99},
    "big lake": lambda: {"env": {"name": "gym:FrozenLake-v1", "map_name": "8x8"}, "gamma": 0.99},
    "taxi": lambda: {"env": {"name": "gym:Taxi-v4", "is_rainy": True}, "gamma": 0.99},
    "thin": lambda: {"env": thin_model()},
}


def exact(problem, policy):
    return mcrun.solve(**PROBLEMS[problem](), policy=policy).summary["start_value"]["exact"]


@cache
def truths(problem, epsilon):
    return exact(problem, "optimal"), exact(problem, {"base": "optimal", "epsilon": epsilon})


def optimal_from_soft(problem, epsilon, episodes, seed):
    keys, soft = PROBLEMS[problem](), {"base": "optimal", "epsilon": epsilon}
    mcrun.sample(**keys, policy=soft, episodes=episodes, seed=seed).episodes.write_parquet(LOG)
    return judged(*truths(problem, epsilon), **keys, policy="optimal")


def learned_from_soft(problem, epsilon, episodes, seed, markov=True):
    """mcrun isn't given the model, which only grades the policy afterward."""
    keys, soft = PROBLEMS[problem](), {"base": "optimal", "epsilon": epsilon}
    log = mcrun.sample(**keys, policy=soft, episodes=episodes, seed=seed).episodes
    states = log.columns[2 : log.columns.index("action")]
    result = mcrun.control(
        log=log, gamma=keys.get("gamma", 1), columns={"state": states}, markov=markov, checkpoints=1
    )
    # Where the log never came, the logger goes on.
    theirs = mcrun.solve(**keys, policy=soft).policy.cast(dict.fromkeys(states, pl.String))
    policy = pl.concat([result.policy.drop("seed"), theirs.join(result.policy, states, "anti")])
    best, logged = truths(problem, epsilon)
    return learned(exact(problem, policy), logged, result.summary, best)


lake_learned = partial(learned_from_soft, "lake", 1, 50_000)

# Each with its number of logs.
KINDS = {
    "clicks at 0.5%, no effect": (rare_clicks, 400),
    "rare large losses, no effect": (rare_losses, 400),
    "200 customers, no effect": (customers, 400),
    "a state that hides a debt": (hidden_debt, 200),
    "the best 20% always get the offer, no effect": (best_customers, 200),
    "the best 4%, no effect": (partial(best_customers, share=0.04), 200),
    "a fixed rule, no effect": (fixed_rule, 200),
    "a launch in stages, no effect": (staged_launch, 200),
    "the same from 5%, with an effect": (partial(staged_launch, effect=0.25, first=0.05), 200),
    "coupons pull sales forward, no effect": (coupons, 200),
    "coupons with an effect, `markov`": (partial(coupons, lift=0.06, back=0, markov=True), 200),
    "the same, undeclared": (partial(coupons, lift=0.06, back=0), 200),
    "messages wear people out": (fatigue, 200),
    "only the fifth in a row does": (fifth_message, 200),
    "an arm is barred to some, no effect": (barred_arm, 200),
    "an adaptive test, no effect": (adaptive_test, 200),
    "discounts become expected": (churn, 200),
    "eight equal candidates": (equal_candidates, 400),
    "thin data": (partial(optimal_from_soft, "thin", 0.95, 10_000), 30),
    "blackjack": (partial(optimal_from_soft, "blackjack", 0.3, 5000), 200),
    "FrozenLake": (partial(optimal_from_soft, "lake", 0.3, 2000), 200),
    "FrozenLake 8x8": (partial(optimal_from_soft, "big lake", 0.2, 2000), 200),
    "rainy Taxi": (partial(optimal_from_soft, "taxi", 0.3, 2000), 200),
    "control on noise": (noise_learned, 400),
    "the same by offpolicy-weighted": (partial(noise_learned, algo="offpolicy-weighted"), 400),
    "control on noise, then evaluate": (noise_judged_again, 200),
    "control on 20 segments": (segments_learned, 200),
    "control on uniform FrozenLake": (lake_learned, 200),
    "control on nearly optimal FrozenLake": (partial(learned_from_soft, "lake", 0.02, 2000), 200),
    "control on nearly optimal blackjack": (
        partial(learned_from_soft, "blackjack", 0.05, 100_000),
        200,
    ),
    "the same blackjack, undeclared": (
        partial(learned_from_soft, "blackjack", 0.05, 100_000, markov=False),
        200,
    ),
}


def tally(trials):
    """The shares of false verdicts, of true ones, and of stated intervals that cover."""
    right = [
        "better" if t.value > t.logged else "worse" if t.value < t.logged else "" for t in trials
    ]
    verdicts = [trial.comparison["verdict"] for trial in trials]
    true = np.mean(np.equal(verdicts, right))
    intervals = [(t.value, *ends) for t in trials for _, *ends in t.estimates.values()]
    intervals += [
        (t.value - t.logged, t.comparison["ci_low"], t.comparison["ci_high"]) for t in trials
    ]
    covered = [low <= truth <= high for truth, low, high in intervals if low is not None]
    return (
        np.mean(np.not_equal(verdicts, "unclear")) - true,
        true,
        np.mean(covered) if covered else None,
    )


def gained(trials):
    """The share of what there was to gain over the logger."""
    if trials[0].best is None:
        return None
    return np.mean([(t.value - t.logged) / (t.best - t.logged) for t in trials])


def rmse(trials, estimator):
    values = [(t.estimates.get(estimator, [None])[0], t.value) for t in trials]
    errors = [value - truth for value, truth in values if value is not None]
    return f"{np.sqrt(np.mean(np.square(errors))):.2g}" if errors else ""


def rows(size, kinds=KINDS):
    for name in kinds:
        trial, count = KINDS[name]
        trials = [trial(seed) for seed in range(max(int(size * count), 1))]
        shares = [
            "" if share is None else f"{share:.1%}" for share in (*tally(trials), gained(trials))
        ]
        yield name, len(trials), *shares, *(rmse(trials, estimator) for estimator in ESTIMATORS)


def main(size):
    print_table(["log", "logs", "false", "true", "covered", "gained", *ESTIMATORS], rows(size))
