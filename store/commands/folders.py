"""Where a store keeps its files, and which of them are to be deleted."""

from collections.abc import Iterable
from pathlib import Path

from botpost.errors import Refused, invalid
from botpost.store import schema
from botpost.store.transaction import Tx


def _find(tx: Tx, store: Path | None) -> Path | None:
    if named := tx.one(schema.store, id=1).files:
        return Path(named)
    return store and Path(f"{store.resolve()}.files")


def locate(tx: Tx, store: Path | None) -> Path:
    folder = _find(tx, store)
    if folder is None:
        advice = "Name a directory that all of this store's hosts share: post.keep_files(path)."
        raise Refused("no-file-directory", advice)
    return folder


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def check_apart(tx: Tx, workspace: Path, store: Path | None) -> None:
    """A bot can import, and so send, whatever its workspace holds."""
    for private in (store and store.resolve(), _find(tx, store)):
        if private and _overlap(workspace, private):
            raise invalid("folder", "a workspace must lie apart from the store and its files")


def name(tx: Tx, folder: Path) -> None:
    """It is stored, so that a command line's purge deletes in the same place."""
    if any(_overlap(folder, Path(row.folder)) for row in tx.rows(schema.workspace)):
        raise invalid("folder", "the store's files must lie apart from every workspace")
    if tx.one(schema.store, id=1).files != str(folder):
        tx.update(schema.store, {"id": 1}, files=str(folder))


def discard(tx: Tx, path: str) -> None:
    tx.delete(schema.litter, path=path)
    tx.add(schema.litter, {"path": path})


def litter(tx: Tx) -> list[str]:
    return [row.path for row in tx.rows(schema.litter)]


def deleted(tx: Tx, paths: Iterable[str]) -> None:
    for path in paths:
        tx.delete(schema.litter, path=path)
