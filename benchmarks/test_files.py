"""A file's path at 1 KiB and 25 MiB, beside plain code that moves the same bytes as durably.

The provider serves from memory, so only botpost's share is timed.

    pytest benchmarks/test_files.py
"""

import hashlib
import os
import shutil
import tracemalloc
from contextlib import closing, contextmanager
from functools import partial
from itertools import count

import pytest
from benchmarks.figures import Figure, at_most
from benchmarks.racing import Runner

import botpost
from botpost.provider import Route
from botpost.testing import ScriptedProvider

FILE = botpost.File(id="F1", name="data.bin")
each_size = pytest.mark.parametrize(
    ("label", "size"), [("1 KiB", 2**10), ("25 MiB", 25 * 2**20)], ids=["small", "large"]
)


def serving(size):
    can = botpost.Capabilities(files="supported", send_files="supported")
    provider = ScriptedProvider("acme", capabilities=can)
    provider.files[FILE.id] = os.urandom(size)
    return provider


def empty(*folders):
    for folder in folders:
        for path in [path for path in folder.rglob("*") if path.is_file()]:
            path.unlink()


@contextmanager
def ours(folder, size, case):
    provider, numbers, work = serving(size), count(), folder / "work"
    with botpost.open(folder / "bot.db") as post:
        post.add_bot("ada")
        post.grant_workspace("ada", work, write=True)
        account = post.connect(provider, bot="ada", conversations="*")

        def start():
            ids = {"conversation": f"c{next(numbers)}", "id": "m1", "sender": "u1"}
            account.ingest(botpost.Message(**ids, direct=True, files=[FILE]))
            turn = post.claim()
            file_id = turn.messages[0].files[0].id
            return turn, file_id, None if case == "First save" else turn.save(file_id).path

        def act(turn, file_id, path):
            if case == "Import, reply and send":
                turn.reply_file(turn.import_file(path))
                assert post.dispatch().attempt.outgoing.file.size == size
            else:
                assert turn.save(file_id).size == size

        running = []

        def prepare(operations):
            for turn, *_ in running:
                turn.finish()
            empty(work, folder / "bot.db.files")
            running[:] = [start() for _ in range(operations)]
            return lambda: [act(*each) for each in running]

        yield prepare


def write_durably(path, chunks):
    with path.open("xb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
    descriptor = os.open(path.parent, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


@contextmanager
def plain(folder, size, case):
    """No store, so no authority, receipt or outbox."""
    provider, held, out = serving(size), folder / "held", folder / "out"
    out.mkdir()
    held.write_bytes(provider.files[FILE.id])

    def act(path):
        if case == "First save":
            write_durably(path, provider.download(Route("c1"), FILE))
            shutil.copyfile(path, f"{path}.copy")
        elif case == "Later save":
            shutil.copyfile(held, path)
        else:
            with held.open("rb") as source:
                write_durably(path, iter(partial(source.read, 2**18), b""))
            with path.open("rb") as kept:
                hashlib.file_digest(kept, "sha256")

    def prepare(operations):
        empty(out)
        return lambda: [act(out / str(number)) for number in range(operations)]

    yield prepare


def peak_bytes(entrant):
    with closing(Runner(entrant)) as runner:
        runner.prepare(1)
        runner.run()
        runner.prepare(1)
        tracemalloc.start()
        try:
            runner.run()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


@each_size
@pytest.mark.parametrize("case", ["First save", "Later save", "Import, reply and send"])
def test_file(race, report, tmp_path, case, label, size):
    entrants = {
        "botpost": partial(ours, tmp_path, size, case),
        "plain files": partial(plain, tmp_path, size, case),
    }
    mine, floor = race(entrants, count=1 if size > 2**20 else 20, rounds=7)
    measured = f"{mine.seconds * 1e3:,.2f} ms, {mine.cpu_seconds * 1e3:,.2f} ms CPU"
    beside = f"{floor.name} {floor.seconds * 1e3:,.2f} ms"
    report(Figure(f"{case}, {label}", measured, beside, tuple(mine.speedups(floor))))
    (tmp_path / "traced").mkdir()
    peak = peak_bytes(partial(ours, tmp_path / "traced", size, case))
    report(at_most(f"{case}, {label}: peak allocation", peak / 2**10, 1024, "KiB"))
