"""Every public call and reading command, blocking and awaited, on the small and the large store.

Each is timed on a newly opened store, with inputs that come from the tests, so that nothing was
tuned to them. Only the slowest are reported; `-s` prints them all.
"""

import asyncio
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import stores
from benchmarks.figures import Figure
from tests.core.calls import CALLS, World

from botpost import aio
from botpost.aio.bridge import Threads

READS = {
    **{
        name: lambda w, name=name: getattr(w.post, name)
        for name in ("status", "health", "conversations", "audit", "rejections", "actors", "outbox")
    },
    "grants": lambda w: partial(w.post.grants, "acme"),
    "log": lambda w: partial(w.post.log, stores.CONVERSATIONS[0]),
    "explain": lambda w: partial(w.after(w.queued()).post.explain, "m1"),
    "find": lambda w: partial(w.after(w.turn()).post.find, "m1"),
    "show": lambda w: partial(w.post.show, w.turn().messages[0].id),
    "show send": lambda w: partial(w.post.show_send, w.queued()),
    "read": lambda w: partial(w.turn().read, "team"),
    "inbox": lambda w: w.turn().inbox,
    "cursor": lambda w: w.acme.cursor,
    "dispatch": lambda w: w.after(w.queued()).post.dispatch,
    "recover": lambda w: w.post.recover,
    # A real one would wait for the snapshot that `untouched` holds.
    "purge": lambda w: partial(w.post.purge, w.turn().messages[0].id, dry_run=True),
}
COMMANDS = ["status"], ["log"], ["audit"], ["rejections"], ["explain", "id:1"], ["show", "id:1"]
_REPORTED = 3


@contextmanager
def untouched(path):
    """A reader's snapshot keeps each commit in the WAL, which is then thrown away."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as holder:
        holder.executescript("BEGIN; SELECT * FROM store")
        with closing(World(path)) as world:
            for conversation in stores.CONVERSATIONS:  # so that a claim takes the world's message
                world.post.pause(stores.ACCOUNT, conversation)
            world.post.sweep()
            yield world
    for suffix in "-wal", "-shm":
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def blocking(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def awaited(call):
    method, args, options = (
        (call.func, call.args, call.keywords) if isinstance(call, partial) else (call, (), {})
    )
    handle = method.__self__

    async def timed(threads):
        await asyncio.get_running_loop().run_in_executor(threads, int)
        mirror = getattr(getattr(aio, type(handle).__name__)(handle, threads), method.__name__)
        started = time.perf_counter()
        await mirror(*args, **options)
        return time.perf_counter() - started

    with Threads() as threads:
        return asyncio.run(timed(threads))


def test_every_call(benchmark, report, sizes, tmp_path, quick):
    paths = [stores.copy(size, tmp_path / f"{size}.db") for size in sizes]

    def milliseconds(arrange, path, timer):
        laps = []
        for _ in range(1 if quick else 3):
            with untouched(path) as world:
                laps.append(timer(arrange(world)))
        return median(laps) * 1e3

    def time_all():
        return {
            name: [milliseconds(arrange, p, timer) for p in paths for timer in (blocking, awaited)]
            for name, arrange in (CALLS | READS).items()
        }

    timed = benchmark.pedantic(time_all, rounds=1)
    slowest = sorted(timed, key=lambda name: -timed[name][2])
    for name in slowest:
        print(f"{name:20}", *(f"{ms:8.2f}" for ms in timed[name]))
    for name in slowest[:_REPORTED]:
        small, _, large, large_awaited = timed[name]
        measured = f"{large:.1f} ms, awaited {large_awaited:.1f} ms"
        case = f"Among the slowest of {len(timed)} calls: {name}, {sizes[1]:,} stored"
        report(Figure(case, measured, f"{sizes[0]:,} stored {small:.1f} ms"))


def test_reading_commands(benchmark, report, grown):
    def seconds(command, path):
        line = [sys.executable, "-m", "botpost", *command, "--db", path]
        return blocking(partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL))

    def time_all():
        return {size: max(seconds(c, path) for c in COMMANDS) for size, path in grown.items()}

    (small, quickest), (large, slowest) = sorted(benchmark.pedantic(time_all, rounds=1).items())
    case = f"The slowest reading command, with start-up, {large:,} stored"
    report(Figure(case, f"{slowest:.2f} s", f"{small:,} stored {quickest:.2f} s"))
