"""Facts and registers of the outbox machine, and the splitting of long text."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from botpost.policy import Policy
from botpost.provider import TextLimit


@dataclass
class Progress:
    """How far a send has come."""

    parts: int
    expires_at: float
    part: int = 1
    tries: int = 0
    """Attempts at this part since it was queued or a Human resent it."""
    doubted_at: float | None = None
    """When this part's first ambiguous attempt began, unless a Human has overruled it."""
    resent: int = 0
    """1 once a Human has resent after an ambiguous attempt."""


def past(progress: Progress) -> str:
    if progress.doubted_at is not None:
        return "doubtful"
    if progress.part > 1:
        return "partial"
    return "resent" if progress.resent else "clean"


def tries(progress: Progress, policy: Policy) -> str:
    return "left" if policy.send_tries is None or progress.tries < policy.send_tries else "spent"


def repeat(progress: Progress, policy: Policy, now: float, window_seconds: float) -> str:
    """Whether the provider would still know the key when the slowest request reached it."""
    began = now if progress.doubted_at is None else progress.doubted_at
    inside = began <= now and now + policy.attempt_seconds < began + window_seconds
    return "safe" if inside and tries(progress, policy) == "left" else "unsafe"


def part(progress: Progress, number: int) -> str:
    if number != progress.part:
        return "other"
    return "last" if number == progress.parts else "more"


def backoff_seconds(progress: Progress, policy: Policy, retry_after: float | None) -> float:
    doubled = policy.backoff_seconds * 2.0 ** min(max(progress.tries - 1, 0), 32)
    return max(min(doubled, policy.max_backoff_seconds), retry_after or 0)


def next_part(progress: Progress) -> None:
    progress.part += 1
    progress.tries = 0
    progress.doubted_at = None


def start_afresh(progress: Progress, policy: Policy, now: float) -> None:
    progress.resent |= progress.doubted_at is not None
    progress.doubted_at = None
    progress.tries = 0
    progress.expires_at = now + policy.send_expiry_seconds


def worst(changes: Iterable[str]) -> str:
    """The change, among a reply's sources, that the fence reports."""
    return max(changes, key=("same", "revised", "conflict", "retracted").index, default="same")


def split(text: str, limit: TextLimit | None) -> list[str]:
    """Cut text into parts that fit once escaped, at a line or a word where one is near."""
    if limit is None:
        return [text]
    encoding, width = {"characters": ("utf-32-le", 4), "utf-16": ("utf-16-le", 2)}.get(
        limit.unit, ("utf-8", 1)
    )

    @cache
    def cost(character: str) -> int:
        return len(limit.escapes.get(character, character).encode(encoding)) // width

    spent = [0, *accumulate(map(cost, text))]
    parts, start = [], 0
    while spent[-1] - spent[start] > limit.size:
        end = max(bisect_right(spent, spent[start] + limit.size) - 1, start + 1)
        breaks = (text.rfind(gap, (start + end) // 2, end) + 1 for gap in "\n ")
        end = next(filter(None, breaks), end)
        parts.append(text[start:end])
        start = end
    # Providers refuse a blank message.
    return [part for part in (*parts, text[start:]) if part.strip()]
