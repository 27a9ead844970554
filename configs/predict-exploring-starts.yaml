# A deterministic policy never tries its other actions. Starting each episode with a random
# state and action gives them values too: see action_values.csv.
command: predict
env: blackjack
algo: exploring-starts
policy: stick-20
episodes: 1000000
