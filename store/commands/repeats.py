"""Answers a redelivery without the write lock: from memory, or with one read.

Such an answer is given only for an exact copy of a live original, and only where the table's rule
for that changes nothing. Everything else takes the full path.
"""

from collections.abc import Hashable
from typing import Any

import sqlalchemy as sa

from botpost.errors import InvalidInput
from botpost.events import Event, Message
from botpost.results import Ingested
from botpost.statemachines.compiler import Spec
from botpost.statemachines.content import clean, normalise
from botpost.store import schema
from botpost.store.commands.consumers import Bridge
from botpost.store.database import Database
from botpost.store.statements import param
from botpost.store.transaction import Tx

_EXACT_COPY = {"copy": "same", "delivery": "other", "heads": "agreed"}
_new = tuple.__new__


def answer(spec: Spec, state: str, message: int | None) -> Ingested | None:
    step = spec.step("revision.original", state, _EXACT_COPY)
    return None if step.acts else _new(Ingested, (step.outcome, message, step.rule, (), None, None))


def _key(bridge: Bridge, message: Message) -> Hashable:
    """Text is hashed, not kept, so that the cache stays small and holds no content."""
    return bridge, message.conversation, message.id, hash((*message.__dict__.values(),))


def expect(tx: Tx, bridge: Bridge, message: Message, again: Ingested | None) -> None:
    """Once this commits, the same delivery can be answered from memory."""
    tx.recent.append((_key(bridge, message), again))


def recall(db: Database, bridge: Bridge, message: Event) -> Ingested | None:
    """It may be acknowledged only if `db.is_in_place()`, which one call can ask for a batch."""
    if type(message) is not Message:
        return None
    key = _key(bridge, message)
    return db.recent.get(key) or db.less_recent.get(key)


def _exact_copy() -> Any:
    """Compared in SQL, because each column that comes back costs more than one that goes in."""
    chain, event, place = schema.chain.c, schema.event.c, schema.conversation.c
    epoch = sa.select(schema.store.c.epoch).where(schema.store.c.id == 1).scalar_subquery()
    optional = event.thread, event.reply_to, event.mentions, event.files
    compared = [epoch, place.account, place.name, chain.native_id, event.sender, event.text]
    compared += [sa.func.coalesce(column, "") for column in optional]
    return (
        sa.select(chain.state, chain.message)
        .join_from(schema.conversation, schema.chain, chain.conversation == place.id)
        .join(schema.event, event.id == chain.message)
        .where(chain.live == 1, event.kind == "message", *(c == param(None) for c in compared))
    )


def look_up(db: Database, bridge: Bridge, message: Event) -> Ingested | None:
    if type(message) is not Message:
        return None
    directory, conversation = db.directory, message.conversation
    binding = directory.bindings.get(bridge.account) if directory else None
    if not (directory and binding and binding.fingerprint == bridge.fingerprint):
        return None
    if binding.capabilities.exclusive or binding.authority(conversation) != "granted":
        return None
    if message.version is not None or message.edited_at is not None:
        return None
    text, mentions, files = message.text, None, None
    if message.mentions or message.files or clean(text) is not text:
        try:
            text, mentions, files = normalise(db.policy, text, message.mentions, message.files)
        except InvalidInput:
            return None
    ids = conversation, message.id, message.sender
    route = message.thread or "", message.reply_to or ""
    if "\0" in "".join(ids + route):
        return None
    copy = directory.epoch, binding.account, *ids, text, *route, mentions or "", files or ""
    for state, original in db.glance(_exact_copy, copy) if db.is_in_place() else ():
        return answer(db.setting.spec, state, original)
    return None
