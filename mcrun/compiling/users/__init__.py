"""Compiling a user's function, so that it gives what Python gives.

Only what is known to agree is compiled. A function takes these steps:

1. `flattening.py` makes one body of it and all that it calls, with its constants written in.
2. Numba works out the type of each variable.
3. `inspection.py` refuses any operation that `allowed.py` doesn't list for those types.
4. `checks.py` makes machine code that *hands over* to Python wherever values might differ.

`compiler.py` runs these steps. `worlds/` and `learning/` then let Python witness some real calls.
"""
