# Learn blackjack. Each episode begins with a random state and action, then plays greedily.
command: control
env: blackjack
algo: exploring-starts
episodes: 5000000
book: false  # later episodes weigh more, so the first, poor policies are forgotten
