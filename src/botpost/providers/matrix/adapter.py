"""The Matrix adapter: sync in, the client-server API out. Encrypted rooms are unsupported."""

import json
import math
import mimetypes
import re
import time
from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from threading import Event as Signal
from typing import Any, Self

from botpost.errors import invalid
from botpost.events import Event, File, Message
from botpost.provider import (
    Accepted,
    Capabilities,
    Identity,
    Intake,
    Outgoing,
    Page,
    Provider,
    ProviderError,
    Rejected,
    Route,
    SendOutcome,
    TextLimit,
    Upload,
    fingerprint,
)
from botpost.providers.extras import required_setting, setting
from botpost.providers.http import CALL_SECONDS, TRANSFER_SECONDS
from botpost.providers.listening import Until, poll
from botpost.providers.matrix import cutoffs
from botpost.providers.matrix.api import CLIENT, LOGGED_OUT, ClientApi, path, required
from botpost.providers.matrix.cursor import Cursor
from botpost.providers.matrix.decode import (
    DECODER,
    ORDER,
    SEND_KEY,
    RoomEvent,
    files_of,
    parent_of,
)
from botpost.providers.matrix.joining import Joiner
from botpost.providers.matrix.rooms import Rooms
from botpost.providers.matrix.syncing import Syncer
from botpost.providers.outcomes import Failure, outcome_of
from botpost.providers.wire import obj, word

IDEMPOTENCY_SECONDS = 1800.0
"""The specification sets no window. Synapse remembers a transaction for a day."""

# An event may be 65,536 bytes of JSON. The rest is room for its envelope and for mentions.
TEXT_LIMIT = TextLimit(
    size=56_000,
    unit="utf-8",
    escapes={c: json.dumps(c)[1:-1] for c in ['"', "\\", *map(chr, range(0x20))]},
)

_INVITER = re.compile(r"\*|(\*|@[^:\s]+):[^*\s]+")
_MAX_OTHER_EVENTS = 500


@dataclass(frozen=True, slots=True)
class _Account:
    rooms: Rooms
    device: str | None


class Matrix(Provider):
    """One Matrix user, through one access token.

    `inviters` says whose invitations are accepted, and whose room upgrades are followed:
    `@ann:example.org`, `*:example.org` or `*`. By default nobody's are, since anybody on any
    homeserver can send an invitation.
    """

    name = "matrix"

    def __init__(
        self,
        homeserver: str,
        token: str,
        *,
        inviters: Collection[str] = (),
        idempotency_seconds: float = IDEMPOTENCY_SECONDS,
        timeout: float = CALL_SECONDS,
    ) -> None:
        if not token:
            raise invalid("token", "must be the bot user's access token")
        inviters = (inviters,) if isinstance(inviters, str) else tuple(inviters)
        if not all(map(_INVITER.fullmatch, inviters)):
            raise invalid("inviters", "each must be @user:server, *:server or *")
        self._api = ClientApi(homeserver, token, timeout)
        self._inviters = inviters
        self._capabilities = Capabilities(
            post="supported",
            fetch="supported",
            history="supported",
            files="supported",
            send_files="supported",
            exclusive=True,
            idempotency_seconds=idempotency_seconds,
            text=TEXT_LIMIT,
        )
        self._known: _Account | None = None
        self._unchecked: Intake | None = None
        self._connected_at = math.inf

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """Read MATRIX_HOMESERVER, MATRIX_ACCESS_TOKEN and the optional list MATRIX_INVITERS."""
        options.setdefault("inviters", (setting("MATRIX_INVITERS") or "").replace(",", " ").split())
        return cls(
            required_setting("MATRIX_HOMESERVER", "the client API's URL, such as https://host"),
            required_setting("MATRIX_ACCESS_TOKEN", "the bot user's access token"),
            **options,
        )

    def identify(self) -> Identity:
        user = self._authenticate().rooms.self_id
        return Identity(
            self_id=user,
            fingerprint=fingerprint("matrix", user),
            order=ORDER,
            decoder=DECODER,
            capabilities=self._capabilities,
        )

    def attach(self, intake: Intake) -> None:
        self._unchecked = intake
        self._connected_at = math.floor(time.time() * 1000) / 1000  # as the server dates events

    def listen(self, intake: Intake, stop: Signal) -> None:
        until = Until(stop, self._api.http.closed)

        @cache
        def syncer() -> Syncer:  # built inside the loop, which retries if that needs the server
            rooms, device = self._account.rooms, self._account.device
            joiner = Joiner(self._api, rooms, self._inviters, intake, until)
            return Syncer(self._api, rooms, joiner, device, intake, until, self._connected_at)

        try:
            poll(self.name, intake, until, lambda cursor: syncer().read(cursor))
        except Failure as failure:
            failure.advice = cutoffs.LOG_IN if failure.code in LOGGED_OUT else cutoffs.SYNC_REFUSED
            raise

    def prepare(self, outgoing: Outgoing) -> str | None:
        self._check_device()
        room = outgoing.route.conversation
        # The server would take plain text in an encrypted room, and store it readable.
        if self._api.find("rooms", room, "state", "m.room.encryption", "") is not None:
            raise ProviderError("encrypted-room", permanent=True)
        if outgoing.file is None:
            return None
        with outgoing.file.path.open("rb") as content:
            stored = self._api.call(
                "POST",
                "_matrix/media/v3/upload",
                params={"filename": outgoing.file.name},
                headers={"Content-Type": _media_type(outgoing.file)},
                content=content,
                timeout=TRANSFER_SECONDS,
            )
        if outgoing.route.message:
            self._present(room, outgoing.route.message)
        return required(stored, "content_uri")

    def send(self, outgoing: Outgoing, prepared: object | None = None) -> SendOutcome:
        if outgoing.file is not None and not isinstance(prepared, str):
            return Rejected("file-not-uploaded")
        room, content = outgoing.route.conversation, _content(outgoing, prepared)
        target = path(CLIENT, "rooms", room, "send", "m.room.message", outgoing.key)
        return outcome_of(
            lambda: Accepted(required(self._api.call("PUT", target, json=content), "event_id"))
        )

    def fetch(self, route: Route) -> Sequence[Event]:
        """An event that the server does not show is an error: only a redaction is a retraction."""
        if route.message is None:
            raise ProviderError("no-message", permanent=True)
        event = self._api.get("rooms", route.conversation, "event", route.message)
        return self._account.rooms.decoder(route.conversation).fetched(event)

    def history(self, route: Route, cursor: str | None, limit: int) -> Page:
        """The cursor is the newest event read. Edits and redactions do not count to `limit`."""
        room, decoder = route.conversation, self._account.rooms.decoder(route.conversation)
        newest_first = (
            self._api.thread(room, route.thread)
            if route.thread
            else self._api.timeline(room, "b", None)
        )
        found: list[list[Event]] = []
        newest, messages = None, 0
        for event in islice(newest_first, limit and limit + _MAX_OTHER_EVENTS):
            if event.get("event_id") == cursor:
                break
            newest = newest or word(event.get("event_id"))
            found.append(decoder.with_edit(event))
            messages += any(isinstance(decoded, Message) for decoded in found[-1])
            if messages >= limit:
                break
        return Page([event for events in reversed(found) for event in events], newest or cursor)

    def download(self, route: Route, file: File) -> Generator[bytes, None, None]:
        """Media outlives its message on the server, so the check is ours to make."""
        holder = self._present(route.conversation, route.message)
        if file.message not in (None, route.message):
            if file.message != parent_of(holder):
                raise ProviderError("file-not-on-source", permanent=True)
            holder = self._present(route.conversation, file.message)
        if file.id not in (held.id for held in files_of(holder)):
            raise ProviderError("file-not-on-source", permanent=True)
        yield from self._api.download(file.id)

    def close(self) -> None:
        self._api.http.close()

    @property
    def _account(self) -> _Account:
        return self._known or self._authenticate()

    def _authenticate(self) -> _Account:
        who = self._api.get("account", "whoami")
        user = required(who, "user_id")
        if self._known is None or self._known.rooms.self_id != user:
            self._known = _Account(Rooms(self._api, user), word(who.get("device_id")))
        return self._known

    def _check_device(self) -> None:
        """A transaction id protects one login only. After a new one, echoes must be read first.

        They settle each `unknown` send that did happen, which a retry would now post twice.
        """
        if (intake := self._unchecked) is not None:
            cursor = Cursor.load(intake.cursor())
            if cursor.since and cursor.device != self._account.device:
                raise ProviderError("catching-up-after-new-login", retry_after=5)
            self._unchecked = None

    def _present(self, room: str, event_id: str | None) -> RoomEvent:
        if event_id is None:
            raise ProviderError("no-message", permanent=True)
        event = self._api.get("rooms", room, "event", event_id)
        if obj(event, "unsigned", "redacted_because"):
            raise ProviderError("source-retracted", permanent=True)
        return event


def _media_type(file: Upload) -> str:
    kind, encoding = mimetypes.guess_type(file.name)
    return kind if kind and not encoding else "application/octet-stream"


def _content(outgoing: Outgoing, content_uri: object) -> dict[str, Any]:
    content: dict[str, Any] = {
        # A notice is how a bot speaks, but it pings nobody, and no bot may answer one.
        "msgtype": "m.text" if outgoing.mentions else "m.notice",
        "body": outgoing.text,
        # Present even when empty: that is what stops `@room` or a name in the text from pinging.
        "m.mentions": {"user_ids": list(outgoing.mentions)} if outgoing.mentions else {},
        SEND_KEY: outgoing.key,
    }
    if (file := outgoing.file) is not None:
        info = {"size": file.size, "mimetype": _media_type(file)}
        content |= {"msgtype": "m.file", "body": outgoing.text or file.name}
        content |= {"filename": file.name, "url": content_uri, "info": info}
    if relation := _relation(outgoing.route):
        content["m.relates_to"] = relation
    return content


def _relation(route: Route) -> dict[str, Any]:
    answered = route.message or route.thread
    relation: dict[str, Any] = {"m.in_reply_to": {"event_id": answered}} if answered else {}
    if route.thread:
        relation |= {"rel_type": "m.thread", "event_id": route.thread}
        relation["is_falling_back"] = route.message is None
    return relation
