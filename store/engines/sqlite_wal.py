"""SQLite's write-ahead log: checkpoints, and telling whether a log belongs to a file.

Up to 3.51.2, SQLite can lose commits if one connection resets the log while another starts a
checkpoint (https://sqlite.org/wal.html#walresetbug). Its own checkpoints run without the write
lock, and even TRUNCATE goes on without it when it is taken. So they are switched off, and ours run
while a second connection holds that lock. The last connection to close still checkpoints, but only
under an exclusive lock, which no other connection allows.

SQLite applies a log to whatever file has the right name. So the header carries a mark, in
`user_version`: the low half is random, and the high half is the low half of the mark before. It
is renewed only when the file itself has the current one. A log therefore belongs to a file if the
mark that is read through it is the file's, or follows it.
"""

import secrets
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from botpost.store.engines import sqlite_holds as holds

LIMIT_BYTES = 16 * 2**20
"""Four times the default: a page that many commits touch is copied back once, not four times."""

_HALF = 0xFFFF
_LOOK_AGAIN_SECONDS = 0.002
_NO_DATABASE = 2**32


def connect(path: Path, query: str, busy_seconds: float) -> sqlite3.Connection:
    return set_up(
        sqlite3.connect(
            f"{path.as_uri()}?{query}",
            uri=True,
            timeout=busy_seconds,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
    )


def set_up(driver: sqlite3.Connection) -> sqlite3.Connection:
    # fullfsync matters on macOS only, where a plain fsync stops short of the disk.
    # secure_delete zeroes whatever a change frees, which a later purge could not reach.
    driver.executescript(
        "PRAGMA wal_autocheckpoint=0; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON;"
        f"PRAGMA journal_size_limit={LIMIT_BYTES}"
    )
    return driver


def primary_code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def mark(driver: sqlite3.Connection) -> int:
    found: int = driver.execute("PRAGMA user_version").fetchall()[0][0]
    return found % 2**32


def file_mark(path: Path) -> int | None:
    """The mark in the file, whatever its log holds. None if a checkpoint left it unreadable."""
    # Read by SQLite, because closing a descriptor of our own would drop the process's locks.
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as driver:
        try:
            driver.execute("PRAGMA writable_schema=ON")  # its length may lag behind its header
            return mark(driver)
        except sqlite3.DatabaseError as error:
            if primary_code(error) == sqlite3.SQLITE_NOTADB:
                return _NO_DATABASE
            if primary_code(error) == sqlite3.SQLITE_CORRUPT:
                return None
            raise


def belongs(driver: sqlite3.Connection, path: Path) -> bool:
    """Whether the log that this connection reads continues the file at that path."""
    while True:
        in_file = file_mark(path)
        if in_file == _NO_DATABASE:
            return False
        current = mark(driver)
        if in_file is None or current == in_file or current >> 16 == in_file & _HALF:
            return True
        if file_mark(path) == in_file:  # no checkpoint came between
            return False


def set_mark(driver: sqlite3.Connection, follows: int) -> None:
    new = (follows & _HALF) << 16 | 1 + secrets.randbelow(_HALF)
    driver.execute(f"PRAGMA user_version={new - 2**32 if new >= 2**31 else new}")


def renew_mark(driver: sqlite3.Connection, path: Path) -> None:
    """Call with the write lock held."""
    if (current := mark(driver)) == file_mark(path):
        # SQLite syncs no partial checkpoint, so a power cut could leave the file two marks back.
        holds.sync(path)
        set_mark(driver, current)


def checkpoint(guard: sqlite3.Connection, driver: sqlite3.Connection, seconds: float = 0) -> bool:
    """Copy the log into the file. False if a reader still needs some of the file as it is.

    Readers that overlap never all leave a log that is being written. So writes can be held up for
    some `seconds`: first for the readers of older commits, and then for those of the latest.
    """
    try:
        guard.execute("BEGIN IMMEDIATE")
        give_up = time.monotonic() + seconds * 3 / 4
        while not (whole := _copy_log(driver)) and time.monotonic() < give_up:
            time.sleep(_LOOK_AGAIN_SECONDS)
        if whole and seconds:
            time.sleep(seconds / 4)
    finally:
        guard.rollback()
    return whole


def _copy_log(driver: sqlite3.Connection) -> bool:
    ((busy, frames, copied),) = driver.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    return bool(not busy and frames == copied)


def restart(guard: sqlite3.Connection, path: Path, keep_bytes: int) -> None:
    """After a whole checkpoint, a write starts the log afresh, unless a reader is still in it."""
    try:
        guard.execute(f"PRAGMA journal_size_limit={keep_bytes}").fetchall()
        guard.execute("BEGIN IMMEDIATE")
        renew_mark(guard, path)
        guard.execute("COMMIT")
    finally:
        guard.rollback()


def bytes_after_restart(driver: sqlite3.Connection) -> int:
    """The log's header, and one frame with the page that holds the mark."""
    page: int = driver.execute("PRAGMA page_size").fetchall()[0][0]
    return 32 + 24 + page
