"""How a blocking call becomes an awaited one. The loop never waits for the disk or a lock.

Cancelling an awaited call does not cancel its commit: it happens or fails as if nobody had left.
What the call took for its caller, such as a turn or a lease, is then given back.
"""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from botpost.errors import Refused
from botpost.store.database import Database
from botpost.store.jobs import Job, is_stall

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H")
R = TypeVar("R")

_THREADS = 64

_log = logging.getLogger("botpost.aio")


class Threads(ThreadPoolExecutor):
    """A store's own, so that a held lock cannot use up the loop's default executor."""

    def __init__(self) -> None:
        super().__init__(_THREADS, thread_name_prefix="botpost-aio")
        self.unawaited: set[Future[Any]] = set()
        """Work whose caller has left, and which must end before the store closes."""
        self.effects: set[Future[Any]] = set()
        """Side effects that are running. They are the host's code, and may never end."""
        self._stall: Refused | None = None
        self._process = os.getpid()

    @property
    def inherited(self) -> bool:
        """A fork leaves the threads behind."""
        return os.getpid() != self._process

    def queued(self, work: Callable[[], T]) -> Callable[[], T]:
        """`work`, refused at once if another call meets a stall while it waits for a thread."""
        earlier = self._stall

        def unless_stalled() -> T:
            if (stall := self._stall) and stall is not earlier:
                raise Refused(stall.code, stall.advice, **stall.details)
            try:
                return work()
            except Refused as refusal:
                if is_stall(refusal):
                    self._stall = refusal
                raise

        return unless_stalled

    async def run(self, work: Callable[[], T], if_left: Callable[[Future[T]], object]) -> T:
        """`if_left` is called, and must not block, when the caller is cancelled."""
        if self.inherited:  # the call itself explains that at once
            return work()
        try:
            done = self.submit(work)
        except RuntimeError:  # the store is closed, which the call itself explains at once
            return work()
        try:
            await _ended(done)
        except asyncio.CancelledError:
            if_left(done)
            raise
        return done.result()

    async def take(self, work: Callable[[], T], give_back: Callable[[Any], object]) -> T:
        """For work whose result is held until somebody gives it back."""

        def if_left(done: Future[T]) -> None:
            if not done.cancel():
                with suppress(RuntimeError):  # the store is closed
                    self.complete(self.submit(_give_back, done, give_back))

        return await self.run(self.queued(work), if_left)

    def complete(self, done: Future[Any]) -> None:
        self.unawaited.add(done)
        done.add_done_callback(self.unawaited.discard)


def _ended(done: Future[Any]) -> asyncio.Future[None]:
    """Unlike `asyncio.wrap_future`, cancelling this leaves the work alone."""
    ended = Future[None]()
    ended.set_running_or_notify_cancel()
    done.add_done_callback(lambda _: ended.set_result(None))
    return asyncio.wrap_future(ended)


def _give_back(done: Future[T], give_back: Callable[[T], object]) -> None:
    if not done.exception() and (held := done.result()):
        try:
            give_back(held)
        except Refused as refusal:
            _log.warning("what a cancelled call took is held until it lapses: %s", refusal.code)


class Awaited(Generic[H]):
    def __init__(self, handle: H, threads: Threads) -> None:
        self.sync = handle
        """The blocking handle that this one wraps."""
        self._threads = threads

    def __repr__(self) -> str:
        return f"<awaited {self.sync!r}>"

    async def _run(self, call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = self._threads.queued(partial(call, *args, **kwargs))
        return await self._threads.run(work, Future.cancel)


def awaited(
    method: Callable[Concatenate[H, P], T],
) -> Callable[Concatenate[Awaited[Any], P], Coroutine[Any, Any, T]]:
    return awaited_as(lambda result, _threads: result, method)


def awaited_as(
    wrap: Callable[[T, Threads], R], method: Callable[Concatenate[H, P], T]
) -> Callable[Concatenate[Awaited[Any], P], Coroutine[Any, Any, R]]:
    """For a call that returns a handle."""

    @wraps(method)
    async def call(self: Awaited[Any], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return wrap(await self._run(method, self.sync, *args, **kwargs), self._threads)

    return call


def awaited_to_end(
    method: Callable[Concatenate[H, P], T],
) -> Callable[Concatenate[Awaited[Any], P], Coroutine[Any, Any, T]]:
    """For a call that ends something held. It runs even if it is cancelled before it begins."""

    @wraps(method)
    async def call(self: Awaited[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = self._threads.queued(partial(method, self.sync, *args, **kwargs))
        return await self._threads.run(work, self._threads.complete)

    return call


@lru_cache(maxsize=8)
def _reporter(loop: asyncio.AbstractEventLoop) -> Callable[[list[Job[Any]]], None]:
    """One for each loop, so that a shared commit wakes that loop once."""

    def report(jobs: list[Job[Any]]) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(_wake, jobs)

    return report


def _wake(jobs: list[Job[Any]]) -> None:
    for job in jobs:
        if not job.waiter.done():
            job.waiter.set_result(None)


async def commit(database: Database, job: Job[T]) -> T:
    """Join the next shared commit, with no thread of the caller's own."""
    loop = asyncio.get_running_loop()
    job.report, job.waiter = _reporter(loop), loop.create_future()
    database.submit(job)
    await job.waiter
    return job.result()
