"""The benchmarks: python benchmarks/run.py [PART ...]

They need a C compiler and an idle machine, and print Markdown tables.
"""

import argparse
import contextlib
import tempfile

PARTS = ("scale", "speed", "functions", "policies", "start-up", "corners", "control", "logs")
PARTS += ("intervals", "claims", "solving", "no-tables")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--size", type=float, default=1, help="below 1, only tries the code")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if not set(parts) <= set(PARTS):
        parser.error(f"choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        # Memory is measured first, while this process is still small.
        if "scale" in parts:
            import scale

            scale.main(arguments.size)
        if "speed" in parts:
            import speed

            speed.main(arguments.repeats, arguments.size)
        if "functions" in parts:
            import functions

            functions.main(arguments.repeats, arguments.size)
        if "policies" in parts:
            import policies

            policies.main(arguments.repeats, arguments.size)
        if "start-up" in parts:
            import speed

            speed.start_up(arguments.repeats, arguments.size)
        if "corners" in parts:
            import corners

            corners.main(arguments.repeats, arguments.size)
        if "control" in parts:
            import control

            control.main(arguments.size)
        if "logs" in parts:
            import logs

            logs.main(arguments.size)
        if "intervals" in parts:
            import intervals

            intervals.main(arguments.size)
        if "claims" in parts:
            import claims

            claims.main(arguments.size)
        if "solving" in parts:
            import solving

            solving.main(arguments.size)
        if "no-tables" in parts:
            import no_tables

            no_tables.main(arguments.size)
