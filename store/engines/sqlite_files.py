"""SQLite's files: copying a live store, and leaving nothing of a purge in its log."""

import glob
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

Progress = Callable[[int, int], None]
"""Told how much is done, and of how much."""

PAUSED_AS_BACKUP = 2
"""`store.paused` in a backup that has never been opened."""

_PAGES_A_STEP = 4_096
_CHECKPOINT_WAIT_MS = 50


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """An owner-only file that takes this name once it is whole, and never replaces another.

    Closing a file drops the process's POSIX locks on it, so it is not opened under its name.
    """
    draft = beside(path, f".{os.urandom(4).hex()}.draft")
    draft.touch(0o600)
    try:
        yield draft
        path.hardlink_to(draft)
    finally:
        draft.unlink()


def copy(source: sqlite3.Connection, path: Path, progress: Progress | None = None) -> None:
    """Write one snapshot to a single new file, marked as a backup. Writers go on meanwhile."""

    def step(_status: int, left: int, total: int) -> None:
        if progress:
            progress(total - left, total)

    with drafted(path) as draft, closing(sqlite3.connect(draft, isolation_level=None)) as target:
        # Outside a transaction, each commit by another process would start the copy again.
        source.execute("BEGIN").execute("SELECT count(*) FROM sqlite_master").fetchall()
        source.backup(target, pages=_PAGES_A_STEP, progress=step)
        source.rollback()
        target.executescript(
            "PRAGMA journal_mode=DELETE; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;"
            f"UPDATE store SET paused={PAUSED_AS_BACKUP}"
        )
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


def automatic_backups(path: Path) -> list[Path]:
    """With the drafts of any that were cut off."""
    return sorted(path.parent.glob(f"{automatic_backup(Path(glob.escape(path.name)), '*')}*"))


def empty_log(driver: sqlite3.Connection, seconds: float) -> bool:
    """Move the WAL into the file, and cut it to nothing. False if a reader would not let go."""
    give_up = time.monotonic() + seconds
    # A waiting checkpoint holds writers up, so it waits briefly and tries again.
    driver.execute(f"PRAGMA busy_timeout={_CHECKPOINT_WAIT_MS}")
    while driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        if time.monotonic() > give_up:
            return False
        time.sleep(2 * _CHECKPOINT_WAIT_MS / 1_000)
    return True


def damage(driver: sqlite3.Connection) -> list[str]:
    """What SQLite's own checks find."""
    try:
        found = [line for (line,) in driver.execute("PRAGMA integrity_check") if line != "ok"]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
            raise
        return [str(error)]
    return found or [
        f"a row of {table} names a row of {parent} that is not there"
        for table, _row, parent, _key in driver.execute("PRAGMA foreign_key_check").fetchmany(100)
    ]
