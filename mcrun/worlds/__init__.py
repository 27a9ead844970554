"""This package has the worlds that episodes are played in. `world.py` says what they all offer."""
