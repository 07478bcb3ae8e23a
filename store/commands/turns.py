"""Runs the turn machine: the lease, its tries, and how a turn ends."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.statemachines import causes
from botpost.statemachines.causes import Cause
from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.commands import attention, chains
from botpost.store.directory import not_found
from botpost.store.records import Attention, TurnRow
from botpost.store.statements import Row, param
from botpost.store.transaction import Effects, Tx

DEFAULT_SLOT = "default"


class Ticket(NamedTuple):
    """The authority of a turn's handle: one claim on one turn."""

    turn: int
    claim: int


effect: Effects[TurnRow] = Effects()


def load(tx: Tx, turn: int) -> TurnRow:
    row = tx.load(TurnRow, id=turn)
    if row is None:
        raise not_found("turn", turn)
    return row


def fire(tx: Tx, turn: TurnRow, event: str, /, *, detail: str | None = None, **facts: str) -> Step:
    step = tx.allow(f"turn.{event}", turn.state, **facts)
    moves = step.target != step.source
    if moves:
        turn.state, turn.rule, turn.due_at = step.target, step.code, None
    effect.apply(tx, step, turn)
    if turn.saved is None and moves:
        turn.id = tx.insert(schema.turn, **vars(turn))
        turn.saved = vars(turn).copy()
    elif step.acts:
        tx.save(turn)
    if moves:
        tx.note("turn", turn.id, step, detail=detail)
    if moves and step.source != tx.initial("turn"):
        tx.signals.add("turn")  # its conversation may be free for the next one
    return step


def act(tx: Tx, ticket: Ticket) -> TurnRow:
    """The turn, if the ticket still holds it."""
    turn = load(tx, ticket.turn)
    held = turn.claim == ticket.claim and tx.now < (turn.due_at or 0)
    fire(tx, turn, "act", claim="held" if held else "lost")
    return turn


def items(tx: Tx, turn: TurnRow, role: str = "source") -> list[Row]:
    rows = tx.rows(schema.turn_item, turn=turn.id, role=role)
    return sorted(rows, key=lambda row: row.position)


def sources(tx: Tx, turn: TurnRow) -> list[Attention]:
    return [attention.load(tx, item.message, turn.bot) for item in items(tx, turn)]


def cause(tx: Tx, turn: TurnRow) -> Cause:
    """Where the deepest source that the turn consumed stands."""
    found = (chains.linked(tx, item.message) for item in items(tx, turn))
    return causes.deepest(causes.position(s.original.id, s.chain.cause) for s in found)


def setback(tx: Tx, turn: TurnRow, event: str, detail: str | None = None) -> None:
    """`fail` or `lapse`."""
    still_open = any(row.state in ("claimed", "waiting") for row in sources(tx, turn))
    tries = "left" if turn.tries < tx.policy.turn_tries else "spent"
    fire(tx, turn, event, detail=detail, sources="open" if still_open else "none", tries=tries)


def renew(tx: Tx, ticket: Ticket) -> None:
    fire(tx, act(tx, ticket), "renew")


def finish(tx: Tx, ticket: Ticket) -> None:
    fire(tx, act(tx, ticket), "finish")


def fail(tx: Tx, ticket: Ticket, reason: str | None) -> None:
    setback(tx, act(tx, ticket), "fail", reason)


def release(tx: Tx, ticket: Ticket) -> None:
    fire(tx, act(tx, ticket), "release")


def stop(tx: Tx, turn: int) -> None:
    fire(tx, load(tx, turn), "stop")


@effect
def start_try(tx: Tx, turn: TurnRow) -> None:
    turn.tries += 1
    turn.claim += 1


@effect
def lease(tx: Tx, turn: TurnRow) -> None:
    turn.due_at = tx.now + tx.policy.turn_lease_seconds


@effect
def retry_soon(tx: Tx, turn: TurnRow) -> None:
    turn.due_at = tx.now + tx.policy.turn_retry_seconds


@effect
def retry_now(tx: Tx, turn: TurnRow) -> None:
    turn.due_at = 0


@effect
def refund_try(tx: Tx, turn: TurnRow) -> None:
    turn.tries -= 1


@effect
def leave_sources(tx: Tx, turn: TurnRow) -> None:
    for row in sources(tx, turn):
        attention.fire(tx, row, "leave")


@effect
def park_sources(tx: Tx, turn: TurnRow) -> None:
    for row in sources(tx, turn):
        attention.fire(tx, row, "park")


def _accepted_reply() -> Any:
    item, tie, intent = schema.turn_item.c, schema.tie.c, schema.intent.c
    return (
        sa.select(intent.id)
        .join_from(schema.turn_item, schema.tie, tie.message == item.message)
        .join(schema.intent, intent.id == tie.intent)
        .where(item.turn == param("turn"), intent.turn == item.turn)
        .where(tie.slot == DEFAULT_SLOT, intent.state == "accepted")
        .limit(1)
    )


@effect
def settle(tx: Tx, turn: TurnRow) -> None:
    if turn.shown:
        accepted = tx.first(_accepted_reply, turn=turn.id)
        fire(tx, turn, "settle", reply="accepted" if accepted else "none")


@effect
def settle_context(tx: Tx, turn: TurnRow) -> None:
    for item in items(tx, turn, "context"):
        same = chains.linked(tx, item.message).change_since(tx, item.observed) == "same"
        row = attention.load(tx, item.message, turn.bot)
        attention.fire(tx, row, "settle", seen="same" if same else "changed")
