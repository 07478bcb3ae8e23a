"""What a Slack event leaves out, read before the event is stored.

Answers are remembered, so that twin events name the same files and cost one call between them.
Slack repeats a delivery only three times, so a failed lookup lets the message through without it.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

from botpost.events import Message
from botpost.provider import ProviderError
from botpost.providers.listening import log
from botpost.providers.parts import Quoted
from botpost.providers.slack.api import WebApi
from botpost.providers.slack.decode import Decoder, files_of
from botpost.providers.wire import items, obj, word

SECONDS = 2.0
"""For all the lookups of one delivery, which must be acknowledged within 3."""
_REMEMBERED = 1024
_MEMBERSHIP_SECONDS = 60

_T = TypeVar("_T")
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


def in_time(arrived: float, decode: Callable[[], _T]) -> _T:
    """Decode a delivery that came at the monotonic time `arrived`. Its lookups share `SECONDS`."""
    token = _deadline.set(arrived + SECONDS)
    try:
        return decode()
    finally:
        _deadline.reset(token)


def _seconds_left() -> float:
    deadline = _deadline.get()
    left = SECONDS if deadline is None else deadline - time.monotonic()
    if left <= 0:
        raise ProviderError("no-time-left")
    return left


def _or_else(default: _T, what: str, look_up: Callable[[], _T]) -> _T:
    try:
        return look_up()
    except ProviderError as error:
        log.warning("slack: %s could not be looked up (%s)", what, error.reason)
        return default


class Lookups:
    def __init__(self, api: WebApi) -> None:
        self._api = api
        remembered = lru_cache(_REMEMBERED)
        self._root_files = remembered(self._read_root_files)
        self._name = remembered(self._read_name)
        self._is_person = remembered(self._read_is_person)
        self._is_member = remembered(self._read_is_member)
        # A failure is remembered for its reply, or a later unfurl would add files like an edit.
        self.parent_files = remembered(self._parent_files)

    def file_name(self, file_id: str) -> str | None:
        return _or_else(None, "a file's name", lambda: self._name(file_id))

    def is_person(self, user: str) -> bool:
        """In doubt it is a bot, so that two bots cannot answer each other for ever."""
        return _or_else(False, "a sender", lambda: self._is_person(user))

    def is_member(self, channel: str, *, afresh: bool) -> bool:
        """Raises `ProviderError` if Slack does not say, since neither guess is safe."""
        period = time.monotonic() // _MEMBERSHIP_SECONDS
        return self._read_is_member(channel, period) if afresh else self._is_member(channel, period)

    def with_key(self, echo: Message, decoder: Decoder) -> Message:
        """Events may come without their metadata's payload. The Web API still has it."""
        stored = _or_else(
            None,
            "an echo's send key",
            lambda: self._api.glance(echo.conversation, echo.id, echo.thread, _seconds_left()),
        )
        return echo.model_copy(update={"key": decoder.key(stored or {})})

    def _ask(self, method: str, **form: object) -> dict[str, Any]:
        return self._api.call(method, data=form, timeout=_seconds_left()).data

    def _parent_files(self, channel: str, root: str, _reply: str) -> Quoted:
        unread = Quoted(changed=True)
        return _or_else(unread, "a thread root's files", lambda: self._root_files(channel, root))

    def _read_root_files(self, channel: str, root: str) -> Quoted:
        message = self._api.glance(channel, root, None, _seconds_left()) or {}
        files = files_of(message, root, self.file_name)
        is_gone = not message or message.get("subtype") == "tombstone"
        has_lost_one = len(files) < len(items(message.get("files")))
        return Quoted(files, changed=is_gone or has_lost_one or "edited" in message)

    def _read_name(self, file_id: str) -> str | None:
        return word(obj(self._ask("files.info", file=file_id), "file").get("name"))

    def _read_is_person(self, user: str) -> bool:
        try:
            return obj(self._ask("users.info", user=user), "user").get("is_bot") is False
        except ProviderError as error:
            if not error.permanent:
                raise
            log.warning("slack: a sender counts as a bot, for users.info says %s", error.reason)
            return False

    def _read_is_member(self, channel: str, _period: float) -> bool:
        try:
            try:
                info = obj(self._ask("conversations.info", channel=channel), "channel")
            except ProviderError as error:
                if error.reason != "missing_scope":
                    raise
                self._ask("conversations.history", channel=channel, limit=1)  # for members only
                return True
            return info.get("is_member") is not False  # a DM has no such field
        except ProviderError as error:
            if not error.permanent:
                raise
            return False
