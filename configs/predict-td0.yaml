# TD(0), to compare Monte Carlo with. State k of the random walk is worth k / 6.
command: predict
env: random-walk
algo: td0
step_size: 0.01
episodes: 10000
