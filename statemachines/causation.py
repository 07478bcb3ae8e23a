"""Runs the causation machine: a message's root and hop, and whether it may wake a bot."""

from dataclasses import dataclass
from typing import Any

from botpost.statemachines import causes, chains, indexes, links
from botpost.statemachines.causes import ROOT, Cause
from botpost.statemachines.chains import Linked
from botpost.statemachines.compiler import Step
from botpost.statemachines.directory import Binding
from botpost.statemachines.records import Attention, Delivery, EventRow, Part
from botpost.statemachines.run import Machine, Tx

machine: Machine[Any] = Machine("causation")


@dataclass(slots=True)
class Tracing:
    """The cause of a message, as the effects of `trace` make it from its parent's."""

    cause: Cause


def trace(tx: Tx, author: str, parent: Cause | None = None, *, inferred: bool = False) -> Cause:
    known = "none" if parent is None else "inferred" if inferred else "known"
    tracing = Tracing(parent or ROOT)
    tx.fire("causation.trace", None, tracing, author=author, parent=known)
    return tracing.cause


def stamp(row: EventRow, cause: Cause) -> None:
    if cause != ROOT:
        row.put(root=cause.root, hop=cause.hop, parent=cause.parent)


def trace_inbound(tx: Tx, binding: Binding, name: str, message: EventRow, live: bool) -> Cause:
    """The cause of a provider's message in the conversation `name`."""
    if not links.is_bots(tx, message):
        return trace(tx, "person")
    for sibling in tx.directory.senders.get(message.sender, ()):
        theirs = chains.find_conversation(tx, sibling.account, name)
        if part := theirs and chains.output_named(tx, theirs, message.native_id):
            return _trace_sibling(tx, message.conversation, part, live)
    return trace(tx, "foreign", links.followed(tx, binding, message) if live else None)


def _trace_sibling(tx: Tx, conversation: int, part: int, live: bool) -> Cause:
    """Our output, as another of our accounts sees it."""
    output = links.position(chains.event(tx, part))
    if live:
        links.note_output(tx, conversation, output)
    return trace(tx, "sibling", output, inferred=bool(tx.require(Part, part).inferred))


def link_siblings(tx: Tx, binding: Binding, name: str, native_id: str, output: int) -> None:
    """Other local accounts may have seen our output before its receipt came."""
    for other in tx.directory.owners.values():
        theirs = other is not binding and chains.find_conversation(tx, other.account, name)
        chain = chains.load(tx, theirs, native_id) if theirs else None
        if chain and chain.message and chains.event(tx, chain.message).sender == binding.self_id:
            chain.set_cause(_trace_sibling(tx, chain.conversation, output, bool(chain.live)))


def link_reply(tx: Tx, reply: Linked, output: int) -> None:
    """A foreign bot replied to our output before the receipt named it."""
    position, chain = links.position(chains.event(tx, output)), reply.chain
    foreign = reply.original.from_bot and not reply.original.actor
    if foreign and chain.live and (chain.hop or 0) <= position.hop:
        chain.set_cause(trace(tx, "foreign", position))


def _has_company(tx: Tx, message: Linked, to: Attention, root: int) -> bool:
    """Whether the next turn's worth of messages since the root has one to share a turn with."""
    rows = tx.find(
        indexes.WAITING_AFTER,
        to.conversation,
        to.bot,
        to.thread,
        root - 1,
        limit=tx.policy.turn_sources,
    )
    # Outside a Channel, another sender's message would need a turn of its own.
    anyone = to.conversation in tx.directory.channels
    return any(
        (chain.root or original.id) == root
        and (anyone or original.sender == message.original.sender)
        for original, chain in chains.linked_each(tx, [row.message for row in rows])
    )


def _fire(tx: Tx, record: Delivery, event: str, /, **facts: str) -> Step:
    wakes = "left" if record.wakes < tx.policy.wakes_per_chain else "spent"
    return tx.fire(f"causation.{event}", record, details=None, wakes=wakes, **facts)


def deliver(tx: Tx, message: Linked, to: Attention) -> Step:
    cause = message.chain.cause
    root = cause.root or to.message
    if cause.link == "root":  # nothing came before it, so there is nothing to look up
        record = Delivery(root=root, bot=to.bot, state=tx.initial("causation"))
    else:
        record = tx.load(Delivery, "causation", root, to.bot)
    return _fire(
        tx,
        record,
        "deliver",
        link=cause.link,
        hop=causes.hop(cause, tx.policy.hop_limit),
        policy="once" if tx.policy.wake_once_per_chain else "rounds",
        company="waiting" if record.known and _has_company(tx, message, to, root) else "none",
    )


def counted_root(tx: Tx, message: Linked) -> int | None:
    """The root whose wakes a turn on this message uses up. A root's own first wake is free."""
    original, chain = message
    repeated = chain.cause.link != "root" or chain.heads
    return chain.root or original.id if repeated and links.is_bots(tx, original) else None


def wake(tx: Tx, root: int, bot: int) -> bool:
    """Count a turn. False if the root has started all that it may."""
    return _fire(tx, tx.load(Delivery, "causation", root, bot), "wake").means("counted")


def forget_wakes(tx: Tx, message: Linked, bot: int) -> None:
    if (root := counted_root(tx, message)) and (record := tx.get(Delivery, root, bot)):
        record.wakes = 0


@machine.effect
def count_wake(tx: Tx, record: Delivery) -> None:
    record.wakes += 1


@machine.effect
def start_root(tx: Tx, tracing: Tracing) -> None:
    tracing.cause = ROOT


@machine.effect
def count_hop(tx: Tx, tracing: Tracing) -> None:
    tracing.cause = tracing.cause._replace(hop=tracing.cause.hop + 1)


@machine.effect
def mark_output(tx: Tx, tracing: Tracing) -> None:
    tracing.cause = tracing.cause._replace(link="output")


@machine.effect
def mark_inferred(tx: Tx, tracing: Tracing) -> None:
    tracing.cause = tracing.cause._replace(link="inferred")


@machine.effect
def mark_report(tx: Tx, tracing: Tracing) -> None:
    tracing.cause = tracing.cause._replace(link="report")
