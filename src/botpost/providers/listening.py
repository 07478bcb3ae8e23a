"""The one loop that keeps a poll or a socket going, and the order of commit and cursor.

    def listen(self, intake, stop):
        until = Until(stop, self._http.closed)
        poll(self.name, intake, until, lambda cursor: self._read(cursor, until))

For a WebSocket, see `sockets.hold_socket`.
"""

import logging
import random
import time
from collections.abc import Callable
from threading import Event as Signal

from botpost.errors import Refused
from botpost.provider import Intake, Page, ProviderError

log = logging.getLogger("botpost.providers")

MAX_BATCH = 10_000
FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 30.0
_TICK_SECONDS = 0.05


class Until:
    """Set once any of its signals is: the runtime's `stop`, or the adapter's own `closed`."""

    def __init__(self, first: Signal, *others: Signal) -> None:
        self._signals = (first, *others)

    def also(self, signal: Signal) -> "Until":
        return Until(*self._signals, signal)

    def is_set(self) -> bool:
        return any(signal.is_set() for signal in self._signals)

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.is_set() and (left := deadline - time.monotonic()) > 0:
            self._signals[0].wait(min(left, _TICK_SECONDS))


def keep_going(name: str, until: Until, step: Callable[[], None]) -> None:
    """Repeat `step` until told to stop, backing off with jitter while it fails.

    A permanent `ProviderError` ends the loop, as does any refusal from the core but a passing one.
    """
    wait = FIRST_WAIT_SECONDS
    while not until.is_set():
        began = time.monotonic()
        try:
            step()
        except ProviderError as error:
            if error.permanent:
                raise
            reason, asked = error.reason, error.retry_after or 0.0
        except Refused as refusal:
            if refusal.code not in ("busy", "store-unavailable"):
                raise
            reason, asked = refusal.code, 0.0
        else:
            wait = FIRST_WAIT_SECONDS
            continue
        if until.is_set():
            return
        if time.monotonic() - began > 2 * LONGEST_WAIT_SECONDS:  # it had been working
            wait = FIRST_WAIT_SECONDS
        pause = max(asked, wait * random.uniform(0.5, 1))
        log.warning("%s: listening failed (%s); trying again in %.1f s", name, reason, pause)
        until.wait(pause)
        wait = min(2 * wait, LONGEST_WAIT_SECONDS)


def commit(intake: Intake, page: Page, *, history: bool = False) -> None:
    """Store a page of any length. The cursor moves with its last batch, so a crash loses nothing.

    Acknowledge a delivery only after this has returned.
    """
    if not page.events and page.cursor is None:
        return
    *earlier, last = range(0, len(page.events) or 1, MAX_BATCH)
    for start in earlier:
        intake.ingest_many(page.events[start : start + MAX_BATCH], history=history)
    intake.ingest_many(page.events[last:], cursor=page.cursor, history=history)


def poll(name: str, intake: Intake, until: Until, read: Callable[[str | None], Page]) -> None:
    """Call `read` with the committed cursor and commit its page as live, over and over.

    A page whose cursor is None keeps the old one. An idle poll writes nothing.
    """

    def step() -> None:
        cursor, began = intake.cursor(), time.monotonic()
        page = read(cursor)
        if page.events or page.cursor not in (None, cursor):
            commit(intake, page)
        if page.cursor in (None, cursor):  # a server that does not hold the poll must not spin us
            until.wait(began + FIRST_WAIT_SECONDS - time.monotonic())

    keep_going(name, until, step)
