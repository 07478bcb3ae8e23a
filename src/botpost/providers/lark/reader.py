"""Reading Lark's messages, so that a delivered, a fetched and a listed copy are the same.

Three things could make them differ. A forward's messages, a card's source and a quoted message's
files (ADR-0107) come from a second request. A quoted message can change while the reply to it
does not. And a message gains a `thread_id` when somebody later starts a topic on it.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice, takewhile
from typing import Any

from botpost.events import Edit, Event, Message, Retraction
from botpost.provider import Page, ProviderError, Route
from botpost.providers.lark import errors
from botpost.providers.lark.api import Api, path
from botpost.providers.lark.content import CARD, FORWARD, created
from botpost.providers.lark.decode import decode, decode_item
from botpost.providers.lark.recent import Recent
from botpost.providers.outcomes import Failure, unreadable_reply
from botpost.providers.parts import Body, Quoted, as_edit, keeping_files, with_files
from botpost.providers.wire import items, obj, word

_Item = Mapping[str, Any]

_PAGE_SIZE = 50
# Without the first, another bot's message names its app id, where its event named an open id.
# Without the second, a card comes as an outline. `user_id_type` would make a mentioned bot an app.
_WHOLE = {"with_sender_name": "true", "card_msg_content_type": "user_card_content"}


class Reader:
    def __init__(self, api: Api, self_id: str, *, reads_groups: bool) -> None:
        self._api = api
        self.self_id = self_id
        self._reads_groups = reads_groups
        # By the reply, so that its copies agree, while a later reply sees an edit of the quoted.
        self._quoted_by = lru_cache(1024)(lambda chat, quoted, _reply: self.quoted(chat, quoted))
        self._chat_mode = lru_cache(1024)(self._look_up_chat_mode)
        # Only events are known to carry a voice message's transcript.
        self._transcripts: Recent[str, str] = Recent(1024)

    def delivered(self, envelope: _Item) -> tuple[list[Event], Callable[[], list[Event]] | None]:
        """What an event says by itself and, if that is not all, a call that looks up the whole."""
        events = decode(envelope, self.self_id, app_id=self._api.app_id)
        body = obj(envelope, "event", "message")
        if obj(envelope, "header").get("event_type") == "im.message.updated_v1":
            edits: list[Event] = [event for event in events if isinstance(event, Edit)]
            return edits, partial(self._edited, body, edits)
        match events, body.get("message_type"):
            case [Message() as message], "audio" if message.text:
                self._transcripts.put(message.id, message.text)
            case [Message() as message], kind if kind in (CARD, FORWARD):
                return events, lambda: [self._with_quoted(self._with_contents(message))]
        if events and self._quotes(events[0]):
            return events, lambda: [self._with_quoted(events[0])]
        return events, None

    def source(self, route: Route) -> Message | Retraction:
        """The route's message as it is now, without the files of the one that it quotes."""
        if route.message is None:
            raise ProviderError("stale-route", permanent=True)
        try:
            listed = self._look_up(route.message)
        except Failure as failure:
            if failure.code not in errors.NO_SCOPE:
                raise
            is_expected = not (self._reads_groups or route.direct)
            reason = "permission-missing" if is_expected else errors.no_scope(failure.code)
            raise ProviderError(reason, permanent=True) from None
        if listed and word(listed[0].get("chat_id")) not in (None, route.conversation):
            raise ProviderError("stale-route", permanent=True)
        if not listed or listed[0].get("deleted") is True:
            return Retraction(conversation=route.conversation, id=route.message)
        event = self._decode(listed, route.direct)
        if not isinstance(event, Message):
            raise ProviderError("unreadable-source", permanent=True)
        if route.thread not in (None, event.thread):
            raise ProviderError("stale-route", permanent=True)
        if route.sender is None:  # not stored, so the route says nothing of where it is
            mode = self._chat_mode(route.conversation)
            in_topic = route.thread or event.reply_to or mode == "topic"
            place = {"thread": event.thread if in_topic else None}
            return event.model_copy(update=place | {"direct": route.direct or mode == "p2p"})
        unnamed_bot = event.sender == obj(listed[0], "sender").get("id") and event.from_bot
        sender = route.sender if unnamed_bot else event.sender
        return event.model_copy(update={"thread": route.thread, "sender": sender})

    def fetch(self, route: Route) -> list[Event]:
        source = self.source(route)
        quoted, whole = self._quoted(source), self._with_quoted(source)
        if quoted.changed and isinstance(whole, Message) and whole.edited_at is None:
            return [whole, keeping_files(whole)]
        return [whole]

    def history(self, route: Route, cursor: str | None, limit: int) -> Page:
        """The cursor is the date and id of the newest message read."""
        date, _, last_id = (cursor or "").partition(":")
        since = int(date) if date.isdecimal() else 0

        def is_new(item: _Item) -> bool:
            return item.get("message_id") != last_id and not 0 < created(item) < since

        listed = list(islice(takewhile(is_new, self._newest_first(route, since, limit)), limit))
        events, is_whole = [], True
        for item in reversed(listed):
            try:
                if event := self._as_delivered(item, route):
                    events.append(self._with_quoted(event))
            except Failure as failure:
                if failure.code is None or failure.code in errors.THROTTLED:
                    raise
                is_whole = False  # one message's error costs no other, and it is asked for again
            else:
                cursor = f"{created(item)}:{item.get('message_id')}" if is_whole else cursor
        return Page(events, cursor)

    def quoted(self, conversation: str, message_id: str) -> Quoted:
        """The files of a message in this conversation, if the bot can see it."""
        listed = self._look_up_if_visible(message_id)
        parent = self._decode(listed, False) if listed else None
        if not isinstance(parent, Message) or parent.conversation != conversation:
            return Quoted(changed=True)
        files = tuple(file.model_copy(update={"message": message_id}) for file in parent.files)
        return Quoted(files, changed=parent.edited_at is not None)

    def _quotes(self, event: Event) -> bool:
        """Only a message to the bot is given the files of the one that it quotes."""
        if not isinstance(event, Message) or event.reply_to is None or event.sender == self.self_id:
            return False
        return event.direct or self.self_id in event.mentions

    def _quoted(self, event: Event) -> Quoted:
        if isinstance(event, Message) and self._quotes(event):
            return self._quoted_by(event.conversation, event.reply_to, event.id)
        return Quoted()

    def _with_quoted(self, event: Event) -> Event:
        if isinstance(event, Message) and (files := self._quoted(event).files):
            return event.model_copy(
                update=with_files(Body(event.text, event.files), files)._asdict()
            )
        return event

    def _with_contents(self, message: Message) -> Message:
        """A card or a forward as a fetch reads it, which its event cannot be trusted to match."""
        listed = self._look_up_if_visible(message.id)
        now = self._decode(listed, message.direct) if listed else None
        if not isinstance(now, Message) or now.conversation != message.conversation:
            return message
        mentions = tuple(dict.fromkeys(message.mentions + now.mentions))
        read = {"text": now.text, "files": now.files, "edited_at": now.edited_at}
        return message.model_copy(update=read | {"mentions": mentions})

    def _edited(self, cue: _Item, announced: list[Event]) -> list[Event]:
        """The edit event is undocumented and may be partial, so a fetch is preferred to it."""
        message_id = word(cue.get("message_id"))
        listed = self._look_up_if_visible(message_id) if message_id else []
        if not listed:
            return announced
        now = self._decode(listed, cue.get("chat_type") == "p2p")
        if not isinstance(now, Message) or now.edited_at is None:
            return []
        if now.reply_to and not cue.get("chat_type") and self.self_id not in now.mentions:
            return []  # its files depend on the chat's type; the fetch before a reply knows that
        whole = self._with_quoted(now)
        return [as_edit(whole, now.edited_at)] if isinstance(whole, Message) else []

    def _as_delivered(self, item: _Item, route: Route) -> Event | None:
        """A listed message as its event described it, or None where that cannot be known."""
        if item.get("msg_type") == "system":
            return None
        event = self._decode([item], route.direct)
        if isinstance(event, Message | Retraction) and event.conversation != route.conversation:
            return None
        if not isinstance(event, Message):
            return event
        if event.from_bot and event.sender == obj(item, "sender").get("id"):
            return None  # an app id, which would contradict the live copy's open id
        if item.get("msg_type") == FORWARD:
            event = self._with_contents(event)
        if event.thread is None or event.reply_to is not None:
            return event
        # A topic's first message had a thread from the start only if the whole chat is topics.
        outside_topics = route.direct or (route.message is not None and route.thread is None)
        mode = "group" if outside_topics else self._chat_mode(route.conversation)
        if mode is None:
            return None
        return event if mode == "topic" else event.model_copy(update={"thread": None})

    def _newest_first(self, route: Route, since: int, limit: int) -> Iterator[_Item]:
        query: dict[str, Any] = {
            "container_id_type": "thread" if route.thread else "chat",
            "container_id": route.thread or route.conversation,
            "sort_type": "ByCreateTimeDesc",
            "page_size": min(limit, _PAGE_SIZE),
            **_WHOLE,
        }
        if since and not route.thread:
            query["start_time"] = since // 1000
        for _ in range(limit):  # bounds a run of empty pages
            page = obj(self._api.get(path("im", "v1", "messages"), **query), "data")
            yield from map(obj, items(page.get("items")))
            if not (page.get("has_more") and word(page.get("page_token"))):
                return
            query["page_token"] = page["page_token"]

    def _look_up(self, message_id: str) -> list[_Item]:
        """The message, then any that it forwards. Empty only if an error says it was recalled."""
        try:
            reply = self._api.get(path("im", "v1", "messages", message_id), **_WHOLE)
        except Failure as failure:
            if failure.permanent and failure.code in errors.RECALLED:
                return []
            raise
        listed = list(map(obj, items(obj(reply, "data").get("items"))))
        asked = next((item for item in listed if item.get("message_id") == message_id), None)
        if asked is None:
            raise unreadable_reply()
        return [asked, *(item for item in listed if item is not asked)]

    def _look_up_if_visible(self, message_id: str) -> list[_Item]:
        try:
            return self._look_up(message_id)
        except Failure as failure:
            if _is_denial(failure):
                return []
            raise

    def _look_up_chat_mode(self, conversation: str) -> str | None:
        """`topic`, `p2p` or `group`. None if Lark will not say."""
        try:
            chat = obj(self._api.get(path("im", "v1", "chats", conversation)), "data")
        except Failure as failure:
            if _is_denial(failure):
                return None
            raise
        is_threads = chat.get("group_message_type") == "thread"
        return "topic" if is_threads else word(chat.get("chat_mode")) or "group"

    def _decode(self, listed: list[_Item], direct: bool) -> Event:
        item, *forwarded = listed
        event = decode_item(
            item, self.self_id, app_id=self._api.app_id, direct=direct, forwarded=forwarded
        )
        if isinstance(event, Message) and (transcript := self._transcripts.get(event.id)):
            return event.model_copy(update={"text": transcript})
        return event


def _is_denial(failure: Failure) -> bool:
    """Lark said no to this request. A failed token refresh has no code, and says nothing of it."""
    return failure.permanent and failure.code is not None
