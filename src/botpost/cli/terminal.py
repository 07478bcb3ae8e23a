"""Printing that message text cannot hijack."""

import json
import sys
from typing import Any


def printable(text: str) -> str:
    """Spell out controls, escapes and direction marks, so that they only show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def brief(value: Any, width: int = 120) -> str:
    text = printable(json.dumps(value, ensure_ascii=False)[: width + 1])
    return text if len(text) <= width else f"{text[: width - 1]}…"


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr)
