# The same with ordinary importance sampling.
command: control
env: blackjack
algo: offpolicy-ordinary
episodes: 5000000
