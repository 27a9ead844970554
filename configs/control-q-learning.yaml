# Q-learning learns the optimal policy, along the edge of the cliff.
command: control
env: gym:CliffWalking-v1
algo: q-learning
step_size: 0.5
episodes: 10000
