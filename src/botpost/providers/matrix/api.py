"""The Matrix client-server API: its error codes, its paths, and its paging."""

import json
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from botpost.provider import NotSent
from botpost.providers.http import Http
from botpost.providers.matrix.content import MESSAGE_TYPES
from botpost.providers.matrix.decode import ENCRYPTED, RoomEvent
from botpost.providers.outcomes import ErrorTable, Failure, Reply, unreadable_reply
from botpost.providers.wire import items, obj, word

CLIENT = "_matrix/client/v3"
CLIENT_V1 = "_matrix/client/v1"
STATE_TYPES = ("m.room.member", "m.room.encryption", "m.room.tombstone")
TIMELINE_TYPES = (*MESSAGE_TYPES, "m.room.redaction", ENCRYPTED, *STATE_TYPES)

# Members choose how large their events are, up to 64 KiB each, and a page that is refused would
# be refused for ever. So pages are bounded by count, and by this only as a last resort.
PAGE_BYTES = 64 * 2**20
_PAGE = 50

LOGGED_OUT = ("M_UNKNOWN_TOKEN", "M_MISSING_TOKEN", "M_USER_DEACTIVATED")
LOCKED_OUT = ("M_USER_LOCKED", "ORG_MATRIX_EXPIRED_ACCOUNT", "M_RESOURCE_LIMIT_EXCEEDED")
"""The token is good, and works again once the server's administrator has acted."""
OUT_OF_REACH = ("M_FORBIDDEN", "M_NOT_FOUND")
"""What one room answers once we may no longer read it. The other rooms go on."""


def _code(reply: Reply) -> object:
    if reply.status < 400:  # a state event's content may hold a field called `errcode`
        return None
    code = reply.data.get("errcode")
    return f"M_UNKNOWN-{reply.status}" if code == "M_UNKNOWN" else code


def _wait(reply: Reply) -> float | None:
    ms = reply.data.get("retry_after_ms")
    return min(ms, 2**53) / 1000 if type(ms) is int and ms >= 0 else None


# The specification's codes and Synapse's, less those of registration, passwords and other APIs.
ERRORS = ErrorTable(
    code=_code,
    not_sent=("M_LIMIT_EXCEEDED", *LOCKED_OUT),
    rejected=(
        *LOGGED_OUT,
        *OUT_OF_REACH,
        *("M_UNAUTHORIZED", "M_USER_SUSPENDED", "M_GUEST_ACCESS_FORBIDDEN", "M_CONSENT_NOT_GIVEN"),
        *("M_USER_LIMIT_EXCEEDED", "M_UNKNOWN_DEVICE", "M_EXCLUSIVE", "M_SERVER_NOT_TRUSTED"),
        *("M_TOO_LARGE", "http-413", "M_BAD_JSON", "M_NOT_JSON", "M_UNRECOGNIZED"),
        *("M_INVALID_PARAM", "M_MISSING_PARAM", "M_BAD_PAGINATION", "M_BAD_ALIAS"),
        *("M_BAD_STATE", "M_INVALID_ROOM_STATE", "M_DUPLICATE_ANNOTATION", "M_INVITE_BLOCKED"),
        *("M_UNSUPPORTED_ROOM_VERSION", "M_INCOMPATIBLE_ROOM_VERSION", "M_CANNOT_OVERWRITE_MEDIA"),
        *("M_UNABLE_TO_AUTHORISE_JOIN", "M_UNABLE_TO_GRANT_JOIN"),
        *("M_CANNOT_LEAVE_SERVER_NOTICE_ROOM", "ORG.MATRIX.MSC3866_USER_AWAITING_APPROVAL"),
        "ORG.MATRIX.MSC3848.*",  # Synapse's finer forms of M_FORBIDDEN
        *(f"M_UNKNOWN-{status}" for status in (400, 401, 403, 404, 405, 410, 411, 413, 415, 422)),
    ),
    wait=_wait,
)


def concerns_account(failure: Failure) -> bool:
    """Whether a call about any other room would have failed in the same way."""
    for_now = isinstance(failure.outcome, NotSent) and failure.code is not None
    return for_now or failure.code in LOGGED_OUT or failure.reason == "closed"


def path(prefix: str, *segments: str) -> str:
    """Ids are opaque and other people choose them, so none may act as `/` or `..`."""
    escaped = (quote(segment, safe="", errors="replace") for segment in segments)
    return "/".join([prefix, *(s if s.strip(".") else s.replace(".", "%2E") for s in escaped)])


class ClientApi:
    def __init__(self, homeserver: str, token: str, timeout: float) -> None:
        self.http = Http(homeserver, ERRORS, timeout=timeout)
        self._token = token

    def call(self, method: str, target: str, **options: Any) -> dict[str, Any]:
        return self.http.call(method, target, token=self._token, **options).data

    def get(self, *segments: str, **options: Any) -> dict[str, Any]:
        return self.call("GET", path(CLIENT, *segments), **options)

    def find(self, *segments: str, **options: Any) -> dict[str, Any] | None:
        """Like `get`, with None for what does not exist."""
        try:
            return self.get(*segments, **options)
        except Failure as failure:
            if failure.code == "M_NOT_FOUND":
                return None
            raise

    def download(self, media: str) -> Iterator[bytes]:
        target = path(CLIENT_V1, "media", "download", *media.split("/"))
        return self.http.download(target, token=self._token, follow=True)

    def timeline(
        self, room: str, direction: str, start: str | None, end: str | None = None, **options: Any
    ) -> Iterator[RoomEvent]:
        """A room's events between two tokens, forwards (`f`) or backwards (`b`)."""
        query = {"dir": direction, "filter": json.dumps({"types": TIMELINE_TYPES})}
        query |= {"to": end} if end else {}
        return self._pages(path(CLIENT, "rooms", room, "messages"), query, start, "end", options)

    def thread(self, room: str, root: str) -> Iterator[RoomEvent]:
        """A thread's replies, newest first, then its root."""
        target = path(CLIENT_V1, "rooms", room, "relations", root, "m.thread")
        yield from self._pages(target, {"dir": "b"}, None, "next_batch", {})
        yield self.get("rooms", room, "event", root)

    def _pages(
        self,
        target: str,
        query: Mapping[str, str],
        token: str | None,
        next_field: str,
        options: Mapping[str, Any],
    ) -> Iterator[RoomEvent]:
        while True:
            params = {**query, "limit": _PAGE, **({"from": token} if token else {})}
            page = self.call("GET", target, params=params, limit=PAGE_BYTES, **options)
            if "chunk" not in page:
                raise unreadable_reply()
            yield from map(obj, items(page["chunk"]))
            previous, token = token, word(page.get(next_field))
            if token in (None, previous):  # an empty page is not the end
                return


def required(data: Mapping[str, Any], name: str) -> str:
    if (value := word(data.get(name))) is None:
        raise unreadable_reply()
    return value
