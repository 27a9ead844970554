# Section 8.10: in each state, every action is tried on the same luck.
#   mcrun control configs/control-rollout.yaml
command: control
env: blackjack
algo: rollout
episodes: 500000
