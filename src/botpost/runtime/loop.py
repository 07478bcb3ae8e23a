"""The scheduling thread's tools: an inbox of calls, writes that do not block it, and workers."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any, TypeVar

from botpost.errors import Refused
from botpost.runtime.failures import describe
from botpost.store.database import Database
from botpost.store.engines.base import Scope
from botpost.store.jobs import Job

T = TypeVar("T")
_Errand = tuple[Callable[[], Any], Callable[[Any], None]]

PASSING = ("busy", "store-unavailable")
_REPEAT_WARNING_SECONDS = 30

log = logging.getLogger("botpost.runtime")


def ignore(*_outcome: object) -> None:
    pass


class Skipped(Exception):
    """Another process holds the lock on this work, so it was passed over."""


class Loop:
    """Only `call` may be used from another thread, or from a signal handler."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.writes = 0
        """Submitted, and not answered yet."""
        self._calls: SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]]] = SimpleQueue()
        self._errands: SimpleQueue[_Errand | None] = SimpleQueue()
        self._idle_workers = 0
        self._again: deque[Job[Any]] = deque()
        self._warned: dict[str, float] = {}
        self._report = partial(self.call, self._answer)

    def call(self, function: Callable[..., None], *args: Any) -> None:
        self._calls.put((function, args))

    def run_calls(self, until: float) -> None:
        """Wait for a call, and run all that have gathered, so that their writes share a commit."""
        try:
            function, args = self._calls.get(timeout=max(until - monotonic(), 0))
        except Empty:
            return
        function(*args)
        for _ in range(self._calls.qsize()):
            function, args = self._calls.get()
            function(*args)

    def spawn(self, work: Callable[[], T], then: Callable[[T | BaseException], None]) -> None:
        """Run `work` on a worker, and `then` here, with what it returned or raised."""
        if self._idle_workers:
            self._idle_workers -= 1
        else:  # an executor's threads are joined at exit, where a stuck handler would hang it
            Thread(target=self._work, name="botpost-worker", daemon=True).start()
        self._errands.put((work, then))

    def _work(self) -> None:
        while errand := self._errands.get():
            try:
                self.call(self._worked, errand[1], errand[0]())
            except BaseException as error:
                self.call(self._worked, errand[1], error)
            del errand  # it may hold a whole turn
        self._errands.put(None)

    def _worked(self, then: Callable[[Any], None], outcome: object) -> None:
        self._idle_workers += 1
        then(outcome)

    def close(self) -> None:
        self._errands.put(None)

    def read(self, query: Callable[..., list[T]], *args: Any) -> list[T]:
        """Finds nothing while the store is unavailable. The next tick looks again."""
        try:
            return self.db.read(query, *args)
        except Refused as refusal:
            if refusal.code not in PASSING:
                raise
            self.warn(refusal)
            return []

    def write(
        self,
        command: Callable[..., T],
        args: tuple[Any, ...],
        scope: Scope,
        then: Callable[[T | Exception], None] = ignore,
        *,
        insist: bool = False,
        skip_locked: bool = False,
    ) -> None:
        """With `insist`, a write that the store could not take is made again at every tick."""
        job = Job(command, args, scope, skip_locked=skip_locked)
        job.report, job.waiter = self._report, (then, insist)
        self.db.submit(job)
        self.writes += 1

    def _answer(self, jobs: list[Job[Any]]) -> None:
        for job in jobs:
            (then, insist), outcome = job.waiter, job.outcome
            if isinstance(outcome, Exception):
                code = outcome.code if isinstance(outcome, Refused) else None
                if code != "turn-expired":
                    self.warn(outcome)
                if insist and code in PASSING:
                    self._again.append(job)
                    continue
            self.writes -= 1
            then(Skipped() if job.skipped else outcome)

    def tick(self) -> None:
        while self._again:
            self.db.submit(self._again.popleft())

    def warn(self, error: BaseException) -> None:
        """Say what went wrong, but not at every tick."""
        text, now = describe(error), monotonic()
        if isinstance(error, Refused) and error.code in PASSING:
            text = str(error)  # the store's own words, which name the cause
        if now >= self._warned.get(text, 0):
            self._warned[text] = now + _REPEAT_WARNING_SECONDS
            log.warning("the runtime will try again after %s", text)
