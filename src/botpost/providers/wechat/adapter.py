"""One paired WeChat account, as a provider: its owner's DMs, and replies to them."""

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
)
from botpost.providers.extras import setting
from botpost.providers.listening import OUTAGE_SECONDS, Until, poll
from botpost.providers.outcomes import Failure
from botpost.providers.wechat.api import CHANNEL_VERSION, POLL_SECONDS, STALE_TOKEN, Api
from botpost.providers.wechat.decode import DECODER, ORDER, with_tokens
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
_PAIR_AGAIN = "run `botpost pair wechat`, restart the host, and renew the Grant."
_REFUSED = f"iLink refuses the credential: {_PAIR_AGAIN}"
_STALE = (
    f"iLink answers -14, as it does once the owner pairs another bot. If this lasts, {_PAIR_AGAIN}"
)
_FAILING = "If iLink is up, it may want a newer client: raise WECHAT_CHANNEL_VERSION, and restart."
_QUICK_STALE_POLLS = 4
_LONGEST_PAUSE_SECONDS = 600
_POLL_GRACE_SECONDS = 5
_PRESENCE_SECONDS = 1
_RENEWAL_SECONDS = 5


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
        self._lapsed = False
        self._stale_polls = 0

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
            decoder=DECODER,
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
        self._renew_session()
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
            return failure.outcome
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
        self._renew_session()
        try:
            answer = self._post(
                "getupdates",
                {"get_updates_buf": cursor or ""},
                timeout=self._poll_seconds + _POLL_GRACE_SECONDS,
                stop=until,
            )
        except Failure as failure:
            if failure.reason != "timeout":
                raise self._explained(failure) from None
            answer = {}  # iLink may hold an idle poll for longer than we wait
        self._stale_polls = 0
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

    def _explained(self, failure: Failure) -> ProviderError:
        """A poll's failure, with its remedy. A -14 that lasts is tried less and less often."""
        if failure.code != STALE_TOKEN:
            if failure.code is not None:
                failure.advice = _REFUSED if failure.permanent else _FAILING
            return failure
        self._stale_polls += 1
        slow = self._stale_polls - _QUICK_STALE_POLLS
        pause = min(slow * OUTAGE_SECONDS, _LONGEST_PAUSE_SECONDS) if slow > 0 else None
        return ProviderError("pairing-stale", retry_after=pause, advice=_STALE)

    def _renew_session(self) -> None:
        """A session that has lapsed while idle is reported to come back once it is announced."""
        if self._lapsed:
            self._announce("msg/notifystart", _RENEWAL_SECONDS)
            self._lapsed = False

    def _announce(self, presence: str, seconds: float = _PRESENCE_SECONDS) -> None:
        with suppress(Failure):  # the next call shows whether it mattered
            self._post(presence, {}, timeout=seconds)

    def _post(self, name: str, body: dict[str, Any], **options: Any) -> dict[str, Any]:
        try:
            return self._api.post(name, body, self._pairing.token, **options)
        except Failure as failure:
            self._lapsed = self._lapsed or failure.code == STALE_TOKEN
            raise
