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
from botpost.statemachines.files import CONVERSATIONS, Workspace

"""In a workspace, the folder that holds one folder for each conversation."""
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


def save(source: BinaryIO, workspace: Workspace, name: str) -> Saved:
    """Copy to a new file of that name, or of a numbered one if it is taken."""
    with ExitStack() as stack:
        inside = stack.enter_context(_entered(workspace.folder))
        for step in workspace.own.parts:
            with suppress(FileExistsError):
                os.mkdir(step, 0o700, dir_fd=inside)
            inside = stack.enter_context(_entered(step, inside))
        name, descriptor = _create(inside, name)
        try:
            with open(descriptor, "wb") as copy:
                shutil.copyfileobj(source, copy, CHUNK_BYTES)
                return Saved(workspace.folder / workspace.own / name, copy.tell())
        except BaseException:
            os.unlink(name, dir_fd=inside)
            raise


def open_result(workspace: Workspace, path: Path, *, private: bool) -> BinaryIO | str:
    """The open file, or else the `path` fact that says why not.

    With `private`, another conversation's folder counts as outside the workspace.
    """
    folder, own = workspace.folder, workspace.folder / workspace.own
    try:
        real = Path(os.path.realpath(own / path if os.path.lexists(own / path) else folder / path))
        if not real.is_relative_to(folder):
            return "outside"
        *folders, name = real.relative_to(folder).parts
        # A file system may ignore case.
        saved = [step.casefold() for step in folders[:1]] == [CONVERSATIONS]
        if private and saved and not real.is_relative_to(own):
            return "outside"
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
