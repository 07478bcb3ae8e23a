"""The connections that read. Each thread borrows one for a query, and waits for no write."""

from collections import deque
from collections.abc import Callable
from threading import Semaphore
from typing import Any, TypeVar

from botpost.errors import Refused
from botpost.store.engines.base import Connection, Engine
from botpost.store.statements import Statement
from botpost.store.transaction import Cache

T = TypeVar("T")

Session = tuple[Connection, Cache]

_SEAT_SECONDS = 10


def closed() -> Refused:
    return Refused("closed", "The store is closed. Open it again.")


def at_a_glance(reader: Session, statement: Statement, params: Any) -> list[tuple[Any, ...]]:
    connection = reader[0]
    return connection.glance(connection.statements[statement].sql, params)


class Readers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._idle: deque[Session] = deque()
        self._seats = Semaphore(engine.most_readers) if engine.most_readers else None
        self._closed = False

    def use(self, read: Callable[[Session, Any, Any], T], what: Any, args: Any) -> T:
        if self._closed:
            raise closed()
        # The wait is bounded, because a listener may read from within a read.
        reader, seated = None, self._seats and self._seats.acquire(timeout=_SEAT_SECONDS)
        try:
            try:
                reader = self._idle.pop()
            except IndexError:
                reader = self._engine.connect(), Cache()
            return read(reader, what, args)
        except Refused:
            raise
        except BaseException as error:
            if reader:  # it may be broken, so the next read makes a new one
                reader[0].close()
                reader = None
            refusal = self._engine.refusal(error) if isinstance(error, Exception) else None
            raise refusal or error from error.__cause__
        finally:
            if reader and self._closed:
                reader[0].close()
            elif reader:
                self._idle.append(reader)
            if self._seats and seated:
                self._seats.release()

    def close(self) -> None:
        """A connection that is in use is closed when it comes back."""
        self._closed = True
        while self._idle:
            self._idle.pop()[0].close()
