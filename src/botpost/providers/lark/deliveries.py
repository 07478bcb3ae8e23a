"""Lookups for a delivered event, within the 3 seconds that Lark waits for its acknowledgement."""

import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from botpost.events import Event
from botpost.provider import ProviderError
from botpost.providers.lark.content import created
from botpost.providers.lark.reader import Reader
from botpost.providers.lark.recent import Recent
from botpost.providers.listening import log
from botpost.providers.wire import obj

LOOKUP_SECONDS = 2.0
"""The rest is for the commit, and the way back."""
# Lark's third try comes after 5 min 15 s, and its fourth an hour later.
_PATIENCE_SECONDS = 4 * 60


@dataclass(frozen=True)
class Delivery:
    """One event. Its lookups, if it needs any, are under way."""

    decoded: list[Event]
    lookup: Future[list[Event]] | None = None
    deadline: float = 0.0
    can_wait: bool = True
    """Whether Lark will repeat it soon enough."""

    def is_ready(self) -> bool:
        return self.lookup is None or self.lookup.done() or time.monotonic() >= self.deadline

    def events(self) -> list[Event]:
        """Waits until the deadline at most. If it raises, do not acknowledge the event."""
        if self.lookup is None:
            return self.decoded
        try:
            if not wait([self.lookup], max(self.deadline - time.monotonic(), 0)).done:
                self.lookup.cancel()  # only if it has not begun
                raise ProviderError("lookup-late")
            if self.lookup.cancelled():
                raise ProviderError("closed")
            return self.lookup.result()
        except ProviderError as error:
            if self.can_wait or error.reason == "closed":
                raise
            log.warning("lark: a message is stored without its lookup (%s)", error.reason)
            return self.decoded


class Deliveries:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(16, "botpost-lark-lookup")
        # A lookup that outlasts its deadline goes on, and serves Lark's next try.
        self._late: Recent[tuple[str, int], Future[list[Event]]] = Recent(256)

    def begin(self, reader: Reader, envelope: Mapping[str, Any]) -> Delivery:
        decoded, complete = reader.delivered(envelope)
        if complete is None:
            return Delivery(decoded)
        message, deadline = obj(envelope, "event", "message"), time.monotonic() + LOOKUP_SECONDS
        dated = max(created(message), created(message, "update_time"))
        key = str(message.get("message_id")), hash(repr(message))  # an edit keeps the id

        def keep_if_late(ended: Future[list[Event]]) -> None:
            if time.monotonic() >= deadline and not ended.cancelled() and not ended.exception():
                self._late.put(key, ended)

        if (lookup := self._late.get(key)) is None:
            try:
                lookup = self._pool.submit(complete)
            except RuntimeError:
                raise ProviderError("closed") from None
            lookup.add_done_callback(keep_if_late)
        can_wait = not dated or time.time() - dated / 1000 < _PATIENCE_SECONDS
        return Delivery(decoded, lookup, deadline, can_wait)

    def close(self) -> None:
        self._pool.shutdown(wait=False)
