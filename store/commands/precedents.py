"""Remembers what the tables decided for a plain new message, so that the next one can copy it.

Nothing is decided here. A precedent is learnt by watching the commands run in full, and only if
they read nothing from the database: their result then depends on the authority snapshot, with
which the precedent is dropped, and on the `shape` of the message.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.commands import attention, chains, revisions
from botpost.store.commands.revisions import Arrival
from botpost.store.directory import Binding
from botpost.store.records import Attention
from botpost.store.transaction import Tx


class Precedent(NamedTuple):
    steps: list[Step]
    chain: dict[str, Any]
    attention: dict[str, Any]
    woke: list[str]


def _shape(tx: Tx, binding: Binding, arrival: Arrival) -> Hashable | None:
    """All that the decisions can see of a plain message. None for any other."""
    row = arrival.row
    if row.from_bot or row.reply_to or binding.channel or binding.bot.triggers:
        return None
    if tx.directory.predates_restore(row.sent_at):
        return None
    mentioned = row.mentions is not None and binding.self_id in row.content.mentioned()
    return None if arrival.chain.known else (row.provenance, row.direct, mentioned)


def original(tx: Tx, binding: Binding, arrival: Arrival) -> Step:
    """`revisions.original`, with the same result."""
    shape = _shape(tx, binding, arrival)
    precedent: Precedent | None = binding.precedents.get(shape)
    if precedent:
        return _follow(tx, precedent, arrival)
    fired, writes, reads = len(tx.fired), tx.writes, tx.reads
    step = revisions.original(tx, arrival)
    # The event, its chain, its attention, and perhaps a wake-up: what `_follow` can write.
    if shape and tx.reads == reads and tx.writes - writes == 3 + len(tx.woke):
        decided = tx.load(Attention, message=arrival.chain.message, bot=binding.bot.id)
        if decided:
            binding.precedents[shape] = Precedent(
                tx.fired[fired:],
                _without(vars(arrival.chain), "conversation", "native_id", "message"),
                _without(vars(decided), "conversation", "thread", "message"),
                tx.woke.copy(),
            )
    return step


def _without(row: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name not in names and value is not None}


def _follow(tx: Tx, precedent: Precedent, arrival: Arrival) -> Step:
    steps, chain, decided, woke = precedent
    row = arrival.row
    message = chains.append(tx, row, steps[0].code)
    vars(arrival.chain).update(chain, message=message)
    tx.save(arrival.chain)
    place = {"conversation": row.conversation, "thread": row.thread or "", "message": message}
    tx.add(schema.attention, decided := decided | place)
    if woke:
        tx.woke += woke
        attention.schedule(tx, decided)
    tx.fired += steps
    return steps[0]
