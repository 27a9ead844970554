# Figure 5.2: the policy and values that exploring starts finds, beginning with stick-20.
#   mcrun control configs/book/figure-5-2.yaml --plot
command: control
env: blackjack
algo: exploring-starts
policy: stick-20
book: true
episodes: 100000000
