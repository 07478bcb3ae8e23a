"""Runs the attention machine, and keeps the wake-ups and the context that follow from it."""

import json
from dataclasses import dataclass
from typing import Any

from botpost.statemachines import waking
from botpost.statemachines.compiler import Step
from botpost.statemachines.waking import Wakeup
from botpost.store import schema
from botpost.store.commands import causation, chains
from botpost.store.directory import not_found
from botpost.store.records import Attention
from botpost.store.statements import Row, param
from botpost.store.transaction import Effects, Tx

column = schema.attention.c

_LANE = "conversation", "bot", "thread"
Lane = tuple[int, int, str]


@dataclass(slots=True)
class Grounds:
    """Why a message is offered to a bot."""

    decided_by: int
    reasons: list[str]
    digest: bool


effect: Effects[tuple[Attention, Grounds | None]] = Effects()


def fire(
    tx: Tx, row: Attention, event: str, grounds: Grounds | None = None, /, **facts: str
) -> Step:
    if row.conversation in tx.directory.channels:
        tx.reach()
    step = tx.allow(f"attention.{event}", row.state, **facts)
    if step.acts:
        if row.saved:
            tx.note("message", row.message, step, bot=row.bot)
        row.state, row.rule = step.target, step.code
        effect.apply(tx, step, (row, grounds))
        tx.save(row)
    return step


def load(tx: Tx, message: int, bot: int) -> Attention:
    row = tx.load(Attention, message=message, bot=bot)
    if row is None:
        raise not_found("Admission of message", message)
    return row


def of_message(tx: Tx, message: int) -> list[Attention]:
    return [Attention.of(row) for row in tx.rows(schema.attention, message=message)]


def reasons(row: Attention | Row) -> tuple[str, ...]:
    return tuple(json.loads(row.reasons)) if row.reasons else ()


@effect
def record(tx: Tx, subject: tuple[Attention, Grounds | None]) -> None:
    row, grounds = subject
    if grounds:
        row.decided_by = grounds.decided_by
        if grounds.reasons:
            row.reasons = json.dumps(sorted({*reasons(row), *grounds.reasons}))
        if grounds.digest or row.digest:
            row.digest = int(grounds.digest)


@effect
def wake(tx: Tx, subject: tuple[Attention, Grounds | None]) -> None:
    tx.woke.append(tx.directory.actors[subject[0].bot].name)
    hasten(tx, subject)


@effect
def note_doubt(tx: Tx, subject: tuple[Attention, Grounds | None]) -> None:
    subject[0].doubted = 1


@effect
def overrule(tx: Tx, subject: tuple[Attention, Grounds | None]) -> None:
    row = subject[0]
    row.doubted = None
    causation.forget_wakes(tx, chains.linked(tx, row.message), row.bot)


@effect
def hasten(tx: Tx, subject: tuple[Attention, Grounds | None]) -> None:
    row = subject[0]
    schedule(tx, (row.conversation, row.bot, row.thread), row.message, row.digest)


def schedule(tx: Tx, lane: Lane, message: int, digest: int | None) -> None:
    tx.signals.add("turn")
    tx.later(_schedule_all, (lane, message, digest))


def _schedule_all(tx: Tx, woken: list[tuple[Lane, int, int | None]]) -> None:
    lanes = [*{lane: None for lane, _, _ in woken}]
    found = zip(lanes, tx.peek_each(schema.wakeup, _LANE, lanes), strict=True)
    stored = {lane: Wakeup._make(row[3:]) for lane, row in found if row}
    wakeups, actors = stored.copy(), tx.directory.actors
    for lane, message, digest in woken:
        mode, policy = "digest" if digest else "now", actors[lane[1]].wake_policy
        wakeups[lane] = waking.schedule(wakeups.get(lane), message, mode, policy, tx.now)
    if wakeups == stored:
        return
    for lane, wakeup in wakeups.items():
        key = dict(zip(_LANE, lane, strict=True))
        if lane not in stored:
            tx.add(schema.wakeup, key | wakeup._asdict())
        elif wakeup != stored[lane]:
            tx.amend(schema.wakeup, key, **wakeup._asdict())


def _context() -> Any:
    return (
        schema.attention.select()
        .where(schema.IS_CONTEXT)
        .where(column.conversation == param("conversation"), column.bot == param("bot"))
        .order_by(column.at.desc(), column.message.desc())
    )


@effect
def trim_context(tx: Tx, subject: tuple[Attention, Grounds | None]) -> None:
    row = subject[0]
    source = chains.linked(tx, row.message)
    # An edit of an answered message is news as of the edit, however old the message is.
    row.at = tx.now if row.reasons and source.chain.heads else source.original.at
    tx.save(row)
    retained_context(tx, row.conversation, row.bot)


def retained_context(tx: Tx, conversation: int, bot: int) -> list[Row]:
    """Apply retention, and return the unsettled items that remain, newest first."""
    kept: list[Row] = []
    for row in tx.all(_context, conversation=conversation, bot=bot):
        if tx.now - row.at > tx.policy.context_kept_seconds:
            fire(tx, Attention.of(row), "discard", overflow="age")
        elif len(kept) >= tx.policy.context_kept_items:
            fire(tx, Attention.of(row), "discard", overflow="count")
        else:
            kept.append(row)
    return kept


def discard_older(tx: Tx, oldest: Attention) -> None:
    """What a later turn would be shown must not come before what this one was."""
    for row in tx.all(_context, conversation=oldest.conversation, bot=oldest.bot):
        if (row.at, row.message) < (oldest.at, oldest.message):
            fire(tx, Attention.of(row), "discard", overflow="passed")
