"""iLink's poll responses, as botpost's events. Pure, and needs no extra."""

from collections.abc import Iterator, Mapping
from typing import Any

from botpost.events import Event, Message, Unreadable, readable
from botpost.provider import Order
from botpost.providers import wire
from botpost.providers.parts import unreadable

ORDER: Order = "none"
DECODER = 2
"""Raised whenever the same message comes to be read as other content."""

_FROM_BOT = 2
_GENERATING = 1
_TEXT, _VOICE = 1, 3
_KINDS = {_TEXT: "text", 2: "image", _VOICE: "voice", 4: "file", 5: "video"}


def decode(
    poll_response: Mapping[str, Any], self_id: str, *, owner: str | None = None
) -> list[Event]:
    """Decode one poll. Given `owner`, anybody else's message leaves a reason and no content."""
    return [event for event, _ in with_tokens(poll_response, self_id, owner)]


def with_tokens(
    poll_response: Any, self_id: str, owner: str | None
) -> Iterator[tuple[Event, str | None]]:
    """Each event beside its private continuation token, which no event carries."""
    match poll_response:
        case {"msgs": list(messages)}:
            for body in messages:
                if not isinstance(body, Mapping):
                    yield Unreadable(reason="malformed-message"), None
                elif _is_finished_user_message(body):
                    yield _event(body, self_id, owner), _token(body.get("context_token"))
        case {"msgs": messages} if messages is not None:
            yield Unreadable(reason="malformed-poll"), None


def _is_finished_user_message(body: Mapping[str, Any]) -> bool:
    return bool(body.get("message_type") != _FROM_BOT and body.get("message_state") != _GENERATING)


def _event(body: Mapping[str, Any], self_id: str, owner: str | None) -> Event:
    items = [wire.obj(item) for item in wire.items(body.get("item_list"))]
    sender = body.get("from_user_id")
    ids = {"conversation": sender, "id": body.get("message_id") or _first(items, "msg_id")}
    if body.get("to_user_id") != self_id:
        return _unreadable("account-changed", **ids)
    if body.get("group_id"):
        return _unreadable("not-direct", **ids)
    if sender == self_id or (owner is not None and sender != owner):
        return _unreadable("not-owner", **ids)
    addressed = ids | {"sender": sender, "direct": True}
    if all(_words(item) is None for item in items):
        is_broken = not items or any(item.get("type") == _TEXT for item in items)
        return _unreadable("malformed-message" if is_broken else "not-text", **addressed)
    # The quote comes last, so that a command still begins the text.
    reference = _first(items, "ref_msg")
    return readable(
        Message,
        **addressed,
        text="\n".join(filter(None, [*map(_text, items), _quote(reference)])),
        reply_to=_quoted(reference),
        at=_seconds(body.get("create_time_ms")),
    )


def _unreadable(reason: str, **fields: Any) -> Event:
    return readable(Unreadable, reason=reason, **fields).model_copy(update={"reason": reason})


def _token(value: Any) -> str | None:
    return value if isinstance(value, str) and value.isprintable() else None


def _first(items: list[Mapping[str, Any]], field: str) -> Any:
    return next((item[field] for item in items if item.get(field)), None)


def _words(item: Mapping[str, Any]) -> str | None:
    """What was typed, or WeChat's transcript of what was spoken."""
    if item.get("type") == _VOICE:
        return wire.word(wire.obj(item, "voice_item").get("text"))
    text = wire.obj(item, "text_item").get("text")
    return text if item.get("type") == _TEXT and isinstance(text, str) else None


def _text(item: Mapping[str, Any]) -> str:
    if (words := _words(item)) is not None:
        return words
    kind = item.get("type")
    name = wire.word(wire.obj(item, "file_item").get("file_name")) or ""
    marker = unreadable(_KINDS.get(kind, "item") if type(kind) is int else "item")
    return f"{marker} {name}".strip()


def _quote(reference: Any) -> str:
    """What the message itself carries of the one that it quotes. Newer apps send only an id."""
    if not isinstance(reference, dict):
        return ""
    item, chosen = wire.obj(reference, "message_item"), wire.obj(reference, "partial_text")
    parts = [
        wire.word(reference.get("title")),
        _text(item) if item.get("type") else None,
        " … ".join(filter(None, (wire.word(chosen.get(edge)) for edge in ("start", "end")))),
    ]
    lines = (line for part in dict.fromkeys(parts) if part for line in part.splitlines())
    return "\n".join(f"> {line}" for line in lines)


def _quoted(reference: Any) -> Any:
    match reference:
        case {"svr_id": str() | int() as quoted} if quoted:
            return quoted
        case {"message_item": {"msg_id": str() | int() as quoted}} if quoted:
            return quoted
    return None


def _seconds(milliseconds: Any) -> float | None:
    if isinstance(milliseconds, str) and milliseconds.isdecimal() and len(milliseconds) < 20:
        milliseconds = int(milliseconds)
    if isinstance(milliseconds, int) and 0 < milliseconds < 2**63:
        return milliseconds / 1000
    return None
