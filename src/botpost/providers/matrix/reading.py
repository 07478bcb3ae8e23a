"""Reading one room's share of a sync, with its gap filled. One room's failure stops no other."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from botpost.events import Event
from botpost.providers.http import Stop
from botpost.providers.listening import log
from botpost.providers.matrix import cutoffs
from botpost.providers.matrix.api import ClientApi, concerns_account
from botpost.providers.matrix.changes import events_in
from botpost.providers.matrix.cursor import Cursor
from botpost.providers.matrix.decode import RoomEvent
from botpost.providers.matrix.rooms import Rooms
from botpost.providers.matrix.stays import change, during_stays, last_change, newest_stay, previous
from botpost.providers.outcomes import Failure
from botpost.providers.wire import obj, word

_MAX_BEFORE_JOIN = 10_000
_TRIES = 3
_READ_AGAIN_SECONDS = 30.0


class RoomReader:
    """In each call, `cursor.since` is the token that the sync began at, and `until` its end."""

    def __init__(self, api: ClientApi, rooms: Rooms, stop: Stop) -> None:
        self._api = api
        self._rooms = rooms
        self._stop = stop
        self._failures: Counter[str] = Counter()
        self._due: dict[str, float] = {}

    def read(self, room: str, update: Mapping[str, Any], cursor: Cursor, until: str) -> list[Event]:
        """After a few failures, the room is noted in `cursor` to be read later."""
        state, recent = events_in(update, "state"), events_in(update, "timeline")
        try:
            timeline = obj(update, "timeline")
            live = self._live(room, recent, timeline, cursor, until) if cursor.since else recent
            return self._decode(room, state, live)
        except Failure as failure:
            self._failures[room] += 1
            if concerns_account(failure) or not (
                failure.permanent or self._failures[room] >= _TRIES
            ):
                raise
            events = [self._give_up(room, failure, cursor, until)]
        try:
            return events + self._decode(room, state, during_stays(recent, self._rooms.self_id))
        except Failure as failure:
            if concerns_account(failure):
                raise
            return [*events, self._give_up(room, failure, cursor, until)]

    def read_again(self, cursor: Cursor) -> list[Event]:
        """Try what `cursor` notes as unread. Events that were read meanwhile are duplicates."""
        events: list[Event] = []
        for room, (since, until) in list(cursor.unread.items()):
            if time.monotonic() < self._due.get(room, 0):
                continue
            try:
                missed = list(self._api.timeline(room, "f", since, until, stop=self._stop))
                events += self._decode(room, [], during_stays(missed, self._rooms.self_id))
            except Failure as failure:
                if concerns_account(failure):
                    raise
                events.append(self._give_up(room, failure, cursor, until))
                if not failure.permanent:
                    continue
            del cursor.unread[room]
            events.append(cutoffs.ended(cutoffs.UNREAD, room))
        return events

    def forget_failures(self) -> None:
        self._failures.clear()

    def _give_up(self, room: str, failure: Failure, cursor: Cursor, until: str) -> Event:
        log.warning("matrix: could not read %r (%s)", room, failure.reason)
        if failure.permanent or not cursor.since:
            return cutoffs.begun(cutoffs.LOST, room, failure.reason)
        cursor.unread[room] = cursor.unread.get(room, (cursor.since,))[0], until
        self._due[room] = time.monotonic() + _READ_AGAIN_SECONDS
        return cutoffs.begun(cutoffs.UNREAD, room, failure.reason)

    def _decode(self, room: str, state: list[RoomEvent], events: list[RoomEvent]) -> list[Event]:
        self._rooms.observe(room, state + events, self._stop)
        decoder = self._rooms.decoder(room, self._stop)
        return [decoded for event in events for decoded in decoder.event(event)]

    def _live(
        self,
        room: str,
        recent: list[RoomEvent],
        timeline: Mapping[str, Any],
        cursor: Cursor,
        until: str,
    ) -> list[RoomEvent]:
        me, since, stop = self._rooms.self_id, cursor.since, self._stop
        before = word(timeline.get("prev_batch")) if timeline.get("limited") else None
        last = last_change(recent, me)
        if change(last, me) in ("leave", "ban") and previous(last) != "join":
            before = before if previous(last) == "ban" else None  # there was no stay to read
        if change(last, me) == "join" and before:
            # The timeline of a room just joined may begin before the cursor.
            events = list(self._api.timeline(room, "f", since, until, stop=stop))
        else:
            gap = self._api.timeline(room, "f", since, before, stop=stop) if before else ()
            events = [*gap, *recent]
        if change(last or last_change(events, me), me) != "join":
            return during_stays(events, me)
        # The invitation may be older than the cursor.
        earlier = self._api.timeline(room, "b", before, stop=stop) if before else ()
        older = _without(recent, earlier)  # in a young room, Synapse's pages overlap the timeline
        newest_first = islice(chain(reversed(recent), older), len(events) + _MAX_BEFORE_JOIN)
        upgraded_at = (each.at for each in cursor.upgrades.values() if each.room == room)
        stay = newest_stay(newest_first, me, next(upgraded_at, None))
        return [*_without(stay, during_stays(events, me)), *stay]


def _without(known: list[RoomEvent], events: Iterable[RoomEvent]) -> Iterator[RoomEvent]:
    ids = {word(event.get("event_id")) for event in known}
    return (event for event in events if word(event.get("event_id")) not in ids)
