"""Reading JSON that somebody else shaped. Needs no extra, so decoders can use it."""

import json
from collections.abc import Mapping
from typing import Any


def load_object(raw: bytes | str) -> dict[str, Any] | None:
    """Parse a JSON object. None for anything else: bad syntax, a list, too deep a nesting."""
    try:
        value = json.loads(raw)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def obj(value: object, *path: str) -> Mapping[str, Any]:
    """The object at `path` under `value`, or an empty one where there is anything else."""
    for key in path:
        value = value.get(key) if isinstance(value, dict | Mapping) else None
    return value if isinstance(value, dict | Mapping) else {}


def items(value: object) -> list[Any]:
    """`value` if it is a list, or else an empty one."""
    return value if isinstance(value, list) else []


def word(value: object) -> str | None:
    """`value` if it is a non-empty string, which is also safe to look up in a set."""
    return value if isinstance(value, str) and value else None
