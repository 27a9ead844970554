# The values of stick-20 from the hands of a player who acts at random.
# Ordinary importance sampling is unbiased, but noisier than the weighted form.
command: predict
env: blackjack
algo: offpolicy-ordinary
policy: stick-20
behavior: uniform
episodes: 2000000
