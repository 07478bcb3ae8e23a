"""Lark's events and REST items, as botpost's events. Pure, and needs no extra.

Lark describes one message in two shapes. Both pass through `_fields`, so that a delivered, a
fetched and a listed copy compare as equal.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from botpost.errors import InvalidInput
from botpost.events import CutOff, Edit, Event, Message, Retraction, Unreadable, readable
from botpost.provider import Order
from botpost.providers.lark import content, forwards
from botpost.providers.lark.markup import MISSHAPEN
from botpost.providers.parts import as_edit
from botpost.providers.wire import items, obj, word

ORDER: Order = "time"
VERSION = 2
"""Raised whenever the same payload starts to give other content."""

_Own = Mapping[str, str]
"""The bot's open id, by its app id: Lark calls it by either."""

_BOTS = ("app", "bot")
_MEMBERSHIP = {"im.chat.member.bot.added_v1": True, "im.chat.member.bot.deleted_v1": False}
_REMOVED = "The bot was removed from this group. Add it again, or clear this if that was meant."


def decode(envelope: Mapping[str, Any], self_id: str, *, app_id: str | None = None) -> list[Event]:
    """Decode one authenticated event.

    It makes no lookup, so a forward is only a marker, and a quoted message's files are left out.
    """
    event = obj(envelope, "event")
    own = {app_id: self_id} if app_id else {}
    match envelope:
        case {"header": {"event_type": "im.message.receive_v1"}}:
            return [_from_event(lambda: _received(event, own), event, own)]
        case {"header": {"event_type": "im.message.recalled_v1"}}:
            return [_guarded(lambda: _retraction(event, "recall_time"), event, own)]
        case {
            "header": {"event_type": "im.message.updated_v1"},
            "event": {"sender": {"sender_id": _}, "message": {"update_time": _}},
        }:
            return [_from_event(lambda: _updated(event, own), event, own)]
        case {"header": {"event_type": str(kind)}, "event": {"chat_id": str(chat)}} if (
            kind in _MEMBERSHIP
        ):
            fields = {"code": "removed-from-chat", "advice": _REMOVED, "over": _MEMBERSHIP[kind]}
            return [readable(CutOff, conversation=chat, **fields)]
    return []


def decode_item(
    item: Any,
    self_id: str,
    *,
    app_id: str,
    direct: bool = False,
    forwarded: Sequence[Mapping[str, Any]] = (),
) -> Event:
    """Decode one fetched or listed message. Such an item does not say whether it is `direct`.

    `forwarded` are the items that a fetch gives after a merged forward.
    """
    own, sender = {app_id: self_id}, obj(item, "sender")
    named = word(sender.get("id")) or ""
    author = own.get(named) or word(sender.get("open_bot_id")) or named

    def build() -> Event:
        if item.get("deleted") is True:
            return _retraction(item, "update_time")
        fields = _fields(item, item["msg_type"], obj(item, "body").get("content"), own)
        if item["msg_type"] == content.FORWARD:
            body = forwards.read(item["message_id"], forwarded, lambda m: _mentions(m, own)[0])
            fields |= body._asdict()
        return Message(
            **fields,
            sender=author,
            from_bot=sender.get("sender_type") in _BOTS,
            direct=direct,
            edited_at=_seconds(item["update_time"]) if item.get("updated") is True else None,
        )

    return _guarded(build, obj(item), own, author, direct)


def _received(event: Any, own: _Own) -> Message:
    body = event["message"]
    return Message(
        **_fields(body, body["message_type"], body.get("content"), own),
        sender=_author(event, own),
        from_bot=event["sender"].get("sender_type") in _BOTS,
        direct=body.get("chat_type") == "p2p",
    )


def _author(event: Any, own: _Own) -> str:
    author = word(obj(event, "sender", "sender_id").get("open_id")) or ""
    return own.get(author, author)


def _updated(event: Any, own: _Own) -> Edit:
    return as_edit(_received(event, own), _seconds(event["message"]["update_time"]))


def _retraction(body: Any, date: str) -> Retraction:
    at = body.get(date)
    known = isinstance(at, int | str) and len(str(at)) < 16 and str(at).isdecimal()
    # An unreadable date must not cost the recall.
    return Retraction(
        conversation=body["chat_id"], id=body["message_id"], at=_seconds(at) if known else None
    )


def _fields(body: Any, kind: str, raw: Any, own: _Own) -> dict[str, Any]:
    labels, mentions = _mentions(body, own)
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


def _mentions(body: Mapping[str, Any], own: _Own) -> tuple[dict[str, str], list[str]]:
    """What each placeholder reads as, and who is mentioned.

    People and bots read as ids, because a display name can differ between two copies of a message.
    """
    labels: dict[str, str] = {}
    mentioned: dict[str, None] = {}
    for entry in map(obj, items(body.get("mentions"))):
        user = word(entry.get("id")) or word(obj(entry, "id").get("open_id"))
        if user and user not in ("all", "@_all"):
            user = own.get(user, user)
            labels[str(entry.get("key"))] = f"@{user}"
            mentioned[user] = None
    return labels, list(mentioned)


def _seconds(milliseconds: Any) -> float | None:
    return int(milliseconds) / 1000 if milliseconds else None


def _from_event(build: Callable[[], Event], event: Any, own: _Own) -> Event:
    body = obj(event, "message")
    return _guarded(build, body, own, _author(event, own), body.get("chat_type") == "p2p")


def _guarded(
    build: Callable[[], Event],
    body: Mapping[str, Any],
    own: _Own,
    sender: str = "",
    direct: bool = False,
) -> Event:
    try:
        return build()
    except MISSHAPEN as error:
        # Other errors may quote the value, which can be somebody's text.
        reason = str(error) if isinstance(error, InvalidInput) else "malformed-message"
    named = readable(
        Unreadable,
        reason=reason,
        conversation=body.get("chat_id"),
        id=body.get("message_id"),
        sender=sender or None,
        direct=direct,
        mentions=_mentions(body, own)[1],
        reply_to=body.get("parent_id") or None,
    )
    return named.model_copy(update={"reason": reason})
