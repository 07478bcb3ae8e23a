"""One HTTP connection that another thread can cut. `http.Http` is its only user.

httpx times each read, not the whole call, and closing its client does not wake a blocked reader.
It learns its socket from httpcore's trace hook, so a deadline or a stop can shut that down.
It uses the transport directly, because `httpx.Client` logs every URL and keeps cookies.
"""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event as Signal
from threading import Thread
from typing import Any

import httpx
from socksio import SOCKSError

from botpost.providers.network import CONNECT_SECONDS, tls

TICK_SECONDS = 0.05
"""How soon a waiting thread notices a stop."""

# Under the 5 s after which many servers hang up: a send into a closing connection is `Unknown`.
_LIMITS = httpx.Limits(max_connections=1, keepalive_expiry=4)


class _Unlogged(tuple[bytes, ...]):
    """A SOCKS proxy's name and password, which httpcore would write to its debug log."""

    def __repr__(self) -> str:
        return "(hidden)"


class HttpConnection:
    def __init__(self, proxy: httpx.URL | None) -> None:
        self.proxy = proxy
        via = proxy and httpx.Proxy(proxy, ssl_context=tls() if proxy.scheme == "https" else None)
        self._transport = httpx.HTTPTransport(verify=tls(), limits=_LIMITS, proxy=via, retries=0)
        self._socket: socket.socket | None = None
        self.wrote = False
        """Whether any of the current request may have left."""
        self.cut = False

    @contextmanager
    def exchange(
        self, request: httpx.Request, seconds: float, stopped: Callable[[], bool]
    ) -> Iterator[httpx.Response]:
        self.wrote = self.cut = False
        timeout = httpx.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))
        request.extensions = {"timeout": timeout.as_dict(), "trace": self._trace}
        done = Signal()
        watch = Thread(
            target=self._watch,
            args=(done, time.monotonic() + seconds, stopped),
            name="botpost-http-deadline",
            daemon=True,
        )
        watch.start()
        try:
            response = self._transport.handle_request(request)
            try:
                yield response
            finally:
                response.close()
        except SOCKSError:  # httpx lets it through
            raise httpx.ProxyError("no SOCKS5 reply") from None
        finally:
            done.set()
            watch.join()
        if self.cut:  # a body with no declared length seems to end well when it is cut
            raise httpx.ReadTimeout("cut")

    def _trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = info["return_value"].get_extra_info("socket")
        elif event.endswith("setup_socks5_connection.started") and info["auth"]:
            info["auth"] = _Unlogged(info["auth"])
        elif event.endswith("send_request_headers.started"):
            self.wrote = self.wrote or info["request"].method != b"CONNECT"

    def _watch(self, done: Signal, deadline: float, stopped: Callable[[], bool]) -> None:
        while not done.wait(TICK_SECONDS):
            if stopped() or time.monotonic() > deadline:
                self.cut = True
                if self._socket is not None:
                    with suppress(OSError):  # SSLSocket's own method would race with the reader
                        socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._transport.close()
