# Random moves score about 1,000. The same moves, used to look ahead, score over 25,000.
#   mcrun compare configs/examples/2048.yaml
env: game_2048.py:game
policy: [uniform, {base: uniform, rollouts: 400}]
episodes: 12
