# A slippery maze: one move in ten goes sideways. C is a cliff and P a pit.
#   mcrun control configs/examples/maze.yaml --plot
env:
  name: gridworld
  map: maze.txt
  slip: 0.1
episodes: 500000
