# Balance a pole for up to 200 steps. Its four numbers are divided into bins.
#   mcrun control configs/examples/cartpole.yaml
env: {name: gym:CartPole-v1, max_episode_steps: 200}
bins:  # low, high, count
  - [-2.4, 2.4, 1]  # the cart's place, ignored
  - [-3, 3, 1]  # its speed, ignored
  - [-0.21, 0.21, 6]  # the pole's angle
  - [-2, 2, 8]  # how fast it turns
algo: onpolicy
episodes: 2000
