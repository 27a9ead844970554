"""Section 5.1: Monte Carlo prediction. A state's value is the mean of the returns after it."""

from dataclasses import replace

from mcrun.methods import constant_step
from mcrun.methods.arguments import Averages, Episode
from mcrun.methods.method import Method, Need


def monte_carlo(episode: Episode, V: Averages, Q: Averages, gamma: float) -> None:
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        V.add(step, G)
        Q.add(step, G)


FIRST_VISIT = Method(
    "first-visit",
    "the mean return after first visits",
    monte_carlo,
    {"cut": None, "step_size": None},
    needs=(Need.ON_POLICY,),
    variant=lambda keys: constant_step.FIRST_VISIT if "step_size" in keys else None,
)
EVERY_VISIT = replace(
    FIRST_VISIT,
    name="every-visit",
    summary="the mean return after all visits",
    every_visit=True,
    variant=lambda keys: constant_step.EVERY_VISIT if "step_size" in keys else None,
)
