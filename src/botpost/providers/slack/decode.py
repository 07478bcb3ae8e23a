"""Slack's events and Web API messages, as botpost events. Never raises on any JSON value.

One post arrives as `message`, as `app_mention`, and again from history, with different fields.
Content is therefore read only from the fields that all three share.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from botpost.errors import InvalidInput
from botpost.events import Edit, Event, File, Message, Retraction, Unreadable, readable
from botpost.provider import Order
from botpost.providers.parts import MAX_FILES, Body, Quoted, keeping_files, with_files
from botpost.providers.slack.content import Content, SlackMessage, content_of, through_an_app
from botpost.providers.slack.notices import notice
from botpost.providers.wire import obj, word

ORDER: Order = "time"
DECODER = 2
"""The first read only a message's `text` and its own files."""
SEND_METADATA = "botpost_send"

_CONTENT = (
    *(None, "", "file_share", "file_mention", "thread_broadcast", "reply_broadcast"),
    *("me_message", "bot_message", "document_mention"),
)
# Subtypes, by their beginnings, in which Slack tells of something and nobody speaks.
_BOOKKEEPING = (
    *("channel_", "group_", "bot_", "app_conversation_", "assistant_app_thread", "message_replied"),
    *("pinned_item", "unpinned_item", "reminder_", "huddle_", "sh_room_", "tabbed_canvas_"),
    *("joiner_notification", "slackbot_response"),
)
_SYSTEM_USERS = ("USLACKBOT", "USLACK")  # `users.info` does not call Slackbot a bot
_TS = re.compile(r"\d{1,12}(?:\.\d{1,9})?", re.ASCII)
_MICROSECOND = 1e-6


def decode(envelope: Mapping[str, Any], self_id: str, *, bot_id: str | None = None) -> list[Event]:
    """The events in one Events API envelope: one, or none if it does not concern the bot."""
    return Decoder(self_id, bot_id).envelope(envelope)


def seconds(ts: object) -> float | None:
    return float(ts) if isinstance(ts, str) and _TS.fullmatch(ts) else None


def files_of(
    message: SlackMessage,
    holder: str | None = None,
    file_name: Callable[[str], str | None] | None = None,
) -> tuple[File, ...]:
    """A message's files, without those since deleted. `holder` marks them as a parent's."""
    return _describe(content_of(message).files, holder, file_name)


@dataclass(frozen=True, slots=True)
class Decoder:
    self_id: str
    bot_id: str | None = None
    file_keys: Mapping[str, str] = field(default_factory=dict)
    """Send keys by uploaded file id, because a file share carries no metadata."""
    parent_files: Callable[[str, str, str], Quoted] | None = None
    """Looks up the files of a thread's root, given the channel, the root's `ts` and the reply's."""
    file_name: Callable[[str], str | None] | None = None
    """Looks up a name: in a Slack Connect channel, an event gives only the file's id."""
    is_person: Callable[[str], bool] | None = None
    """Looks up a user: a person's post through an app looks like that of the app's bot."""

    def envelope(self, envelope: Mapping[str, Any]) -> list[Event]:
        event = obj(envelope, "event")
        kind, subtype, channel = event.get("type"), event.get("subtype"), event.get("channel")
        if (kind != "message" or subtype) and (cut_off := notice(event, self.self_id)):
            return [cut_off]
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

    def message(self, channel: object, message: SlackMessage) -> list[Event]:
        """A new message, or one read from the Web API."""
        subtype, ts = message.get("subtype"), message.get("ts")
        if subtype == "tombstone":
            return [_retraction(channel, ts, None)]
        if subtype not in _CONTENT:
            return self._unfamiliar(channel, message)
        content, thread = self._content(channel, message), _thread(message)
        is_own = content["sender"] == self.self_id
        return [
            readable(
                Message,
                **content,
                direct=_is_direct(channel, message),
                thread=thread,
                reply_to=thread,
                at=seconds(ts),
                from_bot=self._is_from_bot(message, is_own),
                key=self.key(message) if is_own else None,
                edited_at=_edited_at(message),
            )
        ]

    def fetched(self, channel: str, message: SlackMessage) -> list[Event]:
        events = self.message(channel, message)
        match events:
            case [Message(edited_at=None) as reply] if self._root_has_changed(channel, message):
                return [reply, keeping_files(reply)]
        return events

    def key(self, message: SlackMessage) -> str | None:
        """The key of the send that made one of our own messages."""
        metadata = obj(message, "metadata")
        if metadata.get("event_type") == SEND_METADATA:
            return word(obj(metadata, "event_payload").get("key"))
        return next(filter(None, (self.file_keys.get(f.id) for f in files_of(message))), None)

    def _change(self, channel: object, message: SlackMessage, when: object) -> list[Event]:
        subtype, ts = message.get("subtype"), message.get("ts")
        if subtype == "tombstone":  # a deleted root that still has replies
            return [_retraction(channel, ts, when)]
        if subtype not in _CONTENT:
            return []
        # An unfurl has no `edited`. Dated as the message itself, it loses to every real edit.
        at = _edited_at(message) or seconds(ts)
        content = self._content(channel, message)
        if not _edited_at(message) and self._root_has_changed(channel, message):
            content["files"] = None
        return [readable(Edit, **content, at=at, tiebreak=word(when))]

    def _unfamiliar(self, channel: object, message: SlackMessage) -> list[Event]:
        """An unknown subtype may be a person's words, so one that addresses the bot is shown."""
        subtype, sender = message.get("subtype"), self._sender(message)
        if sender == self.self_id or (word(subtype) or "").startswith(_BOOKKEEPING):
            return []
        direct, mentions = _is_direct(channel, message), content_of(message).mentions
        if not (direct or self.self_id in mentions or _thread(message)):
            return []
        ids = {"conversation": channel, "id": message.get("ts"), "sender": sender}
        ids["reply_to"] = _thread(message)
        reason = f"a message of the unfamiliar subtype {(word(subtype) or '')[:40]!a}"
        return [readable(Unreadable, reason=reason, direct=direct, mentions=mentions, **ids)]

    def _content(self, channel: object, message: SlackMessage) -> dict[str, Any]:
        content, markup = content_of(message), message.get("text")
        text, files = content.text, self._quoted(channel, message, content).files[:MAX_FILES]
        if content.files:
            text, files = with_files(Body(text), _describe(content.files, None, self.file_name))
        return {
            "conversation": channel,
            "id": message.get("ts"),
            "sender": self._sender(message),
            "text": text if markup is None or isinstance(markup, str) else markup,
            "mentions": content.mentions,
            "files": files,
        }

    def _quoted(self, channel: object, message: SlackMessage, content: Content) -> Quoted:
        """A message to the bot that has no files is given those of its thread's root."""
        root, ts = word(_thread(message)), word(message.get("ts"))
        if not (self.parent_files and root and ts and word(channel)) or content.files:
            return Quoted()
        addressed = self.self_id in content.mentions or _is_direct(channel, message)
        if not addressed or self._sender(message) == self.self_id:
            return Quoted()
        return self.parent_files(str(channel), root, ts)

    def _root_has_changed(self, channel: object, message: SlackMessage) -> bool:
        if message.get("files"):  # its own, since deleted, which is a change to the message itself
            return False
        return self._quoted(channel, message, content_of(message)).changed

    def _sender(self, message: SlackMessage) -> object:
        bot = word(message.get("bot_id"))
        return message.get("user") or (self.self_id if bot and bot == self.bot_id else bot)

    def _is_from_bot(self, message: SlackMessage, is_own: bool) -> bool:
        user = word(message.get("user"))
        if message.get("subtype") == "bot_message" or user in _SYSTEM_USERS:
            return True
        if not through_an_app(message):
            return False
        return is_own or not (user and self.is_person and self.is_person(user))


def _describe(
    listed: Iterable[SlackMessage],
    holder: str | None,
    file_name: Callable[[str], str | None] | None,
) -> tuple[File, ...]:
    files: dict[str, File] = {}
    for file in listed:
        file_id = file["id"]
        name = word(file.get("name")) or (file_name(file_id) if file_name else None)
        with suppress(InvalidInput):  # the text is still worth delivering
            files.setdefault(file_id, File(id=file_id, name=name or file_id, message=holder))
    return tuple(files.values())


def _edited_at(message: SlackMessage) -> float | None:
    """`edited.ts` is in whole seconds, so a prompt edit would seem older than its message."""
    if (edited := seconds(obj(message, "edited").get("ts"))) is None:
        return None
    return max(edited, (seconds(message.get("ts")) or 0.0) + _MICROSECOND)


def _retraction(channel: object, ts: object, when: object) -> Event:
    return readable(Retraction, conversation=channel, id=ts, at=seconds(when))


def _thread(message: SlackMessage) -> object:
    """A root gains `thread_ts` with its first reply, and must still equal its first delivery."""
    root = message.get("thread_ts")
    return root if root and root != message.get("ts") else None


def _is_direct(channel: object, message: SlackMessage) -> bool:
    kind = message.get("channel_type")
    return kind in ("im", "app_home") if kind else (word(channel) or "").startswith("D")
