"""Lark's REST API: the tenant token, and what each error code proves."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from botpost.providers.http import Http
from botpost.providers.outcomes import ErrorTable, Failure, Reply, unreadable_reply
from botpost.providers.tokens import TokenCache
from botpost.providers.wire import obj, word

LARK = "https://open.larksuite.com"
FEISHU = "https://open.feishu.cn"

_HOSTS = (".larksuite.com", ".feishu.cn")
_STALE_TOKEN = ("99991661", "99991663")
_THROTTLED = ("230020", "99991400")
_NO_SCOPE = "99991672"
_BAD_CREDENTIALS = ("10003", "10014", "10015", "1000040344", "1000040345", "403", "514")
# 230049, "the message is being sent", is left out on purpose: its outcome is unknown.
_SEND_REFUSED = (
    *("230001", "230025", "230055"),  # a bad parameter, too long, a bad file type
    *("230002", "230006", "230013", "230053", "232009"),  # the chat or person is out of reach
    *("230011", "230019", "230050", "230071", "230110"),  # the source or its topic is gone
    *("230018", "230027", "230035", _NO_SCOPE),  # permission
    *("230022", "230028"),  # content policy
)


def _errors(*rejected: str) -> ErrorTable:
    return ErrorTable(
        code=lambda reply: reply.data.get("code") or None,
        not_sent=_STALE_TOKEN + _THROTTLED,
        rejected=rejected,
        wait=lambda reply: reply.headers.get("x-ogw-ratelimit-reset"),
    )


def path(*segments: str) -> str:
    """An API path, in which no id can be more than one segment."""
    return "/".join(["open-apis", *(quote(s, safe="").replace(".", "%2E") for s in segments)])


class Api:
    def __init__(self, app_id: str, app_secret: str, base_url: str, timeout: float) -> None:
        self.app_id = app_id
        self._app_secret = app_secret
        self._sends = Http(base_url, _errors(*_SEND_REFUSED), timeout=timeout)
        # Where nothing can be duplicated, any refusal by the messaging API (23xxxx) is final.
        others = _errors("23*", _NO_SCOPE, *_BAD_CREDENTIALS)
        self._http = Http(base_url, others, hosts=_HOSTS, timeout=timeout)
        self._tokens = TokenCache(self._new_token)
        self.closed = self._http.closed

    def get(self, target: str, **params: str | int) -> Mapping[str, Any]:
        try:
            return self.call("GET", target, params=params)
        except Failure as failure:
            if failure.code not in _STALE_TOKEN:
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
        data = obj(self._http.call("POST", "callback/ws/endpoint", json=credentials).data, "data")
        return self._http.own(required(data.get("URL"))), obj(data, "ClientConfig")

    def close(self) -> None:
        self._http.close()
        self._sends.close()

    @contextmanager
    def _token(self) -> Iterator[str]:
        token = self._tokens.get()
        try:
            yield token
        except Failure as failure:
            if failure.code in _STALE_TOKEN:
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
