# When to stick, by the dealer's card and the player's sum.
#   mcrun solve configs/examples/easy21.yaml --plot
env: easy21.py:easy21
