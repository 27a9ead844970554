# Figure 5.1: the values of sticking only on 20 or 21, after 10,000 and 500,000 episodes.
#   mcrun sweep configs/book/figure-5-1.yaml --plot
command: predict
env: blackjack
algo: first-visit
policy: stick-20
sweep:
  episodes: [10000, 500000]
