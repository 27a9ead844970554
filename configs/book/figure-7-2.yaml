# Figure 7.2: n-step TD on the 19-state walk, by its mean error over the first ten episodes.
#   mcrun sweep configs/book/figure-7-2.yaml --plot
command: predict
env: n_step_td.py:walk
algo: n_step_td.py:n_step_td
episodes: 10
runs: 100
rank_by: mean_rmse
sweep:
  algo.n: [1, 2, 4, 8, 16]
  algo.alpha: [0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1]
