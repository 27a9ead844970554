# Which estimator is best for one blackjack state, and by how much?
#   mcrun sweep configs/sweep-estimators.yaml
command: predict
env: blackjack
policy: stick-20
start: {player: 13, dealer: 2, usable_ace: 1}
episodes: 10000
runs: 100
sweep:
  algo: [first-visit, offpolicy-ordinary, offpolicy-weighted]
