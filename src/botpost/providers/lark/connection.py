"""Lark's long connection: an event is acknowledged only once it is committed."""

import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qs, urlsplit

from google.protobuf.message import DecodeError

from botpost.errors import Refused
from botpost.provider import ProviderError
from botpost.providers.lark import frames
from botpost.providers.lark.api import Api
from botpost.providers.listening import PASSING_REFUSALS, log
from botpost.providers.sockets import Socket
from botpost.providers.wire import load_object


class Connection:
    """`dial` and `converse`, for `hold_socket`. `store` commits one event's envelope."""

    def __init__(self, api: Api, store: Callable[[Mapping[str, Any]], object]) -> None:
        self._api = api
        self._store = store
        self._service = 0
        self._ping_seconds = 120.0

    def dial(self) -> str:
        address, settings = self._api.endpoint()
        service = parse_qs(urlsplit(address).query).get("service_id", [""])[0]
        self._service = int(service) if service.isdecimal() and float(service) < 2**31 else 0
        self._configure(settings)
        return address

    def converse(self, socket: Socket) -> None:
        parts, pinged = frames.Parts(), -float("inf")
        for data in socket.frames():
            if time.monotonic() - pinged >= self._ping_seconds:
                socket.send(frames.ping(self._service))
                pinged = time.monotonic()
            if isinstance(data, bytes) and (answer := self._answer(data, parts)):
                socket.send(answer)

    def _answer(self, data: bytes, parts: frames.Parts) -> bytes | None:
        try:
            frame = frames.Frame.FromString(data)
            kind = (frame.method, frames.headers(frame).get("type"))
            payload = parts.add(frame) if kind == (frames.DATA, "event") else None
        except (DecodeError, ValueError):
            log.warning("lark: skipped a frame that is unreadable or too large")
            return None
        if kind == (frames.CONTROL, "pong"):
            self._configure(load_object(frame.payload) or {})
        return None if payload is None else frames.answer(frame, self._status(payload))

    def _status(self, payload: bytes) -> int:
        """500 has Lark deliver the event again, while the connection serves later ones."""
        try:
            self._store(load_object(payload) or {})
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
