"""Users' text in a terminal."""

import re


def printable(text: object, keep: str = "") -> str:
    """Users' text with its control codes spelled out, so that none can steer the terminal."""
    codes = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(codes, lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], str(text))
