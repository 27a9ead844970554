# Learn blackjack. Each episode begins with a random state and action, then plays greedily.
command: control
env: blackjack
algo: exploring-starts
episodes: 5000000
recency: 3  # episode n's returns weigh n^3, so the first, poor policies are forgotten
