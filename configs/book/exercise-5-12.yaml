# Exercise 5.12: learn the racetrack with noise, then drive it without.
#   mcrun control configs/book/exercise-5-12.yaml --plot
command: control
env: {name: racetrack, track: bend, noise: 0.1}
algo: exploring-starts
episodes: 5000000
