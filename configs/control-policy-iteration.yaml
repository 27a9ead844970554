# Evaluate a fixed policy for a round, make it greedy, and begin again with fresh averages.
command: control
env: blackjack
algo: policy-iteration
policy: stick-20  # the policy of the first round
rounds: 20
episodes: 5000000
