# One state that pays 1 a step and stops half the time, so its value is 2. Every-visit is biased,
# and has the lower mean squared error after one episode (0.75 against 2) but the higher after
# ten (0.228 against 0.2).
#   mcrun sweep configs/book/first-vs-every-visit.yaml --plot
command: predict
env:
  transitions:  # state, action, next_state, probability, reward
    - [loop, step, loop, 0.5, 1]
    - [loop, step, null, 0.5, 1]
episodes: 10
runs: 5000
sweep:
  algo: [first-visit, every-visit]
