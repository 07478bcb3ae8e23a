"""Connections to a PostgreSQL primary, on which no wait lasts for ever.

A server, or a proxy before it, can keep a socket open and answer nothing. Long work looks the same
from here, so a connection that falls silent asks through a second one what its backend is doing.
"""

import math
from collections.abc import Generator
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import psycopg

SILENT_SECONDS: float = 10
"""After this long the server is asked. A backend that stays idle for twice as long has stalled."""

_DEFAULTS: dict[str, Any] = {
    "fallback_application_name": "botpost",
    "connect_timeout": 10,
    # A server that vanishes is given up within half a minute, not TCP's two hours.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# Readers need the primary too: a standby's lag would hide work, and revocations.
_REQUIRED: dict[str, Any] = {"client_encoding": "UTF8", "target_session_attrs": "read-write"}

_WHO = "SELECT pg_backend_pid(), pg_postmaster_start_time()"
_BACKEND = "FROM pg_stat_activity WHERE pid = %s AND pg_postmaster_start_time() = %s"
_AWAITS_STANDBY = "wait_event = 'SyncRep'"
_ACTIVITY = (
    f"SELECT CASE WHEN wait_event_type = 'Client' OR {_AWAITS_STANDBY}"
    f" THEN date_part('epoch', clock_timestamp() - state_change) ELSE 0 END,"
    f" starts_with(query, 'COPY') {_BACKEND}"
)
_COPIED = "SELECT sum(bytes_processed) FROM pg_stat_progress_copy WHERE pid = %s"
# A pooler may have given the backend to another client, whose transaction is then younger. Ending
# a wait for a standby would show others a commit that is not yet as durable as was asked.
_END_TRANSACTION = (
    f"SELECT pg_terminate_backend(pid) {_BACKEND} AND ({_AWAITS_STANDBY}) IS NOT TRUE"
    " AND xact_start < clock_timestamp() - make_interval(secs => %s)"
)


class Stalled(psycopg.OperationalError):
    """The connection is closed, and what was sent on it may or may not have happened."""


class Backend(NamedTuple):
    """The server's process for one connection."""

    pid: int
    server_started: Any


class Activity(NamedTuple):
    idle_seconds: float
    copied_bytes: int
    """A COPY is one statement, which on a slow link mostly waits for its client."""


_given_up: dict[Backend, float] = {}
"""Those that may still hold locks, and a time before which their transactions began.

It outlives a store, because one that stalled while opening is tried again as a new one.
"""


class Driver(psycopg.Connection[Any]):
    link: "Link"
    generation: int
    backend: Backend | None = None
    """None while there is nobody to ask about."""
    longest_seconds = math.inf
    """How long its backend may work without a word. One that hangs on a disk looks busy too."""

    @property
    def usable(self) -> bool:
        return not self.closed and self.generation == self.link.generation

    def discard(self) -> None:
        """Close it, and have the others replaced: they lead to the same place."""
        self.link.generation = max(self.link.generation, self.generation + 1)
        self.close()

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        """psycopg waits only here, and resumes `gen` with nothing ready ten times a second."""
        return super().wait(self._watched(gen), *args, **options)

    def _watched(self, gen: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        silence = None
        try:
            wanted = next(gen)
            while True:
                if ready := (yield wanted):
                    silence = None
                else:
                    silence = silence or Silence(self)
                    silence.check()
                wanted = gen.send(ready)
        except StopIteration as end:
            return end.value


class Silence:
    """One stretch of time in which a connection has moved no byte."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._began = self._last_work = monotonic()
        self._ask_at = self._began + SILENT_SECONDS
        self._hopeless = self._server_answers = False
        self._copied_bytes = 0

    def check(self) -> None:
        """Call whenever a wait has found nothing. Raises `Stalled` once the time is up."""
        driver = self._driver
        if self._hopeless:  # and no answer came while the server was being asked
            if driver.backend:
                _given_up[driver.backend] = self._last_work + SILENT_SECONDS
            driver.discard()
            if self._server_answers:  # free its locks now, in case this process ends
                with suppress(psycopg.Error):
                    driver.link.open().close()
            raise Stalled(f"it did not answer for {monotonic() - self._began:.0f} seconds")
        if monotonic() >= self._ask_at:
            deadline = self._deadline(driver.backend) if driver.backend else self._ask_at
            self._hopeless = monotonic() >= deadline
            self._ask_at = min(monotonic() + SILENT_SECONDS, deadline)

    def _deadline(self, backend: Backend) -> float:
        link, patience = self._driver.link, SILENT_SECONDS
        activity = link.activity(self._driver.info, backend)
        self._server_answers = activity is not None
        if activity is None:
            patience = max(patience, link.busy_seconds)  # it may be waiting for a lock
        else:
            idle = 0 if activity.copied_bytes > self._copied_bytes else activity.idle_seconds
            self._last_work = max(self._last_work, monotonic() - idle)
            self._copied_bytes = activity.copied_bytes
        latest = self._began + link.busy_seconds + self._driver.longest_seconds
        return min(self._last_work + SILENT_SECONDS + patience, latest)


class Link:
    """Opens the connections of one store."""

    def __init__(self, options: dict[str, Any], set_up: str, busy_seconds: float) -> None:
        self._options = _DEFAULTS | options | _REQUIRED
        self._set_up = f"{_WHO};{set_up}"
        self.busy_seconds = busy_seconds
        self.generation = 0
        """Rises when a connection fails. The others are then replaced, not tried in turn."""

    def _connect(self, **options: Any) -> Driver:
        generation = self.generation
        driver = Driver.connect(autocommit=True, **self._options | options)
        driver.link, driver.generation = self, generation
        return driver

    def open(self) -> Driver:
        """Also ends the transactions that were given up: the server may not know of that."""
        driver = self._connect()
        try:
            backend = Backend(*driver.execute(self._set_up).fetchall()[0])
            for lost, began_before in _given_up.copy().items():
                if lost.server_started == backend.server_started:
                    with suppress(psycopg.errors.InsufficientPrivilege):
                        driver.execute(_END_TRANSACTION, (*lost, monotonic() - began_before))
                    _given_up.pop(lost, None)
        except BaseException:
            driver.close()
            raise
        driver.backend = backend
        return driver

    def activity(self, info: psycopg.ConnectionInfo, backend: Backend) -> Activity | None:
        """None if the server does not say."""
        there = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port}
        seconds = math.ceil(SILENT_SECONDS)
        with suppress(psycopg.Error), self._connect(connect_timeout=seconds, **there) as other:
            for idle, copying in other.execute(_ACTIVITY, backend).fetchall():
                copied = copying and other.execute(_COPIED, [backend.pid]).fetchall()[0][0]
                return None if idle is None else Activity(idle, copied or 0)
        return None
