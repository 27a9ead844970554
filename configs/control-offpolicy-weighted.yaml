# Learn the greedy policy while an epsilon-greedy one acts.
command: control
env: blackjack
algo: offpolicy-weighted
episodes: 5000000
