"""Runs commands and queries, and lets concurrent callers share a commit.

A lone caller commits on its own thread. Callers that overlap queue for the writer thread, which
commits whatever gathered during the commit before; there is no timer. Nobody hears back, and no
listener is told, until the commit is durable.

A backup is left as it is until the first write. Until then, queries run on a private copy, which
shows what a restore would make of it.
"""

import logging
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from threading import current_thread, main_thread
from typing import Any, TypeVar

from botpost.errors import Refused
from botpost.policy import Policy
from botpost.results import Ingested
from botpost.statemachines import restoring
from botpost.statemachines.compiler import Step
from botpost.statemachines.directory import Directory
from botpost.statemachines.run import Cache
from botpost.store import locks, preloading
from botpost.store.commands import opening, preloads
from botpost.store.engines.base import Connection, Engine, closed, forked
from botpost.store.jobs import Job, run, scope_of
from botpost.store.queueing import Jobs, WriterThread
from botpost.store.readers import CachedConnection, Readers, at_a_glance
from botpost.store.rows import OutOfScope
from botpost.store.statements import Statement
from botpost.store.transaction import Setting, SqlTx

T = TypeVar("T")

_RECENT_ANSWERS = 50_000
_EVEN_IF_RETIRED = (opening.begin_use, restoring.assume_restored)

_log = logging.getLogger("botpost.store")


@dataclass(frozen=True, slots=True)
class Commit:
    """What listeners are told. It holds no message text."""

    signals: Collection[str]
    """`turn` and `send` mean that there may be such work; `authority`, that some changed."""
    steps: Sequence[Step] = ()
    seconds: float = 0


def _retired(successor: str) -> Refused:
    advice = (
        f"This store was copied to {successor}. Open that one. To go back to this file instead,"
        " stop every host of the other and run `botpost restore-backup --in-place`."
    )
    return Refused("store-retired", advice, url=successor)


def _restored_copy(engine: Engine, setting: Setting, policy: Policy | None) -> Connection:
    connection = engine.private_copy()
    tx = SqlTx(connection, Cache(), setting, connection.begin(None))
    opening.begin_use(tx, policy)
    tx.flush()
    connection.commit(())
    return connection


class Database:
    def __init__(
        self, engine: Engine, setting: Setting, *, create: bool = True, policy: Policy | None = None
    ) -> None:
        self.engine = engine
        self.setting = setting
        self.policy = policy or Policy()
        """As the latest transaction of this process saw it."""
        self.listeners: list[Callable[[Commit], None]] = []
        self.recent: dict[Hashable, Ingested | None] = {}
        """Answers to recent deliveries, for as long as the epoch stays."""
        self.less_recent: dict[Hashable, Ingested | None] = {}
        self.closed = False
        self.inherited = False
        """Whether it came to this process by a fork. It is then closed too."""
        self._given_policy = policy
        self._epoch = -1, 0
        self._writer: CachedConnection | None = None
        self._readers = Readers(engine, engine.connect, engine.most_readers)
        self._preview = Readers(engine, partial(_restored_copy, engine, setting, policy), 1)
        self._writing = engine.new_lock()
        self._unsettled = False
        """A transaction has begun, and what it did is not yet in `recent` or rolled back."""
        self._thread = WriterThread()
        locks.call_in_child(self._disown)
        try:
            engine.prepare(create=create)
            self._is_backup = engine.began_as_backup
            if not self._is_backup and self.read(opening.is_due, policy):
                self.write(Job(opening.begin_use, (policy,)))
        except BaseException as error:
            refusal = engine.refusal(error) if isinstance(error, Exception) else None
            self.close()
            raise refusal or error from error.__cause__
        engine.watch(lambda signals: self._tell(Commit(signals)))

    @property
    def directory(self) -> Directory | None:
        """The writer's last view of authority. Compare its epoch before you rely on it."""
        writer = self._writer
        return writer[1].directory if writer else None

    def is_in_place(self) -> bool:
        """Whether a delivery may be acknowledged without a commit. If not, a write says why."""
        return not self.closed and self.engine.is_in_place()

    def check_open(self) -> None:
        if self.closed:
            raise forked() if self.inherited else closed()

    def read(self, query: Callable[..., T], /, *args: Any) -> T:
        """Run a query on one snapshot."""
        found: T = self._reading().use(self._on_snapshot, query, args)
        return found

    def glance(self, statement: Statement, params: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        """Run one statement, which is a snapshot by itself."""
        return self._reading().use(at_a_glance, statement, params)

    def _reading(self) -> Readers:
        self.check_open()
        if self._is_backup:
            if self.engine.is_unused_backup():
                return self._preview
            self.write(Job(opening.begin_use, (self._given_policy,)))  # another process was first
        return self._readers

    def _on_snapshot(
        self, reader: CachedConnection, query: Callable[..., T], args: tuple[Any, ...]
    ) -> T:
        (connection, cache), tx = reader, None
        try:
            tx = SqlTx(connection, cache, self.setting, connection.begin_read(), writing=False)
            self.policy = tx.policy
            return query(tx, *args)
        finally:
            connection.rollback()
            if tx and tx.fired and self.listeners:
                self._tell(Commit((), tx.fired))

    def write(self, job: Job[T]) -> T:
        self.check_open()
        lock, thread = self._writing, self._thread
        if lock._is_owned() or thread.is_submitting():
            advice = "This thread is in the middle of a write. Do not write from a signal handler."
            raise Refused("busy", advice)
        commits = None
        try:
            # When a listener writes, the writer thread cannot wait for itself.
            if (not thread.contended and lock.acquire(False)) or (
                thread.is_current and lock.acquire()
            ):
                self.check_open()
                commits = self._commit([job])
                lock.release()
        except BaseException:
            try:
                self._recover()
            finally:
                self._recover()  # again, in case the first try was interrupted
            raise
        if commits is None:
            return thread.wait_for(job, self.submit)
        for commit in commits:
            self._tell(commit)
        if self.closed:  # perhaps by a signal handler, which could not wait for this write
            self.close()
        return job.result()

    def _recover(self) -> None:
        """Undo what an interrupted write has left, and let the next one in."""
        if self._writing._is_owned():
            self._settle()
            self._writing.release()

    def submit(self, job: Job[Any]) -> None:
        """Queue a job without blocking. Its `report` is called on the writer thread."""
        self.check_open()
        self._thread.submit(job, self._write_queued)

    def _write_queued(self) -> None:
        self._thread.serve(self._commit_group)
        self._disconnect()

    def _commit_group(self, jobs: Jobs) -> None:
        self._writing.acquire()
        try:
            self._thread.gather(jobs)
            commits = self._commit(jobs)
        finally:
            self._recover()
        for commit in commits:
            self._tell(commit)

    def _commit(self, jobs: Jobs) -> Sequence[Commit]:
        """Sets each job's outcome. Returns what to tell listeners, once the lock is released."""
        started = time.perf_counter()
        tx, committing = None, False
        self._settle()
        self._unsettled = True
        try:
            tx = self._begin(jobs)
            if self._is_backup:
                opening.begin_use(tx, self._given_policy)
            elif tx.connection.retired and any(j.command not in _EVEN_IF_RETIRED for j in jobs):
                raise _retired(tx.connection.retired)
            for job in jobs:
                run(tx, job)
            tx.flush()
            committing = True
            tx.connection.commit(tx.signals)
        except OutOfScope:
            self._roll_back()
            for job in jobs:
                job.scope = None
            return self._commit(jobs)
        except Exception as error:
            if committing:  # it may have gone through
                self._forget()
            self._roll_back()
            refusal = self.engine.refusal(error)
            if tx and jobs[1:] and not refusal and not (committing and isinstance(error, Refused)):
                # Each alone, so that one caller's fault fails no other.
                return [commit for job in jobs for commit in self._commit([job])]
            for job in jobs:
                job.outcome = refusal or error
            return ()
        self._remember(tx)
        self._unsettled = False
        if self._is_backup:
            self._is_backup = False
            self._preview.disconnect()
        if not self.listeners:
            return ()
        return (Commit(tx.signals, tx.fired, time.perf_counter() - started),)

    def _begin(self, jobs: Jobs) -> SqlTx:
        if self._writer is None:
            if self._is_backup:
                self.engine.put_to_use()
            self._writer = self.engine.connect(), Cache()
        connection, cache = self._writer
        if not connection.remote:  # a local file has one lock, and reading ahead gains nothing
            return SqlTx(connection, cache, self.setting, connection.begin(None))
        plans = ((preloads.FOR_JOB.get(job.command), job.args) for job in jobs)
        wanted = list(filter(None, (plan(cache, *args) for plan, args in plans if plan)))
        preloading.request(connection, wanted)
        epoch = connection.begin(*scope_of(jobs))
        tx = SqlTx(connection, cache, self.setting, epoch)
        preloading.take_in(connection, tx.stored, wanted)
        return tx

    def _roll_back(self) -> None:
        if self._writer:
            try:
                self._writer[0].rollback()
                self._writer = self._writer[0], Cache()
            except Exception:
                self._drop_writer()
        self._unsettled = False

    def _settle(self) -> None:
        """After an interrupt, nobody knows how far the transaction got."""
        if self._unsettled:
            self._forget()
            self._drop_writer()
            self._unsettled = False

    def _drop_writer(self) -> None:
        if self._writer:
            self._writer[0].close()
            self._writer = None

    def _forget(self) -> None:
        self.recent, self.less_recent = {}, {}

    def _remember(self, tx: SqlTx) -> None:
        self.policy = tx.policy
        if (epoch := (tx.epoch, tx.connection.session)) != self._epoch:
            self._epoch, self.recent, self.less_recent = epoch, {}, {}
        if tx.recent and "authority" not in tx.signals:
            self.recent.update(tx.recent)
            if len(self.recent) > _RECENT_ANSWERS // 2:
                self.recent, self.less_recent = {}, self.recent

    def _tell(self, commit: Commit) -> None:
        interrupt = None
        for listener in tuple(self.listeners):
            try:
                listener(commit)
            except BaseException as error:
                # On the main thread, this may be Ctrl-C or a signal handler's exit.
                if not isinstance(error, Exception) and current_thread() is main_thread():
                    interrupt = error
                else:
                    _log.error("a commit listener raised %s", type(error).__name__)
        if interrupt:
            raise interrupt

    def close(self) -> None:
        """Jobs that are already queued still commit."""
        if self.inherited:
            return
        self.closed = True
        has_thread = self._thread.stop()
        if self._writing._is_owned():  # a signal handler: the write that it interrupted goes first
            return
        if has_thread:
            self._thread.join()
        else:
            self._disconnect()

    def _disconnect(self) -> None:
        self._forget()
        self._readers.close()
        self._preview.close()
        locks.under(self._writing, self._drop_writer)
        self.engine.close()

    def _disown(self) -> None:
        """Its connections, threads and locks are the parent's."""
        if not self.closed:
            locks.keep_for_ever(self)
        self.closed = self.inherited = True
