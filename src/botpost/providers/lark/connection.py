"""Lark's long connection: an event is acknowledged only once it is committed."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qs, urlsplit

from google.protobuf.message import DecodeError

from botpost.errors import Refused
from botpost.provider import Intake, Page, ProviderError
from botpost.providers.lark import errors, frames
from botpost.providers.lark.api import Api
from botpost.providers.lark.deliveries import Delivery
from botpost.providers.listening import PASSING_REFUSALS, commit, log
from botpost.providers.sockets import Socket
from botpost.providers.wire import load_object

_MAX_WAITING = 256


class Connection:
    """`dial` and `converse`, for `hold_socket`. `begin` starts the lookups for one envelope."""

    def __init__(
        self, api: Api, intake: Intake, begin: Callable[[Mapping[str, Any]], Delivery]
    ) -> None:
        self._api = api
        self._intake = intake
        self._begin = begin
        self._service = 0
        self._ping_seconds = 120.0

    def dial(self) -> str:
        with _advised():
            address, settings = self._api.endpoint()
        service = parse_qs(urlsplit(address).query).get("service_id", [""])[0]
        self._service = int(service) if service.isdecimal() and float(service) < 2**31 else 0
        self._configure(settings)
        return address

    def converse(self, socket: Socket) -> None:
        """Lookups run side by side, so that waits do not add up. Commits keep Lark's order."""
        parts, pinged = frames.Parts(), -float("inf")
        waiting: deque[tuple[Any, Delivery]] = deque()
        for data in socket.frames():
            if time.monotonic() - pinged >= self._ping_seconds:
                socket.send(frames.ping(self._service))
                pinged = time.monotonic()
            if isinstance(data, bytes) and (arrived := self._event(data, parts)):
                waiting.append(arrived)
            while waiting and (waiting[0][1].is_ready() or len(waiting) > _MAX_WAITING):
                frame, delivery = waiting.popleft()
                socket.send(frames.answer(frame, self._status(delivery)))

    def _event(self, data: bytes, parts: frames.Parts) -> tuple[Any, Delivery] | None:
        try:
            frame = frames.Frame.FromString(data)
            kind = (frame.method, frames.headers(frame).get("type"))
            payload = parts.add(frame) if kind == (frames.DATA, "event") else None
        except (DecodeError, ValueError):
            log.warning("lark: skipped a frame that is unreadable or too large")
            return None
        if kind == (frames.CONTROL, "pong"):
            self._configure(load_object(frame.payload) or {})
        return None if payload is None else (frame, self._begin(load_object(payload) or {}))

    def _status(self, delivery: Delivery) -> int:
        """500 has Lark deliver the event again, while the connection serves later ones."""
        try:
            with _advised():
                commit(self._intake, Page(delivery.events()))
        except ProviderError as error:
            if error.permanent:
                raise
            reason = error.reason
        except Refused as refusal:
            if refusal.code not in PASSING_REFUSALS:
                raise
            reason = refusal.code
        else:
            return 200
        log.warning("lark: an event was not stored (%s); Lark will repeat it", reason)
        return 500

    def _configure(self, settings: Mapping[str, Any]) -> None:
        seconds = settings.get("PingInterval")
        if isinstance(seconds, int | float) and seconds > 0:
            self._ping_seconds = seconds


@contextmanager
def _advised() -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        error.advice = errors.advice(error.reason, permanent=error.permanent) or error.advice
        raise
