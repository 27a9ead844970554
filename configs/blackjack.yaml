# First-visit prediction: what is a hand worth if you stick only on 20 or 21?
#   mcrun predict configs/blackjack.yaml
# Every key is also a flag, and flags win:
#   mcrun predict configs/blackjack.yaml --episodes 1e7 --policy stick-17
env: blackjack
algo: first-visit
policy: stick-20
episodes: 500000
seed: 0
