env:
  name: gridworld
  map: [S.G]
  slip: 0.0
  step_reward: -1.0
  pit_reward: -100.0
  cliff_reward: -100.0
episodes: 3
seed: 0
gamma: 1.0
policy: optimal
max_steps: 200
