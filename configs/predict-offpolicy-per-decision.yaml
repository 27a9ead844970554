# Each reward is weighted only by the actions before it, which helps when rewards come all along.
command: predict
env: gridworld
gamma: 0.8
algo: offpolicy-per-decision
policy: {base: optimal, epsilon: 0.6}
behavior: uniform
episodes: 200000
