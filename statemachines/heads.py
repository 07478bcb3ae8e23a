"""Facts and registers of the revision machine.

The register is the set of maximal edits, the *heads*. It is empty while the original stands.
Because merging is a join on a partial order, arrival order cannot change the result.
"""

from collections.abc import Iterable
from typing import NamedTuple

from botpost.provider import Order


class Head(NamedTuple):
    event: int
    marker: float | None
    tiebreak: str | None
    hash: str


Heads = tuple[Head, ...]


def marker(order: Order, version: int | None, edited_at: float | None) -> float | None:
    """An account has one basis of order, because mixing two can make a cycle."""
    return {"version": version, "time": edited_at, "none": None}[order]


def outranks(one: Head, other: Head) -> bool:
    if one.marker is None or other.marker is None:
        return False
    if one.marker != other.marker:
        return one.marker > other.marker
    return bool(one.tiebreak and other.tiebreak and one.tiebreak > other.tiebreak)


def rank(heads: Heads, edit: Head) -> str:
    if any(outranks(head, edit) for head in heads):
        return "older"
    return "newest" if all(outranks(edit, head) for head in heads) else "rival"


def fetched_rank(heads: Heads, copy: Head, *, unedited: bool, overtaken: bool) -> str:
    """A fetch shows the present, unless it shows the original or an edit landed meanwhile."""
    measured = rank(heads, copy)
    return "older" if unedited or (overtaken and measured == "rival") else measured


def survivors(heads: Heads, edit: Head) -> Heads:
    return tuple(head for head in heads if not outranks(edit, head))


def content(heads: Heads, original_hash: str, edit: Head) -> str:
    """Compare an edit with the heads that it leaves standing, or else with what it replaces."""
    others = [head.hash for head in survivors(heads, edit) or heads] or [original_hash]
    return "same" if set(others) == {edit.hash} else "different"


def agreement(heads: Heads) -> str:
    return "split" if len({head.hash for head in heads}) > 1 else "agreed"


def add_rival(heads: Heads, edit: Head) -> Heads:
    return (*survivors(heads, edit), edit)


def fold(edits: Iterable[tuple[Head, bool]]) -> Heads:
    """The heads after these edits. One that a fetch or a Human selected replaces all before."""
    heads: Heads = ()
    for edit, selected in edits:
        if selected:
            heads = (edit,)
        elif rank(heads, edit) != "older":
            heads = add_rival(heads, edit)
    return heads
