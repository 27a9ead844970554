log: ../log.csv
episodes: 2
gamma: 1.0
policy: [../target.csv]
