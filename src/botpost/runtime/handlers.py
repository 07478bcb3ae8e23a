"""Calling the host's handler: a plain one on a worker, an async one on an event loop."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from threading import Thread
from typing import Any, NamedTuple

from botpost.aio import handles as awaited
from botpost.aio.bridge import Threads
from botpost.errors import invalid
from botpost.handles.turn import Turn
from botpost.runtime.loop import Loop, ignore, log

Handler = Callable[[Turn], object] | Callable[[awaited.Turn], Awaitable[object]]
Handlers = Handler | Mapping[str, Handler]
"""One handler for every bot, or one for each bot that this process serves."""

Ended = Callable[[BaseException | None], None]


class Interrupted(Exception):
    """The handler's task was cancelled from outside, or its event loop has closed."""


class AsyncSide(NamedTuple):
    """Where async handlers run, and the threads that their awaited calls use."""

    loop: asyncio.AbstractEventLoop
    threads: Threads


def _is(kind: Callable[[object], bool], handler: object) -> bool:
    while isinstance(handler, partial):
        handler = handler.func
    return kind(handler) or kind(type(handler).__call__)


def _checked(handler: Any) -> tuple[Callable[[Any], Any], bool]:
    if not callable(handler):
        raise invalid("handler", "must be a function of one turn, or a dict of them by bot")
    if _is(inspect.isgeneratorfunction, handler) or _is(inspect.isasyncgenfunction, handler):
        raise invalid("handler", "must not yield: it answers by calling turn.reply()")
    try:
        inspect.signature(handler, follow_wrapped=False).bind("turn")
    except TypeError:
        raise invalid("handler", "must take one argument, the turn") from None
    except ValueError:  # a built-in with no signature
        pass
    return handler, _is(inspect.iscoroutinefunction, handler)


class Caller:
    def __init__(self, loop: Loop, handlers: Handlers, async_side: AsyncSide | None) -> None:
        self.bots = list(handlers) if isinstance(handlers, Mapping) else None
        by_bot = handlers.items() if isinstance(handlers, Mapping) else [("", handlers)]
        self._handlers = {bot: _checked(handler) for bot, handler in by_bot}
        self._loop = loop
        self._context = copy_context()
        self._async_side = async_side
        self._close_async_side: Callable[[], object] = ignore
        self._tasks: dict[Turn, asyncio.Task[BaseException | None]] = {}
        """Changed only on the event loop."""

    def start(self, turn: Turn, ended: Ended) -> None:
        """`ended` is called on the scheduling thread. What the handler returns is dropped."""
        handler, is_async = self._handlers["" if self.bots is None else turn.bot]
        context = self._context.copy()
        if not is_async:
            self._loop.spawn(partial(context.run, _call, handler, turn), ended)
            return
        self._async_side = self._async_side or self._own_async_side()
        wrapped = awaited.Turn(turn, self._async_side.threads)
        try:
            self._async_side.loop.call_soon_threadsafe(
                self._begin, handler, wrapped, ended, context=context
            )
        except RuntimeError:
            self._loop.call(ended, Interrupted())

    @property
    def homeless(self) -> bool:
        return self._async_side is not None and self._async_side.loop.is_closed()

    def _begin(self, handler: Callable[[Any], Any], turn: awaited.Turn, ended: Ended) -> None:
        def done(task: asyncio.Task[Any]) -> None:
            del self._tasks[turn.sync]
            self._loop.call(ended, Interrupted() if task.cancelled() else task.result())

        task = asyncio.create_task(_await(handler, turn), name=f"botpost-turn-{turn.id}")
        self._tasks[turn.sync] = task
        task.add_done_callback(done)

    def cancel(self, turn: Turn) -> bool:
        """False for a plain handler, which hears of it when its next command is refused."""
        is_async = self._handlers["" if self.bots is None else turn.bot][1]
        if is_async and self._async_side:
            with suppress(RuntimeError):
                self._async_side.loop.call_soon_threadsafe(self._cancel, turn)
        return is_async

    def _cancel(self, turn: Turn) -> None:
        if task := self._tasks.get(turn):
            task.cancel()

    def _own_async_side(self) -> AsyncSide:
        async_side, closing = AsyncSide(asyncio.new_event_loop(), Threads()), asyncio.Event()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: async_side.loop) as runner:
                runner.run(closing.wait())
            async_side.threads.shutdown(wait=False)

        Thread(target=run, name="botpost-handlers", daemon=True).start()
        self._close_async_side = partial(async_side.loop.call_soon_threadsafe, closing.set)
        return async_side

    def close(self) -> None:
        for turn in self._tasks.copy():
            self.cancel(turn)
        with suppress(RuntimeError):
            self._close_async_side()


def _call(handler: Callable[[Turn], object], turn: Turn) -> None:
    result = handler(turn)
    if inspect.iscoroutine(result):
        result.close()
        log.error("a plain handler returned a coroutine: declare it with `async def`")
        raise TypeError("the handler returned a coroutine")


async def _await(handler: Callable[[Any], Any], turn: awaited.Turn) -> BaseException | None:
    try:
        await handler(turn)
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return error  # of something that the handler awaited
    except (Exception, SystemExit, BaseExceptionGroup) as error:
        return error
    return None
