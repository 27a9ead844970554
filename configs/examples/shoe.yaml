# Card counting: the policy may depend on the running count.
#   mcrun control configs/examples/shoe.yaml
env: {name: shoe.py:casino, decks: 1}
episodes: 3000000
