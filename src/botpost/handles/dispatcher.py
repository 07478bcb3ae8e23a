"""Carries one send: fetch first, commit the attempt, call the provider, record the answer."""

from collections.abc import Collection
from functools import partial

from botpost.attachments import vault
from botpost.handles import reading
from botpost.handles.base import Handle, insisting
from botpost.provider import NotSent, ProviderError, Rejected, SendOutcome, Unknown
from botpost.results import Attempt, Dispatched
from botpost.statemachines import attempts, sweeping
from botpost.statemachines.attempts import Due, Sender
from botpost.store.commands import timers, work
from botpost.store.engines.base import Scope

_RECORD_TRIES = 5


class Dispatcher(Handle):
    def accounts(self) -> list[str]:
        """Those that this process can send for: it has the provider, and any lease."""
        return [
            name
            for name in tuple(self._resources.providers)
            if self._resources.leases.get(name, True)
        ]

    def sweep(self) -> None:
        while True:
            now, overdue = self._db.read(timers.survey)
            jumped, self._resources.swept_at = now < self._resources.swept_at - 1, now
            if jumped and self._db.read(timers.needs_rewind):
                self._write(timers.rewind)
            elif overdue:
                self._write(sweeping.sweep)
            else:
                return

    def due(self, accounts: Collection[str], limit: int) -> list[Due]:
        return self._db.read(work.due, accounts, limit)

    def sender(self, account: str) -> Sender:
        return Sender(self._resources.leases.get(account), self._resources.locate)

    def begin(self, due: Due) -> Attempt | None:
        unfetched = reading.fetch_sources(self._resources, due.fetches)
        sender = self.sender(due.account)
        return self._write(attempts.begin, due, sender, unfetched, scope=due.scope)

    def next_attempt(self, accounts: Collection[str]) -> Attempt | None:
        self.sweep()
        while due := self.due(accounts, 1):
            if attempt := self.begin(due[0]):
                return attempt
        return None

    def carry(self, attempt: Attempt, scope: Scope = None) -> Dispatched:
        return Dispatched(attempt, self.record(attempt, self.call(attempt, scope), scope))

    def call(self, attempt: Attempt, scope: Scope) -> SendOutcome:
        provider, sender = (
            self._resources.providers.get(attempt.account),
            self.sender(attempt.account),
        )
        if provider is None:
            return NotSent("disconnected")
        try:
            if attempt.outgoing.file:
                vault.verify(attempt.outgoing.file)
            prepared = provider.prepare(attempt.outgoing)
            if prepared is not None and not self._write(
                attempts.recheck, attempt, sender, scope=scope
            ):
                return NotSent("fenced")
        except ProviderError as error:
            reason = error.reason
            return Rejected(reason) if error.permanent else NotSent(reason, error.retry_after)
        except Exception as error:
            return NotSent(reading.reason_of(error))
        try:
            outcome = provider.send(attempt.outgoing, prepared)
        except Exception as error:
            return Unknown(reading.reason_of(error))
        return (
            outcome if isinstance(outcome, SendOutcome) else Unknown("the adapter gave no outcome")
        )

    def record(self, attempt: Attempt, outcome: SendOutcome, scope: Scope) -> str:
        """Without its receipt, a send would end `unknown`."""
        write = partial(self._write, attempts.record, attempt, outcome, scope=scope)
        return insisting(write, _RECORD_TRIES)
