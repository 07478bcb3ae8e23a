"""Reading and writing in a directory where a model may have put anything, links included.

Each step opens one name relative to an open directory and follows no link, so swapping a link in
after a check leads nowhere.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from botpost.attachments.vault import CHUNK_BYTES
from botpost.results import Saved

_COUNTED_NAMES = 100


@contextmanager
def _entered(folder: str | Path, inside: int | None = None) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=inside)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _names(name: str) -> Iterator[str]:
    """Counting gives way to chance, or every `image.png` would cost more than the one before."""
    yield name
    stem, suffix = os.path.splitext(name)
    for number in count(2):
        yield f"{stem}-{number if number <= _COUNTED_NAMES else os.urandom(4).hex()}{suffix}"


def _create(inside: int, name: str) -> tuple[str, int]:
    names, flags = _names(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL
    while True:
        with suppress(FileExistsError):  # as O_EXCL also says of a link, even a dangling one
            return (name := next(names)), os.open(name, flags, 0o600, dir_fd=inside)


def save(source: BinaryIO, folder: Path, name: str) -> Saved:
    """Copy to a new file of that name, or of a numbered one if it is taken."""
    with _entered(folder) as inside:
        name, descriptor = _create(inside, name)
        try:
            with open(descriptor, "wb") as copy:
                shutil.copyfileobj(source, copy, CHUNK_BYTES)
                return Saved(folder / name, copy.tell())
        except BaseException:
            os.unlink(name, dir_fd=inside)
            raise


def open_result(folder: Path, path: str | os.PathLike[str]) -> BinaryIO | str:
    """The open file, or else the `path` fact that says why not."""
    try:
        real = Path(os.path.realpath(folder / path))
        if not real.is_relative_to(folder):
            return "outside"
        *folders, name = real.relative_to(folder).parts
        with ExitStack() as stack:
            inside = stack.enter_context(_entered(folder))
            for step in folders:
                inside = stack.enter_context(_entered(step, inside))
            # Without O_NONBLOCK, opening a named pipe would wait for ever.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=inside)
    except (OSError, ValueError):
        return "unreadable"
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return open(descriptor, "rb")
    os.close(descriptor)
    return "unreadable"
