# Learn to drive the first track. Try it with --algo onpolicy and --algo offpolicy-weighted too,
# and with --plot for the trajectories.
command: control
env: {name: racetrack, track: bend, noise: 0.1}
algo: exploring-starts
episodes: 5000000
