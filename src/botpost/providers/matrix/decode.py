"""Matrix sync responses and room events, as botpost events. Never raises on any JSON value.

A homeserver passes on whatever content a room's members send, so no field's type is trusted.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from botpost.events import Edit, Event, File, Message, Retraction, Unreadable, readable
from botpost.provider import Order
from botpost.providers.matrix.content import MESSAGE_TYPES, read
from botpost.providers.parts import keeping_files
from botpost.providers.wire import items, obj, word

ORDER: Order = "time"
DECODER = 2
"""Raised whenever the same event comes to be read as other content."""
ENCRYPTED = "m.room.encrypted"
SEND_KEY = "botpost.key"
"""A content field on all that botpost sends. Unlike a transaction id, every device sees it."""

RoomEvent = Mapping[str, Any]

_NOTICES = ("m.notice", "m.server_notice")


def decode(
    sync_response: Mapping[str, Any], self_id: str, *, direct: Container[str] | None = None
) -> list[Event]:
    """The events in a sync response, each room's oldest first.

    `direct` holds the rooms that are DMs: by default, those in the response's own `m.direct`.
    """
    if direct is None:
        data = map(obj, items(obj(sync_response, "account_data").get("events")))
        lists = [obj(event, "content") for event in data if event.get("type") == "m.direct"]
        direct = direct_rooms(lists[-1]) if lists else ()
    return [
        decoded
        for room, update in room_updates(sync_response)
        for decoder in [Decoder(self_id, room, room in direct)]
        for event in items(obj(update, "timeline").get("events"))
        for decoded in decoder.event(obj(event))
    ]


def room_updates(sync_response: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Joined rooms, then those just left, whose last events may still recall a message."""
    for section in ("join", "leave"):
        for room, update in obj(sync_response, "rooms", section).items():
            yield room, obj(update)


def direct_rooms(m_direct: Mapping[str, Any]) -> set[str]:
    return {room for rooms in m_direct.values() for room in items(rooms) if word(room)}


def files_of(event: RoomEvent, holder: str | None = None) -> tuple[File, ...]:
    """An event's files, under the edit that the server bundled with it, if any.

    A file's id is `server/media-id`. `holder` marks it as a parent's.
    """
    content = obj(_bundled_edit(event), "content", "m.new_content") or obj(event, "content")
    return read(event.get("type"), content, holder).files


def parent_of(event: RoomEvent) -> str | None:
    """The event that this one answers, or else the root of its thread."""
    reply_to, thread = _relations(obj(event, "content"))
    return reply_to or thread


@dataclass(frozen=True, slots=True)
class Decoder:
    self_id: str
    room: str
    direct: bool = False
    look_up: Callable[[str], RoomEvent] | None = None
    """Reads another event of the room, such as a parent. Returns {} if there is none."""

    def event(self, event: RoomEvent) -> list[Event]:
        kind, content = event.get("type"), obj(event, "content")
        redaction = obj(event, "unsigned", "redacted_because")
        if "state_key" in event:
            return []
        if kind == "m.room.redaction":
            # The outer field first: before room version 11, the server checks only that one.
            target = event.get("redacts") or content.get("redacts")
            is_news = (target or not redaction) and self._may_be_message(target)
            return [self._retraction(target, event)] if is_news else []
        relation = obj(content, "m.relates_to").get("rel_type")
        if kind == ENCRYPTED and not redaction and relation != "m.annotation":
            return [self._unreadable("encrypted rooms are unsupported", event)]
        if kind not in MESSAGE_TYPES or content.get("msgtype") == "m.key.verification.request":
            return []
        if redaction:
            return [self._retraction(event.get("event_id"), redaction)]
        return [(self._edit if relation == "m.replace" else self._message)(event, content)]

    def with_edit(self, event: RoomEvent) -> list[Event]:
        """An event read on its own, then the newest edit that the server bundled with it."""
        events = self.event(event)
        if events and isinstance(events[0], Message):
            events += self.event(_bundled_edit(event))
        return events

    def fetched(self, event: RoomEvent) -> list[Event]:
        events, parent = self.with_edit(event), parent_of(event)
        match events:
            case [Message() as reply] if self.look_up and parent and self._asks(reply):
                found = self.look_up(parent)
                if not obj(found, "content") or _bundled_edit(found):  # redacted, unread or edited
                    return [reply, keeping_files(reply)]
        return events

    def _asks(self, message: Message) -> bool:
        return message.direct or self.self_id in message.mentions

    def _message(self, event: RoomEvent, content: Mapping[str, Any]) -> Event:
        reply_to, thread = _relations(content)
        sender, said = event.get("sender"), read(event.get("type"), content)
        key = word(content.get(SEND_KEY)) or word(obj(event, "unsigned").get("transaction_id"))
        notice = self._is_foreign_notice(event, content)
        return readable(
            Message,
            conversation=self.room,
            id=event.get("event_id"),
            sender=sender,
            text=said.text,
            direct=self.direct and not notice,
            mentions=() if notice else said.mentions,
            reply_to=None if notice else reply_to,
            thread=thread,
            at=_seconds(event),
            from_bot=content.get("msgtype") in _NOTICES or SEND_KEY in content,
            files=said.files or self._parent_files(event, said.mentions),
            key=key if sender == self.self_id else None,
        )

    def _edit(self, event: RoomEvent, content: Mapping[str, Any]) -> Event:
        new, target = obj(content, "m.new_content"), content["m.relates_to"].get("event_id")
        if not new:
            return self._unreadable("an edit has no m.new_content", event)
        said = read(event.get("type"), new)
        mentions, files = () if self._is_foreign_notice(event, new) else said.mentions, said.files
        if self.look_up and not files and word(target) and event.get("sender") != self.self_id:
            original = self.look_up(target)  # only the original says what it replied to
            before = read(original.get("type"), obj(original, "content"))
            files = self._parent_files(original, mentions + before.mentions)
        return readable(
            Edit,
            conversation=self.room,
            id=target,
            sender=event.get("sender"),
            text=said.text,
            mentions=mentions,
            files=files,
            at=_seconds(event),
            tiebreak=event.get("event_id"),
            revision_id=event.get("event_id"),
        )

    def _is_foreign_notice(self, event: RoomEvent, content: Mapping[str, Any]) -> bool:
        """Matrix forbids answering a notice automatically, so one addresses nobody."""
        return content.get("msgtype") in _NOTICES and event.get("sender") != self.self_id

    def _may_be_message(self, target: object) -> bool:
        """Taking back a reaction or a vote is a redaction too."""
        found = self.look_up(target) if self.look_up and isinstance(target, str) else {}
        return found.get("type") in (None, ENCRYPTED, *MESSAGE_TYPES)

    def _parent_files(self, event: RoomEvent, mentions: tuple[str, ...]) -> tuple[File, ...]:
        if not self.look_up or event.get("sender") == self.self_id:
            return ()
        parent = parent_of(event) if self.direct or self.self_id in mentions else None
        if not parent or self._is_foreign_notice(event, obj(event, "content")):
            return ()
        return files_of(self.look_up(parent), parent)

    def _retraction(self, target: object, redaction: RoomEvent) -> Event:
        sender, at = word(redaction.get("sender")), _seconds(redaction)
        return readable(Retraction, conversation=self.room, id=target, sender=sender, at=at)

    def _unreadable(self, reason: str, event: RoomEvent) -> Event:
        content = obj(event, "content")
        notice = self._is_foreign_notice(event, content)
        return readable(
            Unreadable,
            reason=reason,
            conversation=self.room,
            id=event.get("event_id"),
            sender=event.get("sender"),
            direct=self.direct and not notice,
            mentions=() if notice else read(event.get("type"), content).mentions,
            reply_to=None if notice else _relations(content)[0],
        )


def _bundled_edit(event: RoomEvent) -> RoomEvent:
    edit = obj(event, "unsigned", "m.relations", "m.replace")
    whole = "content" in edit  # servers before Matrix 1.7 bundle only a summary
    return edit if whole and edit.get("sender") == event.get("sender") else {}


def _seconds(event: RoomEvent) -> float | None:
    ms = event.get("origin_server_ts")
    return ms / 1000 if type(ms) is int and abs(ms) < 2**53 else None


def _relations(content: Mapping[str, Any]) -> tuple[str | None, str | None]:
    relation = obj(content, "m.relates_to")
    if not relation:
        return None, None
    thread = word(relation.get("event_id")) if relation.get("rel_type") == "m.thread" else None
    if thread and relation.get("is_falling_back") is True:  # there only for older clients
        return None, thread
    return word(obj(relation, "m.in_reply_to").get("event_id")), thread
