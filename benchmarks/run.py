"""The benchmarks: python benchmarks/run.py [PART ...]

They need a C compiler and an idle machine, and print Markdown tables.
"""

import argparse
import contextlib
import pkgutil
import tempfile

# Each part has its function, and the options that the function takes. The parts run in this order,
# and each is imported only then, so that `scale` measures memory while this process is still small.
PARTS = {
    "scale": ("scale:main", ["size"]),
    "speed": ("speed:main", ["repeats", "size"]),
    "functions": ("functions:main", ["repeats", "size"]),
    "policies": ("policies:main", ["repeats", "size"]),
    "start-up": ("speed:start_up", ["repeats", "size"]),
    "corners": ("corners:main", ["repeats", "size"]),
    "control": ("control:main", ["size"]),
    "logs": ("logs:main", ["size"]),
    "intervals": ("intervals:main", ["size"]),
    "claims": ("claims:main", ["size"]),
    "solving": ("solving:main", ["size"]),
    "no-tables": ("no_tables:main", ["size"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--size", type=float, default=1, help="below 1, only tries the code")
    arguments = parser.parse_args()
    wanted = arguments.parts or PARTS
    if not set(wanted) <= set(PARTS):
        parser.error(f"choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for part, (function, options) in PARTS.items():
            if part in wanted:
                measure = pkgutil.resolve_name(function)
                measure(*(getattr(arguments, option) for option in options))
