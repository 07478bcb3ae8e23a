"""The host's handle: it hands out the narrower ones, and runs the single steps of a loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Self

from botpost.errors import Refused
from botpost.events import Id
from botpost.handles import reading
from botpost.handles.actors import Assignment, Orchestrator
from botpost.handles.base import checked
from botpost.handles.dispatcher import Dispatcher
from botpost.handles.operator import Operator
from botpost.handles.setup import Setup
from botpost.handles.turn import Turn
from botpost.results import Dispatched
from botpost.statemachines import claims, speakers
from botpost.statemachines.content import check_id
from botpost.statemachines.speakers import Named
from botpost.store.commands import work
from botpost.store.database import Commit
from botpost.store.jobs import Job


class Host(Setup):
    @checked
    def operator(self, name: Id) -> Operator:
        """The handle of an operator whom the host has authenticated."""
        return Operator(self._resources, check_id(self._db.policy, "name", name))

    @checked
    def session(self, name: Id) -> Orchestrator | Assignment:
        """A Session's handle. What it may do follows from its stored ownership."""
        who = Named("session", name)
        role = self._db.read(speakers.role, who)
        return (Orchestrator if role == "orchestrator" else Assignment)(self._resources, who)

    @checked
    def orchestrator(self, bot: Id) -> Orchestrator:
        """A bot's own voice, outside a turn."""
        self._db.read(lambda tx: tx.directory.actor(bot, "bot"))
        return Orchestrator(self._resources, Named("session", f"bot:{bot}"))

    @checked
    def claim(self, bot: Id | None = None) -> Turn | None:
        """Start the next turn of this bot, or of any. None if nothing is ready."""
        locked: list[claims.ReadyTurn] = []
        while True:
            found = self._db.read(work.ready, bot and [bot], len(locked) + 1)
            ready = next((ready for ready in found if ready not in locked), None)
            if ready is None:
                return None
            job = Job(claims.claim, (ready,), ready.scope, self._operator, skip_locked=True)
            if claim := self._db.write(job):
                with suppress(Refused):  # history has ended the turn
                    return Turn(self._resources, reading.sync_history(self._resources, claim))
            if job.skipped:
                locked.append(ready)

    def dispatch(self) -> Dispatched | None:
        """Run the outbox until a connected provider has been called once, or nothing is due."""
        dispatcher = Dispatcher(self._resources)
        attempt = dispatcher.next_attempt(dispatcher.accounts())
        return (
            dispatcher.carry(attempt, (attempt.outgoing.route.conversation,)) if attempt else None
        )

    def sweep(self) -> None:
        """Apply what time has done: lapsed turns, silent attempts, old sends and echoes."""
        Dispatcher(self._resources).sweep()

    def recover(self) -> bool:
        """Give one unresolved or conflicting message its one fetch. False if none is due."""
        return reading.recover(self._resources)

    def listen(self, listener: Callable[[Commit], None]) -> Callable[[], None]:
        """Be told after each commit. Returns the function that ends this.

        A listener runs on the committing thread, so keep it quick. It can miss nothing for good,
        because `claim` and `dispatch` read their work from the store.
        """
        self._db.listeners.append(listener)

        def stop() -> None:
            with suppress(ValueError):
                self._db.listeners.remove(listener)

        return stop

    def close(self) -> None:
        """Close the store, and the providers that were connected to it."""
        self._db.close()
        while self._resources.providers:
            self._resources.providers.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()
