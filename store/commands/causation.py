"""Runs the causation machine: a message's root and hop, and whether it may wake a bot."""

from typing import Any

import sqlalchemy as sa

from botpost.statemachines import causes
from botpost.statemachines.causes import ROOT, Cause
from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.commands import chains, links
from botpost.store.commands.chains import Linked
from botpost.store.directory import Binding
from botpost.store.records import Attention, Delivery, EventRow
from botpost.store.statements import param
from botpost.store.transaction import Effects, Tx

event, attention = schema.event.c, schema.attention.c

effect: Effects[Delivery] = Effects()


def trace(tx: Tx, author: str, parent: Cause | None = None, *, inferred: bool = False) -> Cause:
    known = "none" if parent is None else "inferred" if inferred else "known"
    cause, step = (
        parent or ROOT,
        tx.decide("causation.trace", tx.initial("causation"), author=author, parent=known),
    )
    for name in step.effects:
        cause = causes.EFFECTS[name](cause)
    return cause


def stamp(row: EventRow, cause: Cause) -> None:
    if cause != ROOT:
        row.put(root=cause.root, hop=cause.hop, parent=cause.parent)


def trace_inbound(tx: Tx, binding: Binding, name: str, message: EventRow, live: bool) -> Cause:
    """The cause of a provider's message in the conversation `name`."""
    if not links.is_bots(tx, message):
        return trace(tx, "person")
    for sibling in tx.directory.senders.get(message.sender, ()):
        theirs = chains.find_conversation(tx, sibling.account, name)
        echo = theirs and tx.get(schema.echo, conversation=theirs, native_id=message.native_id)
        if echo and echo.part:
            return _trace_sibling(tx, message.conversation, echo.part, live)
    return trace(tx, "foreign", links.followed(tx, binding, message) if live else None)


def _trace_sibling(tx: Tx, conversation: int, part: int, live: bool) -> Cause:
    """Our output, as another of our accounts sees it."""
    output = links.position(chains.event(tx, part))
    if live:
        links.note_output(tx, conversation, output)
    return trace(tx, "sibling", output, inferred=bool(tx.one(schema.part, id=part).inferred))


def link_siblings(tx: Tx, binding: Binding, name: str, native_id: str, output: int) -> None:
    """Other local accounts may have seen our output before its receipt came."""
    for other in tx.directory.owners.values():
        theirs = other is not binding and chains.find_conversation(tx, other.account, name)
        chain = chains.load(tx, theirs, native_id) if theirs else None
        if chain and chain.message and chains.event(tx, chain.message).sender == binding.self_id:
            chain.set_cause(_trace_sibling(tx, chain.conversation, output, bool(chain.live)))
            chains.save(tx, chain)


def link_reply(tx: Tx, reply: Linked, output: int) -> None:
    """A foreign bot replied to our output before the receipt named it."""
    position, chain = links.position(chains.event(tx, output)), reply.chain
    foreign = reply.original.from_bot and not reply.original.actor
    if foreign and chain.live and (chain.hop or 0) <= position.hop:
        chain.set_cause(trace(tx, "foreign", position))
        chains.save(tx, chain)


def _company() -> Any:
    chain = schema.chain.c
    # A late receipt or a new root changes the chain's cause, and never the event's.
    root = sa.case((chain.message.is_(None), event.root), else_=chain.root)
    its_chain = sa.and_(
        chain.conversation == event.conversation, chain.native_id == event.native_id
    )
    return (
        sa.select(attention.message)
        .join_from(schema.attention, schema.event, event.id == attention.message)
        .outerjoin(schema.chain, its_chain)
        .where(schema.IS_WAITING, attention.conversation == param("conversation"))
        .where(attention.bot == param("bot"), attention.thread == param("thread"))
        .where(sa.func.coalesce(root, event.id) == param("root"))
        .where(event.sender == sa.func.coalesce(param("sender"), event.sender))
        .order_by(attention.message.desc())
        .limit(1)
    )


def _load(tx: Tx, root: int, bot: int) -> Delivery:
    stored = tx.load(Delivery, root=root, bot=bot)
    return stored or Delivery(root=root, bot=bot, state=tx.initial("causation"))


def _fire(tx: Tx, record: Delivery, event: str, /, **facts: str) -> Step:
    wakes = "left" if record.wakes < tx.policy.wakes_per_chain else "spent"
    step = tx.decide(f"causation.{event}", record.state, wakes=wakes, **facts)
    if step.acts:
        tx.reach()  # a chain spans conversations
        record.state, record.rule = step.target, step.code
        effect.apply(tx, step, record)
        tx.save(record)
    return step


def deliver(tx: Tx, message: Linked, to: Attention) -> Step:
    cause, company = message.chain.cause, None
    root = cause.root or to.message
    if cause.link == "root":  # the first message of its chain, so there is nothing to look up
        record = Delivery(root=root, bot=to.bot, state=tx.initial("causation"))
    elif (record := _load(tx, root, to.bot)).saved:
        lane = {"conversation": to.conversation, "bot": to.bot, "thread": to.thread}
        # Outside a Channel, another sender's message would need a turn of its own.
        sender = None if to.conversation in tx.directory.channels else message.original.sender
        company = tx.first(_company, root=root, sender=sender, **lane)
    return _fire(
        tx,
        record,
        "deliver",
        link=cause.link,
        hop=causes.hop(cause, tx.policy.hop_limit),
        policy="once" if tx.policy.wake_once_per_chain else "rounds",
        company="waiting" if company else "none",
    )


def counted_chain(tx: Tx, message: Linked) -> int | None:
    """The chain whose wakes a turn on this message uses up. A chain's first wake is free."""
    original, chain = message
    repeated = chain.cause.link != "root" or chain.heads
    return chain.root or original.id if repeated and links.is_bots(tx, original) else None


def wake(tx: Tx, root: int, bot: int) -> bool:
    """Count a turn. False if the chain has started all that it may."""
    return _fire(tx, _load(tx, root, bot), "wake").outcome == "counted"


def forget_wakes(tx: Tx, message: Linked, bot: int) -> None:
    if root := counted_chain(tx, message):
        tx.update(schema.delivery, {"root": root, "bot": bot}, wakes=0)


@effect
def count_wake(tx: Tx, record: Delivery) -> None:
    record.wakes += 1
