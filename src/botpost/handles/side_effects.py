"""Runs a host's side effect for `turn.once`, between the two transactions that guard it."""

import inspect
import json
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

from botpost.errors import Refused, invalid
from botpost.handles.base import Resources, insisting
from botpost.statemachines import once
from botpost.statemachines.content import hash_of, past_limit
from botpost.statemachines.once import Call
from botpost.store.engines.base import Scope
from botpost.store.jobs import Job

_RECORD_TRIES = 30


class Running:
    """Counts one turn's side effects, so that a stopping host does not hand it back in one."""

    def __init__(self) -> None:
        self._lock, self._count, self._closed = Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            if self._closed:
                raise Refused("turn-expired", "The host is stopping, and has handed the turn back.")
            self._count += 1

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._count -= 1

    def close(self) -> bool:
        """False while one is running. After True, no other begins."""
        with self._lock:
            self._closed = not self._count
            return self._closed


def _as_json(field: str, value: object, *, sort_keys: bool) -> str:
    try:
        return json.dumps(value, sort_keys=sort_keys, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid(field, f"must be JSON ({error})") from None


def describe(name: str, function: Callable[..., Any], args: Sequence[Any]) -> str:
    """A hash that is the same in every process for the same name and arguments."""
    if inspect.iscoroutinefunction(function):
        raise invalid("function", "is async: use `await turn.once(...)` in an async handler")
    return hash_of(name, _as_json("args", args, sort_keys=True))


def result(
    resources: Resources,
    call: Call,
    scope: Scope,
    function: Callable[..., Any],
    args: Sequence[Any],
) -> Any:
    """The first call returns what later ones will: the result as it comes back from JSON."""
    if call.result is not None:
        return json.loads(call.result)
    returned, limit = function(*args), resources.db.policy.max_text_bytes
    if inspect.iscoroutine(returned):  # so it has not run
        returned.close()
        raise invalid("function", "returned a coroutine: await `turn.once` in an async handler")
    try:
        stored = _as_json("result", returned, sort_keys=False)
        if len(json.dumps(returned, ensure_ascii=False).encode(errors="replace")) > limit:
            raise past_limit("result", limit, "bytes of JSON")
        call = call._replace(result=stored)
    finally:  # it has run, whatever it returned
        insisting(lambda: resources.db.write(Job(once.record, (call,), scope)), _RECORD_TRIES)
    return json.loads(stored)
