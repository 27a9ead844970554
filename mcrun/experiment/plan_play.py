"""Planning an experiment that plays a model or a simulator: refuse what has no right answer."""

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.episodes.horizon import LONGEST, fades, horizon_for, tail
from mcrun.episodes.simulator import uncovered
from mcrun.errors import InputError
from mcrun.experiment.config import Config
from mcrun.experiment.plan import Plan, problem_of
from mcrun.experiment.policies import Policies, policy_file
from mcrun.files.inputs import Inputs, name_of
from mcrun.mdp.graph import Graph
from mcrun.mdp.model import Model
from mcrun.mdp.space import Space

LONGEST_COUNTED = LONGEST // 2
LONGEST_STEPPED = 1_000_000
LONGEST_IN_CONTROL = 1_000_000
FIRST_CONTROL_LIMIT = 1000
FEWEST_COUNTED = 100
COUNTED_IF_ENDING = 10_000


def plan_play(config: Config, inputs: Inputs) -> Plan:
    problem = problem_of(config, inputs)
    if config.command in ("predict", "sample"):
        config = config.having(policy=config["policy"] or problem.default_policy)
    plan = Plan(config, inputs, problem, Policies(inputs, config["columns"] or {}, config["gamma"]))
    if config["episodes"]:
        plan.check_size()
    if config["policy"]:
        with config.about("policy"):
            plan.target = plan.policies.resolve(config["policy"], problem)
    if config["behavior"]:
        with config.about("behavior"):
            plan.behavior = plan.policies.resolve(config["behavior"], problem)

    exploring = bool(config["algo"]) and config.algorithm.exploring
    if problem.simulator and config.command == "solve":
        why = " with its time limit" if problem.simulator.time_limit else ""
        config.refuse(
            "env",
            f"{problem.simulator.name} can only be stepped{why}: it has no model to solve. "
            "Use `mcrun predict`, or `mcrun control --algo onpolicy`.",
        )
    if problem.simulator and exploring and problem.simulator.unplaceable:
        other = "onpolicy" if config.command == "control" else "first-visit"
        config.refuse(
            "algo",
            f"{config['algo']} starts in random states, and {problem.simulator.name} can't be "
            f"placed in a state. {problem.simulator.unplaceable}, or use --algo {other}.",
        )
    depth, ends = 0, False
    if problem.model:
        depth, ends = _check_model(plan, problem.model, exploring)
    elif plan.behavior is not None:
        stated = problem.space.per_state(plan.behavior) > 0
        _check_coverage(config, problem.space, _needed(plan), plan.behavior, stated)
    if config.command != "solve":
        _set_horizon(plan, depth, ends)
    return plan


def _needed(plan: Plan) -> Floats:
    """The actions that the behavior must take. In control, any may turn out greedy."""
    control = plan.config.command == "control"
    return plan.problem.space.uniform() if control or plan.target is None else plan.target


def _check_coverage(
    config: Config, space: Space, target: Floats, behavior: Floats, states: Bools
) -> None:
    if len(missed := np.flatnonzero((target > 0) & (behavior == 0) & states[space.pair_state])):
        config.refuse(
            "behavior",
            f"it never takes {space.name_pair(missed[0])}, which the target policy may take. Give "
            "that action some probability, as with `behavior: uniform`.",
        )


def _check_model(plan: Plan, model: Model, exploring: bool) -> tuple[int, bool]:
    """Returns how many steps away the farthest state is, and whether episodes surely end."""
    config, space = plan.config, model.space
    control, target = config.command == "control", _needed(plan)
    acting = target if plan.behavior is None else plan.behavior
    graph = Graph(model, target > 0)
    plan.played = model
    if graph.idle.any():
        plan.played = model.ending_after(graph.idle[space.pair_state] & (target > 0))
    if graph.idle.any() or acting is not target:
        graph = Graph(plan.played, target > 0)
    moves = graph if acting is target else Graph(plan.played, acting > 0)
    everywhere = exploring or (config.command == "solve" and plan.target is None)
    steps = moves.steps_from(np.arange(space.states) if everywhere else model.start.states)
    reachable = plan.reachable = np.isfinite(steps)

    for key, policy in (("behavior", plan.behavior), ("policy", plan.target)):
        if policy is not None and (omitted := reachable & (space.per_state(policy) == 0)).any():
            file = policy_file(config[key])
            with config.about(key):
                raise uncovered(space, int(omitted.argmax()), name_of(file[0]) if file else "it")
    if plan.behavior is not None:
        _check_coverage(config, space, target, plan.behavior, reachable)

    gamma, stuck = config["gamma"], (graph.endless | moves.endless) & reachable
    if gamma < 1 and not fades(gamma) and stuck.any() and config.command != "solve":
        config.refuse(
            "gamma",
            f"from {space.name_state(int(stuck.argmax()))} episodes never end, and a discount so "
            "near 1 takes too many steps to complete their returns. Use 0.99999 or less.",
        )
    # With a limit and a rule for cuts, the user asks for the values up to the cut.
    bounded = config["max_steps"] and (config["cut"] == "keep" or config.command == "sample")
    if gamma == 1 and not (control or bounded) and plan.target is not None:
        for key, loops in (("policy", graph.endless), ("behavior", moves.endless)):
            if (loops & reachable).any():
                config.refuse(
                    key,
                    f"from {space.name_state(int((loops & reachable).argmax()))} it loops for ever "
                    "while collecting rewards, so without a discount it has no value. Set `gamma` "
                    "below 1, such as 0.95, or use a policy that ends.",
                )
    trapped = (graph.trapped | moves.trapped) & reachable
    differs = control or not np.array_equal(target, acting)
    multiplies = config["algo"] and config.algorithm.whole_episode and differs
    if multiplies and trapped.any() and fades(config["gamma"]):
        with config.about("algo"):
            raise never_ends(config, f"from {space.name_state(int(trapped.argmax()))} episodes")
    return int(steps[reachable].max()), not trapped.any()


def never_ends(config: Config, which: str) -> InputError:
    methods = "offpolicy-per-decision or offpolicy-discounting-weighted"
    if config.command == "control":
        methods = "exploring-starts, policy-iteration or onpolicy"
    return InputError(
        f"{which} never end, and {config['algo']} would multiply hundreds of ratios into "
        f"nonsense. Use {methods}."
    )


def _set_horizon(plan: Plan, depth: int, ends: bool) -> None:
    config, gamma = plan.config, plan.config["gamma"]
    control = config.command == "control"
    if fades(gamma):
        # As many steps count as it takes to complete them, so at most half the work is overhead.
        least = COUNTED_IF_ENDING if ends and not control else FEWEST_COUNTED
        automatic = min(max(int(tail(gamma)), 2 * depth, least), LONGEST_COUNTED)
    elif control:
        automatic = min(max(FIRST_CONTROL_LIMIT, 10 * depth), LONGEST_IN_CONTROL)
    else:
        automatic = LONGEST_STEPPED if plan.problem.simulator else LONGEST_COUNTED
    if plan.problem.simulator and plan.problem.simulator.time_limit and not fades(gamma):
        automatic = min(max(automatic, plan.problem.simulator.time_limit), LONGEST_STEPPED)
    plan.horizon = horizon_for(gamma, config["max_steps"] or automatic)
    grows = control and not fades(gamma) and not config["max_steps"]
    plan.highest_limit = LONGEST_IN_CONTROL if grows else plan.horizon.limit
    if fades(gamma):
        plan.config = config.having(max_steps=plan.horizon.counted)
