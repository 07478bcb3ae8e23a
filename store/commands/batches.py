"""Ingress of a batch: read ahead once, and then give each event to the core."""

from collections.abc import Sequence

from botpost.errors import InvalidInput
from botpost.events import CutOff, Event, Message
from botpost.results import Ingested
from botpost.statemachines import chains, consumers, gate, indexes, ingress
from botpost.statemachines.consumers import Bridge
from botpost.statemachines.directory import Binding
from botpost.statemachines.records import Chain, Conversation, EventRow, WakeupRow
from botpost.store import schema
from botpost.store.commands import row_templates, setup
from botpost.store.transaction import SqlTx


def ingest(
    tx: SqlTx, bridge: Bridge, events: Sequence[Event], provenance: str, cursor: str | None = None
) -> list[Ingested]:
    binding = consumers.open_gate(tx, bridge, events, cursor)
    if binding.connected_at > tx.now:
        setup.correct_first_connection(tx, binding.account)
        binding = tx.directory.binding(bridge.account)
    if len(events) > 1:
        _read_ahead(tx, binding, events)
    results = []
    for event in events:
        if type(event) is Message and provenance == "live":
            results.append(row_templates.deliver(tx, bridge, binding, event))
        else:
            results.append(ingress.deliver(tx, binding, event, provenance))
            tx.release()
    if cursor is not None:
        tx.update(schema.account, {"id": binding.account}, cursor=cursor)
    return results


def _read_ahead(tx: SqlTx, binding: Binding, events: Sequence[Event]) -> None:
    """So that a batch takes a few round trips, however long it is."""
    known, account, stored = tx.cache.conversations, binding.account, tx.stored
    if unknown := [event for event in events if (account, event.conversation) not in known]:
        names = {event.conversation or "": 0 for event in unknown if _passes(tx, binding, event)}
        _find_or_make_conversations(tx, account, list(names))
    keys = [
        (conversation, native_id)
        for event in events
        if (native_id := event.id) and "\0" not in native_id
        if (conversation := known.get((account, event.conversation or "")))
    ]
    stored.fetch(Chain, keys)
    if tx.connection.remote:
        found = filter(None, map(stored.known[Chain].get, keys))
        stored.fetch(EventRow, [(chain["message"],) for chain in found if chain.get("message")])
        inboxes = {
            (conversation, binding.bot.id, event.thread or "")
            for event in events
            if type(event) is Message and "\0" not in (event.thread or "")
            if (conversation := known.get((account, event.conversation)))
        }
        stored.fetch(WakeupRow, list(inboxes))
        tx.connection.reserve_event_ids(len(events))


def _find_or_make_conversations(tx: SqlTx, account: int, names: Sequence[str]) -> None:
    keys = [(account, name) for name in names]
    tx.stored.preload(indexes.CONVERSATION_NAMED, keys)
    if new := [key for key in tx.one_by_one(keys) if not chains.find_conversation(tx, *key)]:
        ids = tx.insert_each(schema.conversation, ("account", "name"), new)
        for id, (_, name) in zip(ids, new, strict=True):
            chains.remember(tx, Conversation.of({"id": id, "account": account, "name": name}))


def _passes(tx: SqlTx, binding: Binding, event: Event) -> bool:
    if isinstance(event, CutOff):
        return False
    try:
        gate.check(tx.policy, event)
    except InvalidInput:
        return False
    return binding.reception(event.conversation or "") in ("granted", "restored")
