# A simulator of plain functions. The other keys under `env` are the arguments of shop().
#   mcrun control configs/examples/lost-sales.yaml
env: {name: lost_sales.py:shop, mean: 5}
gamma: 0.99
