# The same with ordinary importance sampling. It learns blackjack, but fails where all returns
# are negative: try it with --env gridworld.
command: control
env: blackjack
algo: offpolicy-ordinary
episodes: 5000000
