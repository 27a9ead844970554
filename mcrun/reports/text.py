"""Users' text in a terminal, or as a terminal would show it."""

import re

from rich.text import Text


def printable(text: object, keep: str = "") -> str:
    """Returns users' text with its control codes spelled out, so that none steers the terminal.

    The codes in `keep` stay as they are.
    """
    codes = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(codes, lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], str(text))


def frame(text: str, caption: str) -> Text:
    """Returns a simulator's text for one step, above its caption.

    Its colours are kept, since a rendering may need them. No other control code is.
    """
    parts = re.split(r"(\x1b\[[\d;]*m)", text.strip("\n"))
    safe = "".join(part if index % 2 else printable(part, "\n") for index, part in enumerate(parts))
    return Text.from_ansi(safe) + Text(f"\n{printable(caption)}", "dim")
