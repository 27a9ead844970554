import mcrun


def step(stock, order, rng):
    stock = min(stock + order, 3)
    sold = min(rng.integers(3), stock)
    return stock - sold, 2.0 * sold - order, rng.random() < 0.3


def refill(stock, level=1):
    return int(stock < level)


shop = mcrun.simulator(step, 0, [0, 1])
