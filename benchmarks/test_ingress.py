"""Durable ingress, beside the hand-written floor and the peers."""

import multiprocessing
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from benchmarks import callers, figures, sinks
from benchmarks.figures import at_most, speedup
from benchmarks.racing import RemoteRunner

SINKS = {
    "botpost": sinks.Botpost,
    "floor": sinks.Floor,
    "DBOS": sinks.Dbos,
    "eventsourcing": sinks.Eventsourcing,
    "huey": sinks.Huey,
    "persist-queue": sinks.PersistQueue,
}


def entrants(caller, folder, *names):
    return {name: partial(caller, SINKS[name], folder / f"{name}.db") for name in names}


def compare(report, case, results, goals):
    ours, *rivals = results
    for rival in rivals:
        report(speedup(case, ours, rival, goals.get(rival.name)))


def test_one_caller(race, report, tmp_path):
    results = race(entrants(callers.one_caller, tmp_path, *SINKS), count=1_000)
    compare(report, "One caller", results, {"floor": 0.9, "DBOS": 2})


@pytest.mark.parametrize(
    ("case", "restart", "goal"),
    [("Recent duplicates", False, 4), ("Duplicates after a restart", True, 1)],
    ids=["recent", "restarted"],
)
def test_duplicates(race, report, tmp_path, case, restart, goal):
    caller = partial(callers.redelivery, restart=restart)
    results = race(entrants(caller, tmp_path, "botpost", "huey", "floor"), count=5_000)
    compare(report, case, results, {"huey": goal})


def test_batches(race, report, tmp_path):
    names = "botpost", "eventsourcing", "floor"
    results = race(entrants(callers.batches, tmp_path, *names), count=3_000)
    compare(report, "Batches of 100", results, {"eventsourcing": 1.5})


def awaited_and_peer(folder):
    ours = partial(callers.tasks, sinks.AwaitedBotpost, folder / "botpost.db")
    return {"botpost": ours} | entrants(callers.threads, folder, "persist-queue")


def test_asyncio_callers(race, report, tmp_path):
    ours, peer = race(awaited_and_peer(tmp_path), count=3_200)
    report(speedup("32 asyncio callers", ours, peer, 4))
    beside = f"{peer.name} {peer.p99_seconds * 1e3:,.1f} ms"
    report(at_most("32 asyncio callers, p99", ours.p99_seconds * 1e3, 10, "ms", beside))


@pytest.fixture
def slow_disk(tmp_path, monkeypatch):
    """A child process in which every sync takes a millisecond longer."""
    if not shutil.which("cc"):
        pytest.skip("the shim needs a C compiler")
    source, shim = Path(__file__).with_name("slow_sync.c"), tmp_path / "slow_sync.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", shim, source], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(shim))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        assert child.submit(figures.sync_seconds, tmp_path).result() > 1e-3
        yield child


def test_asyncio_callers_on_a_slow_disk(race, report, tmp_path, slow_disk):
    remote = partial(RemoteRunner, slow_disk)
    ours, peer = race(awaited_and_peer(tmp_path), count=1_280, rounds=7, runner=remote)
    # A faster call would show that it did not wait for its sync.
    assert all(wait > 1e-3 for result in (ours, peer) for lap in result.laps for wait in lap.waits)
    report(speedup("32 asyncio callers, +1 ms a sync", ours, peer, 15))


def test_threads(race, report, tmp_path):
    results = race(entrants(callers.threads, tmp_path, "botpost", "persist-queue"), count=3_200)
    compare(report, "32 threads", results, {"persist-queue": 2})
