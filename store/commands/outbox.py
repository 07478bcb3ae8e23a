"""Runs the outbox machine, and holds the effects that any of its rules may have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from botpost.statemachines import sending
from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.commands import attention, chains, fence, links, turns
from botpost.store.commands.fence import Tie, Tied
from botpost.store.directory import LOCAL, not_found
from botpost.store.records import Intent
from botpost.store.statements import Row, param
from botpost.store.transaction import Effects, Tx

DEFAULT_SLOT = turns.DEFAULT_SLOT

column = schema.intent.c


@dataclass(slots=True)
class Outbound(Tied):
    reason: str | None = None
    """What the provider or the fence said, to be stored with the next step."""
    retry_after: float | None = None
    inferred: bool = False
    """Whether the place of a new send in its chain is inferred."""


effect: Effects[Outbound] = Effects()


def outbound(tx: Tx, intent: Intent, ties: Sequence[Tie]) -> Outbound:
    conversation = chains.place(tx, intent.conversation)
    # The sources of a reply in a Channel, or of a turn's post, are in other conversations.
    spans = conversation.account == LOCAL or (intent.turn and not intent.source)
    tx.reach(None if spans else conversation.name)
    binding = tx.directory.voices.get((conversation.account, intent.bot))
    return Outbound(intent, conversation, binding, ties)


def load(tx: Tx, send: int) -> Outbound:
    intent = tx.load(Intent, id=send)
    if intent is None:
        raise not_found("send", send)
    ties = [Tie(row.message, row.observed, row.slot) for row in tx.rows(schema.tie, intent=send)]
    return outbound(tx, intent, ties)


def fire(tx: Tx, send: Outbound, event: str, /, **facts: str) -> Step:
    intent = send.intent
    step = tx.decide(f"outbox.{event}", intent.state, past=sending.past(intent), **facts)
    if step.acts:
        held_order = intent.deadline is not None
        if step.target != step.source and intent.saved:
            intent.due_at = intent.deadline = None
        intent.state, intent.rule, intent.reason = step.target, step.code, send.reason
        effect.apply(tx, step, send)
        if intent.kept:
            tx.save(intent)
            tx.note("send", intent.id, step, detail=intent.reason)
        if held_order and intent.deadline is None and tx.run(_advance, id=intent.conversation):
            tx.signals.add("send")
    return step


def _live() -> Any:
    others = schema.intent.alias("others").c
    return sa.select(sa.func.min(others.id).label("id")).where(
        others.conversation == param("id"), others.deadline.is_not(None)
    )


def _advance() -> Any:
    """The conversation's next send, which has waited with no due time, falls due."""
    waiting = column.id == _live().scalar_subquery(), column.state == "pending"
    return schema.intent.update().where(*waiting).values(due_at=sa.func.coalesce(column.due_at, 0))


def repeat(tx: Tx, send: Outbound) -> str:
    intent, binding = send.intent, send.binding
    window = binding.capabilities.idempotency_seconds if binding and not intent.file else 0
    return sending.repeat(intent, tx.policy, tx.now, window)


def review(
    tx: Tx, send: Outbound, consumer: str | None = None, *, attempting: bool = False
) -> Step:
    """Run the fence on a stored send."""
    verdict = fence.check(tx, send, consumer, attempting=attempting)
    send.reason = verdict.refusal
    return fire(tx, send, "fence", fence=verdict.outcome)


def _tied_to() -> Any:
    return sa.select(schema.tie.c.intent).where(schema.tie.c.message == param("message"))


def review_replies(tx: Tx, message: int) -> None:
    for tie in sorted(tx.all(_tied_to, message=message)):
        review(tx, load(tx, tie.intent))


def _live_on_account() -> Any:
    place = schema.conversation.c
    return (
        sa.select(column.id)
        .join_from(schema.intent, schema.conversation, place.id == column.conversation)
        .where(schema.INTENT_IS_LIVE, place.account + 0 == param("account"))
    )


def review_account(tx: Tx, account: int) -> None:
    for send in sorted(tx.all(_live_on_account, account=account)):
        review(tx, load(tx, send.id))


def delivered(tx: Tx, send: Outbound, number: int) -> None:
    fire(tx, send, "delivered", part=sending.part(send.intent, number))


def part_in_hand(tx: Tx, intent: Intent) -> Row:
    return tx.one(schema.part, intent=intent.id, number=intent.part)


def part_with_key(tx: Tx, key: str) -> Row | None:
    """A key ends in its part's id, so it needs no index of its own."""
    digits = key.rpartition("-")[2]
    found = digits.isascii() and digits.isdigit() and len(digits) < 19
    part = tx.get(schema.part, id=int(digits)) if found else None
    return part if part and part.key == key else None


def slot_key(intent: Intent) -> str | None:
    """A named slot belongs to one turn, and the default slot to the source."""
    return intent.slot and (
        DEFAULT_SLOT if intent.slot == DEFAULT_SLOT else f"{intent.turn}:{intent.slot}"
    )


def holders(tx: Tx, send: Outbound, sources: Sequence[Tie] | None = None) -> list[int | None]:
    """For each source, the send that holds the slot that this one wants."""
    slot, bot = slot_key(send.intent), send.intent.bot
    ties = send.ties if sources is None else sources
    rows = (slot and tx.get(schema.tie, message=t.message, bot=bot, slot=slot) for t in ties)
    return [row.intent if row else None for row in rows]


# Effects on slots and attention.


def _tell_attention(tx: Tx, send: Outbound, ties: Sequence[Tie], event: str) -> None:
    if send.intent.slot == DEFAULT_SLOT:
        for tie in ties:
            source = chains.linked(tx, tie.message)
            seen = "same" if source.change_since(tx, tie.observed) == "same" else "changed"
            row = attention.load(tx, tie.message, send.intent.bot)
            attention.fire(tx, row, event, source=source.standing, seen=seen)


def _set_slots(tx: Tx, send: Outbound, ties: Sequence[Tie], slot: str | None) -> None:
    for tie in ties:
        tx.update(schema.tie, {"intent": send.intent.id, "message": tie.message}, slot=slot)
    changed = set(ties)
    send.ties = [tie._replace(slot=slot) if tie in changed else tie for tie in send.ties]


@effect
def take_slots(tx: Tx, send: Outbound) -> None:
    if send.intent.slot:
        free = [tie for tie, holder in zip(send.ties, holders(tx, send), strict=True) if not holder]
        _set_slots(tx, send, free, slot_key(send.intent))
        _tell_attention(tx, send, free, "answer")


@effect
def free_slots(tx: Tx, send: Outbound) -> None:
    held = [tie for tie in send.ties if tie.slot]
    _set_slots(tx, send, held, None)
    _tell_attention(tx, send, held, "release")


@effect
def offer_again(tx: Tx, send: Outbound) -> None:
    send.intent.request = None  # so that another try of the turn can ask again
    _tell_attention(tx, send, send.ties, "reoffer")


@effect
def park_sources(tx: Tx, send: Outbound) -> None:
    _tell_attention(tx, send, send.ties, "park")


@effect
def settle_context(tx: Tx, send: Outbound) -> None:
    if send.intent.turn:
        tx.save(send.intent)
        turns.settle(tx, turns.load(tx, send.intent.turn))


# Effects on timers and counters.


@effect
def schedule(tx: Tx, send: Outbound) -> None:
    intent = send.intent
    first = tx.all(_live, id=intent.conversation)[0].id
    intent.deadline = intent.expires_at
    if first is None or first >= intent.id:
        intent.due_at = 0
        tx.signals.add("send")


@effect
def back_off(tx: Tx, send: Outbound) -> None:
    schedule_repeat(tx, send)
    send.intent.deadline = send.intent.expires_at


@effect
def schedule_repeat(tx: Tx, send: Outbound) -> None:
    send.intent.due_at = tx.now + sending.backoff_seconds(send.intent, tx.policy, send.retry_after)


@effect
def postpone(tx: Tx, send: Outbound) -> None:
    waited = tx.now - (send.intent.expires_at - tx.policy.send_expiry_seconds)
    wait = min(max(waited, tx.policy.backoff_seconds), tx.policy.max_backoff_seconds)
    send.intent.due_at = tx.now + max(wait, send.retry_after or 0)


@effect
def unschedule(tx: Tx, send: Outbound) -> None:
    send.intent.due_at = None


@effect
def start_attempt(tx: Tx, send: Outbound) -> None:
    intent, part = send.intent, part_in_hand(tx, send.intent)
    intent.tries += 1
    intent.attempts += 1
    intent.attempted_at, intent.lease_seconds = tx.now, tx.policy.attempt_seconds
    renew(tx, send)
    attempt = {"intent": intent.id, "number": intent.attempts, "part": intent.part}
    tx.add(schema.attempt, attempt | {"started_at": tx.now})
    if not part.attempted:
        tx.update(schema.part, {"id": part.id}, attempted=1)
    links.note_output(tx, intent.conversation, links.position(chains.event(tx, part.id)))


@effect
def renew(tx: Tx, send: Outbound) -> None:
    send.intent.deadline = tx.now + send.intent.lease_seconds


@effect
def note_doubt(tx: Tx, send: Outbound) -> None:
    intent = send.intent
    if intent.doubted_at is None:
        intent.doubted_at = tx.now if intent.attempted_at is None else intent.attempted_at


@effect
def next_part(tx: Tx, send: Outbound) -> None:
    sending.next_part(send.intent)


@effect
def start_afresh(tx: Tx, send: Outbound) -> None:
    sending.start_afresh(send.intent, tx.policy, tx.now)
    send.intent.epoch = tx.epoch
