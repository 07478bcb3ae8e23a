"""Reading ahead for ingress, so that a remote database takes few round trips."""

from collections.abc import Sequence

from botpost.errors import InvalidInput
from botpost.events import CutOff, Event, Message
from botpost.store import schema
from botpost.store.commands import chains, gate
from botpost.store.commands.consumers import Bridge
from botpost.store.directory import Binding
from botpost.store.engines.base import Connection
from botpost.store.statements import select_by
from botpost.store.transaction import Cache, Tx


def preload(tx: Tx, binding: Binding, events: Sequence[Event]) -> None:
    """So that a batch's reads take one round trip, however long it is."""
    known, account = tx.cache.conversations, binding.account
    if unknown := [event for event in events if (account, event.conversation) not in known]:
        names = {event.conversation or "": 0 for event in unknown if _passes(tx, binding, event)}
        chains.preload_conversations(tx, account, list(names))
    keys = [
        (conversation, native_id)
        for event in events
        if (native_id := event.id) and "\0" not in native_id
        if (conversation := known.get((account, event.conversation or "")))
    ]
    chains.preload(tx, keys)
    stored = filter(None, map(tx.chains.get, keys))
    chains.preload_events(tx, [chain.message for chain in stored if chain.message])
    tx.connection.reserve_event_ids(len(events))


def _passes(tx: Tx, binding: Binding, event: Event) -> bool:
    if isinstance(event, CutOff):
        return False
    try:
        gate.check(tx, event)
    except InvalidInput:
        return False
    return binding.reception(event.conversation or "") in ("granted", "restored")


def foresee(
    connection: Connection, cache: Cache, bridge: Bridge, events: Sequence[Event], *_rest: object
) -> None:
    """What a lone message will most likely read. A wrong guess costs only the read."""
    binding = cache.directory and cache.directory.bindings.get(bridge.account)
    if binding and len(events) == 1 and isinstance(message := events[0], Message):
        conversation = cache.conversations.get((binding.account, message.conversation))
        thread = message.thread or ""
        if conversation and "\0" not in message.id + thread:
            chain = select_by, schema.chain, "conversation", "native_id"
            connection.expect(chain, (conversation, message.id))
            wakeup = select_by, schema.wakeup, "conversation", "bot", "thread"
            connection.expect(wakeup, (conversation, binding.bot.id, thread))
