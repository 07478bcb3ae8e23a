"""The changes to a room that cut the bot off from it: an upgrade, encryption, and removal."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from botpost.events import Event
from botpost.providers.matrix import cutoffs
from botpost.providers.matrix.cursor import Cursor, Upgrade
from botpost.providers.matrix.decode import ENCRYPTED, RoomEvent, room_updates
from botpost.providers.matrix.stays import change, last_change, previous
from botpost.providers.wire import items, obj, word

_MAX_ID_LENGTH = 255


def events_in(update: Mapping[str, Any], *sections: str) -> list[RoomEvent]:
    return [obj(e) for section in sections for e in items(obj(update, section).get("events"))]


def room_changes(
    sync_response: Mapping[str, Any], self_id: str, cursor: Cursor, *, past: bool
) -> Iterator[Event]:
    """Report what a sync shows, and note its upgrades in `cursor`. A `past` one has no `since`."""
    joined = obj(sync_response, "rooms", "join")
    for room, update in room_updates(sync_response):
        events = events_in(update, "state", "timeline")
        if not past:
            yield from _membership(room, last_change(events, self_id), self_id, cursor)
        if room not in joined:
            continue
        if _state(events, "m.room.encryption") or any(e.get("type") == ENCRYPTED for e in events):
            yield cutoffs.begun(cutoffs.ENCRYPTED, room)
        if tombstone := _state(events, "m.room.tombstone"):
            yield _upgrade(room, tombstone, cursor, past=past)


def finished_upgrades(cursor: Cursor, joined: Container[str]) -> Iterator[Event]:
    """Take out of `cursor` each upgrade whose new room the bot is in."""
    for room, upgrade in list(cursor.upgrades.items()):
        if upgrade.room in joined:
            del cursor.upgrades[room]
            yield cutoffs.moved(room, upgrade.room)


def _state(events: list[RoomEvent], kind: str) -> RoomEvent:
    found = (e for e in reversed(events) if e.get("type") == kind and e.get("state_key") == "")
    return next(found, {})


def _membership(room: str, event: RoomEvent, self_id: str, cursor: Cursor) -> Iterator[Event]:
    now = change(event, self_id)
    if now == "join":
        yield cutoffs.ended(cutoffs.OUTSIDE, room)
    elif now and previous(event) == "join":  # anybody can invite or ban a user who never came
        if event.get("sender") != self_id:
            yield cutoffs.begun(cutoffs.OUTSIDE, room, "was removed from the room")
        yield cutoffs.ended(cutoffs.ENCRYPTED, room)
        if cursor.upgrades.pop(room, None):
            yield cutoffs.ended(cutoffs.UPGRADED, room)


def _upgrade(room: str, tombstone: RoomEvent, cursor: Cursor, *, past: bool) -> Event:
    new, sender = obj(tombstone, "content").get("replacement_room"), word(tombstone.get("sender"))
    if not (sender and _is_room_id(new)):  # an empty tombstone undoes one
        cursor.upgrades.pop(room, None)
        return cutoffs.ended(cutoffs.UPGRADED, room)
    at = tombstone.get("origin_server_ts")
    live_from = at if type(at) is int and not past else None
    cursor.upgrades[room] = Upgrade(room=str(new), sender=sender, at=live_from)
    return cutoffs.begun(cutoffs.UPGRADED, room, str(new))


def _is_room_id(value: object) -> bool:
    """A member wrote it, and an operator will read it. An alias could lead anywhere later."""
    text = word(value) or ""
    return (
        text[:1] == "!" and len(text) <= _MAX_ID_LENGTH and text.isprintable() and " " not in text
    )
