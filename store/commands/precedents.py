"""Remembers what the tables decided for a plain new message, so that the next one can copy it.

Nothing is decided here. A precedent is learnt by watching the commands run in full, and only if
they read nothing from the database. Their result then depends on the authority snapshot, with
which the precedent is dropped, and on the message's `shape`. Following it writes the same rows,
with this message's own values in them.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.errors import InvalidInput
from botpost.events import Message
from botpost.results import Ingested
from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.commands import attention, chains, gate, repeats
from botpost.store.commands.consumers import Bridge
from botpost.store.directory import Binding
from botpost.store.statements import insert_into
from botpost.store.transaction import Tx

_new = tuple.__new__


class Template(NamedTuple):
    """An INSERT, and the values that follow a message's own."""

    statement: Hashable
    rest: tuple[Any, ...]


class Precedent(NamedTuple):
    steps: list[Step]
    event: Template
    chain: Template
    attention: Template
    digest: int | None
    result: Ingested
    repeat: Ingested | None


def deliver(
    tx: Tx,
    bridge: Bridge,
    binding: Binding,
    message: Message,
    in_full: Callable[[Tx, Bridge, Binding, Message, str], Ingested],
) -> Ingested:
    """Gives what `in_full` gives for a live message."""
    name, native_id, sender, at = message.conversation, message.id, message.sender, message.at
    conversation = tx.cache.conversations.get((binding.account, name))
    if conversation is None or not _is_plain(tx, binding, message):
        return in_full(tx, bridge, binding, message, "live")
    try:
        text, mentions, _ = gate.check(tx, message)
    except InvalidInput:
        return in_full(tx, bridge, binding, message, "live")
    if not chains.is_absent(tx, key := (conversation, native_id)):
        return in_full(tx, bridge, binding, message, "live")

    thread, mentioned = message.thread, binding.self_id in message.mentions
    shape = binding.authority(name), message.direct, mentioned, at is None, not thread, not mentions
    precedent: Precedent | None = binding.precedents.get(shape)
    if precedent is None:
        return _learn(tx, binding, shape, lambda: in_full(tx, bridge, binding, message, "live"))

    steps, event, chain, decided, digest, result, repeat = precedent
    new = tx.connection.next_event_id()
    own: tuple[Any, ...] = (new, conversation, native_id, sender, text, tx.now)
    if at is not None or thread or mentions:
        own += tuple(value for value in (at, thread, mentions) if value is not None)
    tx.buffer(event.statement, own + event.rest)
    tx.buffer(chain.statement, (conversation, native_id, new, *chain.rest))
    tx.buffer(decided.statement, (new, conversation, thread or "", *decided.rest))
    chains.buffered(tx, key)
    if result.woke:
        attention.schedule(tx, (conversation, binding.bot.id, thread or ""), new, digest)
    tx.fired += steps
    again = repeat and _new(Ingested, (repeat.outcome, new, repeat.rule, (), None, None))
    repeats.expect(tx, bridge, message, again)
    return _new(Ingested, (result.outcome, new, result.rule, result.woke, None, None))


def _is_plain(tx: Tx, binding: Binding, message: Message) -> bool:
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


def _learn(tx: Tx, binding: Binding, shape: Hashable, in_full: Callable[[], Ingested]) -> Ingested:
    fired, writes, reads = len(tx.fired), tx.writes, tx.reads
    result = in_full()
    # The event, its chain, its attention, and perhaps a wake-up: all that a copy can write.
    if result.id is None or tx.reads != reads or tx.writes - writes != 3 + len(result.woke):
        return result
    steps, (event, chain) = tx.fired[fired:], chains.linked(tx, result.id)
    written = (row for row in tx.latest_buffered(schema.attention) if row["message"] == result.id)
    for decided in written:
        own = ["id", "conversation", "native_id", "sender", "text", "received_at"]
        own += [name for name in ("sent_at", "thread", "mentions") if name in vars(event)]
        binding.precedents[shape] = Precedent(
            steps,
            _template(schema.event, vars(event), *own),
            _template(schema.chain, vars(chain), "conversation", "native_id", "message"),
            _template(schema.attention, decided, "message", "conversation", "thread"),
            decided.get("digest"),
            result,
            repeats.answer(tx.spec, chain.state, result.id),
        )
    return result


def _template(table: sa.Table, row: dict[str, Any], *own: str) -> Template:
    rest = {name: v for name, v in row.items() if name not in own and v is not None}
    return Template((insert_into, table, *own, *rest), (*rest.values(),))
