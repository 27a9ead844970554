# From a capital of 50, the chance of reaching 100 is 0.4.
#   mcrun solve configs/examples/gambler.yaml --plot
env: gambler.py:gambler
