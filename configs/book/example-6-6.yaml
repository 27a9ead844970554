# Example 6.6: on the cliff, Q-learning finds the shortest path and Sarsa falls less often.
#   mcrun sweep configs/book/example-6-6.yaml --plot --linear
command: control
env: gym:CliffWalking-v1
epsilon: 0.1
step_size: 0.5
episodes: 500
runs: 100
sweep:
  algo: [sarsa, q-learning]
