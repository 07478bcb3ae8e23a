"""Runs the workspace machine: each bot's Workspace Grant."""

from pathlib import Path

from botpost.statemachines import chains, turns
from botpost.statemachines.content import hash_of
from botpost.statemachines.files import CONVERSATIONS, Workspace
from botpost.statemachines.records import AccountRow, TurnRow, WorkspaceRow
from botpost.statemachines.run import Tx
from botpost.statemachines.turns import Ticket


def _load(tx: Tx, bot: int) -> WorkspaceRow:
    return tx.load(WorkspaceRow, "workspace", bot)


def change(tx: Tx, name: str, event: str, write: bool = False, folder: str | None = None) -> None:
    """`grant`, `revoke` or `restore`."""
    row = _load(tx, tx.directory.actor(name, "bot").id)
    step = tx.fire(f"workspace.{event}", row, write="yes" if write else "no")
    row.put(folder=folder)
    if step.acts:
        tx.note("authority", row.bot, step, detail=f"{name}: workspace")


def _of_turn(tx: Tx, turn: TurnRow, folder: str) -> Workspace:
    place = chains.place(tx, turn.conversation)
    account = place.account and tx.require(AccountRow, place.account).fingerprint
    return Workspace(Path(folder), Path(CONVERSATIONS, hash_of(account, place.name)[:16]))


def to_save(tx: Tx, turn: TurnRow) -> Workspace:
    row = _load(tx, turn.bot)
    tx.fire("workspace.save", row)
    return _of_turn(tx, turn, row.folder)


def to_read(tx: Tx, ticket: Ticket) -> Workspace:
    turn = turns.act(tx, ticket)
    row, active = _load(tx, turn.bot), tx.directory.actors[turn.bot].active
    tx.fire("workspace.read", row, actor="active" if active else "inactive")
    return _of_turn(tx, turn, row.folder)
