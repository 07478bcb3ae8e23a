"""Empty SQLite stores that are thrown away after use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from botpost.post import open as open_store


@cache
def _template() -> bytes:
    with TemporaryDirectory() as folder:
        open_store(path := Path(folder) / "template.db").close()
        return path.read_bytes()


@contextmanager
def sqlite_store() -> Iterator[Path]:
    """A real file. It is a copy, because migrating one costs as much as a hundred steps."""
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "fuzz.db").write_bytes(_template())
        yield path
