"""The Slack adapter: the Events API or Socket Mode in, the Web API out."""

import hmac
import json
import time
from collections import OrderedDict, deque
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from threading import Event as Signal
from typing import Any, Self

from botpost.errors import invalid
from botpost.events import Event, File, Message, Retraction, Unreadable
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
    Support,
    fingerprint,
)
from botpost.providers import webhook as webhooks
from botpost.providers.extras import required_setting, setting
from botpost.providers.http import CALL_SECONDS
from botpost.providers.listening import Until, commit, log
from botpost.providers.outcomes import outcome_of, unreadable_reply
from botpost.providers.slack import sending
from botpost.providers.slack.api import WebApi
from botpost.providers.slack.content import SlackMessage
from botpost.providers.slack.decode import DECODER, ORDER, SEND_METADATA, Decoder, files_of, seconds
from botpost.providers.slack.gaps import Gaps
from botpost.providers.slack.installs import Install
from botpost.providers.slack.lookups import Lookups, in_time
from botpost.providers.slack.missed import Missed, listable, unlistable
from botpost.providers.slack.notices import cut_off, greeted
from botpost.providers.sockets import Socket, hold_socket
from botpost.providers.wire import load_object, obj, word

BASE_URL = "https://slack.com/api"

_HISTORY_SCOPES = ("channels:history", "groups:history", "im:history", "mpim:history")
_RECENT_SENDS = 1024
_APP_TOKEN_ADVICE = (
    "Slack refused to open a socket. Check that Socket Mode is on, and that SLACK_APP_TOKEN is a "
    "valid app token (xapp-) with connections:write. Then restart the host."
)


@dataclass(frozen=True, slots=True)
class _Account:
    identity: Identity
    install: Install
    decoder: Decoder
    scopes: set[str] | None


class Slack(Provider):
    """One Slack app in one workspace, or in one organization.

    With `app_token`, events arrive by Socket Mode. With `signing_secret`, they arrive by the
    Events API: serve `asgi`, or call `webhook` from your own route.
    """

    name = "slack"

    def __init__(
        self,
        token: str,
        *,
        app_token: str | None = None,
        signing_secret: str | None = None,
        base_url: str = BASE_URL,
        timeout: float = CALL_SECONDS,
    ) -> None:
        if not token or token.removeprefix("xoxe.").startswith(("xoxp-", "xapp-")):
            raise invalid("token", "must be the app's bot token (xoxb-), not a user or app token")
        if not (app_token or signing_secret):
            raise invalid(
                "app_token",
                "events need SLACK_APP_TOKEN (Socket Mode) or SLACK_SIGNING_SECRET (Events API)",
            )
        self._api = WebApi(token, base_url, timeout)
        self._app_token = app_token
        self._signing_secret = signing_secret
        self._intake: Intake | None = None
        self._webhook_gaps: Gaps | None = None
        self._known: _Account | None = None
        self._file_keys: OrderedDict[str, str] = OrderedDict()
        self._receipts: deque[tuple[str, str | None]] = deque(maxlen=_RECENT_SENDS)
        self._socket_was_lost = False
        self._lookups = Lookups(self._api)
        self.asgi = webhooks.AsgiApp(self.webhook)

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """Read SLACK_BOT_TOKEN, and SLACK_APP_TOKEN or SLACK_SIGNING_SECRET. `options` take
        precedence."""
        settings: dict[str, Any] = {
            "app_token": setting("SLACK_APP_TOKEN"),
            "signing_secret": setting("SLACK_SIGNING_SECRET"),
            "base_url": setting("SLACK_BASE_URL") or BASE_URL,
        }
        token = required_setting("SLACK_BOT_TOKEN", "the app's bot token (xoxb-)")
        return cls(token, **settings | options)

    def identify(self) -> Identity:
        return self._authenticate().identity

    def attach(self, intake: Intake) -> None:
        self._intake = intake
        if not self._app_token:
            self._webhook_gaps = self._gaps(intake, Until(self._api.http.closed))
            self._webhook_gaps.reachable()

    def webhook(self, headers: Mapping[str, str], body: bytes) -> webhooks.Response:
        """Answer one Events API request. A 200 means that its event has been committed."""
        return webhooks.respond(self._receive, headers, body)

    def listen(self, intake: Intake, stop: Signal) -> None:
        if not self._app_token:
            raise ProviderError("unsupported", permanent=True)
        until = Until(stop, self._api.http.closed)

        def dial() -> str:
            try:
                opened = self._api.call("apps.connections.open", token=self._app_token, stop=until)
            except ProviderError as error:
                error.advice = error.advice or (_APP_TOKEN_ADVICE if error.permanent else None)
                raise
            if not (address := word(opened.data.get("url"))):
                raise unreadable_reply()
            return self._api.http.own(address)

        ended = Signal()
        gaps = cache(lambda: self._gaps(intake, until.also(ended)))  # may need the server
        try:
            hold_socket(self.name, until, dial, lambda s: self._converse(s, intake, gaps()), intake)
        finally:
            ended.set()

    def prepare(self, outgoing: Outgoing) -> str | None:
        if outgoing.file is None:
            return None
        file_id = sending.upload(self._api, outgoing.file)
        if outgoing.route.message and self._account.identity.capabilities.fetch == "supported":
            self._present(outgoing.route)  # Slack would post at channel level, and not say so
        self._file_keys[file_id] = outgoing.key
        if len(self._file_keys) > _RECENT_SENDS:
            self._file_keys.popitem(last=False)
        return file_id

    def send(self, outgoing: Outgoing, prepared: object | None = None) -> SendOutcome:
        if outgoing.file is None:
            return outcome_of(lambda: self._post(outgoing))
        if not isinstance(prepared, str):
            return Rejected("file-not-uploaded")
        return outcome_of(lambda: sending.share(self._api, outgoing, prepared))

    def fetch(self, route: Route) -> Sequence[Event]:
        if route.message is None:
            raise ProviderError("no-message", permanent=True)
        message = self._api.message(route.conversation, route.message, route.thread)
        if message is None:
            return [Retraction(conversation=route.conversation, id=route.message)]
        return self._account.decoder.fetched(route.conversation, message)

    def history(self, route: Route, cursor: str | None, limit: int) -> Page:
        messages = self._api.newest(route.conversation, route.thread, cursor, limit)
        decoder = self._account.decoder
        events = [event for m in messages for event in decoder.message(route.conversation, m)]
        return Page(events, messages[-1]["ts"] if messages else cursor)

    def download(self, route: Route, file: File) -> Generator[bytes, None, None]:
        holder = self._present(route)
        if file.message not in (None, route.message):
            if file.message != holder.get("thread_ts"):
                raise ProviderError("file-not-on-source", permanent=True)
            holder = self._present(Route(route.conversation, file.message))
        if file.id not in (held.id for held in files_of(holder)):
            raise ProviderError("file-not-on-source", permanent=True)
        yield from self._api.download(file.id)

    def close(self) -> None:
        self._api.http.close()

    @property
    def _account(self) -> _Account:
        return self._known or self._authenticate()

    def _authenticate(self) -> _Account:
        reply = self._api.call("auth.test")
        user, enterprise = word(reply.data.get("user_id")), word(reply.data.get("enterprise_id"))
        workspace = word(reply.data.get("team_id")) or enterprise
        if user is None or workspace is None:
            raise unreadable_reply()
        scopes = reply.headers.get("x-oauth-scopes")
        granted = None if scopes is None else {scope.strip() for scope in scopes.split(",")}
        can = _capabilities(granted, socket=bool(self._app_token))
        identity = Identity(
            self_id=user,
            fingerprint=fingerprint("slack", workspace, user),
            order=ORDER,
            capabilities=can,
            decoder=DECODER,
        )
        lookups = self._lookups if can.files == "supported" else None
        decoder = Decoder(
            user,
            word(reply.data.get("bot_id")),
            self._file_keys,
            parent_files=lookups.parent_files if lookups else None,
            file_name=lookups.file_name if lookups else None,
            is_person=self._lookups.is_person,
        )
        install = Install(workspace, enterprise, reply.data.get("is_enterprise_install") is True)
        self._known = _Account(identity, install, decoder, granted)
        return self._known

    def _gaps(self, intake: Intake, until: Until) -> Gaps:
        account = self._account
        if lacking := unlistable(account.scopes):
            log.warning("slack: without %s, an outage can lose messages", ", ".join(lacking))
        organization = account.install.organization
        missed = Missed(self._api, listable(account.scopes), until, organization=organization)
        return Gaps(missed, account.decoder, intake, until)

    def _receive(self, headers: Mapping[str, str], body: bytes) -> webhooks.Response:
        arrived = time.monotonic()
        if not self._signing_secret:
            raise webhooks.BadDelivery(401, "no-signing-secret")
        timestamp = webhooks.check_timestamp(headers.get("x-slack-request-timestamp"))
        mac = hmac.new(self._signing_secret.encode(), f"v0:{timestamp}:".encode(), "sha256")
        mac.update(body)
        webhooks.check_secret(f"v0={mac.hexdigest()}", headers.get("x-slack-signature"))
        envelope = webhooks.parse(body)
        if envelope.get("type") == "url_verification":
            return webhooks.Response.json({"challenge": word(envelope.get("challenge"))})
        gaps = self._webhook_gaps
        events = in_time(arrived, lambda: self._decode(envelope, gaps))
        response = webhooks.deliver(self._intake, events)
        if gaps:
            gaps.reachable()
        return response

    def _converse(self, socket: Socket, intake: Intake, gaps: Gaps) -> None:
        gaps.interrupted()
        after_a_loss, self._socket_was_lost = self._socket_was_lost, True  # until it ends in order
        idle_at = time.monotonic()  # a frame's time runs while it waits behind others
        for raw in socket.frames():
            gaps.reachable()
            if raw is None:
                idle_at = time.monotonic()
                continue
            frame = load_object(raw) or {}
            if frame.get("type") == "hello":
                commit(intake, Page(greeted(frame, after_a_loss=after_a_loss)))
            elif frame.get("type") == "disconnect":
                if frame.get("reason") in ("warning", "refresh_requested"):
                    break
                if frame.get("reason") != "link_disabled":
                    raise ProviderError("disconnected")
                commit(intake, Page([cut_off("socket-mode-is-off")]))
                raise ProviderError("socket-mode-is-off")
            elif frame.get("type") == "events_api":
                decode = partial(self._decode, obj(frame, "payload"), gaps)
                try:
                    events = in_time(idle_at, decode)
                except ProviderError as error:  # one channel's failure must not cost the socket
                    log.warning("slack: an event is left for Slack to repeat (%s)", error.reason)
                    gaps.interrupted()
                    continue
                commit(intake, Page(events))
            if envelope_id := word(frame.get("envelope_id")):
                socket.send(json.dumps({"envelope_id": envelope_id}))
        self._socket_was_lost = False

    def _decode(self, envelope: Mapping[str, Any], gaps: Gaps | None) -> Sequence[Event]:
        account, event = self._account, obj(envelope, "event") or envelope
        claim = account.install.claim(envelope)
        if event.get("type") == "app_rate_limited":  # it names a workspace, and no organization
            is_ours = claim == "ours" or account.install.organization
            return self._dropped(event.get("minute_rate_limited"), gaps) if is_ours else []
        if claim == "theirs" or (claim == "if-member" and not self._is_heard(event)):
            return [Unreadable(reason="the event is for another workspace")]
        events = account.decoder.envelope(envelope)
        match events:
            case [Message(sender=account.identity.self_id, key=None) as echo] if (
                obj(envelope, "event", "metadata").get("event_type") == SEND_METADATA
                and (echo.conversation, echo.id) not in self._receipts
            ):  # with no receipt, only the key can settle the send
                return [self._lookups.with_key(echo, account.decoder)]
        return events

    def _is_heard(self, event: Mapping[str, Any]) -> bool:
        """Whether the bot is in the event's channel. It may have been invited a moment ago."""
        channel, self_id = word(event.get("channel")), self._account.identity.self_id
        afresh = event.get("user") == self_id or self_id in (word(event.get("text")) or "")
        return channel is not None and self._lookups.is_member(channel, afresh=afresh)

    def _dropped(self, minute: object, gaps: Gaps | None) -> Sequence[Event]:
        log.warning("slack: events are being dropped (app_rate_limited)")
        if gaps:
            gaps.dropped(seconds(str(minute)))
        lacking = unlistable(self._account.scopes)
        return [cut_off("events-dropped", ", ".join(lacking))] if lacking else []

    def _post(self, outgoing: Outgoing) -> Accepted:
        receipt = sending.post(self._api, outgoing)
        self._receipts.append((outgoing.route.conversation, receipt.id))
        return receipt

    def _present(self, route: Route) -> SlackMessage:
        found = route.message and self._api.message(route.conversation, route.message, route.thread)
        if not found or found.get("subtype") == "tombstone":
            raise ProviderError("source-retracted", permanent=True)
        return found


def _capabilities(granted: set[str] | None, *, socket: bool) -> Capabilities:
    def with_any(*needed: str) -> Support:
        held = granted is None or not granted.isdisjoint(needed)
        return "supported" if held else "permission-missing"

    reads = with_any(*_HISTORY_SCOPES)
    return Capabilities(
        reply=with_any("chat:write"),
        post=with_any("chat:write"),
        edits=reads,
        fetch=reads,
        history=reads,
        overhear=reads,
        files=with_any("files:read") if reads == "supported" else reads,
        send_files=with_any("files:write"),
        exclusive=socket,
        text=sending.TEXT_LIMIT,
    )
