"""Slack's events and Web API messages, as botpost events. Never raises on any JSON value.

One post arrives as `message`, as `app_mention`, and again from history, with different fields.
Content is therefore read only from the fields that all three share.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from botpost.errors import InvalidInput
from botpost.events import Edit, Event, File, Message, Retraction, readable
from botpost.provider import Order
from botpost.providers.wire import items, obj, word

ORDER: Order = "time"
SEND_METADATA = "botpost_send"

_CONTENT = (None, "", "file_share", "thread_broadcast", "me_message", "bot_message")
_GONE = ("tombstone", "hidden_by_limit")
_MENTION = re.compile(r"<@([\w.-]+)(?:\|[^<>]*)?>", re.ASCII)
_TS = re.compile(r"\d{1,12}(?:\.\d{1,9})?", re.ASCII)


def decode(envelope: Mapping[str, Any], self_id: str, *, bot_id: str | None = None) -> list[Event]:
    """The events in one Events API envelope: one, or none if it is not about a message."""
    return Decoder(self_id, bot_id).envelope(envelope)


def seconds(ts: object) -> float | None:
    return float(ts) if isinstance(ts, str) and _TS.fullmatch(ts) else None


def files_of(
    message: Mapping[str, Any],
    holder: str | None = None,
    file_name: Callable[[str], str | None] | None = None,
) -> tuple[File, ...]:
    """A message's files, without those since deleted. `holder` marks them as a parent's."""
    files = []
    for file in map(obj, items(message.get("files"))):
        if (file_id := word(file.get("id"))) and file.get("mode") not in _GONE:
            name = word(file.get("name")) or (file_name(file_id) if file_name else None)
            with suppress(InvalidInput):  # the text is still worth delivering
                files.append(File(id=file_id, name=name or file_id, message=holder))
    return tuple(files)


@dataclass(frozen=True, slots=True)
class Decoder:
    self_id: str
    bot_id: str | None = None
    file_keys: Mapping[str, str] = field(default_factory=dict)
    """Send keys by uploaded file id, because a file share carries no metadata."""
    parent_files: Callable[[str, str], tuple[File, ...]] | None = None
    """Looks up the files of a thread's root, given the channel and the root's `ts`."""
    file_name: Callable[[str], str | None] | None = None
    """Looks up a name: in a Slack Connect channel, an event gives only the file's id."""

    def envelope(self, envelope: Mapping[str, Any]) -> list[Event]:
        event = obj(envelope, "event")
        kind, subtype, channel = event.get("type"), event.get("subtype"), event.get("channel")
        if kind not in ("message", "app_mention"):
            return []
        changed_at = event.get("event_ts") or event.get("ts")
        if subtype == "message_deleted":
            return [_retraction(channel, event.get("deleted_ts"), changed_at)]
        if subtype == "message_changed":
            return self._change(channel, obj(event, "message"), changed_at)
        if kind == "app_mention" and obj(event, "edited"):
            return self._change(channel, event, changed_at)
        return self.message(channel, event)

    def message(self, channel: object, message: Mapping[str, Any]) -> list[Event]:
        """A new message, or one read from the Web API."""
        subtype, ts = message.get("subtype"), message.get("ts")
        if subtype == "tombstone":
            return [_retraction(channel, ts, None)]
        if subtype not in _CONTENT:
            return []
        content, thread = self._content(channel, message), _thread(message)
        return [
            readable(
                Message,
                **content,
                direct=_is_direct(channel, message),
                thread=thread,
                reply_to=thread,
                at=seconds(ts),
                from_bot=_is_from_bot(message),
                key=self.key(message) if content["sender"] == self.self_id else None,
                edited_at=seconds(obj(message, "edited").get("ts")),
            )
        ]

    def _change(self, channel: object, message: Mapping[str, Any], when: object) -> list[Event]:
        subtype, ts = message.get("subtype"), message.get("ts")
        if subtype == "tombstone":  # a deleted root that still has replies
            return [_retraction(channel, ts, when)]
        if subtype not in _CONTENT:
            return []
        # An unfurl has no `edited`. Dated as the message itself, it loses to every real edit.
        at = seconds(obj(message, "edited").get("ts")) or seconds(ts)
        return [readable(Edit, **self._content(channel, message), at=at, tiebreak=word(when))]

    def _content(self, channel: object, message: Mapping[str, Any]) -> dict[str, Any]:
        text, bot = message.get("text"), word(message.get("bot_id"))
        sender = self.self_id if bot and bot == self.bot_id else message.get("user") or bot
        mentions = _mentions(message)
        files = files_of(message, None, self.file_name)
        if self.parent_files and not files and sender != self.self_id:
            root = word(_thread(message))
            if (
                root
                and word(channel)
                and (self.self_id in mentions or _is_direct(channel, message))
            ):
                files = self.parent_files(str(channel), root)
        return {
            "conversation": channel,
            "id": message.get("ts"),
            "sender": sender,
            "text": _unescape(text) if isinstance(text, str) else "" if text is None else text,
            "mentions": mentions,
            "files": files,
        }

    def key(self, message: Mapping[str, Any]) -> str | None:
        """The key of the send that made one of our own messages."""
        metadata = obj(message, "metadata")
        if metadata.get("event_type") == SEND_METADATA:
            return word(obj(metadata, "event_payload").get("key"))
        return next(filter(None, (self.file_keys.get(f.id) for f in files_of(message))), None)


def _retraction(channel: object, ts: object, when: object) -> Event:
    return readable(Retraction, conversation=channel, id=ts, at=seconds(when))


def _thread(message: Mapping[str, Any]) -> object:
    """A root gains `thread_ts` with its first reply, and must still equal its first delivery."""
    root = message.get("thread_ts")
    return root if root and root != message.get("ts") else None


def _is_direct(channel: object, message: Mapping[str, Any]) -> bool:
    kind = message.get("channel_type")
    return kind in ("im", "app_home") if kind else (word(channel) or "").startswith("D")


def _is_from_bot(message: Mapping[str, Any]) -> bool:
    return (
        bool(message.get("bot_id"))
        or message.get("subtype") == "bot_message"
        or message.get("user") == "USLACKBOT"
    )


def _unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _mentions(message: Mapping[str, Any]) -> tuple[str, ...]:
    """Read before unescaping: a `<@U1>` that was typed arrives as entities, and is no mention."""
    found = _MENTION.findall(word(message.get("text")) or "")
    if message.get("bot_id"):  # an app's `text` may be only a fallback for its layout
        found += _layout_mentions([message.get("blocks"), message.get("attachments")])
    return tuple(dict.fromkeys(found))


def _layout_mentions(pending: list[Any]) -> Iterator[str]:
    for node in pending:  # grows as it is walked, so that no nesting is too deep
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict) and "from_url" not in node:  # an unfurl quotes somebody else
            if node.get("type") == "user" and word(node.get("user_id")):
                yield node["user_id"]
            elif node.get("type") in (None, "mrkdwn"):
                yield from _MENTION.findall(word(node.get("text")) or "")
            pending += [child for child in node.values() if isinstance(child, list | dict)]
