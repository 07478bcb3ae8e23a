"""Answers a redelivery without the write lock: from memory, or with one read.

Both compare what `revisions.COMPARED` names. They answer only for an original that came live, and
only where the table's rule for its exact copy changes nothing. Everything else goes to the core.
"""

from collections.abc import Hashable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from botpost.errors import InvalidInput
from botpost.events import Event, Message
from botpost.results import Ingested
from botpost.statemachines import chains, gate, revisions
from botpost.statemachines.compiler import Spec
from botpost.statemachines.consumers import Bridge
from botpost.statemachines.directory import Binding
from botpost.store import schema
from botpost.store.statements import param
from botpost.store.transaction import SqlTx

if TYPE_CHECKING:
    from botpost.store.database import Database

_markers = attrgetter(*revisions.MARKERS)
_UNMARKED = (None,) * len(revisions.MARKERS)
_identifying = attrgetter(*revisions.COMPARED, *revisions.MARKERS)
_new = tuple.__new__


def answer(spec: Spec, state: str, message: int | None) -> Ingested | None:
    step = spec.step("revision.original", state, revisions.EXACT_COPY)
    return None if step.acts else _new(Ingested, (step.outcome, message, step.rule, (), None, None))


def _key(bridge: Bridge, message: Message) -> Hashable:
    """Text is hashed, not kept, so that the cache stays small and holds no content."""
    return bridge, message.conversation, message.id, hash(_identifying(message))


def expect(tx: SqlTx, bridge: Bridge, message: Message, again: Ingested | None) -> None:
    """Once this commits, the same delivery can be answered from memory."""
    tx.recent.append((_key(bridge, message), again))


def expect_after(
    tx: SqlTx, bridge: Bridge, binding: Binding, message: Message, result: Ingested
) -> Ingested | None:
    """`expect`, for a message that the core has just taken. Returns the answer to its copy."""
    taken = result.id and result.outcome != "conflicting-evidence"
    if not taken or message.sender == binding.self_id or _markers(message) != _UNMARKED:
        return None
    chain = chains.linked(tx, result.id or 0).chain
    again = answer(tx.spec, chain.state, chain.message) if chain.live else None
    expect(tx, bridge, message, again)
    return again


def recall(db: "Database", bridge: Bridge, message: Event) -> Ingested | None:
    """It may be acknowledged only if `db.is_in_place()`, which one call can ask for a batch."""
    if type(message) is not Message:
        return None
    key = _key(bridge, message)
    return db.recent.get(key) or db.less_recent.get(key)


def _exact_copy() -> Any:
    """Compared in SQL, because each column that comes back costs more than one that goes in."""
    chain, event, place = schema.chain.c, schema.event.c, schema.conversation.c
    epoch = sa.select(schema.store.c.epoch).where(schema.store.c.id == 1).scalar_subquery()
    compared: list[Any] = [epoch, place.account, place.name, chain.native_id]
    compared += [sa.func.coalesce(event[name], "") for name in revisions.COMPARED]
    return (
        sa.select(chain.state, chain.message)
        .join_from(schema.conversation, schema.chain, chain.conversation == place.id)
        .join(schema.event, event.id == chain.message)
        .where(chain.live == 1, event.kind == "message", *(c == param(None) for c in compared))
    )


def look_up(db: "Database", bridge: Bridge, message: Event) -> Ingested | None:
    if type(message) is not Message:
        return None
    directory, conversation = db.directory, message.conversation
    binding = directory.bindings.get(bridge.account) if directory else None
    if not (directory and binding and binding.fingerprint == bridge.fingerprint):
        return None
    if binding.capabilities.exclusive or binding.authority(conversation) != "granted":
        return None
    if _markers(message) != _UNMARKED:
        return None
    try:
        content = gate.check(db.policy, message)
    except InvalidInput:
        return None
    columns = vars(message) | content._asdict()
    values = [columns[name] or "" for name in revisions.COMPARED]
    copy = directory.epoch, binding.account, conversation, message.id, *values
    for state, original in db.glance(_exact_copy, copy) if db.is_in_place() else ():
        return answer(db.setting.spec, state, original)
    return None
