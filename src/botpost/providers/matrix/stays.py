"""Which of a room's events the bot was there for. A stay runs from an invitation to leaving.

A server shows a member the room's past too, and a mention from then must wake nobody.
"""

from collections.abc import Iterable, Sequence

from botpost.providers.matrix.decode import RoomEvent
from botpost.providers.wire import obj, word

_GONE = ("leave", "ban")


def is_own_membership(event: RoomEvent, self_id: str) -> bool:
    return event.get("type") == "m.room.member" and event.get("state_key") == self_id


def previous(event: RoomEvent) -> object:
    return obj(event, "unsigned", "prev_content").get("membership")


def change(event: RoomEvent, self_id: str) -> str | None:
    """The bot's membership after an event that changes it. A new display name does not."""
    if not is_own_membership(event, self_id):
        return None
    now = word(obj(event, "content").get("membership"))
    return None if now == previous(event) else now


def last_change(events: Sequence[RoomEvent], self_id: str) -> RoomEvent:
    return next((event for event in reversed(events) if change(event, self_id)), {})


def newest_stay(
    newest_first: Iterable[RoomEvent], self_id: str, opened_at: int | None
) -> list[RoomEvent]:
    """The events since the invitation, oldest first: people invite a bot and write to it at once.

    In a room that replaces one of the bot's, those since `opened_at` count too.
    """
    stay, invited, before = [], False, False
    for event in newest_first:
        before = before or (invited and _is_outside(event))
        sent_at = event.get("origin_server_ts")
        if before and not (opened_at and type(sent_at) is int and sent_at >= opened_at):
            break
        stay.append(event)
        if change(event, self_id):
            invited = previous(event) == "invite"
            before = before or not invited
        if before and not opened_at:
            break
    return stay[::-1]


def during_stays(events: Sequence[RoomEvent], self_id: str) -> list[RoomEvent]:
    """Those of `events` that fell in any stay, with every edit of them, and all redactions."""
    inside, invited = change(last_change(events, self_id), self_id) in (None, "join"), False
    kept = set()
    for event in reversed(events):
        if now := change(event, self_id):
            invited = now == "join" and previous(event) == "invite"
            inside = invited or (now in _GONE and previous(event) in ("join", None))
        if now or (inside and not (invited and _is_outside(event))):
            kept.add(word(event.get("event_id")))

    def is_kept(event: RoomEvent) -> bool:
        relation = obj(event, "content", "m.relates_to")
        edited = relation.get("rel_type") == "m.replace" and word(relation.get("event_id"))
        is_redaction = event.get("type") == "m.room.redaction"
        return (
            is_redaction or word(event.get("event_id")) in kept or bool(edited and edited in kept)
        )

    return list(filter(is_kept, events))


def _is_outside(event: RoomEvent) -> bool:
    """Where history is for joined members only, the server hides the invitation itself."""
    return obj(event, "unsigned").get("membership") in _GONE
