# With a discount, late actions hardly matter to a return, so their ratios are mostly left out.
command: predict
env: gridworld
gamma: 0.8
algo: offpolicy-discounting-ordinary
policy: {base: optimal, epsilon: 0.6}
behavior: uniform
episodes: 200000
