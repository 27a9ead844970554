# Figure 5.4: ten runs of ordinary importance sampling whose variance is infinite.
#   mcrun predict configs/book/figure-5-4.yaml --plot
command: predict
env: infinite-variance
algo: offpolicy-ordinary
policy: left
behavior: uniform
episodes: 100000000
runs: 10
checkpoints: 300
