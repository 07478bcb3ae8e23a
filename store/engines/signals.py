"""Carries the signals of commits between hosts, by LISTEN and NOTIFY.

A transaction that notifies holds one server-wide lock until its commit is on disk, so no write
does. This thread notifies afterwards, and merges a burst. A signal that a crash loses is made up
for by polling.
"""

import socket
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from selectors import EVENT_READ, DefaultSelector
from threading import Event, Thread
from time import monotonic

import psycopg

from botpost.errors import Refused
from botpost.store.engines.link import Driver

_EVERYTHING = frozenset(("authority", "turn", "send"))
_MERGE_SECONDS = 0.01
_RECONNECT_SECONDS = 0.5
_CHECK_SECONDS = 1
"""A connection that only listens would never learn that it has stalled, or is misplaced."""
_CLOSE_SECONDS = 2


class Signals:
    def __init__(
        self,
        connect: Callable[[], Driver],
        check: Callable[[Driver], None],
        notify: Callable[[Collection[str]], None],
    ) -> None:
        self._connect, self._check, self._notify = connect, check, notify
        self._unsent: deque[str] = deque()
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._closing = Event()
        self._thread = Thread(target=self._run, name="botpost-signals", daemon=True)
        self._thread.start()

    def send(self, signals: Collection[str]) -> None:
        for signal in signals:
            if signal not in self._unsent:
                self._unsent.append(signal)
                self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or closed
            self._ringer.send(b".")

    def _run(self) -> None:
        with self._bell, self._ringer:
            while True:
                with suppress(psycopg.Error, Refused), self._connect() as driver:
                    driver.execute("LISTEN botpost")
                    try:
                        self._relay(driver)
                    except psycopg.Error:
                        driver.discard()
                        raise
                if self._closing.wait(_RECONNECT_SECONDS):
                    return

    def _relay(self, driver: Driver) -> None:
        self._notify(_EVERYTHING)  # whatever was said before now
        ours, check_at = driver.info.backend_pid, monotonic() + _CHECK_SECONDS
        with DefaultSelector() as selector:
            selector.register(driver.fileno(), EVENT_READ)
            selector.register(self._bell, EVENT_READ)
            while True:
                closing = self._closing.is_set()
                if unsent := [self._unsent.popleft() for _ in range(len(self._unsent))]:
                    driver.execute("SELECT pg_notify('botpost', %s)", [" ".join(unsent)])
                if closing:
                    return
                if monotonic() >= check_at:
                    self._check(driver)
                    check_at = monotonic() + _CHECK_SECONDS
                notes = [note.payload for note in driver.notifies(timeout=0) if note.pid != ours]
                if heard := _EVERYTHING.intersection(" ".join(notes).split()):
                    self._notify(heard)
                self._closing.wait(_MERGE_SECONDS)
                if any(key.fileobj is self._bell for key, _ in selector.select(_CHECK_SECONDS)):
                    self._bell.recv(4_096)

    def close(self) -> None:
        """What is unsent still leaves, so that a short-lived command wakes the hosts."""
        self._closing.set()
        self._ring()
        self._thread.join(_CLOSE_SECONDS)
