"""Runs the attachment machine: who may have a source's file, its one transfer, and its receipt.

The bytes move between these commands, outside any transaction. A purge calls `forget`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from botpost.errors import Refused
from botpost.events import File
from botpost.provider import Route
from botpost.statemachines import (
    chains,
    consumers,
    deletions,
    files,
    indexes,
    reconciliation,
    selections,
    turns,
    workspaces,
)
from botpost.statemachines.chains import Linked
from botpost.statemachines.content import hash_of
from botpost.statemachines.files import Workspace
from botpost.statemachines.records import AccountRow, AttachmentRow, Attention, EventRow, TurnRow
from botpost.statemachines.rows import Scope
from botpost.statemachines.run import Machine, Tx
from botpost.statemachines.turns import Ticket

_UNMEASURED = {
    "authority": "revoked",
    "capability": "missing",
    "provider": "missing",
    "lease": "missing",
}


@dataclass(frozen=True, slots=True)
class Request:
    file_id: str
    ticket: Ticket | None
    """None for a Human."""
    registered: Mapping[str, str]
    """The fingerprint of each account's provider in the caller's process."""
    since: int | None = None
    """The epoch at which it began."""


class Plan(NamedTuple):
    """Permission to have one file, as of one transaction."""

    request: Request
    identity: str
    account: str
    route: Route
    file: File
    scope: Scope
    workspace: Workspace | None


machine: Machine[AttachmentRow] = Machine("attachment")


def _is_admitted(tx: Tx, turn: TurnRow, message: int) -> bool:
    row = tx.get(Attention, message, turn.bot)
    return bool(row and row.reasons and row.conversation == turn.conversation)


def _source(tx: Tx, file_id: str, turn: TurnRow | None) -> Linked | None:
    message = files.source_of(file_id)
    row = tx.get(EventRow, message) if message else None
    if row is None or row.kind != "message" or (turn and not _is_admitted(tx, turn, row.id)):
        return None
    return chains.linked(tx, row.id)


def _find(tx: Tx, source: Linked, file_id: str) -> File | str:
    """The descriptor, or else the `file` fact that says why not."""
    if source.standing != "current":
        return source.standing
    original = source.original

    def listed(row: EventRow) -> File | None:
        found = (f for f in source.files(row) if files.file_id(original.id, f) == file_id)
        return next(found, None)

    file = listed(chains.event(tx, source.head))
    if file is None:
        return "removed" if listed(original) else "unknown"
    holder = file.message and chains.load(tx, original.conversation, file.message)
    return "retracted" if holder and holder.state in ("tombstone", "retracted", "purged") else file


def authorize(tx: Tx, request: Request) -> Plan:
    turn = turns.act(tx, request.ticket) if request.ticket else None
    source = _source(tx, request.file_id, turn)
    file = _find(tx, source, request.file_id) if source else "unknown"
    if isinstance(file, str):
        raise tx.fire("file.acquire", file=file, details=None, **_UNMEASURED).refused()
    assert source
    place = chains.place(tx, source.original.conversation)
    binding = tx.directory.owners.get(place.account)
    if binding is None:  # the account's name has another fingerprint now
        raise tx.fire("file.acquire", file="carried", details=None, **_UNMEASURED).refused()
    granted = binding.holds(place.name, since=request.since)
    if turn and granted:
        granted = tx.directory.may_answer(turn.bot, chains.place(tx, turn.conversation))
    registered = request.registered.get(binding.name) == binding.fingerprint
    tx.fire(
        "file.acquire",
        file="carried",
        authority="granted" if granted else "revoked",
        capability="supported" if binding.capabilities.files == "supported" else "missing",
        provider="registered" if registered else "missing",
        lease=consumers.lease(tx, binding, None, anybody=True),
    )
    return Plan(
        request=replace(request, since=tx.epoch) if request.since is None else request,
        identity=files.identity(binding.fingerprint, place.name, source.original.native_id, file),
        account=binding.name,
        route=reconciliation.route(place.name, source.original),
        file=file,
        scope=tx.directory.scope(place.account, place.name),
        workspace=workspaces.to_save(tx, turn) if turn else None,
    )


def _load(tx: Tx, identity: str) -> AttachmentRow:
    return tx.load(AttachmentRow, "attachment", identity)


def _claim(row: AttachmentRow, path: str) -> str:
    return "held" if row.deadline is not None and row.path == path else "lost"


def request(tx: Tx, plan: Plan) -> str | None:
    """The path to download to, or None if the file is stored."""
    row = _load(tx, authorize(tx, plan.request).identity)
    return row.path if tx.fire("attachment.request", row).means("download") else None


def progress(tx: Tx, plan: Plan, path: str, size: int) -> AttachmentRow:
    authorize(tx, plan.request)
    row, fits = _load(tx, plan.identity), size <= tx.policy.max_file_bytes
    tx.fire("attachment.progress", row, claim=_claim(row, path), size="within" if fits else "over")
    return row


def complete(tx: Tx, plan: Plan, path: str, size: int) -> None:
    row = progress(tx, plan, path, size)
    row.size = size
    tx.fire("attachment.complete", row)


def fail(tx: Tx, plan: Plan, path: str) -> bool:
    """True if the receipt names the path after all: a commit can succeed and not say so."""
    row = _load(tx, plan.identity)
    tx.fire("attachment.fail", row, claim=_claim(row, path))
    return row.path == path


def stored(tx: Tx, plan: Plan, folder: Path) -> tuple[Plan, Path]:
    """Where the bytes are. This only reads, so it holds no lock while it looks at the disk."""
    plan, row = authorize(tx, plan.request), _load(tx, plan.identity)
    if not row.path or row.deadline is not None:  # another source of it has just been purged
        raise Refused("transfer-busy", tx.spec.tables["attachment"].refusals["transfer-busy"])
    tx.fire("attachment.read", row, bytes="present" if (folder / row.path).is_file() else "gone")
    return plan, folder / row.path


def needs_sweep(tx: Tx) -> bool:
    lapsed = tx.first(indexes.LAPSED_TRANSFERS, tx.now)
    return bool(lapsed or selections.unwanted(tx) or deletions.planned(tx))


def sweep(tx: Tx) -> list[str]:
    """Let go of silent transfers and unsent selections. Returns all that is to be deleted."""
    for row in tx.find(indexes.LAPSED_TRANSFERS, tx.now):
        tx.fire("attachment.lapse", row)
    for selection in selections.unwanted(tx):
        selections.discard(tx, selection)
    return deletions.planned(tx)


def forget(tx: Tx, event: EventRow) -> None:
    """For a purge, before it erases the event's descriptors: let go of their files.

    A running transfer loses its claim. The bytes are deleted by the next `tidy` after the commit.
    """
    if event.kind == "output":
        selections.forget_sent(tx, event.id)
    for file in event.content.descriptors():
        place = chains.place(tx, event.conversation)
        fingerprint = tx.require(AccountRow, place.account).fingerprint
        identity = files.identity(fingerprint, place.name, event.native_id, file)
        tx.fire("attachment.purge", _load(tx, identity))


@machine.effect
def claim(tx: Tx, row: AttachmentRow) -> None:
    row.path = f"received/{row.id}-{hash_of(tx.token(), tx.now)[:16]}"
    row.lease_seconds = tx.policy.attempt_seconds


@machine.effect
def lease(tx: Tx, row: AttachmentRow) -> None:
    until = tx.now + row.lease_seconds
    # Renewing costs a commit, so a lease that is nearly new is left as it is.
    if abs(until - (row.deadline or 0)) > row.lease_seconds / 10:
        row.deadline = until


@machine.effect
def keep_receipt(tx: Tx, row: AttachmentRow) -> None:
    row.deadline = None


@machine.effect
def discard(tx: Tx, row: AttachmentRow) -> None:
    tx.remove(AttachmentRow, row.id)
    deletions.plan(tx, row.path)
    row.path = ""
