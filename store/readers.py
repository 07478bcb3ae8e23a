"""The connections that read. Each thread borrows one for a query, and waits for no write."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from botpost.errors import Refused
from botpost.statemachines.run import Cache
from botpost.store.engines.base import Connection, Engine, closed
from botpost.store.locks import Lock
from botpost.store.statements import Statement

T = TypeVar("T")

CachedConnection = tuple[Connection, Cache]

_SEAT_SECONDS = 10
_LOOK_AGAIN_SECONDS = 0.01


def at_a_glance(
    reader: CachedConnection, statement: Statement, params: Any
) -> list[tuple[Any, ...]]:
    connection = reader[0]
    return connection.glance(connection.statements[statement].sql, params)


@dataclass(slots=True)
class _Seat:
    """The place of one connection. It is taken by holding its lock."""

    lock: Lock
    reader: CachedConnection | None = None
    spent: bool = False
    """Its connection may be broken or in a transaction, so the next read makes a new one."""
    spare: bool = False
    """It is beyond the limit, and serves one read."""

    def empty(self) -> None:
        if self.reader:
            self.reader[0].close()
        self.reader, self.spent = None, False

    def leave(self) -> None:
        if self.lock._is_owned():
            if self.spent or self.spare:
                self.empty()
            self.lock.release()


class Readers:
    def __init__(self, engine: Engine, connect: Callable[[], Connection], most: int) -> None:
        """`most` threads may read at once, or any number if it is 0."""
        self._engine, self._connect, self._most = engine, connect, most
        self._seats = [_Seat(engine.new_lock()) for _ in range(most or 1)]
        self._waits = 0
        self._closed = False

    def use(self, read: Callable[[CachedConnection, Any, Any], T], what: Any, args: Any) -> T:
        tried: list[_Seat] = []
        try:
            try:
                seat = self._free_seat(tried) or self._another_seat(tried)
                return self._read(seat, read, what, args)
            finally:
                if tried:
                    tried[-1].leave()
        except BaseException:
            if tried:  # again, in case the first try was interrupted
                tried[-1].leave()
            raise
        finally:
            if self._closed:
                self.disconnect()

    def _read(
        self, seat: _Seat, read: Callable[[CachedConnection, Any, Any], T], what: Any, args: Any
    ) -> T:
        if self._closed:
            raise closed()
        seat.spent = True
        try:
            if seat.reader is None:
                seat.reader = self._connect(), Cache()
            found = read(seat.reader, what, args)
        except Refused:
            seat.spent = False
            raise
        except Exception as error:
            raise self._engine.refusal(error) or error from error.__cause__
        seat.spent = False
        return found

    def _take(self, seat: _Seat, tried: list[_Seat], seconds: float) -> bool:
        if seat.lock._is_owned():  # a listener or a signal handler reads from within a read
            return False
        tried[:] = (seat,)  # first, so that no interrupt finds a seat taken and not noted
        return seat.lock.acquire(timeout=seconds)

    def _free_seat(self, tried: list[_Seat]) -> _Seat | None:
        for seat in self._seats:
            if self._take(seat, tried, 0):
                return seat
        return None

    def _another_seat(self, tried: list[_Seat]) -> _Seat:
        give_up = time.monotonic() + _SEAT_SECONDS
        # A thread that has a seat already waits for none, because it might wait for itself.
        if self._most and not any(seat.lock._is_owned() for seat in self._seats):
            while time.monotonic() < give_up:
                self._waits += 1
                awaited = self._seats[self._waits % self._most]
                if self._take(awaited, tried, _LOOK_AGAIN_SECONDS):
                    return awaited
                if free := self._free_seat(tried):
                    return free
        new = _Seat(self._engine.new_lock(), spare=bool(self._most))
        if free := self._free_seat(tried):  # a fork, which takes every seat, has ended
            return free
        self._take(new, tried, -1)
        if not new.spare:
            self._seats.append(new)
        return new

    def disconnect(self) -> None:
        """Close the connections that are not in use."""
        for seat in self._seats:
            tried: list[_Seat] = []
            try:
                if self._take(seat, tried, 0):
                    seat.empty()
            finally:
                if tried:
                    seat.leave()

    def close(self) -> None:
        """A connection that is in use is closed when it comes back."""
        self._closed = True
        self.disconnect()
