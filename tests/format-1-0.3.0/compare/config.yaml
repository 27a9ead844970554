env: {name: '../shop.py:shop'}
episodes: 100
seed: 0
gamma: 1.0
policy:
- {name: '../shop.py:refill', level: 1}
- {name: '../shop.py:refill', level: 2}
