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
from botpost.events import CutOff
from botpost.provider import Intake, Page, ProviderError

log = logging.getLogger("botpost.providers")

MAX_BATCH = 10_000
FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 30.0
OUTAGE_SECONDS = 60.0
"""Listening that fails for this long is shown to the operator."""
PASSING_REFUSALS = ("busy", "store-unavailable", "grant-suspended")
"""After these the delivery is not acknowledged, the cursor stays, and listening goes on."""
_TICK_SECONDS = 0.05

_REMEDIES = {
    "connect-failed": "Check this machine's network and DNS, and whether it needs HTTPS_PROXY.",
    "proxy-failed": (
        "Check that the proxy in HTTPS_PROXY, ALL_PROXY or the system's settings is running, "
        "and its scheme and password."
    ),
    "bad-proxy-setting": (
        "Set HTTPS_PROXY to an http://, https:// or socks5:// address, "
        "or list the platform's domain in NO_PROXY."
    ),
    "bad-certificate": (
        "Check this machine's clock. If the server or a proxy has a private certificate "
        "authority, name its file in SSL_CERT_FILE."
    ),
    "bad-certificate-file": "Set SSL_CERT_FILE to a readable PEM file, or unset it.",
}
_ANY_REMEDY = "Check the network, the platform's status page, and its reference for that reason."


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


class Outage:
    """Shows in `status` that listening keeps failing, until it works again."""

    def __init__(self, intake: Intake | None) -> None:
        self._intake = intake
        self._since: float | None = None
        self._shown: bool | None = None  # not known at first: an earlier process may have shown it

    def failed(self, error: ProviderError) -> None:
        now = time.monotonic()
        self._since = now if self._since is None else self._since
        if now + (error.retry_after or 0.0) - self._since >= OUTAGE_SECONDS:
            remedy = error.advice or _REMEDIES.get(error.reason, _ANY_REMEDY)
            self._show(True, f"Listening keeps failing ({error.reason}). {remedy}")

    def ended(self) -> None:
        self._since = None
        self._show(False, "Listening works again.")

    def _show(self, shown: bool, advice: str) -> None:
        if self._intake is None or shown == self._shown:
            return
        try:
            self._intake.ingest_many([CutOff(code="listen-failing", advice=advice, over=not shown)])
        except Refused as refusal:
            if refusal.code not in PASSING_REFUSALS:
                raise
        else:
            self._shown = shown


def keep_going(
    name: str, until: Until, step: Callable[[], None], outage: Outage | None = None
) -> None:
    """Repeat `step` until told to stop, backing off with jitter while it fails.

    A permanent `ProviderError` ends the loop, as does any refusal from the core but a passing one.
    `outage` hears of each success, and of each failure that is the provider's.
    """
    outage = outage or Outage(None)
    wait = FIRST_WAIT_SECONDS
    while not until.is_set():
        began = time.monotonic()
        try:
            step()
        except ProviderError as error:
            if error.permanent:
                raise
            if not until.is_set():
                outage.failed(error)
            reason, asked = error.reason, error.retry_after or 0.0
        except Refused as refusal:
            if refusal.code not in PASSING_REFUSALS:
                raise
            reason, asked = refusal.code, 0.0
        else:
            if not until.is_set():  # a step that was stopped has shown nothing
                outage.ended()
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

    keep_going(name, until, step, Outage(intake))
