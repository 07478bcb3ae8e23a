"""Reading what Slack could not deliver while the host was away.

Slack repeats an event for about six minutes and has no cursor of its own. The account's cursor is
therefore a time: the last at which deliveries were known to get through. What lies after it is
read from each conversation, and committed as live delivery. The core drops what it already has.
"""

import threading
import time
from typing import NamedTuple

from botpost.errors import Refused
from botpost.events import Event
from botpost.provider import Intake, Page, ProviderError
from botpost.providers.listening import Until, commit, log
from botpost.providers.slack.api import TOKEN_ERRORS
from botpost.providers.slack.content import SlackMessage
from botpost.providers.slack.decode import Decoder, seconds
from botpost.providers.slack.missed import Missed
from botpost.providers.slack.notices import cut_off, restored

MARK_SECONDS = 60
RETRY_SECONDS = 60
"""How long unfinished work waits, when no delivery comes to prompt it."""
RETRIED_SECONDS = 240
"""Slack's own retries cover a silence this long."""
OVERLAP_SECONDS = 600
"""For events that were between two retries at the last mark."""
DROPPING_SECONDS = 120
"""Slack goes on dropping events after its notice, which it repeats each minute."""
AHEAD_SECONDS = 60
UNKNOWN_GAP_SECONDS = 7 * 86_400
"""A cursor in the future came from a wrong clock, and tells nothing. This much is read back."""

_UNREACHABLE = ("connect-failed", "proxy-failed", "bad-certificate", "stopped", "closed")


class _Unread(NamedTuple):
    """A conversation that could not be read."""

    since: float
    refused: bool
    """Slack may never show it, so the cursor does not wait."""


class Gaps:
    """Works in a thread of its own, because a delivery must be acknowledged within 3 seconds."""

    def __init__(self, missed: Missed, decoder: Decoder, intake: Intake, until: Until) -> None:
        self._missed, self._decoder = missed, decoder
        self._intake, self._until = intake, until
        self._busy = threading.Lock()
        self._retrying = threading.Lock()
        self._next_mark = self._dropping_until = 0.0
        self._breaks = self._mended = 0
        self._unread: dict[str, _Unread] = {}
        self._read_to: float | None = None
        """Where the cursor would be, while an unread conversation holds it back."""
        self._has_filled = False
        self._failing = True  # an earlier process may have said so

    def interrupted(self) -> None:
        """An event may have been missed. Slack promises no replay to a new socket."""
        self._breaks += 1
        self._next_mark = 0.0

    def reachable(self) -> None:
        """Deliveries get through now. Cheap enough to call for each one."""
        if time.monotonic() >= self._next_mark:
            self._start(delivered=True)

    def dropped(self, minute: float | None) -> None:
        """Slack drops events from this time on. The cursor moves back, in case the host stops."""
        self._breaks, self._read_to = self._breaks + 1, None
        self._dropping_until = time.monotonic() + DROPPING_SECONDS
        if stored := seconds(self._intake.cursor()) or minute:
            back = min(stored, (minute or stored) - RETRIED_SECONDS - 1)
            commit(self._intake, Page((), f"{max(back, 1):.6f}"))
        self._retry_later()

    def _start(self, *, delivered: bool) -> bool:
        if not (self._missed.kinds and self._busy.acquire(blocking=False)):
            return False
        self._next_mark = time.monotonic() + MARK_SECONDS
        name = "botpost-slack-gaps"
        threading.Thread(target=self._run, args=(delivered,), name=name, daemon=True).start()
        return True

    def _retry_later(self) -> None:
        def wait() -> None:
            self._until.wait(RETRY_SECONDS)
            self._retrying.release()
            if not (self._until.is_set() or self._start(delivered=False)):
                self._retry_later()

        if self._missed.kinds and self._retrying.acquire(blocking=False):
            threading.Thread(target=wait, name="botpost-slack-retry", daemon=True).start()

    def _run(self, delivered: bool) -> None:
        finished = False
        try:
            try:
                finished = self._mark(delivered)
            except ProviderError as error:
                if not self._until.is_set():
                    log.warning("slack: missed messages are not read yet (%s)", error.reason)
                    self._failing = True
                    code = "token-refused" if error.reason in TOKEN_ERRORS else "catch-up-failing"
                    commit(self._intake, Page([cut_off(code, error.reason)]))
        except Refused as refusal:
            if not self._until.is_set():
                log.warning("slack: missed messages are not stored yet (%s)", refusal.code)
        finally:
            self._busy.release()
        if not finished:
            self._retry_later()

    def _mark(self, delivered: bool) -> bool:
        """Read any gap and move the cursor. Returns whether nothing is left to try again."""
        breaks, dropping = self._breaks, time.monotonic() < self._dropping_until
        broken = dropping or breaks > self._mended
        now, stored = self._missed.now(), seconds(self._intake.cursor())
        since = self._read_to or stored
        if since and since > now + AHEAD_SECONDS:
            since = now - UNKNOWN_GAP_SECONDS
        if since and (broken or now - since > RETRIED_SECONDS):
            self._fill(since - OVERLAP_SECONDS)
        else:
            for channel, unread in list(self._unread.items()):
                if not unread.refused:
                    self._read(channel, unread.since)
            now = now if delivered else since or now
        if self._until.is_set():
            return True
        waiting = [u.since + OVERLAP_SECONDS for u in self._unread.values() if not u.refused]
        # While events are being dropped, whoever comes next must see a gap too.
        cursor = min([now - (RETRIED_SECONDS + 1) * dropping, *waiting])
        over = ("token-refused", "catch-up-failing") if self._failing else ()
        commit(self._intake, Page([*map(restored, over)], f"{cursor:.6f}"))
        self._mended, self._failing, self._read_to = breaks, False, now if waiting else None
        return not (waiting or dropping or self._breaks > breaks)

    def _fill(self, since: float) -> None:
        channels, failure = dict.fromkeys(self._unread), None
        for workspace in self._missed.workspaces():
            try:
                channels |= dict.fromkeys(self._missed.conversations(workspace))
            except ProviderError as error:
                failure = error
        for channel in channels:
            unread = self._unread.get(channel)
            self._read(channel, min(since, unread.since) if unread else since)
        if failure:
            raise failure
        self._has_filled = True

    def _read(self, channel: str, since: float) -> None:
        """Commit as much of one conversation as can be read, and tell an operator of the rest."""
        found: dict[float, SlackMessage] = {}
        failure = None
        try:
            for message in self._missed.messages(channel, since):
                found[seconds(message.get("ts")) or 0.0] = message
        except ProviderError as error:
            if error.reason in (*TOKEN_ERRORS, *_UNREACHABLE):
                raise
            log.warning("slack: a conversation's missed messages were not read (%s)", error.reason)
            failure = error
        decode, before = self._decoder.message, self._unread.get(channel)
        events: list[Event] = [e for at in sorted(found) for e in decode(channel, found[at])]
        # An earlier process's passing failure held the cursor, so this read covers it.
        if (before or not self._has_filled) and (failure is None or failure.permanent):
            events.append(restored("catch-up-failing", channel))
        if failure:
            code = "history-refused" if failure.permanent else "catch-up-failing"
            if not (before and before.refused and failure.permanent):  # it may have been cleared
                events.append(cut_off(code, failure.reason, channel))
        elif before:
            events.append(restored("history-refused", channel))
        commit(self._intake, Page(events))
        if failure:
            self._unread[channel] = _Unread(since, failure.permanent)
        else:
            self._unread.pop(channel, None)
