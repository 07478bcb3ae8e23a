"""Facts and registers of attention: when a bot wakes, and how much context it is shown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from botpost.policy import Trigger, Wake, WakePolicy

ADDRESSING = frozenset(("human-dm", "bot-dm", "mention", "reply", "report"))
"""The reasons for an Admission that mean that somebody waits for an answer."""

_QUIET_WINDOWS = 10
"""A burst that never pauses still gets its turn after this many quiet windows."""


class Wakeup(NamedTuple):
    """When the waiting attention of one bot, conversation and thread falls due."""

    message: int
    due_at: float
    """0 means at once, so that a clock that jumps back delays nothing."""
    digested: int = 0
    burst_at: float | None = None


def strongest(modes: Iterable[Wake]) -> Wake:
    return min(modes, key=("now", "digest", "never").index)


def matches(trigger: Trigger, place: tuple[str | None, str], sender: str, text: str) -> bool:
    """`place` is an account and its conversation, or None and a Channel."""
    account, name = place
    return (
        trigger.account in (None, account)
        and (trigger.conversation is None or (account is not None and trigger.conversation == name))
        and (trigger.channel is None or (account is None and trigger.channel == name))
        and trigger.sender in (None, sender)
        and (trigger.contains is None or trigger.contains.casefold() in text.casefold())
    )


def schedule(
    before: Wakeup | None, message: int, mode: str, policy: WakePolicy, now: float
) -> Wakeup:
    oldest, due_at, digested, burst_at = before or Wakeup(message, now + policy.digest_seconds)
    if mode == "digest":
        digested += 1
        due_at = 0 if digested >= policy.digest_events else due_at
    elif not policy.quiet_seconds or not due_at:
        due_at = 0
    else:
        burst_at = now if burst_at is None else burst_at
        due_at = min(now + policy.quiet_seconds, burst_at + policy.quiet_seconds * _QUIET_WINDOWS)
    return Wakeup(min(oldest, message), due_at, digested, burst_at)


def sharing(messages: Iterable[tuple[str, bool]]) -> list[bool]:
    """Which of a provider's waiting messages share the oldest one's turn.

    Each is given as its sender, and whether it addresses the bot. One that does shares a turn
    only with the same sender's, because a reply takes one route.
    """
    senders, asked, taken = set[str](), False, []
    for sender, addresses in messages:
        taken.append(senders <= {sender} or not (asked or addresses))
        if taken[-1]:
            senders.add(sender)
            asked |= addresses
    return taken


def retry_seconds(first_wait: float, tries: int) -> float:
    return first_wait * (10 if tries > 1 else 1)


def spend(newest_first: Iterable[str], characters: int) -> Iterator[str]:
    """What is shown of each text. The one that overflows keeps its beginning, and is the last."""
    for text in newest_first:
        if characters <= 0:
            return
        yield text[:characters]
        characters -= len(text)
