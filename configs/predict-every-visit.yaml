# Every-visit prediction on the 4x4 grid, where a random walker returns to the same cells often.
# The exact values of the top row are 0, -14, -20, -22.
command: predict
env: gridworld
algo: every-visit
policy: uniform
episodes: 100000
