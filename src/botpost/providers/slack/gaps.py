"""Reading what Slack could not deliver while the host was away.

Slack repeats an event for about six minutes and has no cursor of its own. The account's cursor is
therefore a time: the last at which deliveries were known to get through. What lies after it is
read from each conversation, and committed as live delivery. The core drops what it already has.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from botpost.errors import Refused
from botpost.provider import Intake, Page, ProviderError
from botpost.providers.listening import Until, commit, keep_going, log
from botpost.providers.outcomes import Failure, unreadable_reply
from botpost.providers.slack.api import SlackMessage, WebApi
from botpost.providers.slack.decode import Decoder, seconds
from botpost.providers.wire import obj, word

_KINDS = {"channels": "public_channel", "groups": "private_channel", "im": "im", "mpim": "mpim"}
_OUT_OF_REACH = ("channel_not_found", "not_in_channel", "thread_not_found")
_PAGE = 200

MARK_SECONDS = 60
RETRIED_SECONDS = 240
"""Slack's own retries cover a silence this long."""
OVERLAP_SECONDS = 600
"""For events that were between two retries at the last mark, and for a clock that is ahead."""
OLDER_ROOTS = 200
"""Slack lists replies only by thread, so this many older messages are checked for new ones."""


def listable(scopes: Collection[str] | None) -> list[str]:
    """The kinds of conversation that the app can both list and read."""
    return [
        kind
        for family, kind in _KINDS.items()
        if scopes is None or (f"{family}:read" in scopes and f"{family}:history" in scopes)
    ]


class Gaps:
    """Works in a thread of its own, because a delivery must be acknowledged within 3 seconds."""

    def __init__(
        self, api: WebApi, decoder: Decoder, kinds: Collection[str], intake: Intake, until: Until
    ) -> None:
        self._api, self._decoder, self._kinds = api, decoder, kinds
        self._intake, self._until = intake, until
        self._busy = threading.Lock()
        self._next_mark = 0.0
        self._breaks = self._mended = 0

    def reconnected(self) -> None:
        """Slack promises no replay to a new socket, however short the break."""
        self._breaks += 1
        self._next_mark = 0.0

    def reachable(self) -> None:
        """Deliveries get through now. Cheap enough to call for each one."""
        now = time.time()
        if self._kinds and now >= self._next_mark and self._busy.acquire(blocking=False):
            self._next_mark = now + MARK_SECONDS
            threading.Thread(target=self._mark, name="botpost-slack-gaps", daemon=True).start()

    def _mark(self) -> None:
        try:
            now, breaks = time.time(), self._breaks
            since = seconds(self._intake.cursor())
            if since and (breaks > self._mended or now - since > RETRIED_SECONDS):
                self._fill(since - OVERLAP_SECONDS)
            if not self._until.is_set():
                commit(self._intake, Page((), f"{now:.6f}"))
                self._mended = breaks
        except (ProviderError, Refused) as error:
            if not self._until.is_set():
                reason = error.code if isinstance(error, Refused) else error.reason
                log.warning("slack: missed messages are not read yet (%s)", reason)
        finally:
            self._busy.release()

    def _fill(self, since: float) -> None:
        listing = {"types": ",".join(self._kinds), "exclude_archived": "true"}
        for conversation in self._all("users.conversations", "channels", listing):
            if channel := word(conversation.get("id")):
                missed = {seconds(m.get("ts")) or 0.0: m for m in self._missed(channel, since)}
                decode = self._decoder.message
                events = [event for at in sorted(missed) for event in decode(channel, missed[at])]
                commit(self._intake, Page(events))

    def _missed(self, channel: str, since: float) -> Iterator[SlackMessage]:
        def after(*stamps: object) -> bool:
            return any((seconds(stamp) or 0.0) > since for stamp in stamps)

        where, older = {"channel": channel, "include_all_metadata": "true"}, 0
        for root in self._all("conversations.history", "messages", where):
            thread = [root]
            if after(root.get("latest_reply")):
                replies = where | {"ts": root.get("ts"), "oldest": f"{since:.6f}"}
                thread += self._all("conversations.replies", "messages", replies)
            yield from (m for m in thread if after(m.get("ts"), obj(m, "edited").get("ts")))
            older += not after(root.get("ts"))
            if older >= OLDER_ROOTS:
                return

    def _all(self, method: str, field: str, form: Mapping[str, Any]) -> Iterator[SlackMessage]:
        """Every page, however long the rate limit makes that take."""
        paging: dict[str, Any] = {"limit": _PAGE}

        def read() -> Mapping[str, Any]:
            data = self._api.call(method, data={**form, **paging}, stop=self._until).data
            if not isinstance(data.get(field), list):
                raise unreadable_reply()
            return data

        while True:
            try:
                data = self._patiently(read)
            except Failure as failure:
                if failure.code in _OUT_OF_REACH:
                    return
                raise
            yield from map(obj, data[field])
            paging["cursor"] = word(obj(data, "response_metadata").get("next_cursor"))
            if not paging["cursor"]:
                return

    def _patiently(self, read: Callable[[], Mapping[str, Any]]) -> Mapping[str, Any]:
        answers, done = [], threading.Event()

        def step() -> None:
            answers.append(read())
            done.set()

        keep_going("slack", self._until.also(done), step)
        if not answers:
            raise ProviderError("stopped")
        return answers[0]
