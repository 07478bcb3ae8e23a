"""iLink's poll responses, as botpost's events. Pure, and needs no extra."""

from collections.abc import Iterator, Mapping
from typing import Any

from botpost.events import Event, Message, Unreadable, readable
from botpost.provider import Order
from botpost.providers import wire

ORDER: Order = "none"

_FROM_USER = 1
_GENERATING = 1
_TEXT = 1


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
    kind = body.get("message_type", _FROM_USER)
    return bool(kind == _FROM_USER and body.get("message_state") != _GENERATING)


def _event(body: Mapping[str, Any], self_id: str, owner: str | None) -> Event:
    items = [wire.obj(item) for item in wire.items(body.get("item_list"))]
    sender = body.get("from_user_id")
    ids = {"conversation": sender, "id": body.get("message_id") or _first(items, "msg_id")}
    texts = [_text(item) for item in items if item.get("type") == _TEXT]
    if body.get("to_user_id") != self_id:
        reason = "account-changed"
    elif body.get("group_id"):
        reason = "not-direct"
    elif sender == self_id or (owner is not None and sender != owner):
        reason = "not-owner"
    elif not items or None in texts:
        reason = "malformed-message"
    elif not texts:
        reason = "not-text"
    else:
        return readable(
            Message,
            **ids,
            sender=sender,
            text="\n".join(filter(None, texts)),
            direct=True,
            reply_to=_quoted(_first(items, "ref_msg")),
            at=_seconds(body.get("create_time_ms")),
        )
    return readable(Unreadable, reason=reason, **ids).model_copy(update={"reason": reason})


def _token(value: Any) -> str | None:
    return value if isinstance(value, str) and value.isprintable() else None


def _first(items: list[Mapping[str, Any]], field: str) -> Any:
    return next((item[field] for item in items if item.get(field)), None)


def _text(item: Mapping[str, Any]) -> str | None:
    match item:
        case {"text_item": {"text": str(text)}}:
            return text
    return None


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
