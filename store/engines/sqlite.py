"""SQLite: one file in WAL mode, and one writer at a time across all processes."""

import logging
import os
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from botpost.errors import Refused
from botpost.store import migrate, schema
from botpost.store.engines import sqlite_files as files
from botpost.store.engines.base import Connection, Engine, Scope
from botpost.store.statements import Statements

Synchronous = Literal["FULL", "NORMAL"]

APPLICATION_ID = int.from_bytes(b"BPST")
_CHECKPOINT_PAGES = 4_000
"""Four times the default: a page that many commits touch is copied back once, not four times."""
STATEMENTS = Statements(sqlite.dialect(paramstyle="named"))

_log = logging.getLogger("botpost.store")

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

    def begin(self, scope: Scope, unless_locked: Collection[str] = ()) -> int:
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
        self.path = Path(os.path.realpath(path))  # SQLite keeps its WAL beside a link's target
        self._synchronous = synchronous
        self._busy_seconds = busy_seconds

    def _open(self, mode: str = "rw") -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            uri=True,
            timeout=self._busy_seconds,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )

    @contextmanager
    def _session(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        try:
            with closing(self._open(mode)) as driver:
                yield driver
        except sqlite3.Error as error:
            raise self.refusal(error) or error from None

    def _looking(self) -> AbstractContextManager[sqlite3.Connection]:
        """Changes no file. A writer would fold a WAL in, and a reader would leave a new one."""
        return self._session("ro" if files.beside(self.path, "-wal").exists() else "rw")

    def connect(self) -> SqliteConnection:
        driver = self._open()
        # fullfsync matters on macOS only, where a plain fsync stops short of the disk.
        # secure_delete zeroes whatever a change frees, which a later purge could not reach.
        driver.executescript(
            f"PRAGMA synchronous={self._synchronous}; PRAGMA fullfsync=ON;"
            "PRAGMA secure_delete=ON; PRAGMA foreign_keys=ON; PRAGMA cache_size=-16384;"
            f"PRAGMA wal_autocheckpoint={_CHECKPOINT_PAGES}"
        )
        return SqliteConnection(driver)

    def prepare(self, *, create: bool) -> None:
        if create:
            self._create_file()
        if os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            # SQLite would leave a WAL with the same mode, which would outlast the file's repair.
            raise self._refused(*_REFUSALS[sqlite3.SQLITE_READONLY])
        outdated = self._is_outdated(may_be_empty=create)
        with self._session() as driver:
            self._use_wal(driver)
            if outdated:
                self._migrate(driver)

    def _create_file(self) -> None:
        try:
            if not self.path.exists():
                with files.drafted(self.path):  # the WAL inherits its mode
                    pass
        except FileExistsError:
            pass
        except OSError as error:
            raise self._refused("store-unavailable", f"{error.strerror}.") from None

    def _is_outdated(self, *, may_be_empty: bool) -> bool:
        """Refuses whatever is not a store that this code can use."""
        try:
            self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise self._refused("no-store", "There is no store at this path.") from None
        except OSError as error:
            raise self._refused("store-unavailable", f"{error.strerror}.") from None
        with self._looking() as driver:
            revision = self._revision(driver)
        if revision is None and not may_be_empty:
            raise self._refused("store-foreign", "The file holds no botpost store.")
        return migrate.is_outdated(revision)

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
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def _migrate(self, driver: sqlite3.Connection) -> None:
        engine = sa.create_engine("sqlite://", creator=lambda: driver, poolclass=sa.StaticPool)
        with engine.begin() as connection:
            driver.execute("PRAGMA secure_delete=ON").execute("BEGIN IMMEDIATE")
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
        self._is_outdated(may_be_empty=False)
        if found := self.damage():
            raise self._refused("store-corrupt", f"The file is damaged: {found[0]}.")
        self.back_up(path, progress)

    def damage(self) -> list[str]:
        with self._looking() as driver:
            return files.damage(driver)

    def empty_log(self) -> bool:
        with self._session() as driver:
            return files.empty_log(driver, self._busy_seconds)

    def refusal(self, error: Exception) -> Refused | None:
        cause = getattr(error, "orig", error)
        known = _REFUSALS.get(getattr(cause, "sqlite_errorcode", 0) & 0xFF)
        return self._refused(*known) if known else None

    def _refused(self, code: str, advice: str) -> Refused:
        return Refused(code, f"{self.path}: {advice}", path=str(self.path))
