# The shortest way to the goal takes 15 steps.
#   mcrun solve configs/examples/windy.yaml --plot
env: windy.py:windy
