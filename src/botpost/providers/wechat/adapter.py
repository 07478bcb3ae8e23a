"""One paired WeChat account, as a provider: its owner's text DMs, and replies to them."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event as Signal
from typing import Any, Self

from botpost.errors import Refused
from botpost.events import Message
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
    SendOutcome,
    TextLimit,
    Unknown,
)
from botpost.providers.extras import setting
from botpost.providers.listening import Until, poll
from botpost.providers.outcomes import Failure
from botpost.providers.wechat.api import CHANNEL_VERSION, POLL_SECONDS, STALE_TOKEN, Api
from botpost.providers.wechat.decode import ORDER, with_tokens
from botpost.providers.wechat.state import Continuation, State, default_directory
from botpost.providers.wire import word

_CAPABILITIES = Capabilities(
    edits="unsupported",
    overhear="unsupported",
    threads="unsupported",
    channels="unsupported",
    exclusive=True,
    # Tencent's client counts 4,000 JavaScript characters.
    text=TextLimit(size=4000, unit="utf-16", split=False),
)
_PAIR_AGAIN = "pairing-stale (run `botpost pair wechat`)"
_POLL_GRACE_SECONDS = 5
_PRESENCE_SECONDS = 1


class WeChat(Provider):
    """The account that `botpost pair wechat` stored in `directory`, which processes may share."""

    name = "wechat"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        channel_version: str = CHANNEL_VERSION,
        timeout: float = 15,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._state = State(directory, clock)
        pairing = self._state.pairing()
        if pairing is None:
            raise Refused(
                "not-paired",
                f"{self._state.path.parent} holds no pairing. Run `botpost pair wechat`, "
                "with the same --state-dir or WECHAT_STATE_DIR.",
            )
        self._pairing = pairing
        self._api = Api(pairing.endpoint, channel_version)
        self._timeout = timeout
        self._poll_seconds = POLL_SECONDS

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """Read the optional `WECHAT_STATE_DIR` and `WECHAT_CHANNEL_VERSION`."""
        options.setdefault("channel_version", setting("WECHAT_CHANNEL_VERSION") or CHANNEL_VERSION)
        return cls(default_directory(), **options)

    @property
    def owner(self) -> str:
        """Who paired the account. This is also the id of its one conversation."""
        return self._pairing.owner

    def __repr__(self) -> str:
        return f"WeChat({str(self._state.path.parent)!r})"

    def identify(self) -> Identity:
        """iLink has no who-am-I call, so this is what the QR service confirmed."""
        self._state.check(self._pairing)
        return Identity(
            self_id=self._pairing.account,
            fingerprint=self._pairing.fingerprint,
            order=ORDER,
            capabilities=_CAPABILITIES,
        )

    def listen(self, intake: Intake, stop: Signal) -> None:
        until = Until(stop, self._api.http.closed)
        self._announce("msg/notifystart")
        try:
            poll(self.name, intake, until, lambda cursor: self._read(cursor, until))
        finally:
            self._announce("msg/notifystop")

    def prepare(self, outgoing: Outgoing) -> Continuation:
        """Qualify the exact source. No other message's continuation is ever used in its place."""
        if outgoing.file is not None:
            raise ProviderError("capability-unavailable", permanent=True)
        source = outgoing.route.message
        found = self._state.continuation(self._pairing, source) if source else None
        if found is None or not self._answers(found, outgoing):
            raise ProviderError("stale-route", permanent=True)
        return found

    def send(self, outgoing: Outgoing, prepared: object | None = None) -> SendOutcome:
        if not (isinstance(prepared, Continuation) and self._answers(prepared, outgoing)):
            return Rejected("stale-route")
        message = {
            "from_user_id": "",
            "to_user_id": prepared.sender,
            "client_id": outgoing.key,
            "message_type": 2,  # from a bot
            "message_state": 2,  # finished
            "context_token": prepared.token,
            "item_list": [{"type": 1, "text_item": {"text": outgoing.text}}],
        }
        try:
            answer = self._post("sendmessage", {"msg": message}, timeout=self._timeout)
        except Failure as failure:
            is_stale = failure.code == STALE_TOKEN and not isinstance(failure.outcome, Unknown)
            return Rejected(_PAIR_AGAIN) if is_stale else failure.outcome
        server_id = answer.get("message_id")
        has_id = type(server_id) in (int, str) and server_id
        return Accepted(acknowledgement=outgoing.key, server_id=str(server_id) if has_id else None)

    def close(self) -> None:
        self._api.http.close()

    def _answers(self, continuation: Continuation, outgoing: Outgoing) -> bool:
        route = outgoing.route
        return (
            continuation.message == route.message
            and continuation.sender == self.owner == route.conversation
            and route.sender in (None, self.owner)
            and route.thread is None
        )

    def _read(self, cursor: str | None, until: Until) -> Page:
        """One poll. Its continuations are on disk before its events and cursor are committed."""
        self._state.check(self._pairing)
        try:
            answer = self._post(
                "getupdates",
                {"get_updates_buf": cursor or ""},
                timeout=self._poll_seconds + _POLL_GRACE_SECONDS,
                stop=until,
            )
        except Failure as failure:
            if failure.code == STALE_TOKEN and failure.permanent:
                raise ProviderError(_PAIR_AGAIN, permanent=True) from None
            if failure.reason == "timeout":
                return Page(())
            raise
        if type(held := answer.get("longpolling_timeout_ms")) is int and 0 < held <= 300_000:
            self._poll_seconds = held / 1000
        decoded = list(with_tokens(answer, self._pairing.account, self.owner))
        if continuations := [
            Continuation(event.id, event.sender, token)
            for event, token in decoded
            if isinstance(event, Message) and token
        ]:
            self._state.keep(self._pairing, continuations)
        return Page([event for event, _ in decoded], word(answer.get("get_updates_buf")))

    def _announce(self, presence: str) -> None:
        with suppress(Failure):  # a courtesy, on which nothing depends
            self._post(presence, {}, timeout=_PRESENCE_SECONDS)

    def _post(self, name: str, body: dict[str, Any], **options: Any) -> dict[str, Any]:
        return self._api.post(name, body, self._pairing.token, **options)
