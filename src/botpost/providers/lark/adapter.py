"""One Lark or Feishu app, as a provider."""

import json
import re
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property, partial
from mimetypes import guess_type
from operator import attrgetter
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
    Upload,
    fingerprint,
)
from botpost.providers.extras import required_setting, setting
from botpost.providers.http import CALL_SECONDS, TRANSFER_SECONDS
from botpost.providers.lark import content
from botpost.providers.lark.api import LARK, Api, path, required
from botpost.providers.lark.callback import Callback, is_challenge
from botpost.providers.lark.connection import Connection
from botpost.providers.lark.decode import ORDER
from botpost.providers.lark.reader import Reader
from botpost.providers.listening import Until, commit
from botpost.providers.outcomes import Failure, outcome_of
from botpost.providers.sockets import hold_socket
from botpost.providers.webhook import AsgiApp, Response, deliver, respond
from botpost.providers.wire import obj

# Lark honours a `uuid` for an hour; the rest is room for a retry that is still on its way.
_IDEMPOTENCY_SECONDS = 55 * 60
_content = attrgetter("text", "mentions", "files")
_USER_ID = re.compile(r"[\w-]+", re.ASCII)


class Lark(Provider):
    """A self-built Lark app. For Feishu, pass `base_url="https://open.feishu.cn"`.

    Events arrive by webhook if an `encrypt_key` or `verification_token` is given, and over the
    long connection if not; `long_connection` overrides that. `history=False` is for an app
    without the scope to list a group's messages.
    """

    name = "lark"

    def __init__(
        self,
        app_id: str,
        app_secret: str,
        *,
        encrypt_key: str | None = None,
        verification_token: str | None = None,
        long_connection: bool | None = None,
        history: bool = True,
        base_url: str = LARK,
        timeout: float = CALL_SECONDS,
    ) -> None:
        for field, value in (("app_id", app_id), ("app_secret", app_secret)):
            if not value:
                raise invalid(field, "copy it from the app's Credentials & Basic Info page")
        has_webhook = bool(encrypt_key or verification_token)
        if long_connection is False and not has_webhook:
            raise invalid("encrypt_key", "a webhook needs this or a verification_token")
        self._api = Api(app_id, app_secret, base_url, timeout)
        self._callback = Callback(app_id, encrypt_key, verification_token)
        self._intake: Intake | None = None
        self._capabilities = Capabilities(
            post="supported",
            edits="unsupported",
            fetch="supported",
            history="supported" if history else "permission-missing",
            overhear="supported" if history else "permission-missing",
            files="supported",
            send_files="supported",
            exclusive=not has_webhook if long_connection is None else long_connection,
            idempotency_seconds=_IDEMPOTENCY_SECONDS,
            text=content.TEXT_LIMIT,
        )
        self.asgi = AsgiApp(self.webhook)

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """Read `LARK_APP_ID` and `LARK_APP_SECRET`, and the optional `LARK_ENCRYPT_KEY`,
        `LARK_VERIFICATION_TOKEN` and `LARK_BASE_URL`. `options` take precedence."""
        settings: dict[str, Any] = {
            "encrypt_key": setting("LARK_ENCRYPT_KEY"),
            "verification_token": setting("LARK_VERIFICATION_TOKEN"),
            "base_url": setting("LARK_BASE_URL") or LARK,
        }
        return cls(
            required_setting("LARK_APP_ID", "the app's App ID (cli_...)"),
            required_setting("LARK_APP_SECRET", "the app's App Secret"),
            **settings | options,
        )

    def __repr__(self) -> str:
        return f"Lark({self._api.app_id!r})"

    def identify(self) -> Identity:
        self_id = self._own_id()
        self._reader = Reader(self._api, self_id)
        return Identity(
            self_id=self_id,
            fingerprint=fingerprint("lark", self._api.app_id, self_id),
            order=ORDER,
            capabilities=self._capabilities,
        )

    def attach(self, intake: Intake) -> None:
        self._intake = intake

    def webhook(self, headers: Mapping[str, str], body: bytes) -> Response:
        """Handle one delivery, given its raw body. A 200 means that it is committed."""
        return respond(self._receive, headers, body)

    def listen(self, intake: Intake, stop: Signal) -> None:
        connection = Connection(
            self._api, lambda envelope: commit(intake, Page(self._reader.delivered(envelope)))
        )
        hold_socket(
            self.name, Until(stop, self._api.closed), connection.dial, connection.converse, intake
        )

    def prepare(self, outgoing: Outgoing) -> str | None:
        """Upload a file, with the source checked before and after. Returns the file's key."""
        if outgoing.file is None:
            return None
        if outgoing.route.message is None:
            return self._upload(outgoing.file)
        before = self._live_source(outgoing.route)
        key = self._upload(outgoing.file)
        if _content(self._live_source(outgoing.route)) != _content(before):
            raise ProviderError("source-revised")  # the next try's fetch brings the edit in
        return key

    def send(self, outgoing: Outgoing, prepared: object | None = None) -> SendOutcome:
        route = outgoing.route
        if not all(map(_USER_ID.fullmatch, outgoing.mentions)):
            return Rejected("malformed-mention")
        if outgoing.file is None:
            kind, body = "text", content.write(outgoing.text, outgoing.mentions)
        elif isinstance(prepared, str):
            kind, body = "file", {"file_key": prepared}
        else:
            return Rejected("file-not-uploaded")
        message: dict[str, Any] = {
            "msg_type": kind,
            "content": json.dumps(body, ensure_ascii=False, separators=(",", ":")),
            "uuid": outgoing.key,
        }
        if route.message is not None:
            target, query = path("im", "v1", "messages", route.message, "reply"), {}
            message["reply_in_thread"] = route.thread is not None
        elif route.thread is None:
            target, query = path("im", "v1", "messages"), {"receive_id_type": "chat_id"}
            message["receive_id"] = route.conversation
        else:
            return Rejected("topic-needs-a-message")  # only a reply can enter a topic
        return outcome_of(lambda: Accepted(self._api.send(target, params=query, json=message)))

    def fetch(self, route: Route) -> Sequence[Event]:
        return [self._reader.fetch(route)]

    def history(self, route: Route, cursor: str | None, limit: int) -> Page:
        return self._reader.history(route, cursor, limit)

    def download(self, route: Route, file: File) -> Generator[bytes, None, None]:
        source = self._live_source(route)
        carried = source.files
        if file.message is not None and file.message == source.reply_to:
            carried = self._reader.files_held_by(route.conversation, file.message)
        # The key is the one that Lark gives now, never the caller's.
        found = next((f for f in carried if (f.id, f.key) == (file.id, file.key)), None)
        if found is None or found.key is None:
            raise ProviderError("attachment-unavailable", permanent=True)
        target = path("im", "v1", "messages", found.message or source.id, "resources", found.key)
        kind = "image" if found.key.startswith("img_") else "file"
        yield from self._api.download(target, kind, partial(_refuse_a_page, found.name))

    def close(self) -> None:
        self._api.close()

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._api, self._own_id())

    def _own_id(self) -> str:
        return required(obj(self._api.get(path("bot", "v3", "info")), "bot").get("open_id"))

    def _receive(self, headers: Mapping[str, str], body: bytes) -> Response:
        envelope = self._callback.open(headers, body)
        if is_challenge(envelope):
            return Response.json({"challenge": envelope.get("challenge")})
        return deliver(self._intake, self._reader.delivered(envelope) if self._intake else ())

    def _live_source(self, route: Route) -> Message:
        source = self._reader.source(route)
        if not isinstance(source, Message):
            raise ProviderError("source-retracted", permanent=True)
        if route.sender not in (None, source.sender):
            raise ProviderError("stale-route", permanent=True)
        return source

    def _upload(self, file: Upload) -> str:
        try:
            with file.path.open("rb") as stream:
                reply = self._api.call(
                    "POST",
                    path("im", "v1", "files"),
                    data={"file_type": "stream", "file_name": file.name},
                    files={"file": (file.name, stream, "application/octet-stream")},
                    timeout=TRANSFER_SECONDS,
                )
            return required(obj(reply, "data").get("file_key"))
        except OSError:
            raise ProviderError("file-unavailable", permanent=True) from None
        except Failure as failure:
            raise ProviderError(
                f"file-upload-failed ({failure.reason})",
                permanent=failure.permanent,
                retry_after=failure.retry_after,
            ) from None


def _refuse_a_page(name: str, headers: Mapping[str, str]) -> None:
    """A gateway's sign-in or error page also comes with a 200, but not as an attachment."""
    served = headers.get("content-type", "").partition(";")[0].strip().lower()
    is_page = served in ("text/html", "application/json") and "content-disposition" not in headers
    if is_page and guess_type(name)[0] != served:
        raise ProviderError("not-a-file")
