"""Runs the outbox machine, and holds the effects that any of its rules may have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from botpost.statemachines import attention, chains, fence, indexes, links, sending, turns
from botpost.statemachines.compiler import Step
from botpost.statemachines.directory import not_found
from botpost.statemachines.fence import Fenced
from botpost.statemachines.records import AttemptRow, Intent, Part, ReplySource
from botpost.statemachines.run import Machine, Tx

DEFAULT_SLOT = turns.DEFAULT_SLOT


@dataclass(slots=True)
class Outbound(Fenced):
    reason: str | None = None
    """What the provider or the fence said, to be stored with the next step."""
    retry_after: float | None = None
    inferred: bool = False
    """Whether the cause of a new send is inferred."""
    held_order: bool = False
    """Whether it held a place in its conversation's order before the rule in hand."""


machine: Machine[Outbound] = Machine("outbox")


@machine.before_each
def _stop_timers(tx: Tx, step: Step, send: Outbound) -> None:
    intent = send.intent
    send.held_order, intent.reason = intent.deadline is not None, send.reason
    if step.target != step.source:
        intent.due_at = intent.deadline = None


@machine.after_each
def _note_and_advance(tx: Tx, step: Step, send: Outbound) -> None:
    """The conversation's next send, which has waited with no due time, may now fall due."""
    intent = send.intent
    if intent.kept:
        tx.note("send", intent.id, step, detail=intent.reason)
    if send.held_order and intent.deadline is None:
        following = tx.first(indexes.LIVE_SENDS_TO, intent.conversation)
        if following and following.state == "pending":
            following.due_at = following.due_at or following.not_before
            tx.signals.add("send")


def outbound(tx: Tx, intent: Intent, sources: Sequence[ReplySource]) -> Outbound:
    conversation = chains.place(tx, intent.conversation)
    binding = tx.directory.voices.get((conversation.account, intent.bot))
    return Outbound(intent, conversation, binding, sources)


def load(tx: Tx, send: int) -> Outbound:
    intent = tx.get(Intent, send)
    if intent is None:
        raise not_found("send", send)
    return outbound(tx, intent, tx.find(indexes.SOURCES_OF, send))


def fire(
    tx: Tx, send: Outbound, event: str, details: Mapping[str, Any] | None = None, /, **facts: str
) -> Step:
    past = sending.past(send.intent)
    return tx.fire(f"outbox.{event}", send.intent, send, details=details, past=past, **facts)


def repeat(tx: Tx, send: Outbound) -> str:
    intent, binding = send.intent, send.binding
    window = binding.capabilities.idempotency_seconds if binding and not intent.file else 0
    return sending.repeat(intent, tx.policy, tx.now, window)


def review(
    tx: Tx, send: Outbound, consumer: str | None = None, *, attempting: bool = False
) -> Step:
    """Run the fence on a stored send."""
    verdict = fence.check(tx, send, consumer, attempting=attempting)
    send.reason = verdict.reason
    return fire(tx, send, "fence", fence=verdict.outcome)


def review_replies(tx: Tx, message: int) -> None:
    for source in tx.one_by_one(tx.peek_all(indexes.SENDS_ON, message)):
        review(tx, load(tx, source["intent"]))


def review_account(tx: Tx, account: int) -> None:
    live = [(intent["id"], intent["conversation"]) for intent in tx.peek_all(indexes.LIVE_SENDS)]
    for send, conversation in tx.one_by_one(sorted(live)):
        if chains.place(tx, conversation).account == account:
            review(tx, load(tx, send))


def delivered(tx: Tx, send: Outbound, number: int) -> None:
    fire(tx, send, "delivered", part=sending.part(send.intent, number))


def part_numbered(tx: Tx, intent: Intent, number: int) -> Part:
    """The first part has the send's own id."""
    if number == 1:
        return tx.require(Part, intent.id)
    return tx.find(indexes.PART_NUMBERED, intent.id, number)[0]


def part_with_key(tx: Tx, key: str) -> Part | None:
    """A key ends in its part's id, so it needs no index of its own."""
    digits = key.rpartition("-")[2]
    found = digits.isascii() and digits.isdigit() and len(digits) < 19
    part = tx.get(Part, int(digits)) if found else None
    return part if part and part.key == key else None


def slot_key(intent: Intent) -> str | None:
    """A named slot belongs to one turn, and the default slot to the source."""
    return intent.slot and (
        DEFAULT_SLOT if intent.slot == DEFAULT_SLOT else f"{intent.turn}:{intent.slot}"
    )


def holders(
    tx: Tx, send: Outbound, sources: Sequence[ReplySource] | None = None
) -> list[int | None]:
    """For each source, the send that holds the slot that this one wants."""
    slot, bot = slot_key(send.intent), send.intent.bot
    keys = [(one.message, bot, slot) for one in (send.sources if sources is None else sources)]
    if slot is None:
        return [None for _ in keys]
    return [rows[0]["intent"] if rows else None for rows in tx.peek_each(indexes.SLOT_HOLDER, keys)]


# Effects on slots and attention.


def _tell_attention(tx: Tx, send: Outbound, sources: Sequence[ReplySource], event: str) -> None:
    if send.intent.slot == DEFAULT_SLOT:
        for one in sources:
            source = chains.linked(tx, one.message)
            seen = "same" if source.change_since(tx, one.observed) == "same" else "changed"
            row = attention.load(tx, one.message, send.intent.bot)
            attention.fire(tx, row, event, source=source.standing, seen=seen)


@machine.effect
def take_slots(tx: Tx, send: Outbound) -> None:
    free = [one for one, holder in zip(send.sources, holders(tx, send), strict=True) if not holder]
    for one in free:
        one.slot = slot_key(send.intent)
    _tell_attention(tx, send, free, "answer")


@machine.effect
def free_slots(tx: Tx, send: Outbound) -> None:
    held = [one for one in send.sources if one.slot]
    for one in held:
        one.slot = None
    _tell_attention(tx, send, held, "release")


@machine.effect
def offer_again(tx: Tx, send: Outbound) -> None:
    send.intent.request = None  # so that another try of the turn can ask again
    _tell_attention(tx, send, send.sources, "reoffer")


@machine.effect
def park_sources(tx: Tx, send: Outbound) -> None:
    _tell_attention(tx, send, send.sources, "park")


@machine.effect
def settle_context(tx: Tx, send: Outbound) -> None:
    if send.intent.turn:
        turns.settle_turn(tx, turns.load(tx, send.intent.turn))


# Effects on timers and counters.


@machine.effect
def schedule(tx: Tx, send: Outbound) -> None:
    intent = send.intent
    intent.deadline = intent.expires_at
    if tx.first(indexes.LIVE_SENDS_TO, intent.conversation) is intent:
        intent.due_at = intent.not_before
        tx.signals.add("send")


@machine.effect
def back_off(tx: Tx, send: Outbound) -> None:
    schedule_repeat(tx, send)
    send.intent.deadline = send.intent.expires_at


@machine.effect
def schedule_repeat(tx: Tx, send: Outbound) -> None:
    send.intent.due_at = tx.now + sending.backoff_seconds(send.intent, tx.policy, send.retry_after)


@machine.effect
def postpone(tx: Tx, send: Outbound) -> None:
    waited = tx.now - (send.intent.expires_at - tx.policy.send_expiry_seconds)
    wait = min(max(waited, tx.policy.backoff_seconds), tx.policy.max_backoff_seconds)
    send.intent.due_at = tx.now + max(wait, send.retry_after or 0)


@machine.effect
def unschedule(tx: Tx, send: Outbound) -> None:
    send.intent.due_at = None


@machine.effect
def start_attempt(tx: Tx, send: Outbound) -> None:
    intent, part = send.intent, part_numbered(tx, send.intent, send.intent.part)
    intent.tries += 1
    intent.attempts += 1
    intent.attempted_at, intent.lease_seconds = tx.now, tx.policy.attempt_seconds
    renew(tx, send)
    part.attempted = 1
    tx.add(
        AttemptRow(intent=intent.id, number=intent.attempts, part=intent.part, started_at=tx.now)
    )
    links.note_output(tx, intent.conversation, links.position(chains.event(tx, part.id)))


@machine.effect
def renew(tx: Tx, send: Outbound) -> None:
    send.intent.deadline = tx.now + send.intent.lease_seconds


@machine.effect
def note_doubt(tx: Tx, send: Outbound) -> None:
    intent = send.intent
    if intent.doubted_at is None:
        intent.doubted_at = tx.now if intent.attempted_at is None else intent.attempted_at


@machine.effect
def next_part(tx: Tx, send: Outbound) -> None:
    sending.next_part(send.intent)


@machine.effect
def start_afresh(tx: Tx, send: Outbound) -> None:
    sending.start_afresh(send.intent, tx.policy, tx.now)
    send.intent.epoch = tx.epoch
