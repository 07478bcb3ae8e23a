"""Lark's REST API: its calls, and the tenant token that they need."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from botpost.providers.http import Http
from botpost.providers.lark import errors
from botpost.providers.outcomes import Failure, Reply, unreadable_reply
from botpost.providers.tokens import TokenCache
from botpost.providers.wire import obj, word

LARK = "https://open.larksuite.com"
FEISHU = "https://open.feishu.cn"

_HOSTS = (".larksuite.com", ".feishu.cn")


def path(*segments: str) -> str:
    """An API path, in which no id can be more than one segment."""
    return "/".join(["open-apis", *(quote(s, safe="").replace(".", "%2E") for s in segments)])


class Api:
    def __init__(self, app_id: str, app_secret: str, base_url: str, timeout: float) -> None:
        self.app_id = app_id
        self._app_secret = app_secret
        self._sends = Http(base_url, errors.SENDS, timeout=timeout)
        self._dials = Http(base_url, errors.DIALS, hosts=_HOSTS, timeout=timeout)
        self._http = Http(base_url, errors.READS, hosts=_HOSTS, timeout=timeout)
        self._tokens = TokenCache(self._new_token)
        self.closed = self._http.closed

    def get(self, target: str, **params: str | int) -> Mapping[str, Any]:
        try:
            return self.call("GET", target, params=params)
        except Failure as failure:
            if failure.code not in errors.STALE_TOKEN:
                raise
        return self.call("GET", target, params=params)

    def call(self, method: str, target: str, **parts: Any) -> Mapping[str, Any]:
        with self._token() as token:
            return _success(self._http.call(method, target, token=token, **parts))

    def send(self, target: str, **parts: Any) -> str:
        """Post one message, once, and return its id."""
        with self._token() as token:
            reply = _success(self._sends.call("POST", target, token=token, **parts))
        return required(obj(reply, "data").get("message_id"))

    def download(
        self, target: str, kind: str, inspect: Callable[[Mapping[str, str]], None]
    ) -> Generator[bytes, None, None]:
        with self._token() as token:
            yield from self._http.download(
                target, token=token, params={"type": kind}, inspect=inspect
            )

    def endpoint(self) -> tuple[str, Mapping[str, Any]]:
        """A one-time address for the long connection, and the settings that come with it."""
        credentials = {"AppID": self.app_id, "AppSecret": self._app_secret}
        data = obj(self._dials.call("POST", "callback/ws/endpoint", json=credentials).data, "data")
        return self._dials.own(required(data.get("URL"))), obj(data, "ClientConfig")

    def close(self) -> None:
        for client in (self._http, self._sends, self._dials):
            client.close()

    @contextmanager
    def _token(self) -> Iterator[str]:
        token = self._tokens.get()
        try:
            yield token
        except Failure as failure:
            if failure.code in errors.STALE_TOKEN:
                self._tokens.forget(token)
            raise

    def _new_token(self) -> tuple[str, float]:
        credentials = {"app_id": self.app_id, "app_secret": self._app_secret}
        target = path("auth", "v3", "tenant_access_token", "internal")
        data = self._http.call("POST", target, json=credentials).data
        lifetime = data.get("expire")
        return required(data.get("tenant_access_token")), lifetime if type(lifetime) is int else 0


def required(value: object) -> str:
    if (found := word(value)) is None:
        raise unreadable_reply()
    return found


def _success(reply: Reply) -> Mapping[str, Any]:
    if reply.data.get("code") != 0:
        raise unreadable_reply()
    return reply.data
