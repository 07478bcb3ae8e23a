"""Setting up hosts, and holding one of them inside a transaction."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier, Event

import pytest
from tests.postgres.server import sql

from botpost import Message, Refused
from botpost.testing import ScriptedProvider

_ADVISORY_LOCKS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"


def connect(post, provider=None, **options):
    post.add_bot("ada")
    provider = provider or ScriptedProvider("acme", self_id="U_ADA")
    return post.connect(provider, bot="ada", conversations="*", **options)


def message(id, conversation="C1", **fields):
    fields = {"sender": "U7", "text": f"about {id}", "direct": True} | fields
    return Message(conversation=conversation, id=id, **fields)


def refusal_of(call, *args, **options):
    with pytest.raises(Refused) as raised:
        call(*args, **options)
    return raised.value


def eventually(condition, seconds=10):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.005)
    return found


def waiting_for_locks(url):
    return sql(url, "SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0]


class Holder:
    """A clock. It is read just after a transaction takes its locks, so it can hold one there."""

    def __init__(self, url):
        self._url = url
        self._skip, self._inside, self._go = None, Event(), Event()

    def __call__(self):
        if self._skip is not None and sql(self._url, _ADVISORY_LOCKS):  # a read takes none
            self._skip -= 1
            if self._skip < 0:
                self._skip = None
                self._inside.set()
                assert self._go.wait(30)
        return time.time()

    @contextmanager
    def holding(self, call, *args, after=0):
        """Yields the call's future. `after` lets that many of its writes pass first."""
        self._inside.clear()
        self._go.clear()
        self._skip = after
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(call, *args)
            try:
                assert self._inside.wait(10)
                yield future
            finally:
                self._go.set()
        future.result()


def together(*calls):
    """Start the calls at one moment, and return their results."""
    barrier = Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))
