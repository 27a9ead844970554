# Which offer suits which customer? The log is simulated: a voucher is best for new customers,
# no offer for regular ones, and a call for lapsed ones.
command: control
log: examples/offers.csv
bandit: true
columns: {state: segment, action: offer, reward: margin}
algo: fitted-model
