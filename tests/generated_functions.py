"""Random functions from the set that is compiled, with Python as the judge of each.

`python tests/generated_functions.py FIRST_SEED COUNT` is the long form of the test.
"""

import math
import random
import sys
import warnings
from collections import Counter, namedtuple

import numba
import numpy as np

from mcrun.compiling.users.compiler import Compilable, result_type
from mcrun.compiling.users.obstacles import collecting
from mcrun.errors import NotCompiled

NAMES = {
    "math": math,
    "np": np,
    "Pair": namedtuple("Pair", "left right", defaults=[7]),
    "JOBS": [10, 20, 35, 50, 70],
    "MIXED": [1, 2.5, True, -4],
    "GRID": [[1, 2], [3, -4]],
    "WALLS": {(0, 1), (2, 2), (-1, 3)},
    "COSTS": {"fix": -5, "swap": -20.5},
    "BY_NUMBER": {0: 3, 1: -2, 2: 8, -3: 1},
    "RATES": np.array([0.5, -1.25, 3.0]),
    "COUNTS": np.array([3, 1, -2]),
}
HELPERS = """
def clipped(value, low=0, *, high=9):
    if value < low:
        return low
    return min(value, high)

def weighed(first, second, third):
    return first + 2 * second - third

def pushed(items, item):
    assert len(items) < 1000  # a loop over the same list would never end
    items.append(item)
    return len(items)
"""

# In a form, {i} is a whole number, {f} a float, {n} either or both, and {b} a truth value.
# {l} is a list, {t} a tuple of three, {p} one of any length, {s} text and {a} an array.
FORMS = {
    "i": """i | j | k | 0 | 1 | 2 | -3 | 7 | {i} + {i} | {i} - {i} | {i} * {i} | {i} // {i}
        | {i} % {i} | {i} ** 2 | 3 ** {i} | -{i} | ~{i} | {i} & {i} | {i} ^ {i} | {i} << {i}
        | {i} >> {i} | abs({i}) | int({n}) | round({n}) | math.floor({n}) | math.ceil({n})
        | math.trunc({f}) | len({l}) | len({p}) | sum({l}) | max({l}) | min({p}) | {l}[{i}]
        | {t}[{i}] | {t}[1] | {p}[-1] | JOBS[{i}] | GRID[{i}][{i}] | BY_NUMBER[{i}]
        | BY_NUMBER.get({n}, {i}) | {l}.count({n}) | {t}.index({i}) | {b} + {b} | {b} * {i} | -{b}
        | {b} // {i}
        | {i} % {b} | {b} ** {b}
        | int({b}) | {i} if {b} else {i}
        | {i} or {i} | {i} and {i} | min({i}, {i}, {i}) | divmod({i}, {i})[1] | pow({i}, {i})
        | clipped({i}, high={i}) | pushed(items, {i}) | sum(v * {i} for v in {l} if v > {i})
        | Pair({i}).right | Pair({i}, {f})._replace(left={i}).left | math.prod({t})
        | max({l}, key=lambda v: v % 3) | len(range({i} % 50, {i} % 20, {i} % 7 - 3))
        | sum([v * w for v, w in zip({l}, {t})]) | sum([v + w for v, w in enumerate({p})])
        | {{0: {i}, 1: {i}}}[{i} % 2] | sum(BY_NUMBER.values()) | 2**52 + {i} | {t}[{b}]
        | weighed(*{t}) | weighed(*{l}) | weighed({i}, *{t}[1:]) | weighed(*{p}, {i})""",
    "f": """x | y | 0.5 | -2.25 | 3.0 | 1e15 | math.inf | {f} + {n} | {n} - {f} | {f} * {n}
        | {n} / {n} | {f} // {n} | {n} % {f} | {f} ** {i} | {n} ** {f} | {n} ** -2 | -{f}
        | abs({f}) | float({n}) | float({b} and {b}) | math.sqrt({n}) | math.log({n})
        | math.log({n}, {n})
        | math.exp({n}) | math.tanh({n}) | math.acos({n}) | math.hypot({n}, {n}) | round({f}, 2)
        | math.pow({n}, {n}) | math.sin({i} % 100) | math.log10({n}) | math.fabs({n})
        | {b} / {n}""",
    "n": """{i} | {i} | {f} | {f} | mixed | {i} if {b} else {f} | max({n}, {n}) | min({n}, {b})
        | {n} + {n} | {n} * {n} | {n} // {n} | {n} % {n} | MIXED[{i}] | COSTS[{s}]
        | COSTS.get({s}, 0) | ({i}, {f})[{i}] | sum([{n}, {n}]) | {n} or {n} | clipped({n})
        | round({n}, 1) | sorted([{n}, {n}, {n}])[1]""",
    "b": """flag | True | {n} < {n} | {n} == {n} | {i} != {b} | {i} <= {n} < {i} | not {n}
        | not {l} | not {p} | {b} and {b} | {b} or {b} | {b} & {b} | {b} ^ {b} | {n} in {l}
        | {n} not in {t} | {n} in {{0, 1, 2}} | ({i}, {i}) in WALLS | {s} in COSTS | {s} == {s}
        | {s} in ("fix", "rest") | {t} < {t} | {t} == ({n}, {i}, {i}) | ({n}, {i}) >= ({n},)
        | any(v > {i} for v in {l}) | all(pushed(items, v) < 5 for v in {t}) | any({p})
        | {p} == {t} | {p} != {p}
        | math.isinf({f}) | bool(JOBS[{i}:]) | {i} in range({i} % 9)
        | BY_NUMBER.get({i}) is None""",
    "l": """items | [{i}, {i}] | [{i}] * ({i} % 5) | {l} + {l} | {l}[{i}:] | {l}[{i}:{i}:{i}]
        | {l}[::-1] | JOBS[:{i}] | JOBS + {l} | list({p}) | list(range({i} % 6)) | sorted({l})
        | sorted({p}, key=abs, reverse={b}) | [v + {i} for v in {l}] | list(reversed({t}))
        | [v for v in reversed(range({i} % 5, {i} % 9, 2)) if v != {i}] | {l}.copy()
        | [v * w for v in {t} for w in (1, {i})] | [sum([w + v for w in {t}]) for v in {l}]""",
    "t": """triple | ({i}, {i}, {i}) | {t}[1:] + ({i},) | {t}[::-1] | (*{t}[:2], {i})
        | max({t}, {t})""",
    "p": """{t} | {t}[{i}:] | tuple({l}) | {t}[:{i}] + ({i},) + {t}[{i}:]
        | tuple(v for v in {l})""",
    "s": """name | "fix" | "swap" | "rest" | ("fix", "swap")[{i}] | {s} if {b} else {s}""",
}
STATEMENTS = """i = {i} | j += {i} | k *= {i} | x = {f} | y -= {n} | mixed = {n} | mixed += {n}
    | flag = {b} | items = {l} | items += {l} | items.append({i}) | items[{i}] = {i}
    | items.insert({i}, {i}) | i = items.pop() | j = items.pop({i}) | items.remove({i})
    | items.sort() | items.reverse() | items.extend({l}) | triple = {t} | i, j, k = {t}
    | i, j = j, {i} | i, j = {l} | triple = {p} | late = {i} | k = late | assert {b}, f"{{i}}"
    | other = items; other.append({i}) | {i}"""
# With NumPy, fewer forms of truth values and of mixed numbers are compiled.
WITH_NUMPY = {
    "i": """i | j | 0 | 1 | -2 | {i} + {i} | {i} * {i} | {i} // {i} | COUNTS[{i}] | {a}.argmax()
        | ({a} > {f}).sum() | len({a}) | (COUNTS * {i}).max() | int({b}) | np.argmin({a})
        | np.maximum(COUNTS - {i}, 0).sum() | {a}.shape[0] | len(np.flatnonzero({a} == {a}))
        | np.sign({i})""",
    "f": """x | y | 0.5 | {f} + {i} | {f} / {f} | {f} * {f} | {a}[{i}] | {a}.sum() | {a}.max()
        | np.min({a}) | {a}.mean() | np.sqrt({f}) | np.exp({i}) | np.abs({f}) | {f} ** 2
        | max({a}) | round({f}, 1) | {f} % {f} | np.minimum({f}, {f}) | np.clip({f}, {i}, {f})
        | np.sign({f}) | np.floor({f}) | np.ceil({f})""",
    "b": """flag | {f} < {f} | {i} == {i} | ({a} > {f}).any() | np.all({a} <= {a}) | not {f}
        | {b} and {b} | np.isnan({f}) | {f} in {a}""",
    "a": """array | RATES | {a} + {a} | {a} * {i} | {f} - {a} | {a} / {f} | -{a} | {a}[::-1]
        | np.array([{f}, {f}, {f}]) | np.zeros(3) | np.full(3, {f}) | np.exp({a}) | np.abs({a})
        | np.where({a} > {f}, {a}, {f}) | np.maximum({a}, {a}) | {a}.cumsum() | COUNTS / {i}
        | ({a} > {f}) * {f} | {a}[{i}:] | {a}[{a} > {f}] | np.arange(3) * {f} | {a} ** 2
        | np.clip({a}, {f}, {i}) | np.sign({a}) | np.floor({a})""",
}
NUMPY_STATEMENTS = """i = {i} | j += {i} | x = {f} | y -= {f} | flag = {b} | array = {a} + 0
    | array[{i}] = {f} | array[{i}] += {i} | array += {a} * 1 | array[1:] -= array[:-1].copy()
    | array[:] = {f} | array *= {f} | view = array[1:]; view[0] = {f}
    | array[1:] = {a} * 1"""
ARGUMENTS = [
    [0, 1, 2, 3, -1, -2, 5, 40, 2**31, 2**52],
    [0, 1, 1, 2, 2, -1, -3, 4, 64],
    [0.0, 0.5, 1.0, 2.0, -1.5, 0.125, 7.25, 1e300],
    [False, True],
    ["fix", "swap", "rest"],
]
CALLS = 150


def options(text):
    return [form.strip() for form in " ".join(text.split()).split(" | ")]


class Writer(dict):
    """Fills in the blanks of a form, each time anew."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.uses_numpy = seed % 4 == 3
        self.forms = WITH_NUMPY if self.uses_numpy else FORMS
        self.depth = 0

    def __missing__(self, kind):
        forms = options(self.forms[kind])
        if self.random.random() < self.depth / 3:
            forms = [form for form in forms if "{" not in form] or forms[:1]
        self.depth += 1
        expression = self.random.choice(forms).format_map(self)
        self.depth -= 1
        return expression if expression.isidentifier() else f"({expression})"

    def block(self, count, indent):
        lines = []
        for _ in range(count):
            draw = self.random.random() if indent < 3 else 1
            if draw < 0.12:
                lines += ["if {b}:".format_map(self), *self.block(1, indent + 1)]
                lines += ["else:", *self.block(1, indent + 1)]
            elif draw < 0.2:
                over = "range({i} % 4)" if self.uses_numpy or draw < 0.16 else "{p}"
                lines += [f"for j in {over}:".format_map(self), *self.block(2, indent + 1)]
                lines += ["    if {b}: break".format_map(self)]
            else:
                statements = options(NUMPY_STATEMENTS if self.uses_numpy else STATEMENTS)
                lines.append(self.random.choice(statements).format_map(self))
        return [f"    {line}" for line in lines]

    def function(self):
        first = "k = 2; y = 1.5; mixed = 1; items = [i, j, 3]; triple = (j, 0, 1)"
        last = "i, j, k, x, y, mixed, flag, triple, items"
        if self.uses_numpy:
            first = "y = 1.5; array = np.array([x, 1.0, -2.0])"
            last = "i, j, x, y, flag, array"
        body = [f"    {first}", "    if flag: late = 4", *self.block(4, 1), f"    return {last}"]
        return "\n".join(["def generated(i, j, x, flag, name):", *body])


def numbers(value):
    if isinstance(value, tuple | list | np.ndarray):
        return [len(value), *(number for item in value for number in numbers(item))]
    return [value]


def is_same(ours, pythons):
    if isinstance(pythons, int | np.integer | np.bool_):
        return ours == pythons
    return ours == pythons or np.isclose(ours, pythons, rtol=1e-9, atol=1e-12, equal_nan=True)


def outcome(function, arguments):
    try:
        with warnings.catch_warnings(action="ignore"):
            return numbers(function(*arguments))
    except Exception as error:
        return error


def try_one(seed, counts):
    """Returns a description of any difference."""
    writer = Writer(seed)
    source = writer.function()
    names = dict(NAMES)
    with warnings.catch_warnings(action="ignore"):
        exec(compile(HELPERS + source, "generated.py", "exec"), names)
    try:
        with warnings.catch_warnings(action="ignore"), collecting():
            compiled = Compilable(names["generated"], len(ARGUMENTS)).compiled()
            result_type(compiled, *(numba.typeof(values[0]) for values in ARGUMENTS))
            caller = numba.njit(lambda i, j, x, flag, name: compiled(i, j, x, flag, name))
            caller.compile(tuple(numba.typeof(values[0]) for values in ARGUMENTS))
    except NotCompiled as error:
        counts[f"not compiled: {str(error).split(';')[0].split(': ', 1)[-1]}"] += 1
        return ""
    counts["compiled"] += 1
    for _ in range(CALLS):
        arguments = list(map(writer.random.choice, ARGUMENTS))
        ours = outcome(caller, arguments)
        if isinstance(ours, Exception):
            counts["calls handed over"] += 1
            continue
        counts["calls answered"] += 1
        pythons = outcome(names["generated"], arguments)
        is_list = isinstance(pythons, list)
        if not (is_list and len(ours) == len(pythons) and all(map(is_same, ours, pythons))):
            return f"seed {seed}, {arguments}:\n{source}\ncompiled: {ours}\nPython: {pythons!r}"
    return ""


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    counts = Counter()
    for seed in range(first, first + count):
        if difference := try_one(seed, counts):
            counts["differences"] += 1
            print(difference, flush=True)
    for what, number in counts.most_common():
        print(number, what)
