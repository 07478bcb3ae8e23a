"""Locks of our own on a store's file and on its log's index. Only Linux has this kind.

SQLite's locks belong to the process, which loses them when it closes any descriptor of the file,
as a backup job in the host does. The next process to leave would then delete the log. These locks
belong to a descriptor, and repeat the two that say "still open".

Each of the two files also has one byte locked, at an offset that is the other's inode number. So a
process can see that a host pairs the file with another index, and so with another log: through a
hard link, a mount of the file alone, or because one of them was moved or deleted.
"""

import os
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from botpost.store import locks

if sys.platform == "linux":
    import fcntl

_FILE_IS_OPEN = 2**30 + 2, 510
_INDEX_IS_OPEN = 128, 1
"""The first byte and the length of SQLite's own shared locks."""
_PAIRS = 2**61
"""Where the bytes that stand for inodes begin, and how many there are."""
_FLOCK = struct.Struct("hhqqi4x")


class _Descriptor(NamedTuple):
    number: int
    inode: tuple[int, int]
    store: Path


_lock = locks.new_lock()
_holds: set["Hold"] = set()
_spare: set[_Descriptor] = set()
"""Not yet closed, because that might drop a lock that SQLite holds in this process."""


def _inode(file: str | int) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.stat(file)
        return found.st_dev, found.st_ino
    return None


def _byte_for(inode: tuple[int, int]) -> int:
    return _PAIRS + inode[1] % _PAIRS


def _request(descriptor: _Descriptor, command: int, kind: int, start: int, length: int) -> int:
    request = _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)
    try:
        return int(_FLOCK.unpack(fcntl.fcntl(descriptor.number, command, request))[0])
    except OSError:  # some sandboxes and file systems lack these locks
        return fcntl.F_UNLCK


def _is_locked(descriptor: _Descriptor, start: int, length: int = 0) -> bool:
    """By anybody but this descriptor. No length means every byte from the start on."""
    return _request(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length) != fcntl.F_UNLCK


def _is_paired_with_another(descriptor: _Descriptor, partner: str) -> bool:
    if not (inode := _inode(partner)):
        return _is_locked(descriptor, _PAIRS)
    own = _byte_for(inode)
    return _is_locked(descriptor, own + 1) or _is_locked(descriptor, _PAIRS - 1, own - _PAIRS + 1)


def sync(path: Path) -> None:
    """Bring an open store's file to the disk."""
    # The caller's own store is open, so no descriptor of this path is closed meanwhile.
    if file := next((h.file for h in _holds.copy() if h.path == path and h.file), None):
        os.fsync(file.number)


class Hold:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file: _Descriptor | None = None
        self._names = str(path), f"{path}-shm"
        self._process = os.getpid()
        self._descriptors: dict[tuple[int, int], _Descriptor] = {}

    def _open(self, name: str) -> _Descriptor | None:
        _holds.add(self)
        if sys.platform != "linux" or not (inode := _inode(name)):
            return None
        if known := self._descriptors.get(inode):
            return known
        if found := next((spare for spare in _spare.copy() if spare.inode == inode), None):
            _spare.remove(found)
        else:
            try:
                number = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
            except (FileNotFoundError, PermissionError):  # SQLite will say so
                return None
            found = _Descriptor(number, _inode(number) or inode, self.path)
        self._descriptors[found.inode] = found
        return found

    def has_rival(self) -> bool:
        """Whether a host uses the file with another index, or the index with another file."""
        # A host that opens or closes between two steps of one look can seem to be a rival.
        return all(locks.under(_lock, self._sees_rival) for _ in range(3))

    def _sees_rival(self) -> bool:
        return any(
            (descriptor := self._open(name)) and _is_paired_with_another(descriptor, partner)
            for name, partner in (self._names, self._names[::-1])
        )

    def take(self) -> None:
        """Call once SQLite has both files open."""
        locks.under(_lock, self._take)

    def _take(self) -> None:
        file, index = map(self._open, self._names)
        if file and index:
            self.file = file
            for one, is_open, other in (file, _FILE_IS_OPEN, index), (index, _INDEX_IS_OPEN, file):
                for span in is_open, (_byte_for(other.inode), 1):
                    _request(one, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, *span)

    def file_has_a_name(self) -> bool:
        return self.file is not None and os.fstat(self.file.number).st_nlink > 0

    def unlock(self) -> None:
        """Until then, SQLite's last connection does not fold the log in."""
        for descriptor in self._descriptors.values():
            _request(descriptor, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)

    def release(self) -> None:
        if self in _holds and os.getpid() == self._process:  # a child would unlock its parent's
            locks.under(_lock, self._release)

    def _release(self) -> None:
        self.unlock()
        mine, self._descriptors, self.file = self._descriptors, {}, None
        _spare.update(mine.values())
        _holds.discard(self)
        for spare in _spare.copy():
            wanted = any(h.path == spare.store or spare.inode in h._descriptors for h in [*_holds])
            if not wanted and spare in _spare and not _is_locked(spare, 0):
                _spare.remove(spare)
                os.close(spare.number)


def _close_inherited() -> None:
    """A child shares its parent's locks, which would otherwise outlive a parent that is killed."""
    global _lock
    _lock = locks.new_lock()
    for hold in _holds:
        _spare.update(hold._descriptors.values())
        hold._descriptors, hold.file = {}, None
    _holds.clear()
    while _spare:
        os.close(_spare.pop().number)


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_close_inherited)
