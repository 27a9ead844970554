"""This package has what episodes are made of: steps, random numbers, a policy and a stop rule."""
