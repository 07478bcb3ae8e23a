"""The sync loop's step: what happened since the cursor, and what keeps the bot from hearing."""

import json
import secrets
from collections.abc import Mapping
from typing import Any

from botpost.events import CutOff, Event, Unreadable
from botpost.provider import Intake, Page
from botpost.providers.http import CALL_SECONDS, TOO_LARGE, Stop
from botpost.providers.listening import OUTAGE_SECONDS, commit
from botpost.providers.matrix import cutoffs
from botpost.providers.matrix.api import (
    LOCKED_OUT,
    PAGE_BYTES,
    STATE_TYPES,
    TIMELINE_TYPES,
    ClientApi,
    required,
)
from botpost.providers.matrix.changes import finished_upgrades, room_changes
from botpost.providers.matrix.cursor import Cursor
from botpost.providers.matrix.decode import room_updates
from botpost.providers.matrix.joining import Joiner
from botpost.providers.matrix.reading import RoomReader
from botpost.providers.matrix.rooms import Rooms
from botpost.providers.outcomes import Failure

_POLL_SECONDS = 30
_SLOW_SYNC_SECONDS = 300
_TIMELINE = 50


class Syncer:
    def __init__(
        self,
        api: ClientApi,
        rooms: Rooms,
        joiner: Joiner,
        device: str | None,
        intake: Intake,
        stop: Stop,
        connected_at: float,
    ) -> None:
        self._api = api
        self._rooms = rooms
        self._joiner = joiner
        self._reader = RoomReader(api, rooms, stop)
        self._device = device
        self._intake = intake
        self._stop = stop
        self._connected_at = connected_at
        self._started = False

    def read(self, stored: str | None) -> Page:
        try:
            page = self._read(Cursor.load(stored))
        except Failure as failure:
            if failure.code in LOCKED_OUT:  # the specification asks a client to keep syncing
                failure.advice, failure.retry_after = cutoffs.UNLOCK, OUTAGE_SECONDS
            raise
        self._started = True
        self._reader.forget_failures()
        return page

    def _read(self, cursor: Cursor) -> Page:
        since, me = cursor.since, self._rooms.self_id
        reports: list[Event] = []
        if since and not (self._started and cursor.surveyed):
            present = self._request(None, 1, 0)  # a later sync never repeats an open invitation
            self._joiner.observe(present)
            if not cursor.surveyed:
                reports += room_changes(present, me, cursor, past=True)
        self._joiner.follow(cursor.upgrades.values())
        self._joiner.answer_invitations()
        response = self._sync(since)
        until = required(response, "next_batch")
        self._rooms.observe_account(response, self._stop)
        self._joiner.observe(response)
        self._joiner.answer_invitations()  # a room's gap cannot be read while only invited to it
        reports += room_changes(response, me, cursor, past=not since)
        events = self._reader.read_again(cursor)
        for room, update in room_updates(response):
            events += self._reader.read(room, update, cursor, until)
        reports += finished_upgrades(cursor, self._joiner.joined)
        if not since:  # the past, apart from what was written since the host connected
            commit(self._intake, Page([e for e in events if not self._is_new(e)]), history=True)
            events = list(filter(self._is_new, events))
        cursor.since, cursor.device, cursor.surveyed = until, self._device, True
        return Page(events + reports, cursor.dump())

    def _is_new(self, event: Event) -> bool:
        return not isinstance(event, Unreadable | CutOff) and (event.at or 0) >= self._connected_at

    def _sync(self, since: str | None) -> Mapping[str, Any]:
        wait = _POLL_SECONDS if since and self._started else 0
        try:
            return self._request(since, _TIMELINE, wait)
        except Failure as failure:
            if failure.reason != TOO_LARGE:
                raise
            return self._request(since, 1, 0)  # gap filling reads the rest, room by room

    def _request(self, since: str | None, limit: int, wait: int) -> Mapping[str, Any]:
        query = {"filter": _filter(limit, fresh=not since), "timeout": wait * 1000}
        return self._api.get(
            "sync",
            params=query | ({"since": since} if since else {}),
            timeout=wait + CALL_SECONDS if wait else _SLOW_SYNC_SECONDS,
            limit=PAGE_BYTES,
            stop=self._stop,
        )


def _filter(limit: int, *, fresh: bool) -> str:
    # Synapse answers a repeated first sync from a cache for two minutes, unless the filter differs.
    nothing = {"not_types": ["*", secrets.token_hex(8)] if fresh else ["*"]}
    room = {
        "timeline": {"limit": limit, "types": TIMELINE_TYPES},
        "state": {"types": STATE_TYPES, "lazy_load_members": True},
        "ephemeral": nothing,
        "account_data": nothing,
    }
    return json.dumps({"room": room, "presence": nothing, "account_data": {"types": ["m.direct"]}})
