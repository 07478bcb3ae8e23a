"""Holding a WebSocket open, on top of `listening.keep_going`."""

import logging
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.sync.connection import Connection

from botpost.provider import MAX_PAYLOAD_BYTES, ProviderError
from botpost.providers.http import is_loopback
from botpost.providers.lane import TICK_SECONDS
from botpost.providers.listening import FIRST_WAIT_SECONDS, Until, keep_going

# websockets logs the address, which holds a ticket, and every frame. This logger is outside the
# logging tree, so no configuration turns that on.
_SILENT = logging.Logger("botpost.providers.sockets", logging.CRITICAL + 1)


class Socket:
    def __init__(self, connection: Connection, until: Until) -> None:
        self._connection = connection
        self._until = until

    def frames(self) -> Iterator[str | bytes | None]:
        """Each message until the stop, and None at every idle tick, for a protocol's own pings."""
        while not self._until.is_set():
            try:
                yield self._connection.recv(TICK_SECONDS)
            except TimeoutError:
                yield None

    def send(self, message: str | bytes) -> None:
        self._connection.send(message)


def hold_socket(
    name: str, until: Until, dial: Callable[[], str], converse: Callable[[Socket], None]
) -> None:
    """Connect to the address from `dial` (pass it through `Http.own`), and run `converse`.

    `converse` reads `frames()`, and calls `listening.commit` before it acknowledges one. When it
    returns, a new connection is made; when it raises, or the connection is lost, after a backoff.
    WebSocket pings notice a dead peer.
    """

    def step() -> None:
        began, address = time.monotonic(), dial()
        try:
            with connect(
                address,
                proxy=None if is_loopback(urlsplit(address).hostname or "") else True,
                max_size=MAX_PAYLOAD_BYTES,
                close_timeout=1,
                user_agent_header="botpost",
                logger=_SILENT,
            ) as connection:
                converse(Socket(connection, until))
        except (WebSocketException, OSError) as error:
            raise ProviderError(f"socket-lost ({type(error).__name__})") from None
        until.wait(began + FIRST_WAIT_SECONDS - time.monotonic())

    keep_going(name, until, step)
