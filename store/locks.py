"""Locks that an interrupt cannot leak, and that a fork waits for.

Python raises KeyboardInterrupt, and whatever a signal handler raises, between any two steps of the
main thread, clean-up included. So each lock knows its owner, and its release is tried twice.

A child of a fork inherits connections that it must never use. If no thread was using SQLite at the
fork, the child can close them and open its own. So a fork first takes every lock from `new_lock`.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakMethod, ref

T = TypeVar("T")

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.04, 3
"""A fork waits for about five seconds in all."""


class Lock(Protocol):
    def acquire(self, blocking: bool = ..., timeout: float = ...) -> bool: ...
    def release(self) -> None: ...
    def _is_owned(self) -> bool: ...


def plain_lock() -> Lock:
    return cast(Lock, threading.RLock())


def let_go(lock: Lock) -> None:
    if lock._is_owned():
        lock.release()


def under(lock: Lock, call: Callable[..., T], /, *args: Any) -> T:
    if lock._is_owned():
        return call(*args)
    try:
        lock.acquire()
        result = call(*args)
        lock.release()
    except BaseException:
        try:
            let_go(lock)
        finally:
            let_go(lock)
        raise
    return result


_forking = plain_lock()
_awaited: set[ref[Lock]] = set()
_in_child: set[WeakMethod[Callable[[], None]]] = set()
_held_for_fork: list[Lock] = []
_all_were_held = True
_sqlite_is_usable = True


def new_lock() -> Lock:
    """Hold it while you use a SQLite connection."""
    lock = plain_lock()
    under(_forking, _awaited.add, ref(lock, _awaited.discard))
    return lock


def call_in_child(method: Callable[[], None]) -> None:
    """After each fork, for as long as the method's object lives."""
    _in_child.add(WeakMethod(method, _in_child.discard))


def sqlite_is_usable() -> bool:
    """False in a process that was forked while a thread was inside SQLite."""
    return _sqlite_is_usable


def keep_for_ever(thing: object) -> None:
    """Neither the garbage collector nor the interpreter's exit will close it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _before_fork() -> None:
    global _all_were_held
    seconds = _FIRST_WAIT_SECONDS
    # A thread may need one lock to finish with another, so each failure gives them all back.
    while seconds < _LONGEST_WAIT_SECONDS:
        _forking.acquire()
        awaited = [lock for weak in _awaited.copy() if (lock := weak())]
        _all_were_held = False
        if any(lock._is_owned() for lock in awaited):
            return
        for lock in awaited:
            if not lock.acquire(timeout=seconds):
                break
            _held_for_fork.append(lock)
        else:
            _all_were_held = True
            return
        _after_fork()
        time.sleep(_FIRST_WAIT_SECONDS)
        seconds *= 2
    _forking.acquire()
    _all_were_held = False


def _after_fork() -> None:
    if _forking._is_owned():
        while _held_for_fork:
            _held_for_fork.pop().release()
        _forking.release()


def _after_fork_in_child() -> None:
    global _sqlite_is_usable
    _sqlite_is_usable &= _all_were_held
    _after_fork()
    methods = [method for weak in _in_child.copy() if (method := weak())]
    _awaited.clear()
    _in_child.clear()
    for method in methods:
        method()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
