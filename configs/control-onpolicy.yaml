# Epsilon-greedy control. It needs no exploring starts, so it also works on simulators.
command: control
env: blackjack
algo: onpolicy
epsilon: {start: 0.5, end: 0.05}  # or one number
episodes: 5000000
