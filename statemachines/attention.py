"""Runs the attention machine, and keeps the wake-ups and the context that follow from it."""

import json
from dataclasses import dataclass

from botpost.statemachines import causation, chains, indexes, waking
from botpost.statemachines.compiler import Step
from botpost.statemachines.directory import not_found
from botpost.statemachines.records import Attention, ContextMark, WakeupRow
from botpost.statemachines.run import Machine, Tx
from botpost.statemachines.waking import Wakeup

InboxKey = tuple[int, int, str]
"""A conversation, a bot and a thread: what waits there can share a turn."""


@dataclass(slots=True)
class Grounds:
    """Why a message is offered to a bot."""

    decided_by: int
    reasons: list[str]
    digest: bool


Subject = tuple[Attention, Grounds | None]
machine: Machine[Subject] = Machine("attention")


@machine.before_each
def _note(tx: Tx, step: Step, subject: Subject) -> None:
    row = subject[0]
    if row.known:  # the row itself names its first rule
        tx.note("message", row.message, step, bot=row.bot)


def fire(
    tx: Tx, row: Attention, event: str, grounds: Grounds | None = None, /, **facts: str
) -> Step:
    return tx.fire(f"attention.{event}", row, (row, grounds), details=None, **facts)


def load(tx: Tx, message: int, bot: int) -> Attention:
    row = tx.get(Attention, message, bot)
    if row is None:
        raise not_found("Admission of message", message)
    return row


@machine.effect
def record(tx: Tx, subject: Subject) -> None:
    row, grounds = subject
    if grounds:
        row.decided_by = grounds.decided_by
        if grounds.reasons:
            row.reasons = json.dumps(sorted({*row.why, *grounds.reasons}))
        if grounds.digest or row.digest:
            row.digest = int(grounds.digest)


@machine.effect
def wake(tx: Tx, subject: Subject) -> None:
    tx.woke.append(tx.directory.actors[subject[0].bot].name)
    hasten(tx, subject)


@machine.effect
def note_doubt(tx: Tx, subject: Subject) -> None:
    subject[0].doubted = 1


@machine.effect
def overrule(tx: Tx, subject: Subject) -> None:
    row = subject[0]
    row.doubted = None
    causation.forget_wakes(tx, chains.linked(tx, row.message), row.bot)


@machine.effect
def hasten(tx: Tx, subject: Subject) -> None:
    row = subject[0]
    schedule(tx, (row.conversation, row.bot, row.thread), row.message, row.digest)


def schedule(tx: Tx, inbox: InboxKey, message: int, digest: int | None) -> None:
    tx.signals.add("turn")
    known = tx.peek(WakeupRow, inbox)
    if known and not known["due_at"] and known["message"] <= message:  # due, and in its place
        return
    row = tx.get(WakeupRow, *inbox)
    before = Wakeup(row.message, row.due_at, row.digested, row.burst_at) if row else None
    policy = tx.directory.actors[inbox[1]].wake_policy
    after = waking.schedule(before, message, "digest" if digest else "now", policy, tx.now)
    row = row or tx.add(WakeupRow(conversation=inbox[0], bot=inbox[1], thread=inbox[2]))
    row.message, row.due_at, row.digested, row.burst_at = after


@machine.effect
def trim_context(tx: Tx, subject: Subject) -> None:
    row = subject[0]
    source = chains.linked(tx, row.message)
    # An edit of an answered message is news as of the edit, however old the message is.
    row.at = tx.now if row.reasons and source.chain.heads else source.original.at
    mark = tx.get(ContextMark, row.conversation, row.bot)
    if mark and (row.at, row.message) < (mark.at, mark.message):  # it has come late
        fire(tx, row, "discard", overflow="passed")
    retained_context(tx, row.conversation, row.bot)


def retained_context(tx: Tx, conversation: int, bot: int) -> list[Attention]:
    """Apply retention, and return the unsettled items that remain, newest first."""
    kept: list[Attention] = []
    for row in tx.find(indexes.CONTEXT, conversation, bot):
        if tx.now - (row.at or 0) > tx.policy.context_kept_seconds:
            fire(tx, row, "discard", overflow="age")
        elif len(kept) >= tx.policy.context_kept_items:
            fire(tx, row, "discard", overflow="count")
        else:
            kept.append(row)
    return kept


def discard_older(tx: Tx, oldest: Attention) -> None:
    """What a later turn would be shown must not come before what this one was."""
    mark = ContextMark(conversation=oldest.conversation, bot=oldest.bot)
    mark.put(at=oldest.at, message=oldest.message)
    tx.replace(mark)
    for row in tx.find(indexes.CONTEXT, oldest.conversation, oldest.bot):
        if (row.at, row.message) < (oldest.at, oldest.message):
            fire(tx, row, "discard", overflow="passed")
