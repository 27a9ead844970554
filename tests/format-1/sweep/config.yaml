command: predict
env: random-walk
episodes: 50
runs: 2
checkpoints: 3
sweep:
  env.size: [1, 2]
