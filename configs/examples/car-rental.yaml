# Two empty lots are worth 421.4.
#   mcrun solve configs/examples/car-rental.yaml --plot
env: car_rental.py:car_rental
gamma: 0.9
