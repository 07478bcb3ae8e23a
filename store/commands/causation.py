"""Runs the causation machine: a message's root and hop, and whether it may wake a bot."""

from typing import Any

import sqlalchemy as sa

from botpost.statemachines import causes
from botpost.statemachines.causes import ROOT, Cause
from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.commands import chains
from botpost.store.directory import Binding
from botpost.store.records import Attention, Delivery, EventRow
from botpost.store.statements import param
from botpost.store.transaction import Tx

event, attention = schema.event.c, schema.attention.c


def trace(tx: Tx, author: str, parent: Cause | None = None) -> Cause:
    state, known = tx.initial("causation"), "known" if parent else "none"
    cause = parent or ROOT
    for effect in tx.decide("causation.trace", state, author=author, parent=known).effects:
        cause = causes.EFFECTS[effect](cause)
    return cause


def stamp(row: EventRow, cause: Cause) -> None:
    if cause != ROOT:
        row.put(root=cause.root, hop=cause.hop, parent=cause.parent)


def position(row: EventRow) -> Cause:
    return causes.position(row.id, Cause(row.root, row.hop or 0))


def trace_inbound(tx: Tx, binding: Binding, name: str, message: EventRow, live: bool) -> Cause:
    """The cause of a provider's message in the conversation `name`."""
    if not message.from_bot:
        return trace(tx, "person")
    for sibling in tx.directory.senders.get(message.sender, ()):
        theirs = chains.find_conversation(tx, sibling.account, name)
        echo = theirs and tx.get(schema.echo, conversation=theirs, native_id=message.native_id)
        if echo and echo.part:
            return trace(tx, "sibling", position(chains.event(tx, echo.part)))
    return trace(tx, "foreign", _output_followed(tx, message.conversation) if live else None)


def _latest_since() -> Any:
    return (
        sa.select(event.from_bot, event.parent)
        .where(event.conversation == param("conversation"), event.id > param("after"))
        .where(schema.IN_LOG, event.provenance == "live")
        .where(sa.or_(event.from_bot.is_(None), event.actor.is_(None)))  # not our other bots
        .order_by(event.id.desc())
        .limit(1)
    )


def _output_followed(tx: Tx, conversation: int) -> Cause | None:
    row = tx.one(schema.conversation, id=conversation)
    if row.output is None or tx.now - row.output_at > tx.policy.inference_seconds:
        return None
    # The latest message answers for all before it: it follows the output only if they do.
    latest = tx.first(_latest_since, conversation=conversation, after=row.output_after)
    unbroken = latest is None or (latest.from_bot and latest.parent is not None)
    return position(chains.event(tx, row.output)) if unbroken else None


def _mark_output() -> Any:
    latest = sa.select(sa.func.max(event.id)).where(
        event.conversation == param("conversation"), schema.IN_LOG
    )
    return (
        schema.conversation.update()
        .where(schema.conversation.c.id == param("conversation"))
        .values(output=param("output"), output_at=param("now"))
        .values(output_after=latest.scalar_subquery())
    )


def note_output(tx: Tx, conversation: int, output: int) -> None:
    """Our output begins to leave, so a foreign bot may now be answering it."""
    tx.run(_mark_output, conversation=conversation, output=output, now=tx.now)


def link_siblings(tx: Tx, binding: Binding, name: str, native_id: str, output: int) -> None:
    """Other local accounts may have seen our output before its receipt came."""
    for other in tx.directory.owners.values():
        theirs = other is not binding and chains.find_conversation(tx, other.account, name)
        chain = chains.load(tx, theirs, native_id) if theirs else None
        if chain and chain.message and chains.event(tx, chain.message).sender == binding.self_id:
            chain.set_cause(trace(tx, "sibling", position(chains.event(tx, output))))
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
        .order_by(attention.message.desc())
        .limit(1)
    )


def deliver(tx: Tx, cause: Cause, to: Attention) -> Step:
    root, state = cause.root or to.message, tx.initial("causation")
    stored = company = None
    # A root is the first message of its chain, so there is nothing to look up for it.
    if cause.link != "root" and (stored := tx.load(Delivery, root=root, bot=to.bot)):
        state = stored.state
        lane = {"conversation": to.conversation, "bot": to.bot, "thread": to.thread}
        company = tx.first(_company, root=root, **lane)
    step = tx.decide(
        "causation.deliver",
        state,
        link=cause.link,
        hop=causes.hop(cause, tx.policy.hop_limit),
        policy="once" if tx.policy.wake_once_per_chain else "rounds",
        company="waiting" if company else "none",
    )
    if step.acts:
        tx.reach()  # a chain spans conversations
        record = stored or Delivery(root=root, bot=to.bot)
        record.state, record.rule = step.target, step.code
        tx.save(record)
    return step
