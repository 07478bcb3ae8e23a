"""What the account knows of its rooms: which are DMs, and which invitations it takes up."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from botpost.provider import ProviderError
from botpost.providers.http import TOO_LARGE, Stop
from botpost.providers.listening import log
from botpost.providers.matrix.api import CLIENT, LOGGED_OUT, OUT_OF_REACH, ClientApi, path
from botpost.providers.matrix.decode import Decoder, RoomEvent, direct_rooms
from botpost.providers.outcomes import Failure
from botpost.providers.wire import items, obj, word

_MAX_ID_LENGTH = 255
_JOIN_AGAIN_SECONDS = 30.0
# None is a failure to connect or to read an answer.
_OUTAGE = ("http-502", "http-503", "http-504", "M_LIMIT_EXCEEDED", "http-429", None)


def is_own_membership(event: RoomEvent, self_id: str) -> bool:
    return event.get("type") == "m.room.member" and event.get("state_key") == self_id


@dataclass(slots=True)
class _Invitation:
    inviter: str
    direct: bool
    encrypted: bool
    due: float = 0.0


class Rooms:
    def __init__(self, api: ClientApi, self_id: str, inviters: Collection[str]) -> None:
        self._api = api
        self.self_id = self_id
        self._inviters = inviters
        self._marked: set[str] | None = None
        self._pairs: dict[str, bool] = {}
        self._invitations: dict[str, _Invitation] = {}

    def decoder(self, room: str, stop: Stop | None = None) -> Decoder:
        @lru_cache(256)
        def parent(event_id: str) -> RoomEvent:
            if len(event_id) > _MAX_ID_LENGTH:
                return {}
            try:
                return self._api.get("rooms", room, "event", event_id, stop=stop)
            except Failure as failure:
                # The sender chose this id, so only an outage may hold the cursor.
                if failure.code in LOGGED_OUT or (
                    failure.code in _OUTAGE and not failure.permanent
                ):
                    raise
                return {}

        return Decoder(self.self_id, room, self._is_direct(room, stop), parent)

    def observe(self, room: str, events: list[RoomEvent], stop: Stop) -> None:
        """Follow a room's membership. A DM that was joined from another client is marked here."""
        for event in events:
            if event.get("type") == "m.room.member":
                self._pairs.pop(room, None)
            before = obj(event, "unsigned")
            if is_own_membership(event, self.self_id) and obj(before, "prev_content").get(
                "is_direct"
            ):
                self._mark(room, word(before.get("prev_sender")) or self.self_id, stop)

    def observe_account(self, sync_response: Mapping[str, Any]) -> None:
        if items(obj(sync_response, "account_data").get("events")):
            self._marked = None
        for section in ("join", "leave"):
            for room in obj(sync_response, "rooms", section):
                self._invitations.pop(room, None)
        for room, update in obj(sync_response, "rooms", "invite").items():
            self._consider(room, [obj(e) for e in items(obj(update, "invite_state").get("events"))])

    def answer_invitations(self, stop: Stop) -> None:
        """A join that fails is tried again later, and never holds up the other rooms."""
        for room, invitation in list(self._invitations.items()):
            if time.monotonic() < invitation.due:
                continue
            try:
                self._answer(room, invitation, stop)
            except ProviderError as error:
                log.warning(
                    "matrix: could not answer the invitation to %r (%s)", room, error.reason
                )
                invitation.due = time.monotonic() + (error.retry_after or _JOIN_AGAIN_SECONDS)
                if not error.permanent:
                    continue
            del self._invitations[room]

    def _consider(self, room: str, state: list[RoomEvent]) -> None:
        # The last one: the server appends the real invitation to state that the inviter supplied.
        own = [event for event in state if is_own_membership(event, self.self_id)]
        inviter = word(own[-1].get("sender")) if own else None
        if inviter is None:
            return
        if not {"*", inviter, f"*:{inviter.partition(':')[2]}"} & set(self._inviters):
            log.warning("matrix: %r is not in MATRIX_INVITERS, so %r is not joined", inviter, room)
            return
        direct = obj(own[-1], "content").get("is_direct") is True
        encrypted = any(event.get("type") == "m.room.encryption" for event in state)
        self._invitations[room] = _Invitation(inviter, direct, encrypted)

    def _answer(self, room: str, invitation: _Invitation, stop: Stop) -> None:
        if invitation.encrypted:
            log.warning("matrix: declining %r, because encrypted rooms are unsupported", room)
            why = {"reason": "This bot does not support encrypted rooms."}
            self._api.call("POST", path(CLIENT, "rooms", room, "leave"), json=why, stop=stop)
            return
        if invitation.direct:  # first, so that a crash cannot leave a joined DM unmarked
            self._mark(room, invitation.inviter, stop)
        self._api.call("POST", path(CLIENT, "rooms", room, "join"), json={}, stop=stop)

    def _is_direct(self, room: str, stop: Stop | None) -> bool:
        """Marked as a DM, and still between two: in a group, not every message is for the bot."""
        if room not in self._direct_rooms(stop):
            return False
        pair = self._pairs.get(room)
        if pair is None:
            try:
                members = self._api.get("rooms", room, "joined_members", stop=stop)
            except Failure as failure:
                if failure.reason not in (*OUT_OF_REACH, TOO_LARGE):
                    raise
                return False
            pair = self._pairs[room] = len(obj(members, "joined")) <= 2
        return pair

    def _direct_rooms(self, stop: Stop | None) -> set[str]:
        marked = self._marked
        if marked is None:
            marked = self._marked = direct_rooms(self._m_direct(stop))
        return marked

    def _m_direct(self, stop: Stop | None) -> dict[str, Any]:
        return self._api.find("user", self.self_id, "account_data", "m.direct", stop=stop) or {}

    def _mark(self, room: str, partner: str, stop: Stop) -> None:
        """Record a DM in `m.direct`, as the specification asks of whoever accepts one."""
        if room not in self._direct_rooms(stop):
            m_direct = self._m_direct(stop)
            m_direct[partner] = [*items(m_direct.get(partner)), room]
            target = path(CLIENT, "user", self.self_id, "account_data", "m.direct")
            self._api.call("PUT", target, json=m_direct, stop=stop)
            self._marked = direct_rooms(m_direct)
