command: predict
env: {name: random-walk, size: 5}
algo: first-visit
episodes: 60
seed: 0
runs: 2
gamma: 1.0
policy: uniform
checkpoints: 3
