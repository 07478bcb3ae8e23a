"""An account's handle: the Bridge through which a provider's events come in."""

from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from typing import Self, cast

from botpost.errors import invalid
from botpost.events import Event, Id
from botpost.handles import reading
from botpost.handles.base import Handle, Resources, checked
from botpost.handles.dispatcher import Dispatcher
from botpost.provider import Capabilities, SendOutcome
from botpost.results import Attempt, Ingested, Shown
from botpost.statemachines import attempts, consumers, gate
from botpost.statemachines.consumers import Bridge
from botpost.statemachines.content import clean, past_limit
from botpost.statemachines.directory import Binding
from botpost.store.commands import batches, repeats
from botpost.store.jobs import Job
from botpost.store.queries import messages


class Account(Handle):
    name: str
    self_id: str
    capabilities: Capabilities

    def __init__(self, resources: Resources, binding: Binding, consumer: str | None = None) -> None:
        super().__init__(resources)
        self.name, self.self_id = binding.name, binding.self_id
        self.capabilities = binding.capabilities
        self._binding = binding
        self._bridge = Bridge(binding.name, binding.fingerprint, consumer)
        self._redelivering = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def ingest(self, event: Event, *, history: bool = False) -> Ingested:
        """Commit one event. When this returns, the delivery may be acknowledged."""
        if known := self._recall(event):
            return known
        # Redeliveries come in runs, so a read pays only after one.
        if self._redelivering and (known := repeats.look_up(self._db, self._bridge, event)):
            return known
        result = self._db.write(self._job([event], None, history))[0]
        self._redelivering = result.outcome == "duplicate"
        return result

    def ingest_many(
        self, events: Iterable[Event], *, cursor: str | None = None, history: bool = False
    ) -> list[Ingested]:
        """Commit events and the cursor together. Gives one result per event, in order."""
        batch = self._batch(events)
        return self._recall_all(batch, cursor) or self._db.write(self._job(batch, cursor, history))

    def _recall(self, event: Event) -> Ingested | None:
        known = repeats.recall(self._db, self._bridge, event)
        return known if known and self._db.is_in_place() else None

    def _recall_all(self, events: Sequence[Event], cursor: str | None) -> list[Ingested] | None:
        recalled = (repeats.recall(self._db, self._bridge, event) for event in events)
        known = list(takewhile(bool, recalled)) if cursor is None else []
        whole = len(known) == len(events) and self._db.is_in_place()
        return cast(list[Ingested], known) if whole else None

    def _batch(self, events: Iterable[Event]) -> list[Event]:
        limit = self._db.policy.max_batch_events
        if not isinstance(events, Iterable) or isinstance(events, Event):
            raise invalid("events", "must be a list of events")
        batch = list(islice(events, limit + 1))
        if len(batch) > limit:
            raise past_limit("events", limit, "events a batch")
        return batch

    def _job(
        self, events: Sequence[Event], cursor: str | None, history: bool
    ) -> Job[list[Ingested]]:
        scope = set()
        for event in events:
            if type(event) not in gate.EVENT_TYPES:
                raise invalid("events", f"{type(event).__name__} is no Message, Edit or Retraction")
            scope.add(event.conversation or "")
        if cursor is not None and (not isinstance(cursor, str) or clean(cursor) != cursor):
            raise invalid("cursor", "must be a string with no NUL or lone surrogate")
        args = self._bridge, events, "history" if history else "live", cursor
        return Job(batches.ingest, args, None if self._binding.channel else scope)

    def cursor(self) -> str | None:
        """The cursor that was last committed for this account's fingerprint."""
        return self._db.read(consumers.cursor, self._bridge)

    @checked
    def show(self, conversation: Id, id: Id) -> Shown:
        """Where a message stands, by its native id."""
        return self._db.read(messages.show_native, self.name, conversation, id)

    @checked
    def refresh(self, conversation: Id, id: Id) -> Ingested:
        """Fetch one message from the provider, and commit what it shows."""
        return reading.refresh(self._resources, self.name, conversation, id)

    def consume(self) -> "Consumer":
        """Take the exclusive lease of an account that polls or holds a socket."""
        consumer = Consumer(self._resources, self._binding, self._db.setting.tokens())
        consumer.renew()
        return consumer

    def next_attempt(self) -> Attempt | None:
        """For a host that calls the provider itself: commit an attempt, then `record` its end."""
        return Dispatcher(self._resources).next_attempt([self.name])

    def record(self, attempt: Attempt, outcome: SendOutcome) -> str:
        """Returns the send's state."""
        if not isinstance(attempt, Attempt) or attempt.account != self.name:
            raise invalid("attempt", "must come from this account's next_attempt()")
        scope = (attempt.outgoing.route.conversation,)
        return self._write(attempts.record, attempt, outcome, scope=scope)


class Consumer(Account):
    """An account, with its consumer lease. Renew it well within `lease_seconds`."""

    lease_seconds: float

    def renew(self) -> None:
        """Raises `consumer-unavailable` if another consumer has taken the lease."""
        self.lease_seconds = self._write(consumers.consume, self._bridge, scope=())
        if self.capabilities.exclusive:  # any other account sends without one
            self._resources.leases[self.name] = self._bridge.consumer

    def release(self) -> None:
        """Let another consumer take over at once."""
        if self._resources.leases.get(self.name) == self._bridge.consumer:
            self._resources.leases[self.name] = None
        self._write(consumers.release, self._bridge, scope=())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.release()
