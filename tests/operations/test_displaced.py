"""Nothing is acknowledged into files that are no longer the store at its path."""

import asyncio
import gc
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from tests.core.kit import refused
from tests.soak.children import account, message

import botpost
from botpost.store.engines import sqlite_wal


def cp(source, target):
    """By another process, because closing a file here would drop SQLite's locks on it."""
    subprocess.run(["cp", source, target], check=True)


def remove(path, *suffixes):
    for suffix in suffixes:
        os.unlink(f"{path}{suffix}")


def move(path, *suffixes):
    for suffix in suffixes:
        os.rename(f"{path}{suffix}", f"{path}.moved{suffix}")


def stored(path):
    with closing(sqlite3.connect(path)) as raw:
        assert raw.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [id for (id,) in raw.execute("SELECT native_id FROM event ORDER BY id")]


REPLACEMENTS = {
    "renamed over": lambda path, other: os.replace(other, path),
    "overwritten": lambda path, other: cp(other, path),
    "all replaced": lambda path, other: (remove(path, "", "-wal", "-shm"), cp(other, path)),
}
CHANGES = REPLACEMENTS | {
    "deleted": lambda path, _: remove(path, ""),
    "all deleted": lambda path, _: remove(path, "", "-wal", "-shm"),
    "moved": lambda path, _: move(path, "", "-wal", "-shm"),
    "emptied": lambda path, _: os.truncate(path, 0),
    "no log": lambda path, _: remove(path, "-wal"),
    "no index": lambda path, _: remove(path, "-shm"),
    "neither": lambda path, _: remove(path, "-wal", "-shm"),
}


async def awaited(acme, event):
    return await botpost.aio.Account(acme, None).ingest(event)


DELIVERIES = {
    "new": lambda acme: acme.ingest(message("m2")),
    "remembered": lambda acme: acme.ingest(message("m1")),
    "batch": lambda acme: acme.ingest_many([message("m1")]),
    "awaited": lambda acme: asyncio.run(awaited(acme, message("m1"))),
}


@pytest.fixture
def backup(post, tmp_path):
    account(post).ingest(message("m0"))
    post.backup(tmp_path / "backup.db")
    post.account("acme").ingest(message("m1"))
    return tmp_path / "backup.db"


@pytest.mark.parametrize(
    ("change", "delivery"),
    [
        (c, d)
        for c in CHANGES
        for d in DELIVERIES
        if c == "overwritten" or d in ("new", "remembered")
    ],
)
def test_no_delivery_is_acknowledged(post, new_store, backup, change, delivery):
    acme = post.account("acme")
    CHANGES[change](new_store, backup)
    for call in (lambda: DELIVERIES[delivery](acme), post.status):
        with refused("store-replaced"):
            call()


@pytest.mark.parametrize("change", ["no log", "no index", "renamed over"])
def test_nor_in_a_folder_where_nothing_has_changed_for_long(post, new_store, backup, change):
    acme = post.account("acme")
    os.utime(new_store.parent, (1e9, 1e9))
    assert acme.ingest(message("m1")).outcome == "duplicate"
    CHANGES[change](new_store, backup)
    with refused("store-replaced"):
        acme.ingest(message("m1"))


def test_a_redelivery_is_not_answered_from_a_read_either(post, new_store, backup):
    with botpost.open(new_store) as other:
        acme = other.account("acme")
        assert acme.ingest(message("m0")).outcome == "duplicate"
        remove(new_store, "")
        with refused("store-replaced"):
            acme.ingest(message("m1"))


@pytest.mark.parametrize("noticed", [True, False])
@pytest.mark.parametrize("change", REPLACEMENTS)
def test_closing_leaves_the_new_file_as_it_is(post, new_store, backup, change, noticed):
    acme, before = post.account("acme"), backup.read_bytes()
    REPLACEMENTS[change](new_store, backup)
    if noticed:
        with refused("store-replaced"):
            acme.ingest(message("m2"))
    post.close()
    assert (new_store.read_bytes() == before, stored(new_store)) == (True, ["m0"])
    with botpost.open(new_store) as again:
        again.resume()
        assert len(again.purge(1, dry_run=True).backups) == (change != "all replaced")


@pytest.mark.parametrize("change", ["no log", "no index", "neither"])
def test_what_was_acknowledged_outlasts_the_loss_of_the_other_files(
    post, new_store, backup, change
):
    CHANGES[change](new_store, backup)
    post.close()
    assert stored(new_store) == ["m0", "m1"]


def test_a_store_that_took_its_place_keeps_its_own_log(post, new_store, backup):
    REPLACEMENTS["all replaced"](new_store, backup)
    with botpost.open(new_store) as successor:
        successor.restore_suspended("acme")
        post.close()
        assert successor.account("acme").ingest(message("m9")).outcome == "accepted"
    assert stored(new_store) == ["m0", "m9"]


@pytest.mark.parametrize("age", ["older", "diverged"])
def test_a_plain_copy_of_the_same_store_is_noticed(new_store, tmp_path, age):
    def run(path, id):
        with botpost.open(path) as post:
            account(post).ingest(message(id))

    other = shutil.copy(new_store, tmp_path / "other.db")
    run(*((new_store, "m0") if age == "older" else (other, "elsewhere")))
    with botpost.open(new_store) as post:
        acme = account(post)
        cp(other, new_store)
        with refused("store-replaced"):
            acme.ingest(message("m1"))
        with refused("store-replaced"):
            botpost.open(new_store)


HOST = """
import os, shutil, subprocess, sys, botpost
path, ending = sys.argv[1:]
post = botpost.open(path)
post.backup(path + ".backup")
post.add_bot("bob")
subprocess.run(["cp", path + ".backup", path])
if ending == "killed":
    os._exit(0)
"""


@pytest.mark.parametrize("ending", ["exits", "killed"])
def test_a_host_that_never_closes_it_does_not_spoil_the_new_file(new_store, ending):
    subprocess.run([sys.executable, "-c", HOST, new_store, ending], check=True)
    if ending == "killed":
        with refused("store-replaced"):
            botpost.open(new_store)
        remove(new_store, "-wal", "-shm")
    with botpost.open(new_store) as post:
        assert post.actors() == {}
    assert new_store.read_bytes() == Path(f"{new_store}.backup").read_bytes()


def test_nor_does_the_garbage_collector(new_store, tmp_path):
    post = botpost.open(new_store)
    post.backup(backup := tmp_path / "backup.db")
    post.add_bot("ada")
    os.replace(backup, new_store)
    del post
    gc.collect()
    with botpost.open(new_store) as post:
        assert post.actors() == {}


def test_the_runtime_stops(post, new_store, acme):
    serving = post.serving(lambda turn: None)
    remove(new_store, "")
    with refused("store-replaced"):
        acme.ingest(message("m1"))
    with refused("store-replaced"):
        serving.done.result(10)


def test_checkpoints_and_other_tools_are_not_taken_for_a_replacement(new_store, monkeypatch):
    monkeypatch.setattr(sqlite_wal, "LIMIT_BYTES", 2**16)

    def host(name):
        with botpost.open(new_store, synchronous="NORMAL") as post:
            acme = account(post)
            for number in range(60):
                acme.ingest(message(f"{name}{number}", text="x" * 5_000))
                post.status()

    with botpost.open(new_store) as post, closing(sqlite3.connect(new_store)) as tool:
        acme = account(post)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(host, "abc"))
        for number, statement in enumerate(("PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM") * 2):
            tool.execute(statement).fetchall()
            os.utime(new_store)
            assert acme.ingest(message(number)).outcome == "accepted"
    assert len(stored(new_store)) == 184
