# Evaluate a fixed policy for a round, and then make it greedy.
command: control
env: blackjack
algo: policy-iteration
policy: stick-20  # the policy of the first round
rounds: 1000
episodes: 5000000
