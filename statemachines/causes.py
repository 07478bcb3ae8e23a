"""Facts and registers of the causation machine."""

from collections.abc import Iterable
from typing import NamedTuple


class Cause(NamedTuple):
    """Where a message stands in a causation chain."""

    root: int | None = None
    """None for a message that is its own root."""
    hop: int = 0
    parent: int | None = None
    link: str = "root"


ROOT = Cause()


def position(message: int, cause: Cause) -> Cause:
    """The cause of whatever `message` leads to, before its hop is counted."""
    return Cause(cause.root or message, cause.hop, message, cause.link)


def deepest(positions: Iterable[Cause]) -> Cause:
    return max(positions, key=lambda cause: (cause.hop, cause.parent or 0), default=ROOT)


def hop(cause: Cause, limit: int) -> str:
    return "within" if cause.hop <= limit else "over"
