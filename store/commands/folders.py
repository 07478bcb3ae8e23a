"""Where a store keeps its files, and that no workspace overlaps them."""

from pathlib import Path
from typing import Any

from botpost.errors import Refused, invalid
from botpost.provider import Upload
from botpost.statemachines import selections, workspaces
from botpost.store import schema
from botpost.store.transaction import SqlTx


def _find(tx: SqlTx, store: Path | None) -> Path | None:
    if named := tx.one(schema.store, id=1).files:
        return Path(named)
    return store and Path(f"{store.resolve()}.files")


def locate(tx: SqlTx, store: Path | None) -> Path:
    folder = _find(tx, store)
    if folder is None:
        advice = "Name a directory that all of this store's hosts share: post.keep_files(path)."
        raise Refused("no-file-directory", advice)
    return folder


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def grant_workspace(tx: SqlTx, bot: str, workspace: Path, write: bool, store: Path | None) -> None:
    """A bot can import, and so send, whatever its workspace holds."""
    for private in (store and store.resolve(), _find(tx, store)):
        if private and _overlap(workspace, private):
            raise invalid("folder", "a workspace must lie apart from the store and its files")
    workspaces.change(tx, bot, "grant", write, str(workspace))


def name(tx: SqlTx, folder: Path) -> None:
    """It is stored, so that a command line's purge deletes in the same place."""
    if any(_overlap(folder, Path(row.folder)) for row in tx.rows(schema.workspace)):
        raise invalid("folder", "the store's files must lie apart from every workspace")
    if tx.one(schema.store, id=1).files != str(folder):
        tx.update(schema.store, {"id": 1}, files=str(folder))


def upload(tx: SqlTx, reference: dict[str, Any], store: Path | None) -> Upload:
    stored = locate(tx, store) / selections.path(reference["id"])
    return Upload(reference["name"], reference["size"], stored)
