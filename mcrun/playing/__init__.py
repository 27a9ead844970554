"""This package has the loops that play policies which don't learn: alone, or on common luck."""
