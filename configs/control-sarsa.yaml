# Sarsa learns the value of its own exploring policy, and so keeps away from the cliff.
command: control
env: gym:CliffWalking-v1
algo: sarsa
step_size: 0.1
episodes: 10000
