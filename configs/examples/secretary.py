"""The secretary problem: hire the very best of some candidates, who come in a random order."""

from collections import namedtuple

import mcrun

Candidate = namedtuple("Candidate", "number best_so_far")


def secretary(candidates=100):
    def outcomes(candidate, action):
        number, best_so_far = candidate
        if action == "hire":
            best_of_all = best_so_far * number / candidates
            return [(best_of_all, None, 1), (1 - best_of_all, None, 0)]
        if number == candidates:
            return [(1, None, 0)]
        best = 1 / (number + 1)
        return [(best, Candidate(number + 1, True), 0), (1 - best, Candidate(number + 1, False), 0)]

    return mcrun.model(outcomes=outcomes, actions=["pass", "hire"], start=Candidate(1, True))
