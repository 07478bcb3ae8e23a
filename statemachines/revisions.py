"""Runs the revision machine: originals, edits, retractions, fetched copies and a Human's choice."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from botpost.statemachines import (
    admission,
    attention,
    causation,
    chains,
    heads,
    indexes,
    outbox,
    turns,
)
from botpost.statemachines.causes import Cause
from botpost.statemachines.chains import Linked
from botpost.statemachines.compiler import Step
from botpost.statemachines.content import Content, hash_of
from botpost.statemachines.directory import Binding
from botpost.statemachines.heads import Head, Heads
from botpost.statemachines.records import Chain, EventRow
from botpost.statemachines.run import Machine, Tx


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
    offer: Callable[[Linked], None] | None = None
    """How a local message reaches its readers."""
    fresh: bool = False
    """Whether it has just become the chain's original, so that no attention exists yet."""


machine: Machine[Arrival] = Machine("revision")

ROUTE = "sender", "thread", "reply_to"
COMPARED = (*ROUTE, *Content._fields)
"""The definition of a duplicate: an original's copy has the same values in these columns."""
MARKERS = "version", "edited_at"
"""A copy with one of these has been edited, and only its `ROUTE` is compared."""
EXACT_COPY = {"copy": "same", "delivery": "other", "heads": "agreed"}
"""The facts of a duplicate whose original came live."""
_route, _compared = attrgetter(*ROUTE), attrgetter(*COMPARED)


def fire(tx: Tx, arrival: Arrival, event: str, /, **facts: str) -> Step:
    return tx.fire(f"revision.{event}", arrival.chain, arrival, details=None, **facts)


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
    head, standing = _as_head(tx, arrival), chains.heads(chain)
    return fire(
        tx,
        arrival,
        "edit",
        evidence=_evidence(tx, arrival),
        rank=heads.rank(standing, head),
        content=heads.content(standing, "" if standing else _original_hash(tx, chain), head),
    )


def fetched(tx: Tx, arrival: Arrival, *, overtaken: bool) -> Step:
    head, standing = _as_head(tx, arrival), chains.heads(arrival.chain)
    first = _original_hash(tx, arrival.chain)
    unedited = not arrival.row.marked and head.hash == first
    rank = heads.fetched_rank(standing, head, unedited=unedited, overtaken=overtaken)
    return fire(tx, arrival, "fetched", rank=rank, content=heads.content(standing, first, head))


def retract(tx: Tx, arrival: Arrival) -> tuple[Step, Chain]:
    """A retraction names a message or one edit. Its own chain remembers it either way."""
    step = fire(tx, arrival, "retract")
    named = edit_named(tx, arrival.chain.conversation, arrival.chain.native_id)
    if not (step.acts and named):
        return step, arrival.chain
    chain = chains.load(tx, named.conversation, named.native_id or "")
    target = Arrival(chain, arrival.row, arrival.binding, arrival.name)
    before = chains.heads(chain)
    if chain.message:
        target.refolded = _refolded(tx, target, chains.event(tx, chain.message))
    first = _original_hash(tx, chain)
    was, now = ({head.hash for head in heads} or {first} for heads in (before, target.refolded))
    facts = {"heads": heads.agreement(target.refolded)}
    return fire(
        tx, target, "withdraw", content="same" if was == now else "different", **facts
    ), chain


def choose(tx: Tx, arrival: Arrival, revision: int) -> Step:
    arrival.head = next((h for h in chains.heads(arrival.chain) if h.event == revision), None)
    return fire(tx, arrival, "choose", choice="head" if arrival.head else "other")


def edit_named(tx: Tx, conversation: int, revision_id: str) -> EventRow | None:
    return tx.first(indexes.EDIT_NAMED, conversation, revision_id)


def _is_copy(stored: EventRow, row: EventRow) -> bool:
    # The content of an edited or fetched copy is a revision's, and is judged as one.
    revised = stored.marked or row.marked or "fetch" in (stored.provenance, row.provenance)
    compared = _route if revised else _compared
    return compared(stored) == compared(row)


def _original_hash(tx: Tx, chain: Chain) -> str:
    return chains.event(tx, chain.message).content.hash() if chain.message else ""


def _as_head(tx: Tx, arrival: Arrival) -> Head:
    row, message = arrival.row, arrival.chain.message
    row.digest = row.content.hash()
    arrival.head = _head(arrival, 0, row)
    # The second half tells edits with the same content apart, by the account's basis of order.
    row.digest += f":{hash_of(*arrival.head[1:3], row.sender, row.revision_id)[:16]}"
    if message:
        arrival.head = _with_files(arrival.head, chains.event(tx, message), row)
    return arrival.head


def _with_files(head: Head, original: EventRow, edit: EventRow) -> Head:
    """An edit's own digest cannot cover files that it keeps, since it may come before them."""
    if not (original.files and edit.keeps_files):
        return head
    return head._replace(hash=chains.content(original, edit).hash())


def _head(arrival: Arrival, event_id: int, row: EventRow) -> Head:
    order = arrival.binding.order if arrival.binding else "none"
    marker = heads.marker(order, row.version, row.edited_at)
    return Head(event_id, marker, row.tiebreak, (row.digest or "").partition(":")[0])


def _alike(tx: Tx, row: EventRow) -> list[EventRow]:
    return tx.find(indexes.WITH_HASH, row.conversation, row.native_id, row.digest)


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


def _refolded(tx: Tx, arrival: Arrival, original: EventRow) -> Heads:
    rows = chains.standing_events(tx, arrival.chain, original.sender, "edit", "choice")
    edits = {
        row.id: _with_files(_head(arrival, row.id, row), original, row)
        for row in rows
        if row.kind == "edit"
    }
    return heads.fold(
        (edits[edit], row.kind == "choice" or row.provenance == "fetch")
        for row in rows
        if (edit := row.parent or row.id) in edits
    )


def _early_edits(tx: Tx, arrival: Arrival) -> str:
    """Authorship can be checked only now that the original says who the author is."""
    if arrival.chain.message is None and arrival.chain.known:
        arrival.refolded = _refolded(tx, arrival, arrival.row)
    return heads.agreement(arrival.refolded)


# Effects.


def _cause(tx: Tx, arrival: Arrival) -> Cause:
    if arrival.cause is None:
        assert arrival.binding
        live, stored = arrival.row.provenance == "live", arrival.chain.message
        original = chains.event(tx, stored) if stored else arrival.row
        arrival.cause = causation.trace_inbound(tx, arrival.binding, arrival.name, original, live)
    return arrival.cause


@machine.effect
def keep_original(tx: Tx, arrival: Arrival) -> None:
    causation.stamp(arrival.row, _cause(tx, arrival))
    chains.append(tx, arrival.row, arrival.chain.rule)
    adopt_output(tx, arrival)


@machine.effect
def adopt_output(tx: Tx, arrival: Arrival) -> None:
    arrival.chain.message = arrival.row.id
    arrival.fresh = True


@machine.effect
def keep(tx: Tx, arrival: Arrival) -> None:
    arrival.row.digest = arrival.row.digest or ""
    kept = chains.append(tx, arrival.row, arrival.chain.rule)
    if arrival.head and not arrival.head.event:
        arrival.head = arrival.head._replace(event=kept)


@machine.effect
def keep_evidence(tx: Tx, arrival: Arrival) -> None:
    row = arrival.row
    row.kind, row.digest = "evidence", hash_of(row.content, row.sender, row.thread, row.reply_to)
    if not _alike(tx, row):
        keep(tx, arrival)


@machine.effect
def keep_copy(tx: Tx, arrival: Arrival) -> None:
    arrival.row.kind, arrival.row.text = "copy", None
    keep(tx, arrival)


@machine.effect
def take_head(tx: Tx, arrival: Arrival) -> None:
    assert arrival.head
    chains.set_heads(arrival.chain, (arrival.head,))


@machine.effect
def add_rival(tx: Tx, arrival: Arrival) -> None:
    assert arrival.head
    chains.set_heads(arrival.chain, heads.add_rival(chains.heads(arrival.chain), arrival.head))


@machine.effect
def refold(tx: Tx, arrival: Arrival) -> None:
    chains.set_heads(arrival.chain, arrival.refolded)


def _linked(tx: Tx, chain: Chain) -> Linked | None:
    return Linked(chains.event(tx, chain.message), chain) if chain.message else None


@machine.effect
def admit(tx: Tx, arrival: Arrival) -> None:
    chain = arrival.chain
    chain.set_cause(_cause(tx, arrival))
    if arrival.row.provenance in ("live", "local"):
        chain.live = 1
    message = _linked(tx, chain)
    if message and arrival.offer:
        arrival.offer(message)
    elif message and arrival.binding:
        # A live copy can show a mention that the edited copy from history had lost.
        binding, copy = arrival.binding, Linked(arrival.row, chain)
        also = (
            admission.addressing(tx, binding, copy) if copy.original is not message.original else ()
        )
        admission.bridged(tx, binding, arrival.name, message, fresh=arrival.fresh, also=also)


@machine.effect
def notice_mention(tx: Tx, arrival: Arrival) -> None:
    binding, row, message = arrival.binding, arrival.row, _linked(tx, arrival.chain)
    mentioned = row.content.mentioned() if row.provenance == "live" else ()
    if not (binding and message and binding.self_id in mentioned):
        return
    if admission.mention_is_new(binding, message):
        admission.external(tx, binding, arrival.name, message, also=["mention"])


@machine.effect
def announce(tx: Tx, arrival: Arrival) -> None:
    if message := arrival.chain.message:
        outbox.review_replies(tx, message)
        source = chains.linked(tx, message)
        replayed = admission.may_be_answered(tx, source.original)
        for row in tx.find(indexes.ATTENTION_TO, message):
            replay = "possible" if replayed or row.doubted else "no"
            attention.fire(tx, row, "change", source=source.standing, replay=replay)
            if source.standing == "retracted":
                turns.lose_source(tx, row)


@machine.effect
def plan_recovery(tx: Tx, arrival: Arrival) -> None:
    if arrival.binding and arrival.binding.capabilities.fetch == "supported":
        arrival.chain.recover_at = arrival.chain.recover_at or tx.now + tx.policy.recovery_seconds
