"""An awaited download. Unlike a commit, it stops when its task is cancelled."""

from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from functools import wraps
from threading import Event
from typing import Any, Concatenate, ParamSpec, TypeVar

from botpost.aio.bridge import Awaited

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H")


def awaited_transfer(
    method: Callable[Concatenate[H, P], T],
) -> Callable[Concatenate[Awaited[Any], P], Coroutine[Any, Any, T]]:
    """For a call whose `progress` cancels it by raising."""

    @wraps(method)
    async def call(self: Awaited[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        left = Event()
        theirs: Any = kwargs.get("progress")

        def progress(size: int) -> None:
            if left.is_set():
                raise CancelledError
            if theirs:
                theirs(size)

        kwargs["progress"] = progress
        try:
            return await self._run(method, self.sync, *args, **kwargs)
        finally:
            left.set()

    return call
