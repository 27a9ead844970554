command: control
env:
  name: gridworld
  map: [S.G]
  slip: 0.0
  step_reward: -1.0
  pit_reward: -100.0
  cliff_reward: -100.0
algo: exploring-starts
episodes: 50
seed: 0
runs: 1
gamma: 1.0
visit: first
recency: 3.0
initial_value: 0.0
checkpoints: 3
