"""Reading Lark's messages, so that a delivered, a fetched and a listed copy are the same.

Two things could make them differ. The parent's file comes from a second request (ADR-0107), and
a message gains a `thread_id` when somebody later starts a topic on it.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice, takewhile
from typing import Any

from botpost.events import Event, File, Message, Retraction
from botpost.provider import Page, ProviderError, Route
from botpost.providers.lark.api import Api, path
from botpost.providers.lark.content import FILE_TYPES
from botpost.providers.lark.decode import as_edit, decode, decode_item
from botpost.providers.outcomes import Failure, unreadable_reply
from botpost.providers.wire import items, obj, word

_Item = Mapping[str, Any]

_GONE = ("230011", "230110")
_PAGE_SIZE = 50
# Without this, another bot's message names its app id, where its event named an open id.
_WITH_OPEN_IDS = {"with_sender_name": "true"}


class Reader:
    def __init__(self, api: Api, self_id: str) -> None:
        self._api = api
        self.self_id = self_id
        # A file message cannot be edited, so one lookup serves every copy of every reply to it.
        self._parent_files = lru_cache(1024)(self.files_held_by)
        self._is_topic_chat = lru_cache(1024)(self._look_up_chat_mode)

    def delivered(self, envelope: _Item) -> list[Event]:
        """An event's meaning. A lookup that fails for now raises, so that Lark delivers again."""
        if obj(envelope, "header").get("event_type") == "im.message.updated_v1":
            return self._edited(obj(envelope, "event", "message"))
        events = decode(envelope, self.self_id, app_id=self._api.app_id)
        return [self._with_parent_file(event) for event in events]

    def source(self, route: Route) -> Message | Retraction:
        """The route's message as it is now, without its parent's file."""
        if route.message is None:
            raise ProviderError("stale-route", permanent=True)
        item = self._item(route.message)
        if item is None:
            return Retraction(conversation=route.conversation, id=route.message)
        event = self._decode(item, route.direct)
        if not isinstance(event, Message):
            raise ProviderError("unreadable-source", permanent=True)
        if event.conversation != route.conversation or route.thread not in (None, event.thread):
            raise ProviderError("stale-route", permanent=True)
        unnamed_bot = event.sender == obj(item, "sender").get("id") and event.from_bot
        sender = route.sender if unnamed_bot and route.sender else event.sender
        return event.model_copy(update={"thread": route.thread, "sender": sender})

    def fetch(self, route: Route) -> Event:
        return self._with_parent_file(self.source(route))

    def history(self, route: Route, cursor: str | None, limit: int) -> Page:
        """The cursor is the date and id of the newest message read."""
        date, _, last_id = (cursor or "").partition(":")
        since = int(date) if date.isdecimal() else 0

        def is_new(item: _Item) -> bool:
            return item.get("message_id") != last_id and not 0 < _created(item) < since

        listed = list(islice(takewhile(is_new, self._newest_first(route, since, limit)), limit))
        if listed:
            cursor = f"{_created(listed[0])}:{listed[0].get('message_id')}"
        events = (self._as_delivered(item, route) for item in reversed(listed))
        return Page([self._with_parent_file(event) for event in events if event], cursor)

    def files_held_by(self, conversation: str, message_id: str) -> tuple[File, ...]:
        """The file of a file message in this conversation, if the bot can see one."""
        item = self._item_if_visible(message_id)
        if item is None or word(item.get("msg_type")) not in FILE_TYPES:
            return ()
        parent = self._decode(item, False)
        if not isinstance(parent, Message) or parent.conversation != conversation:
            return ()
        return tuple(file.model_copy(update={"message": message_id}) for file in parent.files)

    def _with_parent_file(self, event: Event) -> Event:
        if not isinstance(event, Message) or event.reply_to is None or event.sender == self.self_id:
            return event
        if not (event.direct or self.self_id in event.mentions):
            return event
        held = self._parent_files(event.conversation, event.reply_to)
        return event.model_copy(update={"files": event.files + held}) if held else event

    def _edited(self, cue: _Item) -> list[Event]:
        """The edit event is undocumented and may be partial, so it only prompts a fetch."""
        message_id = word(cue.get("message_id"))
        item = self._item_if_visible(message_id) if message_id else None
        now = self._decode(item, cue.get("chat_type") == "p2p") if item else None
        if not isinstance(now, Message) or now.edited_at is None:
            return []
        if now.reply_to and not cue.get("chat_type") and self.self_id not in now.mentions:
            return []  # its files depend on the chat's type; the fetch before a reply knows that
        whole = self._with_parent_file(now)
        return [as_edit(whole, now.edited_at)] if isinstance(whole, Message) else []

    def _as_delivered(self, item: _Item, route: Route) -> Event | None:
        """A listed message as its event described it, or None where that cannot be known."""
        if item.get("msg_type") == "system":
            return None
        event = self._decode(item, route.direct)
        if isinstance(event, Message | Retraction) and event.conversation != route.conversation:
            return None
        if not isinstance(event, Message):
            return event
        if event.from_bot and event.sender == obj(item, "sender").get("id"):
            return None  # an app id, which would contradict the live copy's open id
        if event.thread is None or event.reply_to is not None:
            return event
        # A topic's first message had a thread from the start only if the whole chat is topics.
        outside_topics = route.direct or (route.message is not None and route.thread is None)
        is_topic_chat = False if outside_topics else self._is_topic_chat(route.conversation)
        if is_topic_chat is None:
            return None
        return event if is_topic_chat else event.model_copy(update={"thread": None})

    def _newest_first(self, route: Route, since: int, limit: int) -> Iterator[_Item]:
        query: dict[str, Any] = {
            "container_id_type": "thread" if route.thread else "chat",
            "container_id": route.thread or route.conversation,
            "sort_type": "ByCreateTimeDesc",
            "page_size": min(limit, _PAGE_SIZE),
            **_WITH_OPEN_IDS,
        }
        if since and not route.thread:
            query["start_time"] = since // 1000
        for _ in range(limit):  # bounds a run of empty pages
            page = obj(self._api.get(path("im", "v1", "messages"), **query), "data")
            yield from map(obj, items(page.get("items")))
            if not (page.get("has_more") and word(page.get("page_token"))):
                return
            query["page_token"] = page["page_token"]

    def _item(self, message_id: str) -> _Item | None:
        """None if it was recalled, which Lark may report as a flag or as an error."""
        try:
            reply = self._api.get(path("im", "v1", "messages", message_id), **_WITH_OPEN_IDS)
        except Failure as failure:
            if failure.permanent and failure.code in _GONE:
                return None
            raise
        for item in map(obj, items(obj(reply, "data").get("items"))):
            if item.get("message_id") == message_id:  # a merged forward lists its children too
                return None if item.get("deleted") is True else item
        raise unreadable_reply()

    def _item_if_visible(self, message_id: str) -> _Item | None:
        try:
            return self._item(message_id)
        except Failure as failure:
            if _is_denial(failure):
                return None
            raise

    def _look_up_chat_mode(self, conversation: str) -> bool | None:
        try:
            chat = obj(self._api.get(path("im", "v1", "chats", conversation)), "data")
        except Failure as failure:
            if _is_denial(failure):
                return None
            raise
        return bool(chat.get("chat_mode") == "topic" or chat.get("group_message_type") == "thread")

    def _decode(self, item: _Item, direct: bool) -> Event:
        return decode_item(item, self.self_id, app_id=self._api.app_id, direct=direct)


def _is_denial(failure: Failure) -> bool:
    """Lark said no to this request. A failed token refresh has no code, and says nothing of it."""
    return failure.permanent and failure.code is not None


def _created(item: _Item) -> int:
    milliseconds = str(item.get("create_time"))
    return int(milliseconds) if milliseconds.isdecimal() and len(milliseconds) < 20 else 0
