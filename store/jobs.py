"""A job: one call of a command, on its way into a transaction that others may share."""

from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar, cast

from botpost.errors import Refused
from botpost.store.engines.base import Scope
from botpost.store.transaction import SqlTx

T = TypeVar("T")

_SKIPPED = object()


class Job(Generic[T]):
    outcome: Any
    """All that a run leaves on the job. A job can run again, and each run replaces it."""
    report: Callable[[list["Job[Any]"]], None]
    """Tells the waiters. Jobs with the same one are reported in one call."""
    waiter: Any

    def __init__(
        self,
        command: Callable[..., T | Refused],
        args: tuple[Any, ...],
        scope: Scope = None,
        operator: str | None = None,
        skip_locked: bool = False,
    ) -> None:
        """With `skip_locked`, a scope that is taken gives None, and the job is `skipped`."""
        self.skip_locked = skip_locked
        self.command = command
        self.args = args
        self.scope = scope
        self.operator = operator

    @property
    def skipped(self) -> bool:
        return self.outcome is _SKIPPED

    def result(self) -> T:
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        outcome: T = cast(T, None) if self.skipped else self.outcome
        return outcome


def is_stall(outcome: object) -> bool:
    """Whether the store gave no answer. Calls queued behind this one share its refusal.

    Otherwise they would wait out the same silence one after another.
    """
    return isinstance(outcome, Refused) and bool(outcome.details.get("stalled"))


def scope_of(jobs: list[Job[Any]]) -> tuple[Scope, Collection[str]]:
    """What to wait for, and what to lock only if it is free."""
    if len(jobs) == 1 and not jobs[0].skip_locked:
        return jobs[0].scope, ()
    awaited, tried = set[str](), set[str]()
    for job in jobs:
        if job.scope is None:
            return None, ()
        (tried if job.skip_locked else awaited).update(job.scope)
    return awaited, tried - awaited


def run(tx: SqlTx, job: Job[Any]) -> None:
    """A refusal drops the job's changes, and so leaves the transaction fit for the others."""
    locked = tx.connection.locked
    if job.skip_locked and locked is not None and any(c not in locked for c in job.scope or ()):
        job.outcome = _SKIPPED
        return
    writes, fired, tx.operator = tx.stored.writes, len(tx.fired), job.operator
    tx.woke.clear()
    try:
        job.outcome = job.command(tx, *job.args)
    except Refused as refusal:
        if tx.stored.writes != writes:  # set-up and batches write as they go
            raise
        tx.discard()
        tx.fired[fired:] = [step for step in tx.fired[fired:] if not step.acts]
        job.outcome = refusal
    tx.release()
