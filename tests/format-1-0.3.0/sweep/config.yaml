command: predict
env: random-walk
algo: td0
episodes: 20
runs: 2
checkpoints: 3
sweep:
  step_size: [0.1, 0.2]
