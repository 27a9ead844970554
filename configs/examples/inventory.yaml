# How much should a shop order? An order costs 4, a unit left over 1, and a lost sale 10.
# The file has a `cost` column in place of `reward`; its `demand` column is only a note.
#   mcrun control configs/examples/inventory.yaml
env: inventory.csv
gamma: 0.9
start: stock-0
episodes: 200000
