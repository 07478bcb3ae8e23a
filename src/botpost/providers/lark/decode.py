"""Lark's events and REST items, as botpost's events. Pure, and needs no extra.

Lark describes one message in two shapes. Both pass through `_fields`, so that a delivered, a
fetched and a listed copy compare as equal.
"""

from collections.abc import Callable, Mapping
from typing import Any

from botpost.errors import InvalidInput
from botpost.events import Edit, Event, Message, Retraction, Unreadable, readable
from botpost.provider import Order
from botpost.providers.lark import content
from botpost.providers.wire import obj

ORDER: Order = "time"


_BOTS = ("app", "bot")
# What indexing and parsing raise when a JSON value has another shape than the documented one.
_MISSHAPEN = (
    AttributeError,
    LookupError,
    OverflowError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
)


def decode(envelope: Mapping[str, Any], self_id: str, *, app_id: str | None = None) -> list[Event]:
    """Decode one authenticated event. It makes no lookup, so a parent's file is not included."""
    match envelope:
        case {"header": {"event_type": "im.message.receive_v1"}}:
            event = envelope.get("event")
            return [_guarded(lambda: _received(event, self_id, app_id), obj(event, "message"))]
        case {"header": {"event_type": "im.message.recalled_v1"}}:
            event = envelope.get("event")
            return [_guarded(lambda: _retraction(event, "recall_time"), event)]
        case {
            "header": {"event_type": "im.message.updated_v1"},
            "event": {"sender": {"sender_id": _}, "message": {"update_time": _} as body} as event,
        }:
            return [_guarded(lambda: _updated(event, self_id, app_id), body)]
    return []


def decode_item(item: Any, self_id: str, *, app_id: str, direct: bool = False) -> Event:
    """Decode one fetched or listed message. Such an item does not say whether it is `direct`."""

    def build() -> Event:
        if item.get("deleted") is True:
            return _retraction(item, "update_time")
        sender = item["sender"]
        return Message(
            **_fields(item, item["msg_type"], item["body"]["content"], self_id, app_id),
            sender=self_id if sender["id"] == app_id else sender.get("open_bot_id") or sender["id"],
            from_bot=sender.get("sender_type") in _BOTS,
            direct=direct,
            edited_at=_seconds(item["update_time"]) if item.get("updated") is True else None,
        )

    return _guarded(build, item)


def as_edit(message: Message, at: float | None) -> Edit:
    return Edit(
        conversation=message.conversation,
        id=message.id,
        sender=message.sender,
        text=message.text,
        mentions=message.mentions,
        files=message.files,
        at=at,
    )


def _received(event: Any, self_id: str, app_id: str | None) -> Message:
    body, sender = event["message"], event["sender"]
    author = sender["sender_id"]["open_id"]
    return Message(
        **_fields(body, body["message_type"], body["content"], self_id, app_id),
        sender=self_id if app_id and author == app_id else author,
        from_bot=sender.get("sender_type") in _BOTS,
        direct=body.get("chat_type") == "p2p",
    )


def _updated(event: Any, self_id: str, app_id: str | None) -> Edit:
    return as_edit(_received(event, self_id, app_id), _seconds(event["message"]["update_time"]))


def _retraction(body: Any, date: str) -> Retraction:
    at = body.get(date)
    known = isinstance(at, int | str) and len(str(at)) < 16 and str(at).isdecimal()
    # An unreadable date must not cost the recall.
    return Retraction(
        conversation=body["chat_id"], id=body["message_id"], at=_seconds(at) if known else None
    )


def _fields(body: Any, kind: str, raw: str, self_id: str, app_id: str | None) -> dict[str, Any]:
    labels, mentions = _mentions(body.get("mentions") or (), self_id, app_id)
    if not isinstance(kind, str):
        raise TypeError
    text, files = content.read(body["message_id"], kind, raw, labels)
    return {
        "conversation": body["chat_id"],
        "id": body["message_id"],
        "text": text,
        "mentions": mentions,
        "files": files,
        "reply_to": body.get("parent_id") or None,
        "thread": body.get("thread_id") or None,
        "at": _seconds(body.get("create_time")),
    }


def _mentions(entries: Any, self_id: str, app_id: str | None) -> tuple[dict[str, str], list[str]]:
    """What each placeholder reads as, and who is mentioned.

    People read as ids, because a display name can differ between two copies of a message.
    Another bot has an open id in events and an app id when fetched: only its name is common.
    """
    labels: dict[str, str] = {}
    mentioned: dict[str, None] = {}
    for entry in entries:
        user = entry.get("id")
        if isinstance(user, Mapping):
            user = user.get("open_id")
        if not user or user in ("all", "@_all"):
            continue
        if user in (self_id, app_id):
            user = self_id
        elif entry.get("mentioned_type") == "bot" or entry.get("id_type") == "app_id":
            labels[entry["key"]] = f"@{entry.get('name') or 'bot'}"
            continue
        labels[entry["key"]] = f"@{user}"
        mentioned[user] = None
    return labels, list(mentioned)


def _seconds(milliseconds: Any) -> float | None:
    return int(milliseconds) / 1000 if milliseconds else None


def _guarded(build: Callable[[], Event], body: Any) -> Event:
    try:
        return build()
    except _MISSHAPEN as error:
        # Other errors may quote the value, which can be somebody's text.
        reason = str(error) if isinstance(error, InvalidInput) else "malformed-message"
    ids = obj(body)
    named = readable(
        Unreadable, reason=reason, conversation=ids.get("chat_id"), id=ids.get("message_id")
    )
    return named.model_copy(update={"reason": reason})
