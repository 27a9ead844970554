# The best first player wins 191 games of 192, and loses none.
#   mcrun control configs/examples/tic-tac-toe.yaml
env: tic_tac_toe.py:game
