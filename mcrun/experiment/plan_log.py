"""Planning an experiment on a log: its space, who acted in it, and what it leaves out."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.envs.problem import Problem
from mcrun.episodes import log_rows, lookup
from mcrun.episodes.log import Log, to_log
from mcrun.episodes.steps import CUT, FADED
from mcrun.errors import InputError, counted, listed, shown
from mcrun.experiment.config import Config
from mcrun.experiment.plan import Plan, problem_of
from mcrun.experiment.plan_play import never_ends
from mcrun.experiment.policies import Policies, policy_file, policy_name
from mcrun.files.inputs import Inputs
from mcrun.files.probabilities import rounding_allowance
from mcrun.mdp.graph import Graph
from mcrun.mdp.model import Start
from mcrun.watch import Watch

LOGGED = "logged"
ROUNDING = 0.02  # a logged probability may differ this much, relatively, from the stated one
SIGMAS = 6


def plan_log(config: Config, inputs: Inputs, watch: Watch) -> Plan:
    off_policy = config.command == "evaluate" or config.algorithm.off_policy
    policies = Policies(inputs, config["columns"] or {}, config["gamma"])
    problem = problem_of(config, inputs) if config["env"] else None
    if config.command == "predict" and off_policy and not config["policy"]:
        config = config.having(policy=problem.default_policy if problem else "uniform")
    specs = config["policy"] if config.command == "evaluate" else [config["policy"]]
    specs = [spec for spec in specs if spec]

    problem, log = _read(config, problem, policies, specs, watch)
    plan = Plan(config.having(episodes=log.episodes.count), inputs, problem, policies, log=log)
    plan.reachable = problem.space.per_state(log.counts) > 0
    plan.warnings += log.warnings
    states = [] if config["env"] else [("states", c.tolist()) for c in log.space.columns.values()]
    for kind, names in [("actions", list(log.space.actions)), *states]:
        if twins := log_rows.look_alikes(names):
            plan.warnings.append(f"The {kind} {listed(map(shown, twins))} count as different.")
    if problem.model and not config["start"] and not _starts_agree(log, problem.model.start):
        plan.problem = problem = replace(problem, model=replace(problem.model, start=log.start))
        plan.warnings.append(
            "The logged episodes don't start as the environment's do, so the exact start value "
            "is for the log's own starts. Set `start` for others."
        )
    with config.about("policy"):
        targets = [_covering(spec, plan, log) for spec in specs]
    if config.command == "evaluate":
        plan.candidates = dict(zip(_candidate_names(config, specs), targets, strict=True))
    elif targets:
        plan.target = targets[0]
    _set_behavior(plan, log, off_policy)
    if plan.target is not None and config.command == "predict":
        if len(missed := np.flatnonzero(uncovered_pairs(plan, plan.target))):
            raise InputError(
                f"the policy behind {log.name} never takes {log.space.name_pair(missed[0])}, which "
                "the target policy takes. This log can't give its values: log a policy that does."
            )
        if problem.model:
            graph = Graph(problem.model, plan.target > 0)
            plan.reachable |= np.isfinite(graph.steps_from(problem.model.start.states))

    after = log.episodes.steps["after"]
    if log.episodes.cut and config.command != "control" and not config["cut"]:
        raise log.error(
            int(np.argmax(after == CUT)), ask_for_cut("This episode stops before its end")
        )
    if config["cut"] == "drop" and log.episodes.cut == log.episodes.count:
        config.refuse("cut", f"every episode of {log.name} was cut, so `drop` leaves none.")
    if config.command == "predict" and config.algorithm.whole_episode and log.episodes.faded:
        error = never_ends(config, "Episodes such as this one")
        raise log.error(int(np.argmax(after == FADED)), str(error))
    if config.command == "control" and log.episodes.faded == log.episodes.count:
        raise never_ends(config, f"the episodes of {log.name}")
    return plan


def ask_for_cut(what: str) -> str:
    return (
        f"{what}, and a cut episode biases the values whichever way it is treated. Choose "
        "`cut: keep` (values up to the cut) or `cut: drop` (only episodes that ended)."
    )


def cut_warning(cut: int, rule: str) -> list[str]:
    effect = "Kept" if rule == "keep" else "Dropped"
    text = f"{effect} {counted(cut, 'cut episode')}, so the values aren't those of whole episodes."
    return [text] if cut else []


def unseen_warning(log: Log, target: Floats, who: str) -> list[str]:
    unseen = np.flatnonzero((target > 0) & log.unseen)
    if not len(unseen):
        return []
    return [
        f"{who} takes {counted(len(unseen), 'action')} that the log never shows there, such as "
        f"{log.space.name_pair(unseen[0])}. The estimates leave out what follows."
    ]


def uncovered_pairs(plan: Plan, target: Floats) -> Bools:
    """The target's actions that the logging policy is known never to take."""
    space = plan.problem.space
    if plan.behavior is None or plan.config["behavior"] == "estimate":
        return np.zeros(space.pairs, np.bool_)
    assert plan.log
    known = space.per_state(plan.behavior)[space.pair_state] > 0
    return np.asarray((target > 0) & (plan.behavior == 0) & known & plan.log.unseen)


def _read(
    config: Config, problem: Problem | None, policies: Policies, specs: list[Any], watch: Watch
) -> tuple[Problem, Log]:
    own_names, space = config["columns"] or {}, problem.space if problem else None
    with config.about("columns"):
        names = list(space.columns) if space else lookup.state_names(own_names.get("state"))
    rows = log_rows.read_rows(
        policies.inputs, config["log"], space, own_names, bool(config["bandit"]), watch.reading
    )
    policies.only_state = None if names[0] in rows.table else log_rows.ANY_STATE
    watch.begin("Checking the log")
    if problem is None:
        specs = [*specs, *filter(None, [config["behavior"]])]
        files = [policies.table(file, names) for file in map(policy_file, specs) if file]
        spreads = any(s == "uniform" or (isinstance(s, Mapping) and "base" in s) for s in specs)
        fill = spreads or config["initial_value"] is not None
        problem = Problem(log_rows.space_of(rows, names, files, fill))
    log = to_log(rows, problem.space, config["gamma"])
    if (config["episodes"] or 0) > log.episodes.count:
        config.refuse(
            "episodes",
            f"{log.name} has only {log.episodes.count:,}. Remove the key to use them all.",
        )
    return problem, log.first(config["episodes"] or log.episodes.count)


def _starts_agree(log: Log, start: Start) -> bool:
    episodes = log.episodes.count
    expected, seen = start.probability * episodes, log.start.probability * episodes
    impossible = (expected == 0) & (seen > 0)
    return not (impossible | (np.abs(seen - expected) > SIGMAS * (np.sqrt(expected) + 1))).any()


def _covering(spec: Any, plan: Plan, log: Log) -> Floats:
    space = plan.problem.space
    policy = plan.policies.resolve(spec, plan.problem)
    omitted = np.append(space.per_state(policy) == 0, False)[log.episodes.steps["state"]]
    if omitted.any():
        step = int(omitted.argmax())
        state = space.name_state(log.episodes.steps["state"][step])
        raise log.error(step, f"{policy_name(spec)} has no action for {state}. Add a row for it.")
    return policy


def _candidate_names(config: Config, specs: list[Any]) -> list[str]:
    names = [policy_name(spec) for spec in specs]
    # The policies of two runs are both called policy.csv, so their folders tell them apart.
    repeated = {name for name, count in Counter([*names, LOGGED]).items() if count > 1}
    names = [
        f"{file[0].parent.name}/{name}"
        if name in repeated and (file := policy_file(spec))
        else name
        for name, spec in zip(names, specs, strict=True)
    ]
    if len(set(names)) < len(names):
        config.refuse("policy", f"two candidates have one name: {listed(names)}. Rename a file.")
    return names


def _set_behavior(plan: Plan, log: Log, off_policy: bool) -> None:
    config, space, steps = plan.config, log.space, log.episodes.steps
    if config["behavior"] == "estimate":
        plan.behavior = log.counts / np.maximum(space.per_state(log.counts), 1)[space.pair_state]
        plan.warnings.append(
            "The logging policy was estimated from the action frequencies by state. The results "
            "are biased if it used anything that the state doesn't show."
        )
    elif config["behavior"]:
        with config.about("behavior"):
            plan.behavior = _covering(config["behavior"], plan, log)
            _check_stated(log, plan.behavior)
    elif off_policy and not log.has_probabilities:
        raise InputError(
            f"{log.name} has no `probability` column, and off-policy methods need the logging "
            "policy. Add the column, give the policy as `behavior`, or use `behavior: estimate` "
            "for the action frequencies by state."
        )
    if plan.behavior is not None:
        steps["probability"] = np.append(plan.behavior, 1.0)[steps["pair"]]
    elif log.has_probabilities:
        plan.behavior = _stated_by_rows(log)


def _check_stated(log: Log, behavior: Floats) -> None:
    """The log must be one that this behavior could have written."""
    space, steps = log.space, log.episodes.steps
    stated = np.append(behavior, 1.0)[steps["pair"]]
    if (stated == 0).any():
        step = int(np.argmax(stated == 0))
        action = space.name_pair(steps["pair"][step])
        raise log.error(step, f"the behavior never takes {action}. Give the policy that acted.")
    differs = np.abs(stated - steps["probability"]) > ROUNDING * stated + 0.005
    if log.has_probabilities and differs.any():
        step = int(differs.argmax())
        raise log.error(
            step,
            f"the probability is {steps['probability'][step]:g}, but the behavior gives "
            f"{stated[step]:g}. Remove `behavior` or the column, whichever is wrong.",
        )
    visits = space.per_state(log.counts)[space.pair_state]
    if len(never := np.flatnonzero((log.counts == 0) & ((1 - behavior) ** visits < 1e-12))):
        raise InputError(
            f"it takes {space.name_pair(never[0])}, which {log.name} never shows in "
            f"{visits[never[0]]:,.0f} visits. Give the policy that acted, or `behavior: estimate`."
        )


def _stated_by_rows(log: Log) -> Floats | None:
    """The logging policy, for grading, if the probabilities are those of one fixed policy."""
    space, steps = log.space, log.episodes.steps
    policy = log.mean_probabilities()
    if np.abs(np.append(policy, 1.0)[steps["pair"]] - steps["probability"]).max() > 1e-6:
        return None
    sums = space.per_state(policy)[space.pair_state]
    allowance = rounding_allowance(space.pair_state, policy, space.states)[space.pair_state]
    return np.where(
        np.abs(sums - 1) < np.maximum(allowance, 1e-3), policy / np.maximum(sums, 0.5), 0.0
    )
