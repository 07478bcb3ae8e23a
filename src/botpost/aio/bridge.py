"""How a blocking call becomes an awaited one. The loop never waits for the disk or a lock.

Cancelling an awaited call does not cancel its commit: it happens or fails as if nobody had left.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from botpost.store.database import Database
from botpost.store.jobs import Job

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H")
R = TypeVar("R")

_THREADS = 64


def new_threads() -> ThreadPoolExecutor:
    """A store's own, so that a held lock cannot use up the loop's default executor."""
    return ThreadPoolExecutor(_THREADS, thread_name_prefix="botpost-aio")


class Awaited(Generic[H]):
    def __init__(self, handle: H, threads: ThreadPoolExecutor) -> None:
        self.sync = handle
        """The blocking handle that this one wraps."""
        self._threads = threads

    def __repr__(self) -> str:
        return f"<awaited {self.sync!r}>"

    async def _run(self, call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = partial(call, *args, **kwargs)
        try:
            done = self._threads.submit(work)
        except RuntimeError:  # the store is closed, which the call itself explains at once
            return work()
        return await asyncio.wrap_future(done)


def awaited(
    method: Callable[Concatenate[H, P], T],
) -> Callable[Concatenate[Awaited[Any], P], Coroutine[Any, Any, T]]:
    return awaited_as(lambda result, _threads: result, method)


def awaited_as(
    wrap: Callable[[T, ThreadPoolExecutor], R], method: Callable[Concatenate[H, P], T]
) -> Callable[Concatenate[Awaited[Any], P], Coroutine[Any, Any, R]]:
    """For a call that returns a handle."""

    @wraps(method)
    async def call(self: Awaited[Any], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return wrap(await self._run(method, self.sync, *args, **kwargs), self._threads)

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
