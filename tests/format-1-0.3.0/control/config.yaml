command: control
env: {name: '../shop.py:shop'}
algo: rollout
episodes: 300
seed: 0
runs: 1
gamma: 1.0
policy: ../shop.py:refill
epsilon: 0.05
recency: auto
checkpoints: 3
