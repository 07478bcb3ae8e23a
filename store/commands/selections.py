"""Results that turns have imported, and the replies that carry them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from botpost.errors import Refused
from botpost.provider import Upload
from botpost.results import Queued, Selection
from botpost.statemachines.content import Content
from botpost.store import schema
from botpost.store.commands import chains, folders, replies, turns, workspaces
from botpost.store.commands.turns import Ticket
from botpost.store.directory import LOCAL
from botpost.store.statements import Row
from botpost.store.transaction import Tx


def path(selection: str) -> str:
    return f"results/{selection}"


def weigh(tx: Tx, found: str | int) -> None:
    """`found` is a file's size, or else the `path` fact that says why there is none."""
    if isinstance(found, int):
        found = "large" if found > tx.policy.max_file_bytes else "file" if found else "empty"
    tx.allow("file.select", path=found)


def select(tx: Tx, ticket: Ticket, selection: Selection) -> None:
    workspaces.to_read(tx, ticket)
    weigh(tx, selection.size)
    if not tx.get(schema.selection, id=selection.id):
        row = {"id": selection.id, "name": selection.name, "size": selection.size}
        tx.add(schema.selection, row | {"turn": ticket.turn})
        folders.deleted(tx, [path(selection.id)])  # wanted again, if a purge had discarded it


def reply(tx: Tx, ticket: Ticket, selection: str, to: Sequence[int] | None) -> Queued | Refused:
    place = chains.place(tx, turns.act(tx, ticket).conversation)
    route = "channel" if place.account == LOCAL else "provider"
    row = tx.get(schema.selection, id=selection, turn=ticket.turn)
    tx.allow("file.reply", selection="own" if row else "other", route=route)
    assert row
    payload = replies.Payload(Content(row.name), {"id": row.id, "name": row.name, "size": row.size})
    queued = replies.reply_with(tx, ticket, payload, to, turns.DEFAULT_SLOT)
    if isinstance(queued, Queued) and not row.used:
        tx.update(schema.selection, {"id": row.id}, used=1)
    return queued


def upload(tx: Tx, reference: dict[str, Any], store: Path | None) -> Upload:
    stored = folders.locate(tx, store) / path(reference["id"])
    return Upload(reference["name"], reference["size"], stored)


def _unwanted() -> Any:
    selection, turn = schema.selection.c, schema.turn.c
    ended = sa.exists().where(turn.id == selection.turn, turn.due_at.is_(None))
    return sa.select(selection.id).where(selection.used == 0, ended)


def unwanted(tx: Tx) -> list[Row]:
    """Those whose turn ended without sending them."""
    return tx.all(_unwanted)


def discard(tx: Tx, selection: str) -> None:
    if tx.delete(schema.selection, id=selection):
        folders.discard(tx, path(selection))


def forget_sent(tx: Tx, send: int) -> None:
    """Discard the file that a send carries."""
    intent = tx.get(schema.intent, id=send)
    if intent and (selection := json.loads(intent.file or "{}").get("id")):
        discard(tx, selection)
