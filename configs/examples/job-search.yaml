# Which wage offers should a job seeker accept? Searching pays a benefit of 15, and a job is
# lost one period in ten. The model has no ending, so it needs a discount.
#   mcrun solve configs/examples/job-search.yaml
#   mcrun control configs/examples/job-search.yaml
env: job-search.csv
gamma: 0.95
start: searching
episodes: 50000
