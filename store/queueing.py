"""The writer thread, and the jobs that wait for it. Every job that is queued is answered."""

import logging
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Lock, Thread, current_thread
from typing import Any, TypeVar

from botpost.store.engines.base import closed
from botpost.store.jobs import Job, is_stall
from botpost.store.locks import plain_lock, under

T = TypeVar("T")
Jobs = list[Job[Any]]

_GROUP_JOBS = 256
_WAKING_SECONDS = 0.005
"""Only a waiter that was interrupted keeps the writer this long."""

_log = logging.getLogger("botpost.store")


class WriterThread:
    def __init__(self) -> None:
        self.contended = False
        """Whether the latest commit was shared."""
        self._queue: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._submitting = plain_lock()
        self._thread: Thread | None = None
        self._stopped = False
        self._waking: set[Job[Any]] = set()
        # An Event would not do: its methods hold a lock that an interrupt can leak.
        self._all_awake: SimpleQueue[None] = SimpleQueue()

    @property
    def is_current(self) -> bool:
        return current_thread() is self._thread

    def is_submitting(self) -> bool:
        """True only in a signal handler that has interrupted `submit`."""
        return self._submitting._is_owned()

    def submit(self, job: Job[Any], run: Callable[[], None]) -> None:
        """`run` is the thread's body, which calls `serve`."""
        under(self._submitting, self._put, job, run)

    def _put(self, job: Job[Any], run: Callable[[], None]) -> None:
        if self._stopped:
            raise closed()
        if self._thread is None:
            thread = Thread(target=self._run, args=(run,), name="botpost-writer", daemon=True)
            thread.start()
            self._thread = thread
        self._queue.put(job)

    def _run(self, run: Callable[[], None]) -> None:
        if under(self._submitting, lambda: self.is_current):  # unless its start was interrupted
            run()

    def wait_for(self, job: Job[T], submit: Callable[[Job[Any]], None]) -> T:
        job.report, job.waiter = self._release_threads, Lock()
        job.waiter.acquire()
        submit(job)
        job.waiter.acquire()
        self._waking.discard(job)
        if not self._waking:
            self._all_awake.put(None)
        return job.result()

    def _release_threads(self, jobs: Jobs) -> None:
        """They all run before the next commit, whose statements would fight them for the GIL."""
        self._waking, self._all_awake = set(jobs), SimpleQueue()
        for job in jobs:
            job.waiter.release()
        if jobs[1:]:
            with suppress(Empty):
                self._all_awake.get(timeout=_WAKING_SECONDS)

    def serve(self, commit: Callable[[Jobs], None]) -> None:
        """Until stopped. `commit` gets the first job of each group, and calls `gather`."""
        while job := self._queue.get():
            jobs = [job]
            try:
                commit(jobs)
            except BaseException as error:
                failure = RuntimeError(f"{type(error).__name__} interrupted the commit")
                failure.__cause__ = error
                for job in jobs:
                    job.outcome = failure
            if is_stall(refusal := jobs[-1].outcome):
                answered = len(jobs)
                self.gather(jobs, self._queue.qsize())
                for job in jobs[answered:]:
                    job.outcome = refusal
            self._report(jobs)

    def gather(self, jobs: Jobs, most: int = _GROUP_JOBS) -> None:
        """Add the jobs that have queued meanwhile."""
        for _ in range(min(self._queue.qsize(), most)):
            if not (job := self._queue.get()):
                self._queue.put(None)
                break
            jobs.append(job)
        self.contended = len(jobs) > 1

    def _report(self, jobs: Jobs) -> None:
        reports: dict[Callable[[Jobs], None], Jobs] = {}
        for job in jobs:
            reports.setdefault(job.report, []).append(job)
        for report, done in reports.items():
            try:
                report(done)
            except BaseException as error:
                _log.error("reporting a commit raised %s", type(error).__name__)

    def stop(self) -> bool:
        """Jobs that are already queued still commit. Returns whether there is a thread."""
        under(self._submitting, self._stop)
        return self._thread is not None

    def _stop(self) -> None:
        self._stopped = True
        self._queue.put(None)

    def join(self) -> None:
        # The thread cannot end while its caller, a listener or a signal handler, holds it up.
        if self._thread and not self.is_current and not self.is_submitting():
            self._thread.join()
