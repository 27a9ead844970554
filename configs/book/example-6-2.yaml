# Example 6.2: TD(0) against constant-step Monte Carlo, on the random walk.
#   mcrun sweep configs/book/example-6-2.yaml --plot --linear
command: predict
env: random-walk
initial_value: 0.5
episodes: 100
runs: 100
rank_by: rmse
sweep:
  algo:
    - {name: td0, step_size: 0.05}
    - {name: td0, step_size: 0.1}
    - {name: td0, step_size: 0.15}
    - {name: every-visit, step_size: 0.01}
    - {name: every-visit, step_size: 0.02}
    - {name: every-visit, step_size: 0.03}
    - {name: every-visit, step_size: 0.04}
