"""A large store beside a small one, and what a process costs to start and to keep."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import pytest
from benchmarks import callers, operations, sinks, stores
from benchmarks.figures import Figure, at_most, speedup

FIRST_INGEST = """
import os, sys, botpost
with botpost.open(sys.argv[1]) as post:
    identity = {"conversation": sys.argv[3], "id": os.urandom(16).hex()}
    hello = botpost.Message(**identity, sender="U1", text="x" * 300, direct=True)
    assert post.account(sys.argv[2]).ingest(hello).outcome == "accepted"
"""
LIBRARIES = "import sqlalchemy, transitions; from pydantic import BaseModel"

# getrusage would report the parent's peak, which a child inherits.
PEAK_KIB = """
import re, sys, itertools, pathlib
from benchmarks import sinks, stores
sink, traffic = sinks.Botpost(pathlib.Path(sys.argv[1])), stores.traffic("memory")
before, batches = sink.stored(), int(sys.argv[2])
for _ in range(batches):
    sink.put_many(list(itertools.islice(traffic, 100)))
assert sink.stored() == before + 100 * batches
sink.close()
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def python(code, *arguments):
    command, root = [sys.executable, "-c", code, *map(str, arguments)], Path(__file__).parents[1]
    # An installed package has its bytecode, as the libraries beside it do.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=root, env=env).stdout


def large_and_small(grown):
    return [(f"{size:,} stored", grown[size], size) for size in sorted(grown, reverse=True)]


def test_ingress_as_the_store_grows(race, report, grown):
    entrants = {
        name: partial(callers.one_caller, sinks.Botpost, path)
        for name, path, _ in large_and_small(grown)
    }
    large, small = race(entrants, count=500)
    report(speedup(f"One caller, {large.name}", large, small, 0.85))


def test_bytes_an_event(benchmark, report, sizes):
    size = benchmark.pedantic(stores.built(sizes[-1]).stat).st_size
    report(at_most(f"Disk an event, {sizes[-1]:,} stored", size / sizes[-1], 600, "bytes"))


def test_memory(benchmark, report, sizes, quick, tmp_path):
    def peak_megabytes(size):
        path = stores.copy(size, tmp_path / "bot.db")
        peak = int(python(PEAK_KIB, path, 20 if quick else 1_000)) * 1024 / 1e6
        path.unlink()
        return peak

    small, large = benchmark.pedantic(lambda: [peak_megabytes(size) for size in sizes])
    beside = f"{sizes[0]:,} stored {small:,.1f} MB"
    met = large <= 150 and large <= 1.1 * small
    case, target = f"Peak memory, {sizes[1]:,} stored", "≤ 150 MB and ≤ 1.1x"
    report(Figure(case, f"{large:,.1f} MB", beside, (large / small,), target, met))


@contextmanager
def process(*arguments):
    yield lambda count: partial(python, *arguments)


def test_start_up(race, report, grown):
    ours, libraries = race(
        {
            "botpost": partial(
                process, FIRST_INGEST, grown[max(grown)], stores.ACCOUNT, stores.CONVERSATIONS[0]
            ),
            "importing its libraries": partial(process, LIBRARIES),
        },
        count=1,
    )
    slowdowns = tuple(libraries.speedups(ours))
    report(
        Figure(
            "Import, open, first ingest",
            f"{ours.seconds:.3f} s",
            f"{libraries.name} {libraries.seconds:.3f} s",
            slowdowns,
            "≤ 0.4 s or ≤ 1.5x",
            ours.seconds <= 0.4 or median(slowdowns) <= 1.5,
        )
    )


@pytest.mark.parametrize("operation", operations.OPERATIONS, ids=lambda f: f.__name__)
def test_operation_as_the_store_grows(race, report, grown, quick, operation):
    entrants = {
        name: partial(operations.entrant, operation, path, size)
        for name, path, size in large_and_small(grown)
    }
    large, small = race(entrants, count=4 if quick else len(stores.CONVERSATIONS))
    report(speedup(f"{operations.OPERATIONS[operation]}, {large.name}", large, small))
