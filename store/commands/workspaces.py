"""Runs the workspace machine: each bot's Workspace Grant."""

from pathlib import Path

from botpost.attachments.workspace import CONVERSATIONS, Workspace
from botpost.statemachines.content import digest
from botpost.store import schema
from botpost.store.commands import chains, folders, turns
from botpost.store.commands.turns import Ticket
from botpost.store.records import TurnRow
from botpost.store.transaction import Tx


def _load(tx: Tx, bot: int) -> tuple[str, str]:
    row = tx.get(schema.workspace, bot=bot)
    return (row.state, row.folder) if row else (tx.initial("workspace"), "")


def change(tx: Tx, name: str, event: str, write: bool = False, folder: str | None = None) -> None:
    """`grant`, `revoke` or `restore`."""
    bot = tx.directory.actor(name, "bot").id
    state, before = _load(tx, bot)
    step = tx.allow(f"workspace.{event}", state, write="yes" if write else "no")
    if step.acts:
        row = {"state": step.target, "rule": step.code, "folder": folder or before}
        tx.put(schema.workspace, {"bot": bot}, **row)
        tx.note("authority", bot, step, detail=f"{name}: workspace")
    elif folder not in (None, before):
        tx.update(schema.workspace, {"bot": bot}, folder=folder)


def grant(tx: Tx, name: str, folder: Path, write: bool, store: Path | None) -> None:
    folders.check_apart(tx, folder, store)
    change(tx, name, "grant", write, str(folder))


def _of_turn(tx: Tx, turn: TurnRow, folder: str) -> Workspace:
    place = chains.place(tx, turn.conversation)
    account = place.account and tx.one(schema.account, id=place.account).fingerprint
    return Workspace(Path(folder), Path(CONVERSATIONS, digest(account, place.name)[:16]))


def to_save(tx: Tx, turn: TurnRow) -> Workspace:
    state, folder = _load(tx, turn.bot)
    tx.allow("workspace.save", state)
    return _of_turn(tx, turn, folder)


def to_read(tx: Tx, ticket: Ticket) -> Workspace:
    turn = turns.act(tx, ticket)
    state, folder = _load(tx, turn.bot)
    active = tx.directory.actors[turn.bot].active
    tx.allow("workspace.read", state, actor="active" if active else "inactive")
    return _of_turn(tx, turn, folder)
