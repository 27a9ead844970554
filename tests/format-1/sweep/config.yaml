command: predict
episodes: 50
runs: 2
checkpoints: 3
env: {name: random-walk}
sweep:
  env.size: [1, 2]
