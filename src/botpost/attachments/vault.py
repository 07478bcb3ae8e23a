"""The store's directory for files. It is owner-only, and no name in it comes from a user.

`received/` holds acquired files, `results/` the selections of turns, and `partial/` the imports
that are being copied.
"""

import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from botpost.errors import Refused
from botpost.provider import ProviderError, Upload
from botpost.statemachines.files import seal

CHUNK_BYTES = 2**18
_PARTIAL_SECONDS = 3_600


@contextmanager
def disk_errors(what: str) -> Iterator[None]:
    """A path may hold a user's text, so the refusal names only the cause."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise Refused("disk-error", f"Could not {what}: {cause}.", errno=error.errno) from None


def _prepare(path: Path) -> None:
    for folder in (path.parent.parent, path.parent):
        if not folder.is_dir():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def create(path: Path, mode: int = 0o600) -> BinaryIO:
    _prepare(path)
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


def make_durable(file: BinaryIO, path: Path) -> None:
    """A receipt must never outlast its bytes."""
    file.flush()
    os.fsync(file.fileno())
    _sync_folder(path.parent)


@contextmanager
def snapshot(source: BinaryIO, folder: Path, limit: int) -> Iterator[tuple[Path, int, str]]:
    """Copy until the limit is passed. Gives the copy to `keep`, its size and its hash."""
    path, size, sha256 = folder / "partial" / secrets.token_hex(16), 0, hashlib.sha256()
    _remove_partials(path.parent)
    try:
        with create(path, 0o400) as copy:
            while size <= limit and (chunk := source.read(CHUNK_BYTES)):
                size += copy.write(chunk)
                sha256.update(chunk)
            copy.flush()
            os.fsync(copy.fileno())
        yield path, size, sha256.hexdigest()
    finally:
        path.unlink(missing_ok=True)


def keep(copy: Path, path: Path) -> None:
    _prepare(path)
    copy.replace(path)
    _sync_folder(path.parent)


def _remove_partials(folder: Path) -> None:
    """Those that a killed process left."""
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _PARTIAL_SECONDS:
                path.unlink()


def verify(upload: Upload) -> None:
    """A selection's path ends in the seal of its name and bytes."""
    try:
        with upload.path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        gone = isinstance(error, FileNotFoundError)
        raise ProviderError("file-unavailable", permanent=gone) from None
    if not upload.path.name.endswith(seal(upload.name, sha256)):
        raise ProviderError("file-changed", permanent=True)
