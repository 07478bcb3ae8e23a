"""Remembers the rows that the core wrote for a plain new message, so that the next can copy them.

Nothing is decided here. A template is learnt by watching the core, and only if that looked at no
other stored row. Its result then depends on the Directory, with which the template is dropped, and
on the message's `shape`.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from botpost.errors import InvalidInput
from botpost.events import Message
from botpost.results import Ingested
from botpost.statemachines import attention, gate, ingress
from botpost.statemachines.compiler import Step
from botpost.statemachines.consumers import Bridge
from botpost.statemachines.directory import Binding
from botpost.statemachines.records import Attention, Chain, EventRow, Record, Values, WakeupRow
from botpost.store.commands import repeats
from botpost.store.rows import inserting
from botpost.store.transaction import SqlTx

_new = tuple.__new__

_OWN = {
    EventRow: ("id", "conversation", "native_id", "sender", "text", "received_at"),
    Chain: ("conversation", "native_id", "message"),
    Attention: ("message", "conversation", "thread"),
}
"""The columns that each message fills in."""
_OWN_IF_SET = "sent_at", "thread", "mentions"
COPIED = {
    EventRow: {"kind", "provenance", "rule", "direct"},
    Chain: {"state", "rule", "live"},
    Attention: {"bot", "state", "rule", "decided_by", "reasons", "digest", "doubted"},
}
"""The columns that the shape decides. A row with a value in any other gives no template."""


class Insert(NamedTuple):
    statement: Hashable
    copied: tuple[Any, ...]
    """The values that follow a message's own."""


class Template(NamedTuple):
    event: Insert
    chain: Insert
    attention: Insert
    steps: list[Step]
    digest: int | None
    result: Ingested
    repeat: Ingested | None


def deliver(tx: SqlTx, bridge: Bridge, binding: Binding, message: Message) -> Ingested:
    """Gives what the core gives for a live message."""
    name, native_id, sender, at = message.conversation, message.id, message.sender, message.at
    conversation = tx.cache.conversations.get((binding.account, name))
    if conversation is None or not _is_plain(tx, binding, message):
        return _in_full(tx, bridge, binding, message)
    try:
        text, mentions, _ = gate.check(tx.policy, message)
    except InvalidInput:
        return _in_full(tx, bridge, binding, message)
    if tx.stored.get(Chain, key := (conversation, native_id)):
        return _in_full(tx, bridge, binding, message)
    thread, mentioned = message.thread, binding.self_id in message.mentions
    shape = binding.authority(name), message.direct, mentioned, at is None, not thread, not mentions
    template: Template | None = binding.row_templates.get(shape)
    if template is None:
        return _in_full(tx, bridge, binding, message, shape)

    event, chain, decided, steps, digest, result, repeat = template
    new = tx.connection.next_event_id()
    own: tuple[Any, ...] = (new, conversation, native_id, sender, text, tx.now)
    if at is not None or thread or mentions:
        own += tuple([value for value in (at, thread, mentions) if value is not None])
    tx.stored.buffer(
        key,
        (event.statement, own + event.copied),
        (chain.statement, (conversation, native_id, new, *chain.copied)),
        (decided.statement, (new, conversation, thread or "", *decided.copied)),
    )
    if result.woke:
        attention.schedule(tx, (conversation, binding.bot.id, thread or ""), new, digest)
    tx.fired += steps
    again = repeat and _new(Ingested, (repeat.outcome, new, repeat.rule, (), None, None))
    repeats.expect(tx, bridge, message, again)
    return _new(Ingested, (result.outcome, new, result.rule, result.woke, None, None))


def _is_plain(tx: SqlTx, binding: Binding, message: Message) -> bool:
    """Whether the decisions can see nothing of the message but its shape."""
    directory, at = tx.directory, message.at
    return not (
        message.from_bot
        or message.reply_to
        or message.files
        or message.version is not None
        or message.edited_at is not None
        or message.sender in directory.senders
        or message.sender in binding.humans
        or binding.channel
        or binding.bot.triggers
        or (at is not None and gate.backdated(tx, binding, at))
        or directory.may_be_replay(at)
    )


def _in_full(
    tx: SqlTx, bridge: Bridge, binding: Binding, message: Message, shape: Hashable = None
) -> Ingested:
    """With a shape, it learns that shape's template if it can."""
    if shape:
        tx.release()
    fired, searches = len(tx.fired), tx.searches
    result = ingress.deliver(tx, binding, message, "live")
    again = repeats.expect_after(tx, bridge, binding, message, result)
    if shape and tx.searches == searches and (rows := _only_new_rows(tx)):
        inserts = [_insert(kind, row) for kind, row in rows.items()]
        if all(inserts):
            rest = tx.fired[fired:], rows[Attention].get("digest"), result, again
            binding.row_templates[shape] = Template._make((*inserts, *rest))
    tx.release()
    return result


def _only_new_rows(tx: SqlTx) -> dict[type[Record], Values] | None:
    """The new event, chain and attention, if the core touched nothing else but a wake-up."""
    held = {kind: list(records.values()) for kind, records in tx.held.items() if records}
    held.pop(WakeupRow, None)
    alone = all(len(found) == 1 and found[0] and not found[0].saved for found in held.values())
    if tx.appended or not alone or held.keys() != _OWN.keys():
        return None
    return {kind: vars(held[kind][0]) for kind in _OWN}


def _insert(kind: type[Record], row: Values) -> Insert | None:
    optional = (name for name in _OWN_IF_SET if kind is EventRow and name in row)
    own = *_OWN[kind], *optional
    copied = {name: value for name, value in row.items() if name not in own and value is not None}
    if not copied.keys() <= COPIED[kind]:
        return None
    return Insert(inserting(kind.table, *own, *copied), (*copied.values(),))
