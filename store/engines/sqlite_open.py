"""A store's three files while they are open: the database, its log and the log's index.

SQLite goes on writing to files that were deleted, moved or replaced. So each commit is followed by
a look at what has their names now, and the first difference ends all use of the store.
"""

import logging
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from botpost.errors import Refused
from botpost.store import locks
from botpost.store.engines import sqlite_files as files
from botpost.store.engines import sqlite_wal as wal
from botpost.store.engines.base import Connection, closed
from botpost.store.engines.sqlite_holds import Hold

T = TypeVar("T")

_GUARD_WAIT_SECONDS = 0.05
_FINE_TICK_NS, _COARSE_TICK_NS = 20 * 10**6, 2 * 10**9
_MEASURE_SECONDS = 0.01
"""How often commits look at the length of the log."""
_RETRY_BYTES = 2**18
"""While a reader keeps the log from restarting, it grows by this much between checkpoints."""
_PAUSE_SECONDS, _PAUSE_BYTES = 0.1, 2**24
"""Each time that the log doubles, writes pause for readers: this long for each so many bytes."""
_LONGEST_PAUSE_SECONDS = 2
_TRIES_A_PAUSE = 10

_log = logging.getLogger("botpost.store")
_open_files: set["OpenFiles"] = set()


def replaced(path: Path, advice: str) -> Refused:
    return Refused("store-replaced", f"{path}: {advice}", path=str(path))


def _stat(name: str) -> os.stat_result | None:
    try:
        return os.stat(name)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _same(now: os.stat_result | None, then: os.stat_result) -> bool:
    return now is not None and now.st_ino == then.st_ino and now.st_dev == then.st_dev


def refuse_if_displaced_here(path: Path) -> None:
    """SQLite gives all of a process's connections to one file the same index, even a stale one."""
    now = _stat(str(path))
    for other in _open_files.copy():
        if other.path == path or _same(now, other.stats[0]):
            with suppress(Refused):
                other.check()
            if other.fault and _same(now, other.stats[0]):
                raise replaced(path, "It changed while this process had it open. Close it first.")


def refuse_if_held_otherwise(hold: Hold) -> None:
    if hold.has_rival():
        advice = (
            "A host has this file open with other -wal and -shm files, or those with another file."
            " Something was moved, deleted, hard-linked or mounted alone. Stop that host, or use"
            " its path and its whole folder."
        )
        raise replaced(hold.path, advice)


class OpenFiles:
    def __init__(self, hold: Hold, given: Path, busy_seconds: float) -> None:
        """`given` is the path before its symbolic links were followed."""
        self.path = path = hold.path
        self._hold = hold
        self._link = None if given == path else str(given)
        self.fault: str | None = None
        """What became of the files."""
        self.identity: str | None = None
        self.retired = False
        self.unmarked = True
        """The file may have the log's mark, so the next write renews it."""
        self.connections = WeakSet[Connection]()
        self._names = self._file, self._log, self._index = [f"{path}{s}" for s in files.SUFFIXES]
        self._lock = locks.new_lock()
        self._closed = False
        self._folder = str(path.parent)
        self._folder_changed: int | None = None
        self._measure_at = 0.0
        self._checkpointed_bytes = self._paused_at_bytes = 0
        self._longest_pause = min(busy_seconds / 4, _LONGEST_PAUSE_SECONDS)
        locks.under(self._lock, self._connect, busy_seconds)

    def _connect(self, busy_seconds: float) -> None:
        # The last connection to close copies the log into the file and deletes it by name, unless
        # it is read-only. So this one closes last if the files are no longer ours, and else first.
        self._anchor = wal.connect(self.path, "mode=ro", busy_seconds)
        self._guard = wal.connect(self.path, "mode=rw", min(busy_seconds, _GUARD_WAIT_SECONDS))
        self._upkeep = wal.connect(self.path, "mode=rw", busy_seconds)
        for driver in (self._upkeep, self._anchor, self._guard):
            wal.mark(driver)  # the first read opens the log
        self._hold.take()
        self._file_mark = wal.file_mark(self.path)
        self.stats = [os.stat(name) for name in self._names]
        _open_files.add(self)
        locks.call_in_child(self._disown)

    # Whether the files are still there.

    def are_in_place(self) -> bool:
        """Two stats. False may also mean that the file was checkpointed since the last check."""
        try:
            file, known = os.stat(self._file), self.stats[0]
        except OSError:
            return False
        return (
            file.st_ino == known.st_ino
            and file.st_mtime_ns == known.st_mtime_ns
            and file.st_size == known.st_size
            and self._have_their_names()
        )

    def _leads_elsewhere(self, link: str) -> bool:
        """A link that is merely gone, as with an old release's folder, misleads nobody."""
        try:
            return not _same(os.stat(link), self.stats[0])
        except OSError:
            return False

    def _have_their_names(self) -> bool:
        """The folder stands in for the log, since on Linux a stat of that slows its next sync."""
        try:
            changed = os.stat(self._folder).st_mtime_ns
            if changed != self._folder_changed:
                # A second change within the same tick of the disk's clock would leave no trace.
                tick = _FINE_TICK_NS if changed % 10**7 else _COARSE_TICK_NS
                settled = changed and abs(time.time_ns() - changed) > tick
                if not all(map(_same, map(_stat, self._names), self.stats)):
                    return False
                self._folder_changed = changed if settled else None
        except OSError:
            return False
        return not (self.fault or (self._link and self._leads_elsewhere(self._link)))

    def check(self) -> None:
        if not self.are_in_place():
            self.examine()

    def before_read(self) -> None:
        """An idle host only polls, and would otherwise never find out."""
        if not self._have_their_names():
            self.examine()

    def before_write(self) -> None:
        """Writers with two indexes would overwrite each other's commits, so this cannot wait."""
        if not (self.are_in_place() if self.unmarked else self._have_their_names()):
            self.examine()

    def after_commit(self) -> None:
        self.check()
        if (now := time.monotonic()) >= self._measure_at:
            self._measure_at = now + _MEASURE_SECONDS
            with suppress(OSError, sqlite3.Error):  # the commit is durable, and another tries again
                self._checkpoint_if_long()

    def examine(self) -> None:
        """Refuses unless the files are the ones that were opened."""
        if not self.fault:
            try:
                self._with_guard(self._examine)
            except (OSError, sqlite3.Error) as error:
                advice = f"{self.path}: The store's files cannot be checked ({error})."
                raise Refused("store-unavailable", advice, path=str(self.path)) from None
        self.refuse_if_displaced()

    def refuse_if_displaced(self) -> None:
        if self.fault:
            raise replaced(
                self.path, f"{self.fault} while it was open. Close it, and open it again."
            )

    def _examine(self) -> None:
        file, *others = map(_stat, self._names)
        if file is None:
            self._give_up("The store was deleted or moved")
        elif not _same(file, self.stats[0]) or self._was_overwritten():
            self._give_up("The store was replaced")
        elif not all(map(_same, others, self.stats[1:])):
            self._give_up("The store's -wal or -shm file was removed")
        elif self._link and self._leads_elsewhere(self._link):
            self._give_up(f"{self._link} was pointed at another file")
        else:
            self.stats[0] = file

    def _was_overwritten(self) -> bool:
        in_file, current = wal.file_mark(self.path), wal.mark(self._upkeep)
        went_back = current == self._file_mark and in_file not in (current, None)
        if went_back or not wal.belongs(self._upkeep, self.path):
            return True
        self._file_mark, self.unmarked = in_file, in_file == current
        return False

    def check_identity(self, identity: str | None) -> None:
        if self.identity is None:
            self.identity = identity
        elif identity != self.identity:
            self.fault = self.fault or "The store was replaced"
        self.refuse_if_displaced()

    def _give_up(self, fault: str) -> None:
        self.fault = fault
        _log.error("%s: %s while it was open, so every call is refused", self.path, fault)
        self._limit_damage()

    def _limit_damage(self) -> None:
        with suppress(OSError, sqlite3.Error):
            file, log, index = map(_stat, self._names)
            our_log, our_index = _same(log, self.stats[1]), _same(index, self.stats[2])
            if file is None or not wal.belongs(self._upkeep, self.path):
                if file and our_log:  # the next process would apply it to the other file
                    os.rename(self._log, files.name_for_stale_log(self.path))
                if not _same(file, self.stats[0]) and self._hold.file_has_a_name():
                    with suppress(sqlite3.Error):  # it was moved, perhaps without its log
                        wal.checkpoint(self._guard, self._upkeep)
            else:
                # A deleted log can still be read here, but only until others begin a new one.
                alone = not (our_log or (log and log.st_size)) and (our_index or not index)
                ours = _same(file, self.stats[0])
                if not (ours and alone and wal.checkpoint(self._guard, self._upkeep)):
                    return
            if our_index:
                os.unlink(self._index)

    # Checkpoints.

    def _with_guard(self, call: Callable[..., T], *args: object) -> T:
        def guarded() -> T:
            if self._closed:
                raise closed()
            try:
                return call(*args)
            finally:
                self._guard.rollback()  # again, in case the first try was interrupted

        return locks.under(self._lock, guarded)

    def _checkpoint_if_long(self) -> None:
        size = os.stat(self._log).st_size
        if size <= wal.LIMIT_BYTES:
            self._checkpointed_bytes = self._paused_at_bytes = 0
        elif not 0 <= size - self._checkpointed_bytes < _RETRY_BYTES:
            if size < self._paused_at_bytes:
                self._paused_at_bytes = 0
            pauses = size >= 2 * max(wal.LIMIT_BYTES, self._paused_at_bytes)
            seconds = min(_PAUSE_SECONDS * max(size / _PAUSE_BYTES, 1), self._longest_pause)
            self._with_guard(self._checkpoint, wal.LIMIT_BYTES, seconds if pauses else 0)
            self._checkpointed_bytes = size
            if pauses:
                self._paused_at_bytes = size

    def _checkpoint(self, keep_bytes: int, pause_seconds: float = 0) -> None:
        self.examine()  # never into a file that was overwritten
        if wal.checkpoint(self._guard, self._upkeep, pause_seconds):
            self.unmarked = True
            wal.restart(self._guard, self.path, keep_bytes)

    def empty_log(self, seconds: float) -> bool:
        """Leave only the header's page in the log. False if a reader would not let go."""
        give_up, tries = time.monotonic() + seconds, count(1)
        while not self._with_guard(self._cut_log, next(tries) % _TRIES_A_PAUSE == 0):
            if time.monotonic() > give_up:
                return False
            time.sleep(_GUARD_WAIT_SECONDS)
        return True

    def _cut_log(self, pauses: bool) -> bool:
        try:
            self._checkpoint(0, min(_PAUSE_SECONDS, self._longest_pause) if pauses else 0)
        except sqlite3.OperationalError as error:
            if wal.primary_code(error) != sqlite3.SQLITE_BUSY:
                raise
        log = _stat(self._log)
        return log is not None and log.st_size <= wal.bytes_after_restart(self._upkeep)

    # Closing.

    def close(self) -> None:
        """A connection that is still in use calls `forget` when it closes."""
        if not self._closed:
            locks.under(self._lock, self._close)

    def _close(self) -> None:
        self._release_anchor()
        self._closed = True
        self._guard.close()
        self._upkeep.close()
        self.forget(None)

    def _release_anchor(self) -> bool:
        try:
            self.examine()
        except Refused:
            self._limit_damage()  # a file may have been put at the path since
            return False
        self._hold.unlock()
        self._anchor.close()
        _open_files.discard(self)
        return True

    def forget(self, connection: Connection | None) -> None:
        if connection:
            self.connections.discard(connection)
        if self._closed and not self.connections and locks.sqlite_is_usable():
            self._anchor.close()
            _open_files.discard(self)
            self._hold.release()

    def abandon(self) -> None:
        """For a store that nobody closed. Python closes its connections, in any order."""
        if self in _open_files and (
            self._closed or not locks.under(self._lock, self._release_anchor)
        ):
            locks.keep_for_ever(self._anchor)

    def _disown(self) -> None:
        """In the child of a fork, SQLite believes that it holds the parent's locks on these files.

        It forgets them when their last connection closes. If that is the anchor, no file changes.
        """
        _open_files.discard(self)
        was_closed, self._closed = self._closed, True
        if not locks.sqlite_is_usable():
            return locks.keep_for_ever(self)
        if not was_closed:
            self._guard.close()
            self._upkeep.close()
        for connection in list(self.connections):
            connection.close()
        return self.forget(None)
