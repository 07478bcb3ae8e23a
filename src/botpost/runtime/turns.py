"""Claims turns, runs their handlers, and tells the store how each one ended."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from botpost.errors import Refused
from botpost.handles import reading
from botpost.handles.base import Resources
from botpost.handles.turn import Turn
from botpost.runtime import failures
from botpost.runtime.handlers import Caller, Interrupted
from botpost.runtime.loop import Loop, ignore, log
from botpost.runtime.pool import Leased, WorkPool
from botpost.statemachines import claims, handlers, turns
from botpost.statemachines.claims import Claim, ReadyTurn
from botpost.statemachines.handlers import Raised
from botpost.statemachines.run import Tx
from botpost.statemachines.turns import Ticket
from botpost.store.commands import work

OnError = Callable[[Turn, BaseException], object]

_PAUSE_SECONDS = 1


@dataclass(eq=False, slots=True)
class Running(Leased):
    claim: Claim
    turn: Turn | None = None
    rests_until: float = 0
    error: BaseException | None = None
    """What its handler has raised, while the store is being told."""
    lost: bool = False
    """The store no longer counts it as ours, though its handler has not returned."""
    cancelled: bool = False

    @property
    def ending(self) -> bool:
        return self.error is not None


class Turns(WorkPool[ReadyTurn, Running]):
    def __init__(
        self,
        loop: Loop,
        resources: Resources,
        caller: Caller,
        concurrency: int,
        on_error: OnError | None,
    ) -> None:
        super().__init__(loop, concurrency)
        self._resources = resources
        self._caller = caller
        self._on_error = on_error
        self._resting: list[Running] = []
        """Refused for a passing reason. They are handed back after a pause."""

    @property
    def drained(self) -> bool:
        """No handler is left whose work could still count."""
        return not self._taking and all(running.lost for running in self.held)

    def find(self, limit: int) -> list[ReadyTurn]:
        return self.loop.read(work.ready, self._caller.bots, limit)

    def key(self, found: ReadyTurn) -> Hashable:
        return found.bot, found.conversation

    def take(self, found: ReadyTurn) -> None:
        claimed = partial(self._claimed, found)
        self.loop.write(claims.claim, (found,), found.scope, claimed, skip_locked=True)

    def _claimed(self, ready: ReadyTurn, claim: Claim | Exception | None) -> None:
        self.taken(ready, claim)
        if not isinstance(claim, Claim):
            return
        running = Running(claim, lease_seconds=claim.lease_seconds)
        self.held.add(running)
        if not self.open:
            self._end(running, turns.release)
        elif isinstance(claim.history, str):
            self._start(running, claim)
        else:
            sync = partial(reading.sync_history, self._resources, claim)
            self.loop.spawn(sync, partial(self._start, running))

    def _start(self, running: Running, claim: Claim | BaseException) -> None:
        if isinstance(claim, BaseException):
            self._ended(running, claim)
        elif running.lost:
            self.held.discard(running)
        else:
            running.turn = Turn(self._resources, claim)
            self._caller.start(running.turn, partial(self._ended, running))

    def _ended(self, running: Running, error: BaseException | None) -> None:
        if running.lost:
            self.held.discard(running)
            if error and not isinstance(error, Interrupted):  # it may have answered first
                self._write(running, turns.fail, failures.name(error))
        elif error is None:
            self._end(running, turns.finish)
        else:
            self._raised(running, failures.alone(error))

    def _raised(self, running: Running, error: BaseException) -> None:
        if isinstance(error, Refused):
            changed = tuple(error.details.get("changed", ()))
            raised = Raised(failures.name(error), error.code, error.retryable, changed)
        else:
            raised = Raised(failures.name(error), passing=isinstance(error, Interrupted))
        claim, then = running.claim, partial(self._decided, running, error, raised)
        running.error = error
        self.loop.write(handlers.end, (claim.ticket, raised), claim.scope, then, insist=True)

    def _decided(
        self, running: Running, error: BaseException, raised: Raised, outcome: str | Exception
    ) -> None:
        """The handler table has ended the turn, unless it asks for a pause first."""
        who = running.claim.ticket.turn, running.claim.bot
        if outcome == "pause" and running not in self.held:  # the host is stopping
            self._write(running, turns.release)
        elif outcome == "pause":
            log.warning("turn %d of %r will run again after %s", *who, raised.name)
            self._resting.append(running)
            running.error, running.rests_until = None, monotonic() + _PAUSE_SECONDS
            return
        self.held.discard(running)
        if running.error is None:  # it was reported when the host let go of it
            return
        if isinstance(outcome, Exception):
            self._tell_unrecorded(running)
        elif outcome == "failed-after-answer":
            log.error("turn %d of %r failed after its answer: %s", *who, failures.describe(error))
            self._report(running, error)
        elif outcome == "fenced":
            level = logging.INFO if raised.code in handlers.SOURCE_CHANGED else logging.WARNING
            log.log(level, "turn %d of %r ended at the fence: %s", *who, raised.code)
        elif outcome == "failed" and raised.code != "turn-expired":
            self._tell(running, error)

    def _tell(self, running: Running, error: BaseException) -> None:
        claim, tries = running.claim, self._resources.db.policy.turn_tries
        what = claim.ticket.turn, claim.bot, claim.tries, tries, failures.describe(error)
        log.error("turn %d of %r failed on try %d of %d: %s", *what)
        self._report(running, error)

    def _tell_unrecorded(self, running: Running) -> None:
        error, running.error = running.error, None
        if error and not isinstance(error, Interrupted):
            what = running.claim.ticket.turn, running.claim.bot, failures.describe(error)
            log.error("turn %d of %r failed, and the store has not recorded it: %s", *what)
            self._report(running, error)

    def _report(self, running: Running, error: BaseException) -> None:
        if self._on_error and running.turn:
            self.loop.spawn(partial(self._on_error, running.turn, error), _told)

    def _end(self, running: Running, command: Callable[..., object], *args: Any) -> None:
        self.held.remove(running)
        self._write(running, command, *args)

    def _write(self, running: Running, command: Callable[..., object], *args: Any) -> None:
        claim = running.claim
        self.loop.write(command, (claim.ticket, *args), claim.scope, ignore, insist=True)

    def renew(self, held: Running) -> None:
        if not (held.lost or held.ending):
            self.loop.write(turns.renew, (held.claim.ticket,), held.claim.scope)

    def tick(self, now: float) -> None:
        super().tick(now)
        for running in [r for r in self._resting if r.lost or r.rests_until <= now]:
            self._resting.remove(running)
            self._end(running, turns.release)

    def notice_stops(self) -> None:
        watched = {r.claim.ticket: r for r in self.held if not (r.lost or r.ending)}
        for ticket in self.loop.read(_lost, list(watched)) if watched else ():
            if not ((turn := watched[ticket].turn) and turn._deferred):
                log.warning("turn %d was stopped, or its lease lapsed", ticket.turn)
                self._interrupt(watched[ticket])

    def _interrupt(self, running: Running) -> bool:
        """True if it can be waited for. A second cancellation would cut its clean-up short."""
        if not running.lost and running.turn:
            running.cancelled = self._caller.cancel(running.turn)
        running.lost = True
        return running.cancelled

    def hand_back(self) -> bool:
        """The grace period is over. False while a side effect runs, which must not run twice."""
        busy = [r for r in self.held if not r.lost and r.turn and not r.turn._effects.close()]
        for running in [r for r in self.held if not (r.lost or r.ending or r in busy)]:
            self._write(running, turns.release)
            self._let_go(running)
        return not busy

    def let_go(self) -> None:
        """Stop renewing what is left, so that its lease lapses."""
        for running in tuple(self.held):
            self._let_go(running)

    def _let_go(self, running: Running) -> None:
        """A cancelled handler is waited for. A plain one cannot be."""
        if running in self._resting:
            self._resting.remove(running)
            self.held.remove(running)
        elif running.ending or not self._interrupt(running):
            self.held.remove(running)
            self._tell_unrecorded(running)


def _told(outcome: object) -> None:
    if isinstance(outcome, BaseException):
        log.error("on_error raised %s", failures.describe(outcome))


def _lost(tx: Tx, tickets: list[Ticket]) -> list[Ticket]:
    """A turn that its own handler has finished is not lost."""
    rows = ((ticket, turns.load(tx, ticket.turn)) for ticket in tickets)
    return [t for t, row in rows if row.claim != t.claim or row.state not in ("running", "done")]
