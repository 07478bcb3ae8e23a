"""Runs `turn.once` for an async handler, on a thread that outlives a cancelled caller."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from threading import Thread
from typing import Any

from botpost.aio.bridge import Threads
from botpost.errors import invalid


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


async def run(
    threads: Threads, once: Callable[..., Any], function: Callable[..., Any], args: Sequence[Any]
) -> Any:
    """The thread is its own, because an effect may take long and may itself await the store."""
    if not callable(function):
        raise invalid("function", "must be callable")
    loop, done = asyncio.get_running_loop(), Future[Any]()
    done.set_running_or_notify_cancel()

    def blocking(*given: Any) -> Any:
        result = function(*given)
        if inspect.isawaitable(result):
            return asyncio.run_coroutine_threadsafe(_awaited(result), loop).result()
        return result

    def work() -> None:
        try:
            done.set_result(once(blocking, *args))
        except BaseException as error:
            done.set_exception(error)

    # Noted now, because `close` may look before a cancelled caller runs again.
    threads.effects.add(done)
    done.add_done_callback(threads.effects.discard)
    Thread(target=copy_context().run, args=(work,), name="botpost-once", daemon=True).start()
    return await asyncio.wrap_future(done)
