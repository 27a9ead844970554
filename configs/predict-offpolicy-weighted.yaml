# The values of the optimal policy, from a player who follows it four times in five.
command: predict
env: blackjack
algo: offpolicy-weighted
policy: optimal
behavior: {base: optimal, epsilon: 0.4}
episodes: 2000000
