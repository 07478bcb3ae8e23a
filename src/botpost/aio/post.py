"""Opening a store from asyncio."""

import asyncio
from collections.abc import Callable, Generator
from concurrent.futures import wait
from functools import partial, wraps
from typing import Any, ParamSpec, Self, Unpack

from botpost import post
from botpost.aio.bridge import Threads, awaited, awaited_as
from botpost.aio.handles import (
    Account,
    Assignment,
    Member,
    Operating,
    Operator,
    Orchestrator,
    Turn,
)
from botpost.errors import Refused
from botpost.handles import actors, turn
from botpost.results import Dispatched
from botpost.runtime import serving
from botpost.runtime.handlers import AsyncSide, Handlers
from botpost.runtime.serving import Options, stopped_by_signals
from botpost.store.database import Commit

P = ParamSpec("P")

_EFFECT_SECONDS = 10
"""How long closing waits to record a side effect whose caller was cancelled."""


def _session(
    session: actors.Orchestrator | actors.Assignment, threads: Threads
) -> Orchestrator | Assignment:
    if isinstance(session, actors.Assignment):
        return Assignment(session, threads)
    return Orchestrator(session, threads)


class Serving:
    """The runtime, running in the background. Leaving `async with` shuts it down cleanly."""

    def __init__(self, running: serving.Serving) -> None:
        self.sync = running

    @property
    def failures(self) -> dict[str, Refused]:
        return self.sync.failures

    def stop(self, *, hurry: bool = False) -> None:
        self.sync.stop(hurry=hurry)

    async def wait(self) -> None:
        await asyncio.wrap_future(self.sync.done)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        self.stop()
        try:
            await self.wait()
        except asyncio.CancelledError:  # turns must still be handed back, and sends recorded
            self.stop(hurry=True)
            await self.wait()
            raise


class Post(Operating[post.Post]):
    add_bot = awaited(post.Post.add_bot)
    add_account = awaited_as(Account, post.Post.add_account)
    connect = awaited_as(Account, post.Post.connect)
    disconnect = awaited(post.Post.disconnect)
    add_channel = awaited(post.Post.add_channel)
    join = awaited(post.Post.join)
    leave = awaited(post.Post.leave)
    subscribe = awaited(post.Post.subscribe)
    set_wake_policy = awaited(post.Post.set_wake_policy)
    add_trigger = awaited(post.Post.add_trigger)
    grant_workspace = awaited(post.Post.grant_workspace)
    keep_files = awaited(post.Post.keep_files)
    remove_trigger = awaited(post.Post.remove_trigger)

    account = awaited_as(Account, post.Post.account)
    human = awaited_as(Member, post.Post.human)
    system = awaited_as(Member, post.Post.system)
    operator = awaited_as(Operator, post.Post.operator)
    orchestrator = awaited_as(Orchestrator, post.Post.orchestrator)
    session = awaited_as(_session, post.Post.session)

    sweep = awaited(post.Post.sweep)
    recover = awaited(post.Post.recover)

    async def claim(self, bot: str | None = None) -> Turn | None:
        """Start the next turn of this bot, or of any. None if nothing is ready."""
        claimed = await self._threads.take(partial(self.sync.claim, bot), turn.Turn.release)
        return Turn(claimed, self._threads) if claimed else None

    async def dispatch(self) -> Dispatched | None:
        """Run the outbox until a connected provider has been called once, or nothing is due."""
        # Nothing is given back, but a send that has begun is recorded before the store closes.
        return await self._threads.take(self.sync.dispatch, lambda _dispatched: None)

    async def serve(self, handler: Handlers, **options: Unpack[Options]) -> None:
        """An async handler runs on this loop. Cancelling the call shuts down cleanly."""
        running = self.serving(handler, **options)
        with stopped_by_signals(running.sync):
            async with running:
                await running.wait()

    def serving(self, handler: Handlers, **options: Unpack[Options]) -> Serving:
        """`serve` in the background, as in an ASGI lifespan. It leaves signals alone."""
        async_side = AsyncSide(asyncio.get_running_loop(), self._threads)
        return Serving(self.sync._start(handler, options, async_side))

    def listen(self, listener: Callable[[Commit], None]) -> Callable[[], None]:
        """The listener is called on the running loop."""
        loop = asyncio.get_running_loop()

        def on_loop(commit: Commit) -> None:
            loop.call_soon_threadsafe(listener, commit)

        return self.sync.listen(on_loop)

    async def close(self) -> None:
        if not self._threads.inherited:
            await self._threads.run(self._close, lambda _done: None)

    def _close(self) -> None:
        wait(self._threads.effects.copy(), _EFFECT_SECONDS)
        wait(self._threads.unawaited.copy())
        self.sync.close()
        self._threads.shutdown(wait=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()


class Opening:
    """Await it, or use it with `async with`."""

    def __init__(self, open_blocking: Callable[[], post.Post]) -> None:
        self._open_blocking = open_blocking

    def __await__(self) -> Generator[Any, None, Post]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Post:
        threads = Threads()
        try:
            self._post = Post(await threads.take(self._open_blocking, post.Post.close), threads)
        except BaseException:
            threads.shutdown(wait=False)
            raise
        return self._post

    async def __aexit__(self, *_error: object) -> None:
        await self._post.close()


def _opening(open_blocking: Callable[P, post.Post]) -> Callable[P, Opening]:
    @wraps(open_blocking)
    def open(*args: P.args, **kwargs: P.kwargs) -> Opening:
        return Opening(partial(open_blocking, *args, **kwargs))

    return open


open = _opening(post.open)
