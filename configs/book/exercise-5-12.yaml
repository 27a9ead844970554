# Exercise 5.12: learn the racetrack with noise, then drive it without.
#   mcrun control configs/book/exercise-5-12.yaml --plot
command: control
env: {name: racetrack, track: bend, noise: 0.1}
algo: exploring-starts
recency: 0
initial_value: 0
episodes: 20000000
