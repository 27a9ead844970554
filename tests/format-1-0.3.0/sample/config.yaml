env: {name: '../shop.py:shop'}
episodes: 5
seed: 0
gamma: 1.0
policy: uniform
