"""Finds the chain that a bot's message continues, where no turn says so.

That is a foreign bot's message, or one that our own bot sends outside a turn.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.statemachines import causes
from botpost.statemachines.causes import Cause
from botpost.statemachines.content import Content
from botpost.statemachines.waking import ADDRESSING
from botpost.store import schema
from botpost.store.commands import chains
from botpost.store.directory import Binding
from botpost.store.records import EventRow
from botpost.store.statements import Row, param
from botpost.store.transaction import Tx

event, attention = schema.event.c, schema.attention.c

_LOOKED_BACK = 200
"""Messages. A Human's address that lies further back is missed, which only ends a loop sooner."""


class Lead(NamedTuple):
    """Something of ours that a later message may be following."""

    position: Cause
    conversation: int
    after: int
    """The conversation's latest message at the time."""


def position(row: EventRow) -> Cause:
    return causes.position(row.id, Cause(row.root, row.hop or 0))


def is_bots(tx: Tx, row: EventRow | Row) -> bool:
    """A sender whom the host has mapped to a Human or a system is no bot."""
    return bool(row.from_bot) and (not row.actor or tx.directory.actors[row.actor].kind == "bot")


def _output_values() -> dict[str, Any]:
    there = event.conversation == param("conversation")
    latest = sa.select(sa.func.coalesce(sa.func.max(event.id), 0)).where(there, schema.IN_LOG)
    given = {name: param(name) for name in ("conversation", "hop", "root", "message", "at")}
    return given | {"after": latest.scalar_subquery()}


def _replace_output() -> Any:
    column = schema.recent_output.c
    key = column.conversation == param("conversation"), column.hop == param("hop")
    return schema.recent_output.update().where(*key).values(_output_values())


def _add_output() -> Any:
    return schema.recent_output.insert().values(_output_values())


def note_output(tx: Tx, conversation: int, output: Cause) -> None:
    """An output of ours begins to show there, so a foreign bot may now be answering it."""
    row = {"conversation": conversation, "hop": output.hop, "root": output.root}
    if not tx.run(_replace_output, message=output.parent, at=tx.now, **row):
        tx.run(_add_output, message=output.parent, at=tx.now, **row)


def followed(tx: Tx, binding: Binding, message: EventRow) -> Cause | None:
    """The deepest output of ours that a foreign bot's message replies to, or follows."""
    replied = _replied_to(tx, message)
    leads = [
        Lead(Cause(row.root, row.hop, row.message), row.conversation, row.after)
        for row in tx.rows(schema.recent_output, conversation=message.conversation)
        if tx.now - row.at <= tx.policy.inference_seconds
    ]
    if message.reply_to and message.reply_to == message.thread:
        leads += _answer_in_thread(tx, message)
    elif replied:  # it has said which chain it means
        leads = [lead for lead in leads if lead.position.root == replied.root]
    found = [*unbroken(tx, leads, [binding.bot.id], message.sender), *filter(None, [replied])]
    return causes.deepest(found) if found else None


def _replied_to(tx: Tx, message: EventRow) -> Cause | None:
    """The output may be this account's, or that of another of our bots."""
    if not message.reply_to:
        return None
    echo = tx.get(schema.echo, conversation=message.conversation, native_id=message.reply_to)
    if echo and echo.part:
        return position(chains.event(tx, echo.part))
    chain = chains.load(tx, message.conversation, message.reply_to)
    parent = chains.event(tx, chain.message) if chain.message else None
    ours = parent and parent.actor and is_bots(tx, parent)
    return causes.position(parent.id, chain.cause) if parent and ours else None


def _latest_answer() -> Any:
    tie, intent = schema.tie.c, schema.intent.c
    in_thread = event.conversation == param("conversation"), event.reply_to == param("thread")
    said = sa.select(event.id, event.sender).where(*in_thread).order_by(event.id.desc())
    latest = said.limit(_LOOKED_BACK).subquery()
    return (
        sa.select(sa.func.max(intent.id).label("id"))
        .join_from(latest, schema.tie, tie.message == latest.c.id)
        .join(schema.intent, intent.id == tie.intent)
        .where(latest.c.sender == param("sender"), intent.attempts > 0)
    )


def _answer_in_thread(tx: Tx, message: EventRow) -> list[Lead]:
    """Where a reply can name only its thread, it replies to our last answer to that sender."""
    thread = {"conversation": message.conversation, "thread": message.thread}
    send = tx.all(_latest_answer, sender=message.sender, **thread)[0].id
    return [Lead(position(chains.event(tx, send)), message.conversation, send)] if send else []


def _said_since() -> Any:
    columns = (
        event.id,
        event.actor,
        event.from_bot,
        event.provenance,
        event.mentions,
        event.reply_to,
    )
    there = event.conversation == param("conversation"), event.id > param("after"), schema.IN_LOG
    said = (
        sa.select(*columns).where(*there).order_by(event.id.desc()).limit(_LOOKED_BACK).subquery()
    )
    return (
        sa.select(said, attention.bot, attention.reasons)
        .outerjoin_from(said, schema.attention, attention.message == said.c.id)
        .order_by(said.c.id.desc())
    )


def unbroken(
    tx: Tx, leads: Collection[Lead], bots: Collection[int], foreign: str | None = None
) -> Iterator[Cause]:
    """The leads since which no Human has addressed one of these bots, or the foreign one."""
    for conversation in sorted({lead.conversation for lead in leads}):
        there = [lead for lead in leads if lead.conversation == conversation]
        rows = tx.all(_said_since, conversation=conversation, after=min(x.after for x in there))
        addresses = (row.id for row in rows if _addresses(tx, conversation, row, bots, foreign))
        latest = next(addresses, 0)
        yield from (lead.position for lead in there if lead.after >= latest)


def _addresses(
    tx: Tx, conversation: int, row: Row, bots: Collection[int], foreign: str | None
) -> bool:
    if is_bots(tx, row) or row.provenance not in ("live", "local"):
        return False
    if row.bot in bots and not ADDRESSING.isdisjoint(json.loads(row.reasons or "[]")):
        return True
    parent = foreign and row.reply_to and chains.load(tx, conversation, row.reply_to).message
    if parent and chains.event(tx, parent).sender == foreign:
        return True
    return foreign in Content("", row.mentions).mentioned()
