"""What the account knows of its rooms: which are DMs, and how to decode each one's events."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from botpost.providers.http import TOO_LARGE, Stop
from botpost.providers.listening import log
from botpost.providers.matrix.api import CLIENT, ClientApi, concerns_account, path
from botpost.providers.matrix.decode import Decoder, RoomEvent, direct_rooms
from botpost.providers.matrix.stays import is_own_membership
from botpost.providers.outcomes import Failure
from botpost.providers.wire import items, obj, word

_MAX_ID_LENGTH = 255
# None is a failure to connect or to read an answer.
_OUTAGE = ("http-502", "http-503", "http-504", "M_UNKNOWN-502", "M_UNKNOWN-503", None)


class Rooms:
    def __init__(self, api: ClientApi, self_id: str) -> None:
        self._api = api
        self.self_id = self_id
        self._marked: set[str] | None = None
        self._unsaved: set[str] = set()
        self._pairs: dict[str, bool] = {}

    def decoder(self, room: str, stop: Stop | None = None) -> Decoder:
        @lru_cache(256)
        def look_up(event_id: str) -> RoomEvent:
            if len(event_id) > _MAX_ID_LENGTH:
                return {}
            try:
                return self._api.get("rooms", room, "event", event_id, stop=stop)
            except Failure as failure:
                # The sender chose this id, so only an outage may hold the cursor.
                if concerns_account(failure) or (failure.code in _OUTAGE and not failure.permanent):
                    raise
                return {}

        return Decoder(self.self_id, room, self._is_direct(room, stop), look_up)

    def observe(self, room: str, events: list[RoomEvent], stop: Stop) -> None:
        """Follow a room's membership. A DM that was joined from another client is marked here."""
        for event in events:
            if event.get("type") == "m.room.member":
                self._pairs.pop(room, None)
            before = obj(event, "unsigned")
            if is_own_membership(event, self.self_id) and obj(before, "prev_content").get(
                "is_direct"
            ):
                self.mark_direct(room, word(before.get("prev_sender")) or self.self_id, stop)

    def observe_account(self, sync_response: Mapping[str, Any], stop: Stop) -> None:
        if items(obj(sync_response, "account_data").get("events")):
            self._marked = None
        self._direct_rooms(stop)  # now, so that its failure is not taken for one room's

    def mark_direct(self, room: str, partner: str, stop: Stop) -> None:
        """Record a DM in `m.direct`, as the specification asks of whoever accepts one."""
        if room in self._direct_rooms(stop):
            return
        m_direct = self._m_direct(stop)
        m_direct[partner] = [*items(m_direct.get(partner)), room]
        target = path(CLIENT, "user", self.self_id, "account_data", "m.direct")
        try:
            self._api.call("PUT", target, json=m_direct, stop=stop)
        except Failure as failure:
            if concerns_account(failure) or not failure.permanent:
                raise
            log.warning("matrix: %r is a DM only until a restart (%s)", room, failure.reason)
            self._unsaved.add(room)
        self._marked = direct_rooms(m_direct) | self._unsaved

    def _is_direct(self, room: str, stop: Stop | None) -> bool:
        """Marked as a DM, and still between two: in a group, not every message is for the bot."""
        if room not in self._direct_rooms(stop):
            return False
        pair = self._pairs.get(room)
        if pair is None:
            try:
                members = self._api.get("rooms", room, "joined_members", stop=stop)
            except Failure as failure:
                if concerns_account(failure) or not (
                    failure.permanent or failure.reason == TOO_LARGE
                ):
                    raise
                return failure.permanent  # the bot was removed, and its last messages were direct
            pair = self._pairs[room] = len(obj(members, "joined")) <= 2
        return pair

    def _direct_rooms(self, stop: Stop | None) -> set[str]:
        marked = self._marked
        if marked is None:
            marked = self._marked = direct_rooms(self._m_direct(stop)) | self._unsaved
        return marked

    def _m_direct(self, stop: Stop | None) -> dict[str, Any]:
        return self._api.find("user", self.self_id, "account_data", "m.direct", stop=stop) or {}
