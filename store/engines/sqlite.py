"""SQLite: one file in WAL mode, and one writer at a time across all processes."""

import os
import sqlite3
import time
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from botpost.errors import Refused
from botpost.store import migrate, schema
from botpost.store.engines.base import Connection, Engine, Scope
from botpost.store.statements import Statements

Synchronous = Literal["FULL", "NORMAL"]

APPLICATION_ID = int.from_bytes(b"BPST")
STATEMENTS = Statements(sqlite.dialect(paramstyle="named"))

_REFUSALS = {
    sqlite3.SQLITE_BUSY: ("busy", "Another process holds the store's write lock. Try again."),
    sqlite3.SQLITE_FULL: ("store-unavailable", "The disk is full. Free some space."),
    sqlite3.SQLITE_IOERR: ("store-unavailable", "The disk failed to read or write the store."),
    sqlite3.SQLITE_READONLY: ("store-unavailable", "The store or its folder is read-only."),
    sqlite3.SQLITE_CANTOPEN: ("store-unavailable", "The file cannot be opened."),
    sqlite3.SQLITE_CORRUPT: ("store-corrupt", "The file is damaged. Restore a backup."),
    sqlite3.SQLITE_NOTADB: ("store-foreign", "The file is no SQLite database. Check the path."),
}


def _head() -> Any:
    last_event = sa.select(sa.func.coalesce(sa.func.max(schema.event.c.id), 0)).scalar_subquery()
    return sa.select(schema.store.c.epoch, last_event.label("last_event"))


class SqliteConnection(Connection):
    statements = STATEMENTS

    def __init__(self, driver: sqlite3.Connection) -> None:
        self.driver = driver
        self.cursor = driver.cursor()
        self._head = STATEMENTS[_head].sql
        self._last_event = 0

    def begin(self, scope: Scope) -> int:
        return self._start("BEGIN IMMEDIATE")

    def begin_read(self) -> int:
        return self._start("BEGIN")

    def _start(self, begin: str) -> int:
        epoch, self._last_event = self.cursor.execute(begin).execute(self._head).fetchone()
        return int(epoch)

    def now(self) -> float:
        return time.time()

    def next_event_id(self) -> int:
        self._last_event += 1
        return self._last_event

    def commit(self, signals: Collection[str]) -> None:
        self.cursor.execute("COMMIT")

    def rollback(self) -> None:
        self.driver.rollback()

    def close(self) -> None:
        self.driver.close()


class Sqlite(Engine):
    path: Path

    def __init__(self, path: Path, synchronous: Synchronous, busy_seconds: float) -> None:
        self.path = path.absolute()
        self._synchronous = synchronous
        self._busy_seconds = busy_seconds

    def _open(self) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=self._busy_seconds,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )

    def connect(self) -> SqliteConnection:
        driver = self._open()
        # fullfsync matters on macOS only, where a plain fsync stops short of the disk.
        driver.executescript(
            f"PRAGMA synchronous={self._synchronous}; PRAGMA fullfsync=ON;"
            "PRAGMA foreign_keys=ON; PRAGMA cache_size=-16384"
        )
        return SqliteConnection(driver)

    def prepare(self, *, create: bool) -> None:
        if not self.path.exists():
            self._create_file(create)
        with closing(self._open()) as driver:
            revision = self._revision(driver)
            if revision is None and not create:
                raise self._refused("store-foreign", "The file holds no botpost store.")
            outdated = migrate.is_outdated(revision)
            self._use_wal(driver)
            if outdated:
                self._migrate(driver)

    def _create_file(self, create: bool) -> None:
        if not create:
            raise self._refused("no-store", "There is no store at this path.")
        try:
            # The WAL inherits this mode. `touch` would close the file, and a close drops the
            # POSIX locks of any connection that another thread has just opened; so create it apart.
            draft = self.path.with_name(f"{self.path.name}.{os.urandom(4).hex()}")
            draft.touch(0o600)
            try:
                self.path.hardlink_to(draft)
            finally:
                draft.unlink()
        except FileExistsError:
            pass
        except OSError as error:
            raise self._refused("store-unavailable", f"{error.strerror}.") from None

    def _revision(self, driver: sqlite3.Connection) -> str | None:
        """None for an empty database."""
        application, tables = driver.execute(
            "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        ).fetchone()
        if (application, tables) == (0, 0):
            return None
        if application != APPLICATION_ID:
            raise self._refused("store-foreign", "Another program owns this file. Check the path.")
        return str(driver.execute(migrate.READ_REVISION).fetchone()[0])

    def _use_wal(self, driver: sqlite3.Connection) -> None:
        # This pragma fails at once, without the busy handler, if another process is at it too.
        give_up = time.monotonic() + self._busy_seconds
        while True:
            try:
                driver.execute("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def _migrate(self, driver: sqlite3.Connection) -> None:
        engine = sa.create_engine("sqlite://", creator=lambda: driver, poolclass=sa.StaticPool)
        with engine.begin() as connection:
            driver.execute("BEGIN IMMEDIATE")
            migrate.upgrade(connection)
            driver.execute(f"PRAGMA application_id={APPLICATION_ID}")

    def refusal(self, error: Exception) -> Refused | None:
        cause = getattr(error, "orig", error)
        known = _REFUSALS.get(getattr(cause, "sqlite_errorcode", 0) & 0xFF)
        return self._refused(*known) if known else None

    def _refused(self, code: str, advice: str) -> Refused:
        return Refused(code, f"{self.path}: {advice}", path=str(self.path))
