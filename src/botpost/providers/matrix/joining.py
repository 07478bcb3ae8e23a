"""Which rooms the bot enters: those that a listed user invites it to, or upgrades its rooms to."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from botpost.provider import Intake
from botpost.providers.http import Stop
from botpost.providers.listening import log
from botpost.providers.matrix import cutoffs
from botpost.providers.matrix.api import CLIENT, OUT_OF_REACH, ClientApi, concerns_account, path
from botpost.providers.matrix.cursor import Upgrade
from botpost.providers.matrix.decode import RoomEvent
from botpost.providers.matrix.rooms import Rooms
from botpost.providers.matrix.stays import is_own_membership
from botpost.providers.outcomes import Failure
from botpost.providers.wire import items, obj, word

_JOIN_AGAIN_SECONDS = 30.0


@dataclass(slots=True)
class _Invitation:
    inviter: str
    direct: bool = False
    encrypted: bool = False
    by_upgrade: bool = False
    due: float = 0.0


class Joiner:
    def __init__(
        self, api: ClientApi, rooms: Rooms, inviters: Collection[str], intake: Intake, stop: Stop
    ) -> None:
        self._api = api
        self._rooms = rooms
        self._inviters = frozenset(inviters)
        self._intake = intake
        self._stop = stop
        self._invitations: dict[str, _Invitation] = {}
        self._upgrades_seen: set[tuple[str, str]] = set()
        self.joined: set[str] = set()

    def observe(self, sync_response: Mapping[str, Any]) -> None:
        joined, left = (obj(sync_response, "rooms", section) for section in ("join", "leave"))
        self.joined.difference_update(left)
        self.joined.update(joined)
        for room in (*joined, *left):
            self._invitations.pop(room, None)
        for room, update in obj(sync_response, "rooms", "invite").items():
            self._consider(room, [obj(e) for e in items(obj(update, "invite_state").get("events"))])

    def follow(self, upgrades: Iterable[Upgrade]) -> None:
        """An upgrade counts as an invitation from whoever made it."""
        for upgrade in upgrades:
            room, sender = seen = upgrade.room, upgrade.sender
            if seen not in self._upgrades_seen and room not in self.joined:
                self._upgrades_seen.add(seen)
                if self._is_listed(sender, room):
                    self._invitations.setdefault(room, _Invitation(sender, by_upgrade=True))

    def answer_invitations(self) -> None:
        """A join that fails is tried again later, and never holds up the other rooms."""
        for room, invitation in list(self._invitations.items()):
            if time.monotonic() < invitation.due:
                continue
            try:
                self._answer(room, invitation)
            except Failure as failure:
                log.warning("matrix: could not join or decline %r (%s)", room, failure.reason)
                invitation.due = time.monotonic() + (failure.retry_after or _JOIN_AGAIN_SECONDS)
                if not (concerns_account(failure) or invitation.by_upgrade or invitation.encrypted):
                    why = f"could not join the room ({failure.reason})"
                    self._intake.ingest_many([cutoffs.begun(cutoffs.OUTSIDE, room, why)])
                if not failure.permanent:
                    continue
            del self._invitations[room]

    def _is_listed(self, user: str, room: str) -> bool:
        if self._inviters.isdisjoint(("*", user, f"*:{user.partition(':')[2]}")):
            log.warning("matrix: %r is not in MATRIX_INVITERS, so %r is not joined", user, room)
            return False
        return True

    def _consider(self, room: str, state: list[RoomEvent]) -> None:
        # The last one: the server appends the real invitation to state that the inviter supplied.
        own = [event for event in state if is_own_membership(event, self._rooms.self_id)]
        inviter = word(own[-1].get("sender")) if own else None
        if inviter and self._is_listed(inviter, room):
            direct = obj(own[-1], "content").get("is_direct") is True
            encrypted = any(event.get("type") == "m.room.encryption" for event in state)
            self._invitations[room] = _Invitation(inviter, direct, encrypted)

    def _answer(self, room: str, invitation: _Invitation) -> None:
        if invitation.encrypted:
            log.warning("matrix: declining %r, because encrypted rooms are unsupported", room)
            self._intake.ingest_many([cutoffs.begun(cutoffs.ENCRYPTED, room)])
            why = {"reason": "This bot does not support encrypted rooms."}
            self._post("rooms", room, "leave", json=why)
        elif not invitation.by_upgrade:
            if invitation.direct:  # first, so that a crash cannot leave a joined DM unmarked
                self._rooms.mark_direct(room, invitation.inviter, self._stop)
            self._post("rooms", room, "join", json={})
        elif not self._has_left(room):
            server = invitation.inviter.partition(":")[2]  # `via` is `server_name` before 1.12
            self._post("join", room, params={"via": server, "server_name": server}, json={})

    def _has_left(self, room: str) -> bool:
        """An old upgrade is no reason to walk back into a public room after a kick."""
        member = ("rooms", room, "state", "m.room.member", self._rooms.self_id)
        try:
            return self._api.get(*member, stop=self._stop).get("membership") == "leave"
        except Failure as failure:
            if failure.code not in OUT_OF_REACH:
                raise
            return False

    def _post(self, *segments: str, **options: Any) -> None:
        self._api.call("POST", path(CLIENT, *segments), stop=self._stop, **options)
