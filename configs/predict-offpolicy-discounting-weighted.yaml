# The weighted form of discounting-aware sampling: a little bias for much less variance.
command: predict
env: gridworld
gamma: 0.8
algo: offpolicy-discounting-weighted
policy: {base: optimal, epsilon: 0.6}
behavior: uniform
episodes: 200000
