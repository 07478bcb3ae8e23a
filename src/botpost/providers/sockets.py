"""Holding a WebSocket open, on top of `listening.keep_going`."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import httpx
from python_socks import ProxyError, ProxyType
from python_socks.sync import Proxy
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect
from websockets.sync.connection import Connection

from botpost.provider import MAX_PAYLOAD_BYTES, Intake, ProviderError
from botpost.providers.http_connection import TICK_SECONDS
from botpost.providers.listening import FIRST_WAIT_SECONDS, Outage, Until, keep_going
from botpost.providers.network import CONNECT_SECONDS, proxy_for, proxy_port, tls, unreachable

STEADY_SECONDS = 2.0
"""A connection that has lasted this long works. A platform may accept one only to end it."""

# websockets logs the address, which holds a ticket, and every frame. This logger is outside the
# logging tree, so no configuration turns that on.
_SILENT = logging.Logger("botpost.providers.sockets", logging.CRITICAL + 1)


class Socket:
    def __init__(self, connection: Connection, until: Until, outage: Outage) -> None:
        self._connection = connection
        self._until = until
        self._outage = outage
        self._steady_at = time.monotonic() + STEADY_SECONDS

    def frames(self) -> Iterator[str | bytes | None]:
        """Each message until the stop, and None once none is waiting and at every idle tick."""
        message = None
        while not self._until.is_set():
            try:
                message = self._connection.recv(TICK_SECONDS if message is None else 0)
            except TimeoutError:
                message = None
            yield message
            if time.monotonic() >= self._steady_at:
                self._outage.ended()
                self._steady_at = time.monotonic() + STEADY_SECONDS

    def send(self, message: str | bytes) -> None:
        self._connection.send(message)


def hold_socket(
    name: str,
    until: Until,
    dial: Callable[[], str],
    converse: Callable[[Socket], None],
    intake: Intake | None = None,
) -> None:
    """Connect to the address from `dial` (pass it through `Http.own`), and run `converse`.

    `converse` reads `frames()`, and calls `listening.commit` before it acknowledges one. When it
    returns, a new connection is made; when it raises, or the connection is lost, after a backoff.
    WebSocket pings notice a dead peer. Pass `intake`, so that `status` shows a lasting failure.
    """
    outage = Outage(intake)

    def step() -> None:
        began, address = time.monotonic(), dial()
        try:
            with _open(address) as connection:
                converse(Socket(connection, until, outage))
        except (WebSocketException, OSError) as error:
            raise ProviderError(f"socket-lost ({type(error).__name__})") from None
        until.wait(began + FIRST_WAIT_SECONDS - time.monotonic())

    keep_going(name, until, step, outage)


def _open(address: str) -> Connection:
    url = httpx.URL(address)
    proxy = proxy_for(url)
    try:
        return connect(
            address,
            ssl=tls() if url.scheme == "wss" else None,
            open_timeout=CONNECT_SECONDS,
            max_size=MAX_PAYLOAD_BYTES,
            close_timeout=1,
            user_agent_header="botpost",
            logger=_SILENT,
            **_through(proxy, url),
        )
    except InvalidStatus as refusal:
        raise ProviderError(f"socket-refused (http-{refusal.response.status_code})") from None
    except (WebSocketException, ProxyError, OSError) as error:
        raise unreachable(error, proxy) from None


def _through(proxy: httpx.URL | None, url: httpx.URL) -> dict[str, Any]:
    """The arguments that make `connect` use this proxy, and no setting that it finds itself."""
    if proxy is None:
        return {"proxy": None}
    if proxy.scheme == "https":  # python-socks speaks no TLS to a proxy
        return {"proxy": str(proxy), "proxy_ssl": tls()}
    # websockets would send a password with its percent-escapes, which httpx decodes.
    kind = ProxyType.HTTP if proxy.scheme == "http" else ProxyType.SOCKS5
    tunnel = Proxy(kind, proxy.host, proxy_port(proxy), proxy.username, proxy.password, rdns=True)
    return {"sock": tunnel.connect(url.host, url.port or 443, timeout=CONNECT_SECONDS)}
