"""A live SQLite store, beside processes that come by other names, leave, read or migrate."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from tests.core.kit import refused
from tests.operations.every_state import FIXTURES
from tests.operations.test_displaced import move, remove, stored
from tests.soak.children import account, message

import botpost
from botpost.store import migrate
from botpost.store.engines import sqlite, sqlite_open, sqlite_wal

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's locks")

READER = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM store')"


def status(path):
    command = [sys.executable, "-m", "botpost", "status", "--db", path]
    return subprocess.run(command, capture_output=True, text=True)


@on_linux
@pytest.mark.parametrize("before", ["nothing", "a fork", "a second open"])
def test_a_host_may_copy_its_own_folder(post, new_store, before):
    acme = account(post)
    acme.ingest(message("m1"))
    if before == "a fork":
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
    elif before == "a second open":
        botpost.open(new_store).close()
    for file in new_store.parent.glob("bot.db*"):
        file.read_bytes()  # which drops every lock that SQLite holds on it
    subprocess.run([sys.executable, "-c", f"{READER}; c.close()", new_store], check=True)
    assert acme.ingest(message("m2")).outcome == "accepted"
    post.close()
    assert ([*new_store.parent.glob("bot.db-*")], stored(new_store)) == ([], ["m1", "m2"])


@on_linux
def test_opening_and_closing_drops_nobodys_lock_and_leaks_no_descriptor(new_store):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    at_first, counts = descriptors(), []
    with closing(sqlite3.connect(new_store)) as own:
        own.execute("BEGIN IMMEDIATE")
        for _ in range(4):
            botpost.open(new_store).close()
            counts.append(descriptors())
        write = f"{READER}; c.execute('PRAGMA busy_timeout=0').execute('BEGIN IMMEDIATE')"
        rival = subprocess.run([sys.executable, "-c", write, new_store], capture_output=True)
        assert b"locked" in rival.stderr
    botpost.open(new_store).close()
    assert counts[1] == counts[-1] and descriptors() <= at_first


@on_linux
@pytest.mark.parametrize("change", ["hard link", "moved", "no log or index"])
def test_nobody_begins_a_second_log_for_a_file_that_is_open(post, new_store, change):
    account(post).ingest(message("m1"))
    name = new_store.with_name("bot.db.moved")
    if change == "hard link":
        os.link(new_store, name)
    elif change == "moved":
        move(new_store, "")
    else:
        remove(name := new_store, "-wal", "-shm")
    assert "store-replaced" in status(name).stderr
    post.close()
    assert stored(name) == ["m1"]


@on_linux
def test_a_file_that_another_is_put_in_place_of_keeps_its_commits(post, new_store, tmp_path):
    post.backup(tmp_path / "backup.db")
    account(post).ingest(message("m1"))
    move(new_store, "")
    os.rename(tmp_path / "backup.db", new_store)
    post.close()
    assert (stored(f"{new_store}.moved"), stored(new_store)) == (["m1"], [])


def test_a_deleted_store_can_be_begun_again_before_it_is_closed(post, new_store):
    account(post).ingest(message("m1"))
    remove(new_store, "")
    with botpost.open(new_store) as successor:
        account(successor).ingest(message("m2"))
        post.close()
        account(successor).ingest(message("m3"))
    assert stored(new_store) == ["m2", "m3"]


@pytest.mark.parametrize("linked", ["file", "folder"])
def test_a_link_may_go_but_not_lead_to_another_store(new_store, tmp_path, linked):
    (other := tmp_path / "other").mkdir()
    shutil.copy(new_store, other)
    link = tmp_path / "current"
    name, first, second = link, new_store, other / "bot.db"
    if linked == "folder":
        name, first, second = link / "bot.db", new_store.parent, other
    link.symlink_to(first)
    with botpost.open(name) as post:
        acme = account(post)
        link.unlink()
        assert acme.ingest(message("m1")).outcome == "accepted"
        link.symlink_to(second)
        for id in ("m1", "m2"):
            with refused("store-replaced"):
                acme.ingest(message(id))
    assert stored(new_store) == ["m1"]


def test_a_host_stops_once_a_newer_botpost_has_migrated_its_store(post, new_store):
    acme = account(post)
    with closing(sqlite3.connect(new_store)) as newer, newer:
        newer.execute("UPDATE alembic_version SET version_num = '9999'")
    for call in (lambda: acme.ingest(message("m1")), post.status):
        with refused("store-newer"):
            call()
    assert stored(new_store) == []


def test_a_migration_is_waited_for_while_it_writes(tmp_path):
    path = shutil.copy(FIXTURES / "format-0001.sqlite", tmp_path / "old.db")
    with closing(sqlite3.connect(path)) as first, ThreadPoolExecutor(1) as pool:
        first.executescript("PRAGMA journal_mode=WAL; PRAGMA cache_size=1; BEGIN IMMEDIATE")
        with refused("busy"):
            botpost.open(path, busy_seconds=0.05)
        second = pool.submit(botpost.open, path, busy_seconds=0.4)
        for number in range(20):
            first.execute(f"CREATE TABLE t{number} AS SELECT zeroblob(200000)")
            time.sleep(0.05)
        first.rollback()
        second.result().close()
    with closing(sqlite3.connect(path)) as raw:
        assert raw.execute(migrate.READ_REVISION).fetchall() == [(migrate.revisions()[-1],)]


def test_two_hosts_may_start_on_a_backup_at_once(post, tmp_path, monkeypatch):
    post.backup(backup := tmp_path / "backup.db")
    prepare = sqlite.Sqlite.prepare

    def then_the_other_host(engine, **options):
        prepare(engine, **options)
        monkeypatch.undo()
        with botpost.open(backup) as other:
            other.add_bot("bob")

    monkeypatch.setattr(sqlite.Sqlite, "prepare", then_the_other_host)
    with botpost.open(backup) as host:
        assert "bob" in str(host.actors())


class Relay:
    """Two readers, of which one always has a snapshot from before the latest commit."""

    def __init__(self, path):
        self.readers = [sqlite3.connect(path, check_same_thread=False) for _ in range(2)]

    def step(self, _seconds=None):
        self.readers.reverse()
        self.readers[0].rollback()
        self.readers[0].execute("BEGIN").execute("SELECT * FROM store").fetchall()

    def close(self):
        for reader in self.readers:
            reader.close()


@pytest.fixture
def relay(post, new_store, monkeypatch):
    monkeypatch.setattr(sqlite_wal, "LIMIT_BYTES", 2**18)
    monkeypatch.setattr(sqlite_open, "_MEASURE_SECONDS", 0)
    with closing(Relay(new_store)) as relay:
        yield relay


def test_readers_that_overlap_do_not_make_the_log_grow(post, new_store, relay, monkeypatch):
    sleep, main = time.sleep, threading.current_thread()

    def reading_meanwhile(seconds):
        if threading.current_thread() is not main:
            return sleep(seconds)
        return relay.step(), relay.step()

    monkeypatch.setattr(time, "sleep", reading_meanwhile)
    acme, sizes = account(post), []
    for number in range(100):
        relay.step()
        acme.ingest(message(number, text="x" * 20_000))
        sizes.append(os.stat(f"{new_store}-wal").st_size)
    assert 2**18 < max(sizes) < 2**20


@on_linux
def test_a_power_cut_after_a_partial_checkpoint_leaves_a_log_that_belongs(
    post, new_store, relay, monkeypatch
):
    """SQLite syncs only a whole checkpoint, and these readers allow none."""
    monkeypatch.setattr(sqlite_open, "_PAUSE_SECONDS", 0)
    acme, marks = account(post), set()
    on_disk = [sqlite_wal.file_mark(new_store)]
    monkeypatch.setattr(os, "fsync", lambda _: on_disk.append(sqlite_wal.file_mark(new_store)))
    for number in range(120):
        relay.step()
        acme.ingest(message(number))
        with closing(sqlite3.connect(new_store)) as raw:
            marks.add(mark := sqlite_wal.mark(raw))
        assert mark >> 16 == on_disk[-1] & 0xFFFF
    assert len(marks) > 2


def test_a_host_with_nothing_to_write_finds_out_that_its_store_is_gone(post, new_store):
    account(post)
    assert post.claim() is None
    remove(new_store, "")
    for poll in (post.claim, post.status):
        with refused("store-replaced"):
            poll()
