# Figure 5.3: the mean squared error of ordinary and weighted importance sampling in one state.
#   mcrun sweep configs/book/figure-5-3.yaml --plot
command: predict
env: blackjack
policy: stick-20
behavior: uniform
start: {player: 13, dealer: 2, usable_ace: 1}
episodes: 10000
runs: 100
sweep:
  algo: [offpolicy-ordinary, offpolicy-weighted]
