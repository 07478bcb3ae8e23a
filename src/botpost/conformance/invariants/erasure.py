"""Looks for purged content, in the columns that are meant for it and in all others."""

import json
import re
from collections.abc import Iterator, Mapping

import sqlalchemy as sa

from botpost.conformance.snapshot import Snapshot
from botpost.store.statements import Row

_MARKER = re.compile(r"secret\d+")
"""A word that a scenario uses only as content, so that no id, state or hash can resemble it."""


def _purged_events(store: Snapshot) -> set[int]:
    """Every event of a purged message, and every part of a purged send."""
    chains = {(c.conversation, c.native_id): c.message for c in store.chains if c.state == "purged"}
    beside = {e.id for e in store.events.values() if (e.conversation, e.native_id) in chains}
    parts = {part.id for part in store.parts if store.events[part.intent].text is None}
    return beside | parts | set(filter(None, chains.values()))


def in_its_columns(before: Snapshot, after: Snapshot) -> Iterator[str]:
    earlier = _purged_events(before)
    for event in (after.events[id] for id in sorted(_purged_events(after))):
        # An unmatched echo is a message of its own, even under an id that was purged before.
        later_echo = event.kind == "echo" and (event.id in earlier or event.id not in before.events)
        kept = [name for name in ("text", "mentions", "files", "digest") if getattr(event, name)]
        if kept and not later_echo:
            yield f"event {event.id} was purged, and keeps its {', '.join(kept)}"
        send = after.sends.get(event.id)
        if send and event.text is None and (send.digest or json.loads(send.file or "{}")):
            yield f"send {send.id} was purged, and keeps its digest or its file"
    for chain in after.chains:
        if chain.state == "purged" and chain.heads:
            yield f"message {chain.message} was purged, and keeps the digests of its edits"


def _markers(store: Snapshot) -> set[str]:
    content = [(event.text, event.mentions, event.files) for event in store.events.values()]
    return set(_MARKER.findall(repr(content)))


def anywhere(
    before: Snapshot, after: Snapshot, tables: Mapping[sa.Table, list[Row]]
) -> Iterator[str]:
    """A marker that a purge took from its last event must be in no row of any table."""
    if erased := _markers(before) - _markers(after):
        for table, rows in tables.items():
            if erased & set(_MARKER.findall(repr(rows))):
                yield f"table {table.name} still holds content that was purged"
