"""SQLite's files: creating a store, copying a live one, and checking one."""

import glob
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from botpost.store.engines import sqlite_wal as wal

Progress = Callable[[int, int], None]
"""Told how much is done, and of how much."""

PAUSED_AS_BACKUP = 2
"""`store.paused` in a backup that has never been written to."""
SUFFIXES = ("", "-wal", "-shm")

_PAGES_A_STEP = 4_096


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def create(path: Path) -> None:
    """An empty, owner-only file, whose mode its WAL inherits. It never replaces another."""
    path.touch(0o600, exist_ok=False)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """An owner-only file that takes this name once it is whole, and never replaces another."""
    draft = beside(path, f".{os.urandom(4).hex()}.draft")
    create(draft)
    try:
        yield draft
        create(path)  # a rename alone would replace what is there, and not every disk has links
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def copy(source: sqlite3.Connection, path: Path, progress: Progress | None = None) -> None:
    """Write one snapshot to a single new file, marked as a backup. Writers go on meanwhile."""

    def step(_status: int, left: int, total: int) -> None:
        if progress:
            progress(total - left, total)

    with drafted(path) as draft, closing(wal.connect(draft, "mode=rw", 0)) as target:
        # Outside a transaction, each commit by another process would start the copy again.
        source.execute("BEGIN").execute("SELECT count(*) FROM sqlite_master").fetchall()
        source.backup(target, pages=_PAGES_A_STEP, progress=step)
        source.rollback()
        target.executescript(
            "PRAGMA journal_mode=DELETE; PRAGMA synchronous=FULL; BEGIN;"
            f"UPDATE store SET paused={PAUSED_AS_BACKUP}"
        )
        # So that a host can tell the backup from the store, if it is copied over it.
        wal.set_mark(target, secrets.randbits(16))
        if target.execute(
            "SELECT 1 FROM pragma_table_info('store') WHERE name = 'identity'"
        ).fetchall():
            target.execute("UPDATE store SET identity = ?", [secrets.token_hex(16)])
        target.execute("COMMIT")
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def automatic_backup(path: Path, revision: str) -> Path:
    return beside(path, f".format-{revision}.backup")


def name_for_stale_log(path: Path) -> Path:
    return beside(path, f".replaced-{os.urandom(4).hex()}.wal")


def automatic_backups(path: Path) -> list[Path]:
    """With the drafts of any that were cut off, and the logs of stores that were replaced."""
    patterns = ".format-*.backup*", ".replaced-*.wal"
    name = glob.escape(path.name)
    return sorted(found for pattern in patterns for found in path.parent.glob(name + pattern))


def last_written(path: Path) -> int:
    """When the store's log or an automatic backup last changed."""
    latest = 0
    for file in (beside(path, "-wal"), *automatic_backups(path)):
        with suppress(OSError):
            latest = max(latest, file.stat().st_mtime_ns)
    return latest


def damage(driver: sqlite3.Connection) -> list[str]:
    """What SQLite's own checks find."""
    try:
        found = [line for (line,) in driver.execute("PRAGMA integrity_check") if line != "ok"]
    except sqlite3.DatabaseError as error:
        if wal.primary_code(error) != sqlite3.SQLITE_CORRUPT:
            raise
        return [str(error)]
    return found or [
        f"a row of {table} names a row of {parent} that is not there"
        for table, _row, parent, _key in driver.execute("PRAGMA foreign_key_check").fetchmany(100)
    ]
