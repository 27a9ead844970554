"""A quicker driver for prediction by whole episodes, where each step is a first visit that counts.

Such episodes tend to be short, as in blackjack, so bookkeeping and mispredicted endings would take
most of the time. No update changes a later step, so many episodes are handed over at once.
"""

from functools import cache

import numpy as np

from mcrun.arrays import Records
from mcrun.episodes.steps import ENDED
from mcrun.jit import Kernel, kernel
from mcrun.learning.bare_driver import Agent, call_rule

BATCH = 128  # episodes, whose steps then stay in the nearest cache


@cache
def batch_replayer(off_policy: bool) -> Kernel[..., None]:
    def replay(agent: Agent, steps: Records) -> None:
        now, target, gamma = agent.counts[0], agent.target, agent.rule.call[0].gamma
        index, return_sum, discount, ends = 0, now.return_sum, 1.0, agent.rule.ends
        while index < len(steps):
            episodes = noted = 0
            while index < len(steps) and episodes < len(ends):
                step = steps[np.uint64(index)]
                state, pair, done = step.state, step.pair, step.after == ENDED
                if pair != target.undecided:
                    seen = agent.rule.steps[np.uint64(noted)]
                    seen.state, seen.action = state, pair - target.first_pair[state]
                    seen.next_state, seen.done = step.next_state, done
                    seen.reward, seen.probability = step.reward, step.probability
                    seen.ratio = target.probability[pair] / step.probability if off_policy else 1
                    seen.counted = seen.first_visit = seen.first_state_visit = True
                    agent.pairs[pair].count += 1
                    noted += 1
                if gamma != 1:
                    discount = 1.0 if step.opens else discount * gamma
                return_sum += discount * step.reward
                ends[np.uint64(episodes)] = noted
                episodes += done
                index += 1
            call_rule(agent, episodes)
            if agent.cursor[0].failed:
                return
            now.episodes += episodes
            now.steps, now.return_sum = now.steps + noted, return_sum

    return kernel(replay, f"_{off_policy}")
