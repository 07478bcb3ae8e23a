"""Runs commands and queries, and lets concurrent callers share a commit.

A lone caller commits on its own thread. Callers that overlap queue for the writer thread, which
commits whatever gathered during the commit before; there is no timer. Nobody hears back, and no
listener is told, until the commit is durable.
"""

import logging
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Event, Lock, Thread, current_thread
from typing import Any, TypeVar

from botpost.policy import Policy
from botpost.results import Ingested
from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.directory import Directory
from botpost.store.engines.base import Engine, Scope
from botpost.store.jobs import Job, run, scope_of
from botpost.store.readers import Readers, Session, at_a_glance, closed
from botpost.store.statements import Statement
from botpost.store.transaction import Cache, OutOfScope, Setting, Tx

T = TypeVar("T")

_GROUP_JOBS = 256
_WAKING_SECONDS = 0.005
"""Only a waiter that was interrupted keeps the writer this long."""
_RECENT_ANSWERS = 50_000

_log = logging.getLogger("botpost.store")


@dataclass(frozen=True, slots=True)
class Commit:
    """What listeners are told. It holds no message text."""

    signals: Collection[str]
    """`turn` and `send` mean that there may be such work; `authority`, that some changed."""
    steps: Sequence[Step] = ()
    seconds: float = 0


def _record_rule_names(tx: Tx) -> None:
    for code in _unnamed_rules(tx):
        tx.add(schema.rule, {"code": code, "name": tx.spec.names[code]})


def _unnamed_rules(tx: Tx) -> set[int]:
    return tx.spec.names.keys() - {row.code for row in tx.rows(schema.rule)}


class Database:
    def __init__(self, engine: Engine, setting: Setting, *, create: bool = True) -> None:
        self.engine = engine
        self.setting = setting
        self.policy = Policy()
        """As the latest transaction of this process saw it."""
        self.listeners: list[Callable[[Commit], None]] = []
        self.recent: dict[Hashable, Ingested | None] = {}
        """Answers to recent deliveries, for as long as the epoch stays."""
        self.less_recent: dict[Hashable, Ingested | None] = {}
        self.closed = False
        self._epoch = -1, 0
        self._writer: Session | None = None
        self._readers = Readers(engine)
        self._writing = Lock()
        self._contended = False
        self._waking: set[Job[Any]] = set()
        self._all_awake = Event()
        self._queue: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._submitting = Lock()
        self._thread: Thread | None = None
        try:
            engine.prepare(create=create)
            if self.read(_unnamed_rules):
                self.write(Job(_record_rule_names, ()))
        except Exception as error:
            self.close()
            raise engine.refusal(error) or error from error.__cause__
        engine.watch(lambda signals: self._tell(Commit(signals)))

    @property
    def directory(self) -> Directory | None:
        """The writer's last view of authority. Compare its epoch before you rely on it."""
        writer = self._writer
        return writer[1].directory if writer else None

    def read(self, query: Callable[..., T], /, *args: Any) -> T:
        """Run a query on one snapshot."""
        found: T = self._readers.use(self._on_snapshot, query, args)
        return found

    def glance(self, statement: Statement, params: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        """Run one statement, which is a snapshot by itself."""
        return self._readers.use(at_a_glance, statement, params)

    def _on_snapshot(self, reader: Session, query: Callable[..., T], args: tuple[Any, ...]) -> T:
        connection, cache = reader
        tx = Tx(connection, cache, self.setting, connection.begin_read())
        self.policy = tx.policy
        try:
            return query(tx, *args)
        finally:
            connection.rollback()
            if tx.fired and self.listeners:
                self._tell(Commit((), tx.fired))

    def write(self, job: Job[T]) -> T:
        idle = not self._contended and self._writing.acquire(blocking=False)
        if not idle and current_thread() is not self._thread:
            job.report, job.waiter = self._release_threads, Lock()
            job.waiter.acquire()
            self.submit(job)
            job.waiter.acquire()
            self._waking.discard(job)
            if not self._waking:
                self._all_awake.set()
            return job.result()
        if not idle:  # a listener writes, and the writer thread cannot wait for itself
            self._writing.acquire()
        try:
            if self.closed:
                raise closed()
            commits = self._commit([job])
        finally:
            self._writing.release()
        for commit in commits:
            self._tell(commit)
        return job.result()

    def _release_threads(self, jobs: list[Job[Any]]) -> None:
        """They all run before the next commit, whose statements would fight them for the GIL."""
        self._waking = set(jobs)
        self._all_awake.clear()
        for job in jobs:
            job.waiter.release()
        if jobs[1:]:
            self._all_awake.wait(_WAKING_SECONDS)

    def submit(self, job: Job[Any]) -> None:
        """Queue a job without blocking. Its `report` is called on the writer thread."""
        with self._submitting:
            if self.closed:
                raise closed()
            if self._thread is None:
                self._thread = Thread(target=self._write_queued, name="botpost-writer", daemon=True)
                self._thread.start()
            self._queue.put(job)

    def _write_queued(self) -> None:
        queue, stopping = self._queue, False
        while not stopping:
            taken = [queue.get()]
            with self._writing:
                taken += [queue.get() for _ in range(min(queue.qsize(), _GROUP_JOBS))]
                jobs = [job for job in taken if job]
                stopping = len(jobs) < len(taken)
                self._contended = len(jobs) > 1
                commits = self._commit(jobs) if jobs else ()
            for commit in commits:
                self._tell(commit)
            reports: dict[Callable[[list[Job[Any]]], None], list[Job[Any]]] = {}
            for job in jobs:
                reports.setdefault(job.report, []).append(job)
            for report, done in reports.items():
                report(done)

    def _commit(self, jobs: list[Job[Any]]) -> Sequence[Commit]:
        """Sets each job's outcome. Returns what to tell listeners, once the lock is released."""
        started = time.perf_counter()
        tx = None
        try:
            if self._writer is None:
                self._writer = self.engine.connect(), Cache()
            connection, cache = self._writer
            scope: tuple[Scope, Collection[str]] = (None, ())
            if connection.remote:  # a local file has one lock, and reading ahead gains nothing
                scope = scope_of(jobs)
                for job in jobs:
                    if job.foresee:
                        job.foresee(connection, cache, *job.args)
            tx = Tx(connection, cache, self.setting, connection.begin(*scope))
            for job in jobs:
                run(tx, job)
            tx.flush()
            connection.commit(tx.signals)
        except OutOfScope:
            self._abandon()
            for job in jobs:
                job.scope = None
            return self._commit(jobs)
        except BaseException as error:
            self._abandon()
            if not isinstance(error, Exception):
                raise
            refusal = self.engine.refusal(error)
            if tx and jobs[1:] and not refusal:
                # Each alone, so that one caller's fault fails no other.
                return [commit for job in jobs for commit in self._commit([job])]
            for job in jobs:
                job.outcome = refusal or error
            return ()
        self._remember(tx)
        if not self.listeners:
            return ()
        return (Commit(tx.signals, tx.fired, time.perf_counter() - started),)

    def _abandon(self) -> None:
        if self._writer:
            connection, self._writer = self._writer[0], None
            try:
                connection.rollback()
                self._writer = connection, Cache()
            except Exception:
                connection.close()

    def _remember(self, tx: Tx) -> None:
        self.policy = tx.policy
        if (epoch := (tx.epoch, tx.connection.session)) != self._epoch:
            self._epoch, self.recent, self.less_recent = epoch, {}, {}
        if tx.recent and "authority" not in tx.signals:
            self.recent.update(tx.recent)
            if len(self.recent) > _RECENT_ANSWERS // 2:
                self.recent, self.less_recent = {}, self.recent

    def _tell(self, commit: Commit) -> None:
        for listener in tuple(self.listeners):
            try:
                listener(commit)
            except Exception as error:
                _log.error("a commit listener raised %s", type(error).__name__)

    def close(self) -> None:
        """Jobs that are already queued still commit."""
        with self._submitting:
            self.closed = True
            self._queue.put(None)
        if self._thread:
            self._thread.join()
        self.engine.close()
        with self._writing:
            self.recent, self.less_recent = {}, {}
            self._readers.close()
            if self._writer:
                self._writer[0].close()
                self._writer = None
