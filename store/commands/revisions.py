"""Runs the revision machine: originals, edits, retractions, fetched copies and a Human's choice."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from botpost.statemachines import revisions
from botpost.statemachines.causes import Cause
from botpost.statemachines.compiler import Step
from botpost.statemachines.content import digest
from botpost.statemachines.revisions import Head, Heads
from botpost.store import schema
from botpost.store.commands import admission, attention, causation, chains, outbox, turns
from botpost.store.commands.chains import Linked
from botpost.store.directory import Binding
from botpost.store.records import Chain, EventRow
from botpost.store.statements import Row, param
from botpost.store.transaction import Effects, Tx

event = schema.event.c


@dataclass(slots=True)
class Arrival:
    """An event, and the chain that it concerns."""

    chain: Chain
    row: EventRow
    binding: Binding | None
    """None for a local message."""
    name: str
    """The conversation's native id."""
    cause: Cause | None = None
    head: Head | None = None
    refolded: Heads = ()
    weigh: Callable[[Linked], None] | None = None
    """How a local message reaches its readers."""
    fresh: bool = False
    """Whether it has just become the chain's original, so that no attention exists yet."""


effect: Effects[Arrival] = Effects()


def fire(tx: Tx, arrival: Arrival, event: str, /, **facts: str) -> Step:
    chain = arrival.chain
    step = tx.decide(f"revision.{event}", chain.state, **facts)
    if step.acts:
        chain.state, chain.rule = step.target, step.code
        effect.apply(tx, step, arrival)
        chains.save(tx, chain)
    return step


# Measuring each event's facts.


def original(tx: Tx, arrival: Arrival) -> Step:
    chain, row = arrival.chain, arrival.row
    same = chain.message is None or _is_copy(chains.event(tx, chain.message), row)
    first_live = row.provenance in ("live", "local") and not chain.live
    return fire(
        tx,
        arrival,
        "original",
        copy="same" if same else "different",
        delivery="first-live" if first_live else "other",
        heads=_early_edits(tx, arrival),
    )


def output(tx: Tx, arrival: Arrival) -> Step:
    return fire(tx, arrival, "output", heads=_early_edits(tx, arrival))


def edit(tx: Tx, arrival: Arrival) -> Step:
    chain = arrival.chain
    head, heads = _as_head(tx, arrival), chains.heads(chain)
    return fire(
        tx,
        arrival,
        "edit",
        evidence=_evidence(tx, arrival),
        rank=revisions.rank(heads, head),
        content=revisions.content(heads, "" if heads else _original_digest(tx, chain), head),
    )


def fetched(tx: Tx, arrival: Arrival, *, overtaken: bool) -> Step:
    head, heads = _as_head(tx, arrival), chains.heads(arrival.chain)
    first = _original_digest(tx, arrival.chain)
    unedited = not arrival.row.marked and head.digest == first
    rank = revisions.fetched_rank(heads, head, unedited=unedited, overtaken=overtaken)
    return fire(tx, arrival, "fetched", rank=rank, content=revisions.content(heads, first, head))


def retract(tx: Tx, arrival: Arrival) -> tuple[Step, Chain]:
    """A retraction names a message or one edit. Its own chain remembers it either way."""
    step = fire(tx, arrival, "retract")
    named = edit_named(tx, arrival.chain.conversation, arrival.chain.native_id)
    if not (step.acts and named):
        return step, arrival.chain
    chain = chains.load(tx, named.conversation, named.native_id)
    target = Arrival(chain, arrival.row, arrival.binding, arrival.name)
    before = chains.heads(chain)
    if chain.message:
        target.refolded = _refolded(tx, target, chains.event(tx, chain.message))
    first = _original_digest(tx, chain)
    was, now = ({head.digest for head in heads} or {first} for heads in (before, target.refolded))
    facts = {"heads": revisions.agreement(target.refolded)}
    return fire(
        tx, target, "withdraw", content="same" if was == now else "different", **facts
    ), chain


def choose(tx: Tx, arrival: Arrival, revision: int) -> Step:
    arrival.head = next((h for h in chains.heads(arrival.chain) if h.event == revision), None)
    return fire(tx, arrival, "choose", choice="head" if arrival.head else "other")


def _named_edit() -> Any:
    return sa.select(event.conversation, event.native_id).where(
        event.conversation == param("conversation"), event.revision_id == param("revision_id")
    )


def edit_named(tx: Tx, conversation: int, revision_id: str) -> Row | None:
    return tx.first(_named_edit, conversation=conversation, revision_id=revision_id)


def _is_copy(stored: EventRow, row: EventRow) -> bool:
    # The content of an edited or fetched copy is a revision's, and is weighed as one.
    revised = stored.marked or row.marked or "fetch" in (stored.provenance, row.provenance)
    return (stored.sender, stored.thread, stored.reply_to) == (
        (row.sender, row.thread, row.reply_to)
    ) and (revised or stored.content == row.content)


def _original_digest(tx: Tx, chain: Chain) -> str:
    return chains.event(tx, chain.message).content.digest() if chain.message else ""


def _as_head(tx: Tx, arrival: Arrival) -> Head:
    row, message = arrival.row, arrival.chain.message
    row.digest = row.content.digest()
    arrival.head = _head(arrival, 0, row)
    # The second half tells edits with the same content apart, by the account's basis of order.
    row.digest += f":{digest(*arrival.head[1:3], row.sender, row.revision_id)[:16]}"
    if message:
        arrival.head = _with_files(arrival.head, chains.event(tx, message), row)
    return arrival.head


def _with_files(head: Head, original: EventRow, edit: EventRow) -> Head:
    """An edit's own digest cannot cover files that it keeps, since it may come before them."""
    if not (original.files and edit.keeps_files):
        return head
    return head._replace(digest=chains.content(original, edit).digest())


def _head(arrival: Arrival, event_id: int, row: Row) -> Head:
    order = arrival.binding.order if arrival.binding else "none"
    marker = revisions.marker(order, row.version, row.edited_at)
    return Head(event_id, marker, row.tiebreak, row.digest.partition(":")[0])


def _with_digest() -> Any:
    return sa.select(event.provenance).where(
        event.conversation == param("conversation"),
        event.native_id == param("native_id"),
        event.digest == param("digest"),
    )


def _alike(tx: Tx, row: EventRow) -> list[Row]:
    key = {"conversation": row.conversation, "native_id": row.native_id}
    return tx.all(_with_digest, digest=row.digest, **key)


def _evidence(tx: Tx, arrival: Arrival) -> str:
    chain, row = arrival.chain, arrival.row
    if chain.message and chains.event(tx, chain.message).sender != row.sender:
        return "foreign"
    own_chain = chains.load(tx, chain.conversation, row.revision_id) if row.revision_id else None
    if own_chain and own_chain.state == "tombstone":
        return "withdrawn"
    seen = {known.provenance for known in _alike(tx, row)}
    if not seen:
        return "new"
    return "first-live" if row.provenance == "live" and "live" not in seen else "repeat"


def _edits() -> Any:
    markers = event.version, event.edited_at, event.tiebreak, event.digest
    return (
        sa.select(event.id, event.kind, event.provenance, event.parent, *markers)
        .where(admission.standing_edits(("edit", "choice")))
        .order_by(event.id)
    )


def _refolded(tx: Tx, arrival: Arrival, original: EventRow) -> Heads:
    chain, author = arrival.chain, original.sender
    rows = tx.all(_edits, conversation=chain.conversation, native_id=chain.native_id, author=author)
    edits = {row.id: _head(arrival, row.id, row) for row in rows if row.kind == "edit"}
    if original.files:
        edits = {n: _with_files(head, original, chains.event(tx, n)) for n, head in edits.items()}
    return revisions.fold(
        (edits[edit], row.kind == "choice" or row.provenance == "fetch")
        for row in rows
        if (edit := row.parent or row.id) in edits
    )


def _early_edits(tx: Tx, arrival: Arrival) -> str:
    """Authorship can be checked only now that the original says who the author is."""
    if arrival.chain.message is None and arrival.chain.known:
        arrival.refolded = _refolded(tx, arrival, arrival.row)
    return revisions.agreement(arrival.refolded)


# Effects.


def _cause(tx: Tx, arrival: Arrival) -> Cause:
    if arrival.cause is None:
        assert arrival.binding
        live, stored = arrival.row.provenance == "live", arrival.chain.message
        original = chains.event(tx, stored) if stored else arrival.row
        arrival.cause = causation.trace_inbound(tx, arrival.binding, arrival.name, original, live)
    return arrival.cause


@effect
def keep_original(tx: Tx, arrival: Arrival) -> None:
    causation.stamp(arrival.row, _cause(tx, arrival))
    chains.append(tx, arrival.row, arrival.chain.rule)
    adopt_output(tx, arrival)


@effect
def adopt_output(tx: Tx, arrival: Arrival) -> None:
    arrival.chain.message = arrival.row.id
    arrival.fresh = True


@effect
def keep(tx: Tx, arrival: Arrival) -> None:
    arrival.row.digest = arrival.row.digest or ""
    kept = chains.append(tx, arrival.row, arrival.chain.rule)
    if arrival.head and not arrival.head.event:
        arrival.head = arrival.head._replace(event=kept)


@effect
def keep_evidence(tx: Tx, arrival: Arrival) -> None:
    row = arrival.row
    row.kind, row.digest = "evidence", digest(row.content, row.sender, row.thread, row.reply_to)
    if not _alike(tx, row):
        keep(tx, arrival)


@effect
def keep_copy(tx: Tx, arrival: Arrival) -> None:
    arrival.row.kind, arrival.row.text = "copy", None
    keep(tx, arrival)


@effect
def take_head(tx: Tx, arrival: Arrival) -> None:
    assert arrival.head
    chains.set_heads(arrival.chain, (arrival.head,))


@effect
def add_rival(tx: Tx, arrival: Arrival) -> None:
    assert arrival.head
    chains.set_heads(arrival.chain, revisions.add_rival(chains.heads(arrival.chain), arrival.head))


@effect
def refold(tx: Tx, arrival: Arrival) -> None:
    chains.set_heads(arrival.chain, arrival.refolded)


def _linked(tx: Tx, chain: Chain) -> Linked | None:
    return Linked(chains.event(tx, chain.message), chain) if chain.message else None


@effect
def admit(tx: Tx, arrival: Arrival) -> None:
    chain = arrival.chain
    chain.set_cause(_cause(tx, arrival))
    if arrival.row.provenance in ("live", "local"):
        chain.live = 1
    message = _linked(tx, chain)
    if message and arrival.weigh:
        arrival.weigh(message)
    elif message and arrival.binding:
        # A live copy can show a mention that the edited copy from history had lost.
        binding, copy = arrival.binding, Linked(arrival.row, chain)
        also = (
            admission.addressing(tx, binding, copy) if copy.original is not message.original else ()
        )
        admission.bridged(tx, binding, arrival.name, message, fresh=arrival.fresh, also=also)


@effect
def notice_mention(tx: Tx, arrival: Arrival) -> None:
    binding, row, message = arrival.binding, arrival.row, _linked(tx, arrival.chain)
    mentioned = row.content.mentioned() if row.provenance == "live" else ()
    if not (binding and message and binding.self_id in mentioned):
        return
    if admission.mention_is_new(binding, message):
        admission.external(tx, binding, arrival.name, message, also=["mention"])


@effect
def announce(tx: Tx, arrival: Arrival) -> None:
    if message := arrival.chain.message:
        outbox.review_replies(tx, message)
        source = chains.linked(tx, message)
        replayed = admission.may_be_answered(tx, source.original)
        for row in attention.of_message(tx, message):
            replay = "possible" if replayed or row.doubted else "no"
            attention.fire(tx, row, "change", source=source.standing, replay=replay)
            if source.standing == "retracted":
                turns.lose_source(tx, row)


@effect
def plan_recovery(tx: Tx, arrival: Arrival) -> None:
    if arrival.binding and arrival.binding.capabilities.fetch == "supported":
        arrival.chain.recover_at = arrival.chain.recover_at or tx.now + tx.policy.recovery_seconds
