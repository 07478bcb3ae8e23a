"""Runs the turn machine: the lease, its tries, and how a turn ends."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.errors import Refused
from botpost.statemachines import causes, waking
from botpost.statemachines.causes import Cause
from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.commands import attention, chains, notices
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


def _live_turn() -> Any:
    column = schema.turn.c
    lane = column.conversation == param("conversation"), column.bot == param("bot")
    return schema.turn.select().where(*lane, schema.TURN_IS_LIVE)


def live(tx: Tx, conversation: int, bot: int) -> TurnRow | None:
    row = tx.first(_live_turn, conversation=conversation, bot=bot)
    return row and TurnRow.of(row)


def fire(tx: Tx, turn: TurnRow, event: str, /, *, detail: str | None = None, **facts: str) -> Step:
    step = tx.allow(f"turn.{event}", turn.state, **facts)
    moves = step.target != step.source
    if moves:
        turn.state, turn.rule, turn.due_at, turn.moved_at = step.target, step.code, None, tx.now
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


def step_key(turn: TurnRow, order: object) -> str:
    """Stays the same across tries, for as long as the sources have the same content."""
    return f"turn:{turn.origin or turn.id}:{turn.edition}:{order}"


def _openness(tx: Tx, turn: TurnRow) -> str:
    still_open = any(row.state in ("claimed", "waiting") for row in sources(tx, turn))
    return "open" if still_open else "none"


def setback(tx: Tx, turn: TurnRow, event: str, detail: str | None = None) -> None:
    """`fail` or `lapse`."""
    tries = "left" if turn.tries < tx.policy.turn_tries else "spent"
    fire(tx, turn, event, detail=detail, sources=_openness(tx, turn), tries=tries)


def lose_source(tx: Tx, row: Attention) -> None:
    """A turn that waits for its next try must not hold the conversation for a recalled message."""
    turn = live(tx, row.conversation, row.bot)
    if turn and tx.get(schema.turn_item, turn=turn.id, message=row.message, role="source"):
        fire(tx, turn, "recall", sources=_openness(tx, turn))


def renew(tx: Tx, ticket: Ticket) -> None:
    fire(tx, act(tx, ticket), "renew")


def finish(tx: Tx, ticket: Ticket) -> None:
    fire(tx, act(tx, ticket), "finish")


def _answered() -> Any:
    item, tie, intent = schema.turn_item.c, schema.tie.c, schema.intent.c
    return (
        sa.select(tie.message, intent.state)
        .join_from(schema.turn_item, schema.tie, tie.message == item.message)
        .join(schema.intent, intent.id == tie.intent)
        .where(item.turn == param("turn"), intent.turn == item.turn, tie.slot == DEFAULT_SLOT)
    )


def answered(tx: Tx, turn: int) -> list[int]:
    """The sources whose default slot a reply of this turn holds."""
    return sorted(row.message for row in tx.all(_answered, turn=turn))


failure_effect: Effects[tuple[TurnRow, int, str | None]] = Effects()


def fail(tx: Tx, ticket: Ticket, reason: str | None) -> Refused | None:
    """A failure after the answer is shown even if the turn has ended meanwhile."""
    turn = load(tx, ticket.turn)
    messages = answered(tx, turn.id) if turn.claim == ticket.claim else []
    step = tx.decide("turn.raise", turn.state, answer="given" if messages else "none")
    failure_effect.apply(tx, step, (turn, max(messages, default=0), reason))
    try:
        act(tx, ticket)
    except Refused as refusal:
        return refusal
    setback(tx, turn, "fail", reason)
    return None


@failure_effect
def show_failure(tx: Tx, subject: tuple[TurnRow, int, str | None]) -> None:
    turn, message, detail = subject
    place = chains.place(tx, turn.conversation)
    reason = f"The handler of turn {turn.id} failed after it had answered, and is not run again."
    reason += f" ({detail})" if detail else ""
    where = place.account, place.name
    notices.show(tx, notices.HANDLER_FAILED, where, turn.id, reason, message=message, bot=turn.bot)


def defer(tx: Tx, ticket: Ticket, seconds: float) -> None:
    turn = act(tx, ticket)
    patient = tx.now + seconds <= turn.started_at + tx.policy.turn_defer_seconds
    turn.lease_seconds = seconds
    facts = {"sources": _openness(tx, turn), "delay": "within" if patient else "over"}
    fire(tx, turn, "defer", detail=f"{seconds:g} s", **facts)


def release(tx: Tx, ticket: Ticket) -> None:
    fire(tx, act(tx, ticket), "release")


def stop(tx: Tx, turn: int) -> None:
    fire(tx, load(tx, turn), "stop")


@effect
def start_try(tx: Tx, turn: TurnRow) -> None:
    turn.tries += 1
    turn.claim += 1
    turn.started_at, turn.lease_seconds = turn.started_at or tx.now, tx.policy.turn_lease_seconds


@effect
def lease(tx: Tx, turn: TurnRow) -> None:
    turn.due_at = tx.now + turn.lease_seconds


@effect
def back_off(tx: Tx, turn: TurnRow) -> None:
    assert turn.saved
    turn.lease_seconds = waking.retry_seconds(tx.policy.turn_retry_seconds, turn.tries)
    ended = min(tx.now, turn.saved["due_at"])  # a lapse may be noticed long after
    turn.due_at = ended + turn.lease_seconds


@effect
def retry_later(tx: Tx, turn: TurnRow) -> None:
    turn.deferrals += 1
    lease(tx, turn)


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


@effect
def settle(tx: Tx, turn: TurnRow) -> None:
    if turn.shown:
        accepted = any(row.state == "accepted" for row in tx.all(_answered, turn=turn.id))
        fire(tx, turn, "settle", reply="accepted" if accepted else "none")


@effect
def settle_context(tx: Tx, turn: TurnRow) -> None:
    unchanged = []
    for item in items(tx, turn, "context"):
        same = chains.linked(tx, item.message).change_since(tx, item.observed) == "same"
        row = attention.load(tx, item.message, turn.bot)
        attention.fire(tx, row, "settle", seen="same" if same else "changed")
        unchanged += [row] * same
    if unchanged:
        attention.discard_older(tx, min(unchanged, key=lambda row: (row.at, row.message)))
