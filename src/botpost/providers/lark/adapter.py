"""One Lark or Feishu app, as a provider."""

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
from botpost.providers.lark import writing
from botpost.providers.lark.api import LARK, Api, path, required
from botpost.providers.lark.callback import WRONG_SECRETS, Callback, is_challenge
from botpost.providers.lark.connection import Connection
from botpost.providers.lark.decode import ORDER, VERSION
from botpost.providers.lark.deliveries import Deliveries, Delivery
from botpost.providers.lark.reader import Reader
from botpost.providers.listening import Outage, Until
from botpost.providers.outcomes import Failure, outcome_of
from botpost.providers.sockets import hold_socket
from botpost.providers.webhook import AsgiApp, BadDelivery, Response, deliver, respond
from botpost.providers.wire import obj

# Lark honours a `uuid` for an hour; the rest is room for a retry that is still on its way.
_IDEMPOTENCY_SECONDS = 55 * 60
_content = attrgetter("text", "mentions", "files")
_USER_ID = re.compile(r"[\w-]+", re.ASCII)


class Lark(Provider):
    """A self-built Lark app. For Feishu, pass `base_url="https://open.feishu.cn"`.

    Events arrive by webhook if an `encrypt_key` or `verification_token` is given, and over the
    long connection if not; `long_connection` overrides that. `history=False` is for an app
    without the scope to read a group's messages: if Lark then refuses the fetch before a reply in
    a group, the reply leaves unchecked.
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
        self._outage = Outage(None)
        self._deliveries = Deliveries()
        self._reads_groups = history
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
            text=writing.TEXT_LIMIT,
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
        self._reader = Reader(self._api, self_id, reads_groups=self._reads_groups)
        return Identity(
            self_id=self_id,
            fingerprint=fingerprint("lark", self._api.app_id, self_id),
            order=ORDER,
            decoder=VERSION,
            capabilities=self._capabilities,
        )

    def attach(self, intake: Intake) -> None:
        self._intake, self._outage = intake, Outage(intake)

    def webhook(self, headers: Mapping[str, str], body: bytes) -> Response:
        """Handle one delivery, given its raw body. A 200 means that it is committed."""
        return respond(self._receive, headers, body)

    def listen(self, intake: Intake, stop: Signal) -> None:
        connection = Connection(self._api, intake, self._begin)
        until = Until(stop, self._api.closed)
        hold_socket(self.name, until, connection.dial, connection.converse, intake)

    def prepare(self, outgoing: Outgoing) -> str | None:
        """Upload a file, with the source checked before and after. Returns the file's key."""
        if outgoing.file is None:
            return None
        if outgoing.route.message is None:
            return self._upload(outgoing.file)
        before = self._content_now(outgoing.route)
        key = self._upload(outgoing.file)
        if self._content_now(outgoing.route) != before:
            raise ProviderError("source-revised")  # the next try's fetch brings the edit in
        return key

    def send(self, outgoing: Outgoing, prepared: object | None = None) -> SendOutcome:
        route = outgoing.route
        if not all(map(_USER_ID.fullmatch, outgoing.mentions)):
            return Rejected("malformed-mention")
        if outgoing.file is None:
            kind, body = writing.write(outgoing.text, outgoing.mentions)
        elif isinstance(prepared, str):
            kind, body = "file", writing.serialised({"file_key": prepared})
        else:
            return Rejected("file-not-uploaded")
        message: dict[str, Any] = {"msg_type": kind, "content": body, "uuid": outgoing.key}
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
        return self._reader.fetch(route)

    def history(self, route: Route, cursor: str | None, limit: int) -> Page:
        return self._reader.history(route, cursor, limit)

    def download(self, route: Route, file: File) -> Generator[bytes, None, None]:
        source = self._live_source(route)
        carried = source.files
        if file.message is not None and file.message == source.reply_to:
            carried = self._reader.quoted(route.conversation, file.message).files
        # The key is the one that Lark gives now, never the caller's.
        found = next((f for f in carried if (f.id, f.key) == (file.id, file.key)), None)
        if found is None or found.key is None:
            raise ProviderError("attachment-unavailable", permanent=True)
        target = path("im", "v1", "messages", found.message or source.id, "resources", found.key)
        kind = "image" if found.key.startswith("img_") else "file"
        yield from self._api.download(target, kind, partial(_refuse_a_page, found.name))

    def close(self) -> None:
        self._api.close()
        self._deliveries.close()

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._api, self._own_id(), reads_groups=self._reads_groups)

    def _own_id(self) -> str:
        return required(obj(self._api.get(path("bot", "v3", "info")), "bot").get("open_id"))

    def _receive(self, headers: Mapping[str, str], body: bytes) -> Response:
        try:
            envelope = self._callback.open(headers, body)
        except BadDelivery as bad:
            # Only refusals that last are shown, and any authentic delivery ends that.
            if bad.status == 401 and self._callback.claims_to_be_larks(headers, body):
                self._outage.failed(ProviderError(bad.reason, advice=WRONG_SECRETS))
            raise
        if is_challenge(envelope):
            return Response.json({"challenge": envelope.get("challenge")})
        delivery = self._begin(envelope) if self._intake else Delivery([])
        self._outage.ended()
        return deliver(self._intake, delivery.events())

    def _begin(self, envelope: Mapping[str, Any]) -> Delivery:
        return self._deliveries.begin(self._reader, envelope)

    def _content_now(self, route: Route) -> object:
        try:
            return _content(self._live_source(route))
        except ProviderError as error:
            if error.reason != "permission-missing":
                raise
        return None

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
