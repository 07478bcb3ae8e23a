"""The sync loop's step: what happened since the cursor, with every gap filled."""

import json
import secrets
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any

from botpost.events import Event, Unreadable, readable
from botpost.provider import Intake, Page
from botpost.providers.http import CALL_SECONDS, TOO_LARGE, Stop
from botpost.providers.listening import commit
from botpost.providers.matrix.api import (
    OUT_OF_REACH,
    PAGE_BYTES,
    TIMELINE_TYPES,
    ClientApi,
    required,
)
from botpost.providers.matrix.decode import RoomEvent, room_updates
from botpost.providers.matrix.rooms import Rooms, is_own_membership
from botpost.providers.outcomes import Failure
from botpost.providers.wire import items, load_object, obj, word

_POLL_SECONDS = 30
_SLOW_SYNC_SECONDS = 300
_TIMELINE = 50
_MAX_BEFORE_JOIN = 10_000


def read_cursor(cursor: str | None) -> Mapping[str, Any]:
    """`since`, the sync token, and `device`, the login that had read up to it."""
    return load_object(cursor or "") or {}


class Syncer:
    def __init__(
        self,
        api: ClientApi,
        rooms: Rooms,
        device: str | None,
        intake: Intake,
        stop: Stop,
        connected_at: float,
    ) -> None:
        self._api = api
        self._rooms = rooms
        self._device = device
        self._intake = intake
        self._stop = stop
        self._connected_at = connected_at
        self._started = False

    def read(self, cursor: str | None) -> Page:
        since = word(read_cursor(cursor).get("since"))
        if since and not self._started:  # a later sync never repeats an open invitation
            self._rooms.observe_account(self._request(None, 1, 0))
        self._rooms.answer_invitations(self._stop)
        response = self._sync(since)
        next_batch = required(response, "next_batch")
        self._rooms.observe_account(response)
        joined = obj(response, "rooms", "join")
        events = [
            event
            for room, update in room_updates(response)
            for event in self._room(room, update, since, fill=room in joined)
        ]
        self._started = True
        if not since:  # the past, apart from what was written since the host connected
            commit(self._intake, Page([e for e in events if not self._is_new(e)]), history=True)
            events = list(filter(self._is_new, events))
        return Page(events, json.dumps({"since": next_batch, "device": self._device}))

    def _is_new(self, event: Event) -> bool:
        return (getattr(event, "at", None) or 0) >= self._connected_at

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

    def _room(
        self, room: str, update: Mapping[str, Any], since: str | None, *, fill: bool
    ) -> list[Event]:
        timeline = obj(update, "timeline")
        raw = [obj(event) for event in items(timeline.get("events"))]
        lost: list[Event] = []
        if since and fill:
            try:
                raw = self._live(room, raw, timeline, since)
            except Failure as failure:
                if failure.code not in OUT_OF_REACH:
                    raise
                reason = f"skipped events cannot be read: {failure.reason}"
                lost = [readable(Unreadable, reason=reason, conversation=room)]
        state = [obj(event) for event in items(obj(update, "state").get("events"))]
        self._rooms.observe(room, state + raw, self._stop)
        decoder = self._rooms.decoder(room, self._stop)
        return lost + [decoded for event in raw for decoded in decoder.event(event)]

    def _live(
        self, room: str, recent: list[RoomEvent], timeline: Mapping[str, Any], since: str
    ) -> list[RoomEvent]:
        before = word(timeline.get("prev_batch")) if timeline.get("limited") else None
        gap = self._api.timeline(room, "f", since, before, stop=self._stop) if before else ()
        events = [*gap, *recent]
        if not any(self._change(event) == "joined" for event in events):
            return events
        # A room just joined shows its past. What counts is all since the invitation, which may
        # be older than the cursor: people invite a bot and write to it at once.
        older = self._api.timeline(room, "b", before, stop=self._stop) if before else ()
        return self._this_stay(chain(reversed(recent), older), len(events) + _MAX_BEFORE_JOIN)

    def _this_stay(self, newest_first: Iterable[RoomEvent], most: int) -> list[RoomEvent]:
        stay = []
        for event in islice(newest_first, most):
            stay.append(event)
            if self._change(event) and _previous(event) != "invite":
                break
        return stay[::-1]

    def _change(self, event: RoomEvent) -> str | None:
        """How an event changes our own membership. A new display name is no change."""
        if not is_own_membership(event, self._rooms.self_id):
            return None
        now = obj(event, "content").get("membership")
        return None if now == _previous(event) else "joined" if now == "join" else "other"


def _previous(event: RoomEvent) -> object:
    return obj(event, "unsigned", "prev_content").get("membership")


def _filter(limit: int, *, fresh: bool) -> str:
    # Synapse answers a repeated first sync from a cache for two minutes, unless the filter differs.
    nothing = {"not_types": ["*", secrets.token_hex(8)] if fresh else ["*"]}
    room = {
        "timeline": {"limit": limit, "types": TIMELINE_TYPES},
        "state": {"types": ["m.room.member"], "lazy_load_members": True},
        "ephemeral": nothing,
        "account_data": nothing,
    }
    return json.dumps({"room": room, "presence": nothing, "account_data": {"types": ["m.direct"]}})
