"""The files that are to be deleted. A row goes once its file has, so a crash leaves none behind."""

from collections.abc import Iterable

from botpost.statemachines import indexes
from botpost.statemachines.records import FileToDelete
from botpost.statemachines.run import Tx


def plan(tx: Tx, path: str) -> None:
    tx.replace(FileToDelete(path=path))


def planned(tx: Tx) -> list[str]:
    return [row.path for row in tx.find(indexes.FILES_TO_DELETE)]


def forget(tx: Tx, paths: Iterable[str]) -> None:
    for path in paths:
        tx.remove(FileToDelete, path)
