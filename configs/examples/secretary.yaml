# Pass 37 of 100, then hire the next who is best so far: that wins with chance 0.37104.
#   mcrun solve configs/examples/secretary.yaml --plot
env: secretary.py:secretary
