"""Answers a redelivery without the write lock: from memory, or with one read.

Such an answer is given only for an exact copy of a live original, and only where the table's rule
for that changes nothing. Everything else takes the full path.
"""

from collections.abc import Hashable
from typing import Any

import sqlalchemy as sa

from botpost.errors import InvalidInput
from botpost.events import Message
from botpost.results import Ingested
from botpost.statemachines.compiler import Spec
from botpost.statemachines.content import normalise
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


def recall(db: Database, bridge: Bridge, message: Message) -> Ingested | None:
    return db.recent.get(_key(bridge, message))


def _stored_original() -> Any:
    chain, event, place = schema.chain.c, schema.event.c, schema.conversation.c
    compared = event.sender, event.thread, event.reply_to, event.text, event.mentions, event.files
    epoch = sa.select(schema.store.c.epoch).where(schema.store.c.id == 1).scalar_subquery()
    return (
        sa.select(chain.state, chain.message, epoch.label("epoch"), *compared)
        .join_from(schema.conversation, schema.chain, chain.conversation == place.id)
        .join(schema.event, event.id == chain.message)
        .where(place.account == param("account"), place.name == param("conversation"))
        .where(chain.native_id == param("id"), chain.live == 1, event.kind == "message")
    )


def look_up(db: Database, bridge: Bridge, message: Message) -> Ingested | None:
    directory, conversation = db.directory, message.conversation
    binding = directory.bindings.get(bridge.account) if directory else None
    if not (directory and binding and binding.fingerprint == bridge.fingerprint):
        return None
    if binding.capabilities.exclusive or binding.authority(conversation) != "granted":
        return None
    if message.version is not None or message.edited_at is not None:
        return None
    if "\0" in conversation or "\0" in message.id:
        return None
    content: tuple[str | None, ...] = (message.text, None, None)  # if equal, it is clean
    if message.mentions or message.files:
        try:
            content = normalise(db.setting.policy, message.text, message.mentions, message.files)
        except InvalidInput:
            return None
    key = {"account": binding.account, "conversation": conversation, "id": message.id}
    for row in db.glance(_stored_original, key):
        if row[2:] == (directory.epoch, message.sender, message.thread, message.reply_to, *content):
            return answer(db.setting.spec, row[0], row[1])
    return None
