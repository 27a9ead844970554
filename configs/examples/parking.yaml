# A simulator of your own. The other keys under `env` are passed to make_env.
#   mcrun control configs/examples/parking.yaml
env:
  name: parking.py:make_env
  chance_free: 0.3
episodes: 50000
