"""The ways in which messages reach a sink. Each is an entrant, given a sink's class and a path."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, islice
from secrets import token_hex

from benchmarks import stores
from benchmarks.racing import Waits

CALLERS = 32
BATCH = 100


@contextmanager
def _new_messages(sink):
    """Yields a source of new messages, and checks that the sink stored each exactly once."""
    traffic, expected = stores.traffic(token_hex()), sink.stored()

    def take(count):
        nonlocal expected
        expected += count
        return list(islice(traffic, count))

    yield take
    assert sink.stored() == expected


def _each(call, items):
    def run():
        for item in items:
            call(item)

    return run


@contextmanager
def one_caller(kind, path):
    with closing(kind(path)) as sink, _new_messages(sink) as take:
        yield lambda count: _each(sink.put, take(count))


@contextmanager
def batches(kind, path):
    with closing(kind(path)) as sink, _new_messages(sink) as take:

        def prepare(count):
            sizes = [min(BATCH, count - start) for start in range(0, count, BATCH)]
            return _each(sink.put_many, [take(size) for size in sizes])

        yield prepare


@contextmanager
def redelivery(kind, path, *, restart):
    sinks, delivered = [kind(path)], []
    traffic = stores.traffic(token_hex())

    def prepare(count):
        missing = list(islice(traffic, max(count - len(delivered), 0)))
        _each(sinks[0].put, missing)()
        delivered.extend(missing)
        if restart:
            sinks.pop().close()
            sinks.append(kind(path))
        # Off the wire the strings are new objects, whose hashes Python has yet to compute.
        return _each(sinks[0].put, json.loads(json.dumps(delivered[-count:])))

    yield prepare
    with closing(sinks[0]):
        assert sinks[0].stored() == len(delivered)


def _shares(messages):
    return [messages[caller::CALLERS] for caller in range(CALLERS)]


@contextmanager
def threads(kind, path):
    def caller(share):
        waits = []
        for fields in share:
            started = time.perf_counter()
            sink.put(fields)
            waits.append(time.perf_counter() - started)
        return waits

    def prepare(count):
        shares = _shares(take(count))
        return lambda: Waits(chain(*pool.map(caller, shares)))

    with (
        closing(kind(path)) as sink,
        _new_messages(sink) as take,
        ThreadPoolExecutor(CALLERS) as pool,
    ):
        yield prepare


@contextmanager
def tasks(kind, path):
    async def caller(share):
        waits = []
        for fields in share:
            started = time.perf_counter()
            await sink.put(fields)
            waits.append(time.perf_counter() - started)
        return waits

    async def together(shares):
        return Waits(chain(*await asyncio.gather(*map(caller, shares))))

    def prepare(count):
        shares = _shares(take(count))
        return lambda: sink.loop.run(together(shares))

    with closing(kind(path)) as sink, _new_messages(sink) as take:
        yield prepare
