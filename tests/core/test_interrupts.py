"""Ctrl-C, or an exit from a signal handler, can land between any two bytecodes of a call."""

import gc
import inspect
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import pytest
from tests.core.kit import ask, refused

import botpost
from botpost.store import database, locks, queueing, readers
from botpost.store.engines import sqlite, sqlite_open, sqlite_wal

PLUMBING = {
    module.__file__
    for module in (database, locks, queueing, readers, sqlite, sqlite_open, sqlite_wal)
}


def interrupted(call, seen, handler):
    """Runs `handler` at the first bytecode of the store's plumbing that is not in `seen`."""
    struck = False

    def trace(frame, event, _argument):
        nonlocal struck
        code = frame.f_code
        # Python ignores what is raised in a generator that it is discarding.
        if code.co_filename not in PLUMBING or code.co_flags & inspect.CO_GENERATOR:
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and not struck and (code, frame.f_lasti) not in seen:
            seen.add((code, frame.f_lasti))
            struck = True
            handler()
        return trace

    former = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            call()
    finally:
        sys.settrace(former)
    return struck


def ctrl_c():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "way", ["write", "queued write", "read", pytest.param("checkpoint", marks=pytest.mark.slow)]
)
def test_an_interrupt_at_any_bytecode_holds_nobody_up(reopen, path, acme, way, monkeypatch):
    monkeypatch.setattr(sqlite.Sqlite, "most_readers", 1)
    if way == "checkpoint":
        monkeypatch.setattr(sqlite_wal, "LIMIT_BYTES", 0)
        monkeypatch.setattr(sqlite_open, "_RETRY_BYTES", 0)
        monkeypatch.setattr(sqlite_open, "_MEASURE_SECONDS", 0)
    gc.collect()  # or an interrupt may land in the clean-up of another test's store
    post = reopen(synchronous="NORMAL", busy_seconds=1)
    acme, numbers, seen = post.account("acme"), count(), set()

    def call():
        post._db._thread.contended = way == "queued write"
        return acme.cursor() if way == "read" else acme.ingest(ask(next(numbers)))

    with ThreadPoolExecutor(1) as other, closing(sqlite3.connect(path, timeout=1)) as rival:
        rival.execute("PRAGMA synchronous=OFF")
        while interrupted(call, seen, ctrl_c):
            assert not any(seat.lock._is_owned() for seat in post._db._readers._seats)
            other.submit(call).result(5)
            # This fails if any connection is still in a transaction.
            assert rival.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0
    assert len(seen) > 100
    assert post.damage() == []


def test_an_interrupt_after_the_commit_leaves_no_stale_answer(post, acme, monkeypatch):
    acme.ingest(ask("m1"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(database.Database, "_remember", lambda *_: ctrl_c())
        post.revoke("acme")
    assert acme.ingest(ask("m1")).code == "grant-revoked"


def test_a_signal_handler_may_close_the_store_in_the_middle_of_a_write(path, acme):
    def clock():
        if armed:
            with refused("busy"):
                post.add_bot("bob")
            post.close()
        return 1_700_000_000

    armed = False
    post = botpost.open(path, clock=clock)
    acme, armed = post.account("acme"), True
    assert acme.ingest(ask("m1")).outcome == "accepted"
    with refused("closed"):
        post.status()


def queued(post, call):
    post._db._thread.contended = True
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result(5)


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, GeneratorExit])
def test_a_listener_cannot_end_the_writer_thread(post, acme, error):
    def listener(_commit):
        raise error

    told = []
    post.listen(listener)
    post.listen(lambda _commit: told.append(threading.current_thread().name))
    for id in ("m1", "m2"):
        assert queued(post, lambda id=id: acme.ingest(ask(id))).outcome == "accepted"
    with pytest.raises(error):  # on the main thread, it could be a signal's
        acme.ingest(ask("m3"))
    assert told == ["botpost-writer", "botpost-writer", "MainThread"]


def test_nor_can_an_exit_inside_a_transaction(path, acme):
    exits = []
    with botpost.open(path, clock=lambda: sys.exit(exits.pop()) if exits else 1.7e9) as post:
        acme = post.account("acme")
        exits.append(1)
        with pytest.raises(RuntimeError, match="SystemExit"):
            queued(post, lambda: acme.ingest(ask("m1")))
        assert queued(post, lambda: acme.ingest(ask("m1"))).outcome == "accepted"


def test_a_listener_may_close_the_store(post, acme):
    post.listen(lambda _commit: post.close())
    assert queued(post, lambda: acme.ingest(ask("m1"))).outcome == "accepted"
    with refused("closed"):
        acme.ingest(ask("m2"))
