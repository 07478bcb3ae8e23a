"""Results that turns have imported, and the replies that carry them."""

import json
from collections.abc import Sequence

from botpost.errors import Refused
from botpost.results import Queued, Selection
from botpost.statemachines import chains, deletions, indexes, replies, turns, workspaces
from botpost.statemachines.content import Content
from botpost.statemachines.directory import LOCAL
from botpost.statemachines.records import Intent, SelectionRow
from botpost.statemachines.run import Tx
from botpost.statemachines.turns import Ticket


def path(selection: str) -> str:
    return f"results/{selection}"


def check(tx: Tx, found: str | int) -> None:
    """`found` is a file's size, or else the `path` fact that says why there is none."""
    if isinstance(found, int):
        found = "large" if found > tx.policy.max_file_bytes else "file" if found else "empty"
    tx.fire("file.select", path=found)


def select(tx: Tx, ticket: Ticket, selection: Selection) -> None:
    workspaces.to_read(tx, ticket)
    check(tx, selection.size)
    if not tx.get(SelectionRow, selection.id):
        row = tx.add(SelectionRow(id=selection.id, turn=ticket.turn, used=0))
        row.name, row.size = selection.name, selection.size
        deletions.forget(tx, [path(selection.id)])  # wanted again, if a purge had discarded it


def reply(tx: Tx, ticket: Ticket, selection: str, to: Sequence[int] | None) -> Queued | Refused:
    place = chains.place(tx, turns.act(tx, ticket).conversation)
    route = "channel" if place.account == LOCAL else "provider"
    row = tx.get(SelectionRow, selection)
    own = row and row.turn == ticket.turn
    tx.fire("file.reply", selection="own" if own else "other", route=route)
    assert row
    payload = replies.Payload(Content(row.name), {"id": row.id, "name": row.name, "size": row.size})
    queued = replies.reply_with(tx, ticket, payload, to, turns.DEFAULT_SLOT)
    if isinstance(queued, Queued):
        row.used = 1
    return queued


def unwanted(tx: Tx) -> list[str]:
    """Those whose turn ended without sending them."""
    rows = tx.find(indexes.UNSENT_SELECTIONS)
    return [row.id for row in rows if turns.load(tx, row.turn).due_at is None]


def discard(tx: Tx, selection: str) -> None:
    if tx.get(SelectionRow, selection):
        tx.remove(SelectionRow, selection)
        deletions.plan(tx, path(selection))


def forget_sent(tx: Tx, send: int) -> None:
    """Discard the file that a send carries."""
    intent = tx.get(Intent, send)
    if intent and (selection := json.loads(intent.file or "{}").get("id")):
        discard(tx, selection)


def forget_unsent(tx: Tx, message: int) -> None:
    """Discard what the turns on a message have imported and not sent. It may be a copy of its."""
    for item in tx.find(indexes.SHOWN_TO, message):
        for row in (
            tx.find(indexes.UNSENT_SELECTIONS_OF, item.turn) if item.role == "source" else ()
        ):
            discard(tx, row.id)
