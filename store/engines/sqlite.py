"""SQLite: one file in WAL mode, and one writer at a time across all processes."""

import logging
import os
import sqlite3
import time
import weakref
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from botpost.errors import Refused
from botpost.store import locks, migrate, schema
from botpost.store.engines import sqlite_files as files
from botpost.store.engines import sqlite_wal as wal
from botpost.store.engines.base import Connection, Engine, Scope, closed
from botpost.store.engines.sqlite_holds import Hold
from botpost.store.engines.sqlite_open import (
    OpenFiles,
    refuse_if_displaced_here,
    refuse_if_held_otherwise,
    replaced,
)
from botpost.store.statements import Statements

Synchronous = Literal["FULL", "NORMAL"]

APPLICATION_ID = int.from_bytes(b"BPST")
_OLDEST_SQLITE = (3, 35)
"""The first with RETURNING."""
STATEMENTS = Statements(sqlite.dialect(paramstyle="named"))

_log = logging.getLogger("botpost.store")
_creating = locks.new_lock()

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
    store = schema.store.c
    revision = sa.text("(SELECT max(version_num) FROM alembic_version)")
    return sa.select(
        store.epoch, last_event.label("last_event"), store.identity, store.retired, revision
    )


@contextmanager
def _migrating(driver: sqlite3.Connection) -> Iterator[sa.Connection]:
    engine = sa.create_engine("sqlite://", creator=lambda: driver, poolclass=sa.StaticPool)
    with engine.begin() as connection:
        driver.execute("BEGIN IMMEDIATE")
        yield connection


class SqliteConnection(Connection):
    statements = STATEMENTS

    def __init__(self, driver: sqlite3.Connection, opened: OpenFiles | None) -> None:
        """`opened` is None for a private copy."""
        self.driver = driver
        self.cursor = driver.cursor()
        self._opened = opened
        self._head = STATEMENTS[_head].sql
        self._last_event = self._changes = 0
        self._revision: str | None = None
        if opened:
            opened.connections.add(self)

    def begin(self, scope: Scope, unless_locked: Collection[str] = ()) -> int:
        if self._opened:
            self._opened.before_write()
        self._changes = self.driver.total_changes
        return self._start("BEGIN IMMEDIATE")

    def begin_read(self) -> int:
        if self._opened:
            self._opened.before_read()
        return self._start("BEGIN")

    def _start(self, begin: str) -> int:
        head = self.cursor.execute(begin).execute(self._head).fetchone()
        epoch, self._last_event, identity, self.retired, revision = head
        if (opened := self._opened) and (opened.fault or identity != opened.identity):
            opened.check_identity(identity)
        if revision != self._revision:
            migrate.is_outdated(revision)  # refuses a store that a newer botpost has migrated
            self._revision = revision
        if opened:
            opened.retired = bool(self.retired)
        return int(epoch)

    def now(self) -> float:
        return time.time()

    def next_event_id(self) -> int:
        self._last_event += 1
        return self._last_event

    def commit(self, signals: Collection[str]) -> None:
        opened = self._opened
        marks = opened and opened.unmarked and self.driver.total_changes != self._changes
        if opened and marks:
            wal.renew_mark(self.driver, opened.path)
        self.cursor.execute("COMMIT")
        if opened:
            opened.unmarked &= not marks
            opened.after_commit()

    def rollback(self) -> None:
        if self.cursor.fetchone():  # a query that was not read to its end keeps its snapshot
            self.cursor.close()
            self.cursor = self.driver.cursor()
        self.driver.rollback()

    def close(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # it is closed already
            self.cursor.close()
        self.driver.close()
        if self._opened:
            self._opened.forget(self)


class Sqlite(Engine):
    path: Path

    def __init__(self, path: Path, synchronous: Synchronous, busy_seconds: float) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            found = ".".join(map(str, sqlite3.sqlite_version_info))
            advice = (
                f"This Python uses SQLite {found}, and botpost needs 3.35 or later."
                " Install a Python with a newer one, or use PostgreSQL."
            )
            raise Refused("sqlite-too-old", advice, version=found)
        if not locks.sqlite_is_usable():
            advice = (
                "This process was forked while a call on a SQLite store was running, so it cannot"
                " use SQLite. Fork before opening a store, or use the `spawn` start method."
            )
            raise Refused("forked", advice)
        self.path = Path(os.path.realpath(path))  # SQLite keeps its WAL beside a link's target
        self._given = path.absolute()
        self._hold = Hold(self.path)
        weakref.finalize(self, self._hold.release)
        self._synchronous = synchronous
        self._busy_seconds = busy_seconds
        self._opened: OpenFiles | None = None

    def new_lock(self) -> locks.Lock:
        return locks.new_lock()

    @contextmanager
    def _session(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        if self._opened:
            self._opened.check()
        lock = locks.new_lock()
        try:
            lock.acquire()
            with closing(wal.connect(self.path, f"mode={mode}", self._busy_seconds)) as driver:
                yield driver
        except sqlite3.Error as error:
            raise self.refusal(error) or error from None
        finally:
            locks.let_go(lock)

    def _has_log(self) -> bool:
        return files.beside(self.path, "-wal").exists()

    def _looking(self) -> AbstractContextManager[sqlite3.Connection]:
        """Changes no file. A writer would fold a WAL in, and a reader would leave a new one."""
        if self._has_log():
            return self._session("ro")
        return self._session("rw" if os.access(self.path, os.W_OK) else "ro&immutable=1")

    def connect(self) -> SqliteConnection:
        if not self._opened:
            raise closed()
        self._opened.check()  # or it might pair another file with our log
        driver = wal.connect(self.path, "mode=rw", self._busy_seconds)
        driver.executescript(
            f"PRAGMA synchronous={self._synchronous};"
            "PRAGMA foreign_keys=ON; PRAGMA cache_size=-16384"
        )
        return SqliteConnection(driver, self._opened)

    def prepare(self, *, create: bool) -> None:
        try:
            refuse_if_displaced_here(self.path)
            refuse_if_held_otherwise(self._hold)
            if create:
                # Closing the new file would drop the locks of a thread that had opened it since.
                with suppress(FileExistsError):
                    locks.under(_creating, files.create, self.path)
        except OSError as error:
            raise self._refused("store-unavailable", f"{error.strerror}.") from None
        revision = self._usable_revision(may_be_empty=create)
        self.began_as_backup = bool(revision) and self.is_unused_backup()
        if not self.began_as_backup:
            self._open(upgrade=migrate.is_outdated(revision))

    def put_to_use(self) -> None:
        if not self._opened:
            self._usable_revision(may_be_empty=False)
            self._open(upgrade=True)

    def _open(self, *, upgrade: bool) -> None:
        if not os.access(self.path, os.W_OK):
            # SQLite would leave a WAL with the same mode, which would outlast the file's repair.
            raise self._refused(*_REFUSALS[sqlite3.SQLITE_READONLY])
        with self._session() as driver:
            self._use_wal(driver)
            if upgrade:
                self._migrate_in_turn(driver)
        try:
            opened = OpenFiles(self._hold, self._given, self._busy_seconds)
            weakref.finalize(self, opened.abandon)
            with ExitStack() as on_failure:
                on_failure.callback(opened.close)
                refuse_if_held_otherwise(self._hold)  # again, for one that opened at the same time
                on_failure.pop_all()
        except OSError as error:
            raise self._refused("store-unavailable", f"{error.strerror}.") from None
        self._opened = opened

    def is_in_place(self) -> bool:
        opened = self._opened
        return opened is not None and not opened.retired and opened.are_in_place()

    def is_unused_backup(self) -> bool:
        with self._looking() as driver:
            return (files.PAUSED_AS_BACKUP,) in driver.execute(
                "SELECT paused FROM store"
            ).fetchall()

    def private_copy(self) -> SqliteConnection:
        # With no name, SQLite spills to a temporary file that it has already unlinked.
        copy = wal.set_up(sqlite3.connect("", isolation_level=None, check_same_thread=False))
        with self._looking() as driver:
            driver.backup(copy)
        if migrate.is_outdated(self._revision(copy)):
            with _migrating(copy) as connection:
                migrate.upgrade(connection)
        copy.execute("PRAGMA foreign_keys=ON")
        return SqliteConnection(copy, None)

    def _usable_revision(self, *, may_be_empty: bool) -> str | None:
        """Refuses whatever is not a store that this code can use."""
        try:
            self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise self._refused("no-store", "There is no store at this path.") from None
        except OSError as error:
            raise self._refused("store-unavailable", f"{error.strerror}.") from None
        with self._looking() as driver:
            if self._has_log() and not wal.belongs(driver, self.path):
                advice = (
                    "The -wal file beside it is that of a store that it replaced. Stop that"
                    " store's hosts, and move the -wal and -shm files away if they remain."
                )
                raise replaced(self.path, advice)
            revision = self._revision(driver)
        if revision is None and not may_be_empty:
            raise self._refused("store-foreign", "The file holds no botpost store.")
        migrate.is_outdated(revision)  # refuses a newer one
        return revision

    def _revision(self, driver: sqlite3.Connection) -> str | None:
        """None for an empty database."""
        application, tables, versioned = driver.execute(
            "SELECT (SELECT * FROM pragma_application_id), count(*), max(name = 'alembic_version')"
            " FROM sqlite_master"
        ).fetchone()
        if (application, tables) == (0, 0):
            return None
        if application != APPLICATION_ID:
            raise self._refused("store-foreign", "Another program owns this file. Check the path.")
        row = versioned and driver.execute(migrate.READ_REVISION).fetchone()
        if not row:
            raise self._refused(*_REFUSALS[sqlite3.SQLITE_CORRUPT])
        return str(row[0])

    def _use_wal(self, driver: sqlite3.Connection) -> None:
        # This pragma fails at once, without the busy handler, if another process is at it too.
        give_up = time.monotonic() + self._busy_seconds
        while True:
            try:
                driver.execute("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                if wal.primary_code(error) != sqlite3.SQLITE_BUSY:
                    raise
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def _migrate_in_turn(self, driver: sqlite3.Connection) -> None:
        """Another process's migration is waited for, as long as it keeps writing."""
        while True:
            before = files.last_written(self.path)
            try:
                return self._migrate(driver)
            except sqlite3.OperationalError as error:
                busy = wal.primary_code(error) == sqlite3.SQLITE_BUSY
                if not busy or files.last_written(self.path) == before:
                    raise

    def _migrate(self, driver: sqlite3.Connection) -> None:
        with _migrating(driver) as connection:
            wal.renew_mark(driver, self.path)
            revision = self._revision(driver)  # another process may have been first
            if revision and migrate.is_outdated(revision):
                backup = files.automatic_backup(self.path, revision)
                backup.unlink(missing_ok=True)  # left by a migration that failed
                self.back_up(backup)
                _log.warning("migrating from format %s; the backup is %s", revision, backup)
            migrate.upgrade(connection)
            driver.execute(f"PRAGMA application_id={APPLICATION_ID}")

    def back_up(self, path: Path, progress: files.Progress | None = None) -> None:
        # SQLite would take a WAL left at that name for the new file's own.
        for taken in (files.beside(path, suffix) for suffix in ("", "-wal", "-journal")):
            if os.path.lexists(taken):
                advice = f"{taken} is there already. Move it away, or choose another path."
                raise Refused("file-exists", advice, path=str(taken))
        try:
            with self._looking() as driver:
                files.copy(driver, path, progress)
        except OSError as error:
            advice = f"{path}: {error.strerror}."
            raise Refused("store-unavailable", advice, path=str(path)) from None

    def restore_to(self, path: Path, progress: files.Progress | None = None) -> None:
        self._usable_revision(may_be_empty=False)
        if found := self.damage():
            raise self._refused("store-corrupt", f"The file is damaged: {found[0]}.")
        self.back_up(path, progress)

    def damage(self) -> list[str]:
        with self._looking() as driver:
            return files.damage(driver)

    def empty_log(self) -> bool:
        try:
            return self._opened is None or self._opened.empty_log(self._busy_seconds)
        except sqlite3.Error as error:
            raise self.refusal(error) or error from None

    def refusal(self, error: Exception) -> Refused | None:
        if self._opened and not isinstance(error, Refused):
            try:
                self._opened.check()  # pages of two files together can fail in any way
            except Refused as refusal:
                return refusal
        known = _REFUSALS.get(wal.primary_code(getattr(error, "orig", error)))
        return self._refused(*known) if known else None

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        else:
            self._hold.release()

    def _refused(self, code: str, advice: str) -> Refused:
        return Refused(code, f"{self.path}: {advice}", path=str(self.path))
