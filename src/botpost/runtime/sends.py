"""The dispatcher: begins the attempts that are due, calls the provider, and records its answer."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from botpost.handles import reading
from botpost.handles.base import Resources
from botpost.handles.dispatcher import Dispatcher
from botpost.provider import Accepted, NotSent, SendOutcome, Unknown
from botpost.results import Attempt
from botpost.runtime import failures
from botpost.runtime.loop import Loop, log
from botpost.runtime.pool import Leased, WorkPool
from botpost.statemachines import attempts
from botpost.statemachines.attempts import Due
from botpost.store.commands import work
from botpost.store.engines.base import Scope


@dataclass(eq=False, slots=True)
class InFlight(Leased):
    attempt: Attempt
    scope: Scope


class Sends(WorkPool[Due, InFlight]):
    def __init__(self, loop: Loop, resources: Resources, concurrency: int) -> None:
        super().__init__(loop, concurrency)
        self._resources = resources
        self._dispatcher = Dispatcher(resources)
        self._cut = False

    def find(self, limit: int) -> list[Due]:
        accounts = self._dispatcher.accounts()
        return self.loop.read(work.due, accounts, limit) if accounts else []

    def key(self, found: Due) -> Hashable:
        return found.send

    def take(self, found: Due) -> None:
        if found.fetches:
            fetch = partial(reading.fetch_sources, self._resources, found.fetches)
            self.loop.spawn(fetch, partial(self._begin, found))
        else:
            self._begin(found, None)

    def _begin(self, due: Due, unfetched: NotSent | BaseException | None) -> None:
        if not self.open:
            self.taken(due, None)
            return
        if isinstance(unfetched, BaseException):
            unfetched = NotSent(f"fetch failed: {failures.name(unfetched)}")
        args = due, self._dispatcher.sender(due.account), unfetched
        self.loop.write(attempts.begin, args, due.scope, partial(self._begun, due))

    def _begun(self, due: Due, attempt: Attempt | Exception | None) -> None:
        self.taken(due, attempt)
        if not isinstance(attempt, Attempt):
            return
        flight = InFlight(attempt, due.scope, lease_seconds=attempt.lease_seconds)
        self.held.add(flight)
        if self._cut:
            self._record(flight, NotSent("shutdown"))
        else:
            call = partial(self._dispatcher.call, attempt, due.scope)
            self.loop.spawn(call, partial(self._record, flight))

    def _record(self, flight: InFlight, outcome: SendOutcome | BaseException) -> None:
        if flight not in self.held:
            return
        self.held.remove(flight)
        if isinstance(outcome, BaseException):
            outcome = Unknown(failures.name(outcome))
        attempt = flight.attempt
        if not isinstance(outcome, Accepted):
            what = attempt.send, attempt.account, type(outcome).__name__, outcome.reason
            log.warning("send %d on %r: %s (%r)", *what)
        self.loop.write(attempts.record, (attempt, outcome), flight.scope, insist=True)

    def renew(self, held: InFlight) -> None:
        self.loop.write(attempts.renew, (held.attempt,), held.scope)

    def cut_off(self) -> None:
        self._cut = True
        for flight in tuple(self.held):
            self._record(flight, Unknown("cut off by shutdown"))
