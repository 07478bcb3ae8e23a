"""What SQLite itself needs: a version, a full sync, and no checkpoint beside a write."""

import errno
import os
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from tests.core.kit import refused
from tests.soak.children import account, message

import botpost
from botpost.store.engines import sqlite_open, sqlite_wal


@pytest.fixture
def statements(monkeypatch):
    """Calls `statements.before(driver, sql)` ahead of each `execute` on a connection."""

    class Connection(sqlite3.Connection):
        def execute(self, sql, *parameters):
            Connection.before(self, sql)
            return super().execute(sql, *parameters)

        def close(self):
            Connection.before(self, "close")
            super().close()

    Connection.before = lambda driver, sql: None
    Connection.plain = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Connection))
    monkeypatch.setattr(sqlite_wal, "LIMIT_BYTES", 2**18)
    monkeypatch.setattr(sqlite_open, "_MEASURE_SECONDS", 0)
    return Connection


def live_a_life(folder):
    with botpost.open(folder / "bot.db", synchronous="NORMAL") as post:
        acme, sizes = account(post), []
        for number in range(200):
            acme.ingest(message(number, text="x" * 5_000))
            sizes.append((folder / "bot.db-wal").stat().st_size)
        post.backup(folder / "backup.db")
        assert post.purge(conversation="c1").scrubbed
    return sizes


def test_nobody_can_write_during_a_checkpoint_and_the_log_stays_short(statements, tmp_path):
    checkpoints = []

    def try_to_write(driver, sql):
        if "wal_checkpoint" in sql:
            checkpoints.append(sql)
            with (
                closing(statements.plain(tmp_path / "bot.db", timeout=0)) as rival,
                pytest.raises(sqlite3.OperationalError, match="locked"),
            ):
                rival.execute("BEGIN IMMEDIATE")

    statements.before = try_to_write
    assert max(live_a_life(tmp_path)) <= 2**18
    assert len(checkpoints) > 10


def test_every_connection_syncs_fully_and_none_checkpoints_by_itself(statements, tmp_path):
    settings = {}

    def note(driver, sql):
        if sql == "close" and driver not in settings:
            ask = partial(sqlite3.Connection.execute, driver)
            names = "writable_schema", "fullfsync", "wal_autocheckpoint"
            settings[driver] = [ask(f"PRAGMA {name}").fetchone()[0] for name in names]

    statements.before = note
    live_a_life(tmp_path)
    writable = [rest for reads_header_only, *rest in settings.values() if not reads_header_only]
    assert len(writable) > 5 and all(found == [1, 0] for found in writable)


def test_the_log_shrinks_once_a_long_reader_has_left(statements, post, new_store):
    acme, log = account(post), new_store.with_name("bot.db-wal")
    with closing(sqlite3.connect(new_store)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM event").fetchall()
        acme.ingest_many(message(number, text="x" * 50_000) for number in range(40))
        assert log.stat().st_size > 2_000_000
    for number in range(40, 50):
        acme.ingest(message(number, text="x" * 50_000))
    assert log.stat().st_size <= 2**18


def test_an_old_sqlite_is_refused_before_any_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with refused("sqlite-too-old", version="3.34.1"):
        botpost.open(tmp_path / "bot.db")
    assert list(tmp_path.iterdir()) == []


def test_a_disk_without_hard_links_will_do(tmp_path, monkeypatch):
    def link(*_paths, **_options):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with botpost.open(tmp_path / "bot.db") as post:
        post.backup(tmp_path / "backup.db")
    botpost.restore_backup(tmp_path / "backup.db", tmp_path / "new.db")
    assert sorted(os.listdir(tmp_path)) == ["backup.db", "bot.db", "new.db"]
