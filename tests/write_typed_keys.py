"""Writes mcrun/config/typed_keys.py from the rows of the keys and the options. Run it by hand."""

from pathlib import Path

from mcrun.config import commands, keys
from mcrun.config.options import OPTIONS

FILE = Path(keys.__file__).with_name("typed_keys.py")
HEAD = '''"""Each command's arguments in Python, for editors and type checkers, which run no code.

Don't edit this file. tests/write_typed_keys.py writes it from `keys.py` and `options.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict
'''


def arguments_of(command):
    types = {name: keys.KEYS[name].typed for name in keys.keys_for(command)}
    if command == "evaluate":
        del types["log"]  # it is the first argument
    for name, option in OPTIONS.items():
        if option.typed and command in option.commands:
            types[name] = option.typed
    return types


def source():
    lines = [HEAD.rstrip()]
    for command in commands.ALL:
        lines += ["", "", f"class {command.title()}Keys(TypedDict, total=False):"]
        lines += [f"    {name}: {typed}" for name, typed in arguments_of(command).items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    FILE.write_text(source(), "utf-8")
