"""A cursor that sends nothing until a result is asked for, and then everything in one round trip.

It drives libpq's pipeline mode through `psycopg.pq`. psycopg's own pipelined cursor has no row
count until the pipeline ends, and costs several times as much for each statement.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import Any, Self

import psycopg
from psycopg.adapt import Buffer, Loader, PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import Int8BinaryDumper

from botpost.store.engines.link import Driver, Silence

Params = Sequence[Any] | Mapping[str, Any]

_PLACEHOLDER = re.compile(r"%%|%(?:\((\w+)\))?s")
_SYNC, _FAILED = int(ExecStatus.PIPELINE_SYNC), int(ExecStatus.FATAL_ERROR)
_POLL_SECONDS = 0.1


@lru_cache(maxsize=2_048)
def _numbered(sql: str) -> tuple[bytes, list[str], list[PyFormat]]:
    """The statement with `$1` for its placeholders, their names, and their formats."""
    names: list[str] = []

    def number(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        names.append(match[1])
        return f"${len(names)}"

    return _PLACEHOLDER.sub(number, sql).encode(), names, [PyFormat.AUTO] * len(names)


class _NumberLoader(Loader):
    """A sum or an average is an int or a float, as in SQLite, and no Decimal."""

    def load(self, data: Buffer) -> float:
        digits = bytes(data)
        return float(digits) if b"." in digits else int(digits)


def _error(result: PGresult) -> psycopg.Error:
    """Without the server's detail, which quotes the row and so a message's text."""
    state = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    try:
        kind = psycopg.errors.lookup(state)
    except KeyError:
        kind = psycopg.OperationalError
    return kind(message.decode(errors="replace"))


class Pipeline:
    """Has as much of a DB-API cursor as the store uses. Every statement is prepared."""

    def __init__(self, driver: Driver) -> None:
        for kind in (int, bool):
            driver.adapters.register_dumper(kind, Int8BinaryDumper)
        driver.adapters.register_loader("numeric", _NumberLoader)
        self.driver = driver
        self._wire = driver.pgconn
        self._wire.enter_pipeline_mode()
        self._socket = self._wire.socket
        self._selector = DefaultSelector()
        self._selector.register(self._socket, EVENT_READ)
        self._adapter = Transformer(driver)
        self._prepared: dict[tuple[bytes, Any], bytes] = {}
        self._names = count()
        self._queued: list[tuple[str, Params]] = []
        self._results: list[PGresult] = []
        self._unread_syncs = 0

    def execute(self, sql: str, params: Params = ()) -> Self:
        self._queued.append((sql, params))
        return self

    def executemany(self, sql: str, rows: Iterable[Params]) -> None:
        self._queued += [(sql, params) for params in rows]

    def fetchall(self) -> list[tuple[Any, ...]]:
        return self.rows(self.results()[-1])

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(iter(self.fetchall()), None)

    @property
    def rowcount(self) -> int:
        return self.results()[-1].command_tuples or 0

    def rows(self, result: PGresult) -> list[tuple[Any, ...]]:
        if not result.ntuples:
            return []
        self._adapter.set_pgresult(result)
        return self._adapter.load_rows(0, result.ntuples, tuple)

    def results(self) -> list[PGresult]:
        """Run what is queued. Gives one result for each statement, or raises the first error."""
        if self._queued:
            known = len(self._prepared)
            try:
                places = self._send()
                received = self._receive()
            except BaseException:
                self.close()  # nobody knows what is still on the wire
                raise
            for result in received:
                if result.status == _FAILED:
                    while len(self._prepared) > known:
                        self._prepared.popitem()
                    raise _error(result)
            self._results = [received[place] for place in places]
        return self._results

    def abandon(self) -> None:
        """Drop what is queued and roll back, without waiting to hear of it."""
        self._queued = []
        try:
            self._wire.send_query_params(b"ROLLBACK", None)
            self._sync()
        except psycopg.OperationalError:
            self.close()

    def _send(self) -> list[int]:
        """Returns where each statement's result will stand, among those of preparing."""
        queued, self._queued = self._queued, []
        wire, adapter, places, sent = self._wire, self._adapter, [], 0
        for sql, params in queued:
            command, names, formats = _numbered(sql)
            listed: Any = [params[name] for name in names] if type(params) is dict else params
            values = adapter.dump_sequence(listed, formats)
            name = self._prepared.get((command, adapter.types))
            if name is None:
                name = self._prepared[command, adapter.types] = b"s%d" % next(self._names)
                wire.send_prepare(name, command, adapter.types)
                sent += 1
            wire.send_query_prepared(name, values, adapter.formats)
            places.append(sent)
            sent += 1
        self._sync()
        return places

    def _sync(self) -> None:
        self._wire.pipeline_sync()
        self._unread_syncs += 1
        if self._wire.flush():
            # The server stops reading when its answers have nowhere to go.
            self._selector.modify(self._socket, EVENT_READ | EVENT_WRITE)
            while self._wire.flush():
                self._wait()
            self._selector.modify(self._socket, EVENT_READ)

    def _wait(self) -> None:
        silence = None
        while not self._selector.select(_POLL_SECONDS):
            silence = silence or Silence(self.driver)
            silence.check()
        self._wire.consume_input()

    def _receive(self) -> list[PGresult]:
        wire, received = self._wire, list[PGresult]()
        while True:
            while wire.is_busy():
                self._wait()
            result = wire.get_result()
            if result is None:
                if self.driver.closed:
                    raise psycopg.OperationalError("the connection is lost")
            elif result.status != _SYNC:
                received.append(result)
            elif self._unread_syncs > 1:
                self._unread_syncs, received = self._unread_syncs - 1, []
            else:
                self._unread_syncs = 0
                return received

    def close(self) -> None:
        self._selector.close()
        self.driver.close()
