# The error of Sarsa(λ)'s action values on Easy21, against λ.
#   mcrun sweep configs/examples/easy21-lambda.yaml --plot
command: control
env: easy21.py:easy21
algo: sarsa_lambda.py:sarsa_lambda
epsilon: {visits: 100}
episodes: 1000
runs: 20
rank_by: q_rmse
sweep:
  algo.lam: [0, 0.2, 0.4, 0.6, 0.8, 1]
