"""Webhooks: a plain function of headers and body, and one ASGI app around any such function.

An adapter writes `_receive(headers, body)`, which authenticates with the checks here, then calls
`deliver`. Its public webhook is `respond(self._receive, headers, body)`.
"""

import asyncio
import hmac
import json
import time
from collections.abc import Awaitable, Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from botpost.errors import Refused
from botpost.events import Event
from botpost.provider import MAX_PAYLOAD_BYTES, Intake, Page, ProviderError
from botpost.providers.listening import commit, log
from botpost.providers.wire import load_object

MAX_SKEW_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Response:
    status: int = 200
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"

    @classmethod
    def json(cls, value: object) -> "Response":
        return cls(200, json.dumps(value).encode(), "application/json")


Webhook = Callable[[Mapping[str, str], bytes], Response]

_TOO_LARGE = Response(413, b"too-large")


class BadDelivery(Exception):
    """A delivery that is refused before anything is stored. `reason` goes to the caller."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


def respond(receive: Webhook, headers: Mapping[str, str], body: bytes) -> Response:
    """Call `receive` with lower-case header names. What was not committed gets no 2xx."""
    if not isinstance(body, bytes | bytearray):
        raise TypeError("a webhook needs the request's raw bytes, which is what was signed")
    if len(body) > MAX_PAYLOAD_BYTES:
        return _TOO_LARGE
    try:
        return receive({name.lower(): value for name, value in headers.items()}, body)
    except BadDelivery as bad:
        return Response(bad.status, bad.reason.encode())
    except (Refused, ProviderError) as error:
        reason = error.code if isinstance(error, Refused) else error.reason
        log.warning("a webhook delivery was not stored (%s); the provider may repeat it", reason)
        return Response(503, b"unavailable")


def check_secret(expected: str, given: object) -> None:
    """Compare a signature or token in constant time."""
    if not isinstance(given, str) or not hmac.compare_digest(
        expected.encode(), given.encode(errors="replace")
    ):
        raise BadDelivery(401, "bad-signature")


def check_timestamp(seconds: str | None, *, skew: float = MAX_SKEW_SECONDS) -> str:
    """Return a header of Unix seconds if it is within `skew` of now."""
    if not (seconds and len(seconds) < 16 and seconds.isascii() and seconds.isdigit()):
        raise BadDelivery(401, "bad-timestamp")
    if abs(time.time() - int(seconds)) > skew:
        raise BadDelivery(401, "stale-timestamp")
    return seconds


def parse(body: bytes | str) -> dict[str, Any]:
    """The JSON object in a body. Anything else is refused, as is nesting too deep to parse."""
    value = load_object(body)
    if value is None:
        raise BadDelivery(400, "unreadable-body")
    return value


def deliver(intake: Intake | None, events: Sequence[Event]) -> Response:
    """Commit, then acknowledge. `intake` is None until the account has been connected."""
    if intake is None:
        raise ProviderError("not-connected")
    commit(intake, Page(events))
    return Response()


_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]


class AsgiApp:
    """Serves a webhook at every path, on asyncio. The webhook runs in a worker thread."""

    def __init__(self, webhook: Webhook) -> None:
        self._webhook = webhook

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan":
            for phase in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif (response := await self._answer(scope, receive)) is not None:
            headers = [
                (b"content-type", response.content_type.encode()),
                (b"content-length", b"%d" % len(response.body)),
                (b"allow", b"POST"),
            ]
            await send(
                {"type": "http.response.start", "status": response.status, "headers": headers}
            )
            await send({"type": "http.response.body", "body": response.body})

    async def _answer(self, scope: _Message, receive: _Receive) -> Response | None:
        if scope["method"] != "POST":
            return Response(405, b"post-only")
        headers = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in scope["headers"]}
        declared = headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > MAX_PAYLOAD_BYTES:
            return _TOO_LARGE
        body, more = bytearray(), True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            chunk, more = message.get("body", b""), message.get("more_body", False)
            if len(body) + len(chunk) > MAX_PAYLOAD_BYTES:
                return _TOO_LARGE
            body += chunk
        return await asyncio.to_thread(self._webhook, headers, bytes(body))
