"""Finds the chain that a bot's message continues, where no turn says so.

That is a foreign bot's message, or one that our own bot sends outside a turn.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from botpost.statemachines import causes, chains, indexes
from botpost.statemachines.causes import Cause
from botpost.statemachines.directory import Binding
from botpost.statemachines.records import Attention, EventRow, Intent, RecentOutput
from botpost.statemachines.run import Tx
from botpost.statemachines.waking import ADDRESSING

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


def is_bots(tx: Tx, row: EventRow) -> bool:
    """A sender whom the host has mapped to a Human or a system is no bot."""
    return bool(row.from_bot) and (not row.actor or tx.directory.actors[row.actor].kind == "bot")


def note_output(tx: Tx, conversation: int, output: Cause) -> None:
    """An output of ours begins to show there, so a foreign bot may now be answering it."""
    latest = tx.first(indexes.LOG_AFTER, conversation, 0)
    row = RecentOutput(conversation=conversation, hop=output.hop, root=output.root, at=tx.now)
    row.put(message=output.parent, after=latest.id if latest else 0)
    tx.replace(row)


def followed(tx: Tx, binding: Binding, message: EventRow) -> Cause | None:
    """The deepest output of ours that a foreign bot's message replies to, or follows."""
    replied = _replied_to(tx, message)
    leads = [
        Lead(Cause(row.root, row.hop, row.message), row.conversation, row.after)
        for row in tx.find(indexes.RECENT_OUTPUTS, message.conversation)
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
    if part := chains.output_named(tx, message.conversation, message.reply_to):
        return position(chains.event(tx, part))
    chain = chains.load(tx, message.conversation, message.reply_to)
    parent = chains.event(tx, chain.message) if chain.message else None
    ours = parent and parent.actor and is_bots(tx, parent)
    return causes.position(parent.id, chain.cause) if parent and ours else None


def _answer_in_thread(tx: Tx, message: EventRow) -> list[Lead]:
    """Where a reply can name only its thread, it replies to our last answer to that sender."""
    said = tx.find(indexes.REPLIES_TO, message.conversation, message.thread, limit=_LOOKED_BACK)
    theirs = [(row.id,) for row in said if row.sender == message.sender]
    tx.stored.preload(indexes.SENDS_ON, theirs)
    sends = {source.intent for key in theirs for source in tx.find(indexes.SENDS_ON, *key)}
    for send in sorted(sends, reverse=True):
        if tx.require(Intent, send).attempts:
            return [Lead(position(chains.event(tx, send)), message.conversation, send)]
    return []


def unbroken(
    tx: Tx, leads: Collection[Lead], bots: Collection[int], foreign: str | None = None
) -> Iterator[Cause]:
    """The leads since which no Human has addressed one of these bots, or the foreign one."""
    for conversation in sorted({lead.conversation for lead in leads}):
        there = [lead for lead in leads if lead.conversation == conversation]
        since = min(lead.after for lead in there)
        said = tx.find(indexes.LOG_AFTER, conversation, since, limit=_LOOKED_BACK)
        said = [r for r in said if not is_bots(tx, r) and r.provenance in ("live", "local")]
        tx.stored.preload(Attention, [(row.id, bot) for row in said for bot in bots])
        latest = next((row.id for row in said if _addresses(tx, row, bots, foreign)), 0)
        yield from (lead.position for lead in there if lead.after >= latest)


def _addresses(tx: Tx, row: EventRow, bots: Collection[int], foreign: str | None) -> bool:
    for offered in filter(None, (tx.get(Attention, row.id, bot) for bot in bots)):
        if not ADDRESSING.isdisjoint(offered.why):
            return True
    parent = foreign and row.reply_to and chains.load(tx, row.conversation, row.reply_to).message
    if parent and chains.event(tx, parent).sender == foreign:
        return True
    return foreign in row.content.mentioned()
