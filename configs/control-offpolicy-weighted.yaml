# Learn the greedy policy while an epsilon-greedy one acts.
command: control
env: blackjack
algo: offpolicy-weighted
epsilon: 0.3
episodes: 5000000
