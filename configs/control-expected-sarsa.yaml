# Expected Sarsa averages over the next actions, and so bears a larger step than Sarsa.
command: control
env: gym:CliffWalking-v1
algo: expected-sarsa
step_size: 0.5
episodes: 10000
