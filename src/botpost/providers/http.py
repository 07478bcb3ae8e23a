"""The one blocking HTTP client that every adapter uses.

A call is made once, is bounded in size and in total time, and goes only to the provider's own
hosts. It fails with `outcomes.Failure`, whose reason never holds a URL, a header or a body:

    http = Http("https://slack.com/api", ErrorTable(...), hosts=["files.slack.com"])
    http.call("POST", "auth.test", token=token).data                  # raises ProviderError
    outcome_of(lambda: Accepted(http.call("POST", ..., json=...).data["ts"]))   # for a send
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import contextmanager
from threading import Event as Signal
from threading import Lock
from typing import Any, Protocol

import httpx

from botpost.errors import invalid
from botpost.provider import MAX_PAYLOAD_BYTES, NotSent, Rejected, Unknown
from botpost.providers.http_connection import HttpConnection
from botpost.providers.network import is_loopback, proxy_for, unreachable
from botpost.providers.outcomes import ErrorTable, Failure, Reply, unreadable_reply

CALL_SECONDS = 20.0
"""Well inside the 60 s after which a silent attempt becomes `unknown`."""
TRANSFER_SECONDS = 300.0
TOO_LARGE = "response-too-large"

_MAX_REDIRECTS = 3
_MAX_IDLE = 8


class Stop(Protocol):
    def is_set(self) -> bool: ...


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _is_among(url: httpx.URL, hosts: Collection[str]) -> bool:
    return any(url.host.endswith(h) if h.startswith(".") else url.host == h for h in hosts)


def _parse(address: str, relative_to: httpx.URL | None = None) -> httpx.URL:
    """An address that cannot be read becomes the empty one, which no check lets through."""
    try:
        url = relative_to.join(address) if relative_to else httpx.URL(address)
        return url if url.host and not url.userinfo else httpx.URL()
    except (httpx.InvalidURL, ValueError):
        return httpx.URL()


class Http:
    """A thread-safe client for one provider.

    `hosts` are the provider's hosts besides that of `base_url`; `.example.com` covers subdomains.
    A loopback `base_url` may be plain http, and turns `hosts` off, so a test never leaves the
    machine. Every other host is reached as `network.proxy_for` says.
    """

    def __init__(
        self,
        base_url: str,
        errors: ErrorTable,
        *,
        hosts: Collection[str] = (),
        timeout: float = CALL_SECONDS,
    ) -> None:
        self._base = _parse(base_url.rstrip("/"))
        self.loopback = is_loopback(self._base.host)
        if not self._is_secure(self._base):
            raise invalid(
                "base_url", "must be https://host, with no password (http: loopback only)"
            )
        self.base_url = str(self._base)
        self._errors = errors
        self._hosts = hosts
        self._timeout = timeout
        self._idle: defaultdict[object, list[HttpConnection]] = defaultdict(list)
        self._lock = Lock()
        self.closed = Signal()

    def own(self, address: str) -> str:
        """Return an http or WebSocket address if it is the provider's; otherwise raise."""
        if not self._is_own(_parse(address)):
            raise Failure(Rejected("foreign-host"))
        return address

    def call(
        self,
        method: str,
        target: str,
        *,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        limit: int = MAX_PAYLOAD_BYTES,
        stop: Stop | None = None,
        expect_json: bool = True,
        **parts: Any,
    ) -> Reply:
        """Make one request, follow no redirect, and raise `Failure` unless it succeeded.

        `target` is a path under the base URL, or an address that `own` accepts. `token` is sent
        as a Bearer. `parts` are httpx's `params`, `json`, `data`, `content` and `files`; an open
        file in either of the last two is streamed (pass `timeout=TRANSFER_SECONDS`). Setting
        `stop` ends a long poll. Running out of time has the reason `timeout`.
        """
        request = self._request(method, self._address(target), token, headers, parts)
        with self._exchange(request, timeout or self._timeout, stop) as response:
            reply = _read(response, limit)
        self._errors.check(reply)
        if expect_json and reply.json is None:
            raise unreadable_reply()
        return reply

    def download(
        self,
        target: str,
        *,
        token: str | None = None,
        params: Mapping[str, str] | None = None,
        follow: bool | Collection[str] = False,
        inspect: Callable[[Mapping[str, str]], None] | None = None,
    ) -> Generator[bytes, None, None]:
        """Stream a 200 response in constant memory. Closing the generator ends the transfer.

        The caller enforces the size limit. `inspect` sees the headers first, and raises to refuse
        a sign-in page. A redirect among the provider's own hosts is followed with the token. With
        `follow`, so is one to any other https host, or to those that it lists as `hosts` does,
        and from there on no token is sent.
        """
        request = self._request("GET", self._address(target), token, None, {"params": params})
        for _ in range(_MAX_REDIRECTS + 1):
            with self._exchange(request, TRANSFER_SECONDS, None) as response:
                if response.status_code == 200:
                    if inspect is not None:
                        inspect(response.headers)
                    yield from response.iter_raw()
                    return
                reply = _read(response, MAX_PAYLOAD_BYTES)
            if not response.has_redirect_location:
                self._errors.check(reply)
                raise unreadable_reply()
            url = _parse(reply.headers["location"], request.url)
            # Another port of the same host can be another service, such as an object store.
            stays = self._is_own(url) and url.port == self._base.port
            may_leave = follow if isinstance(follow, bool) else _is_among(url, follow)
            if not (self._is_secure(url) and (stays or may_leave)):
                break
            token = token if stays else None
            request = self._request("GET", str(url), token, None, {})
        raise Failure(Rejected("redirected"))

    def close(self) -> None:
        """End every call that is waiting, and refuse later ones."""
        with self._lock:
            self.closed.set()
            connections = [connection for idle in self._idle.values() for connection in idle]
            self._idle.clear()
        for connection in connections:
            connection.close()

    def _is_own(self, url: httpx.URL) -> bool:
        if _origin(url) == _origin(self._base):
            return True
        if self.loopback:
            return url.scheme == "ws" and is_loopback(url.host)
        return url.scheme in ("https", "wss") and _is_among(url, (self._base.host, *self._hosts))

    def _is_secure(self, url: httpx.URL) -> bool:
        return url.scheme == "https" or (
            url.scheme == "http" and self.loopback and is_loopback(url.host)
        )

    def _address(self, target: str) -> str:
        if target.startswith(("http://", "https://")):
            return self.own(target)
        return f"{self.base_url}/{target.lstrip('/')}"

    def _request(
        self,
        method: str,
        address: str,
        token: str | None,
        headers: Mapping[str, str] | None,
        parts: Mapping[str, Any],
    ) -> httpx.Request:
        # No compression, so that the size limit bounds memory too.
        sent = {"User-Agent": "botpost", "Accept-Encoding": "identity", **(headers or {})}
        if token is not None:
            sent["Authorization"] = f"Bearer {token}"
        # h11 would quote a bad header, token included, in an error that httpcore logs.
        if not all(v.isascii() and v.isprintable() and v == v.strip() for v in sent.values()):
            raise Failure(Rejected("malformed-credential"))
        try:
            return httpx.Request(method, address, headers=sent, **parts)
        except (httpx.InvalidURL, ValueError):
            raise Failure(Rejected("malformed-request")) from None

    @contextmanager
    def _exchange(
        self, request: httpx.Request, seconds: float, stop: Stop | None
    ) -> Iterator[httpx.Response]:
        def stopped() -> bool:
            return self.closed.is_set() or (stop is not None and stop.is_set())

        if stopped():
            raise Failure(NotSent("closed"))
        connection = self._take(request.url)
        try:
            with connection.exchange(request, seconds, stopped) as response:
                yield response
        except httpx.TransportError as error:
            if not connection.wrote:
                raise unreachable(error, connection.proxy) from None
            late = connection.cut or isinstance(error, httpx.TimeoutException)
            reason = "closed" if stopped() else "timeout" if late else "disconnected"
            raise Failure(Unknown(reason)) from None
        finally:
            self._give_back(request.url, connection)

    def _take(self, url: httpx.URL) -> HttpConnection:
        with self._lock:
            if idle := self._idle[_origin(url)]:
                return idle.pop()
        return HttpConnection(proxy_for(url))

    def _give_back(self, url: httpx.URL, connection: HttpConnection) -> None:
        with self._lock:
            idle = self._idle[_origin(url)]
            if not (connection.cut or self.closed.is_set()) and len(idle) < _MAX_IDLE:
                idle.append(connection)
                return
        connection.close()


def _read(response: httpx.Response, limit: int) -> Reply:
    chunks, size = [], 0
    for chunk in response.iter_raw():
        size += len(chunk)
        if size > limit:
            raise Failure(Unknown(TOO_LARGE))
        chunks.append(chunk)
    return Reply(response.status_code, response.headers, b"".join(chunks))
