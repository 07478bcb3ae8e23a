"""Bounded reads from a provider: deciding whether one may be made, and committing what it found.

The read itself happens between two transactions.
"""

from collections.abc import Sequence
from typing import NamedTuple

from botpost.events import CutOff, Edit, Event, Message
from botpost.provider import Page, Route
from botpost.results import Ingested
from botpost.statemachines import chains, consumers, gate, ingress, notices, revisions
from botpost.statemachines.consumers import Bridge
from botpost.statemachines.directory import Binding
from botpost.statemachines.records import Chain, EventRow, HistoryCursor
from botpost.statemachines.run import Place, Tx


class Fetch(NamedTuple):
    """Permission to read one message."""

    bridge: Bridge
    route: Route
    heads: str | None
    """The chain's heads before the read, to tell whether an edit overtook it."""


class Sync(NamedTuple):
    """Permission to read one page of history."""

    bridge: Bridge
    route: Route
    cursor: str | None


def route(name: str, source: EventRow) -> Route:
    return Route(name, source.native_id, source.sender, source.thread, bool(source.direct))


def _bridge(binding: Binding) -> Bridge:
    return Bridge(binding.name, binding.fingerprint)


def _authority(binding: Binding, name: str) -> str:
    return "granted" if binding.holds(name) else "revoked"


def _fetch(tx: Tx, binding: Binding, name: str, chain: Chain) -> Fetch:
    known = chain.message and chains.event(tx, chain.message)
    address = route(name, known) if known and known.native_id else Route(name, chain.native_id)
    return Fetch(_bridge(binding), address, chain.heads)


def plan_refresh(tx: Tx, account: str, name: str, native_id: str) -> Fetch:
    binding = tx.directory.binding(account)
    capability = binding.capabilities.fetch
    tx.fire("reconciliation.refresh", capability=capability, authority=_authority(binding, name))
    conversation = chains.find_conversation(tx, binding.account, name) or 0
    return _fetch(tx, binding, name, chains.load(tx, conversation, native_id))


def plan_before_send(tx: Tx, messages: Sequence[int]) -> list[Fetch]:
    """The sources of one send. They may have come through several Bridges into one Channel."""
    fetches = []
    for source in chains.linked_each(tx, messages):
        conversation = chains.place(tx, source.original.conversation)
        binding = tx.directory.owners.get(conversation.account)
        if binding and source.original.kind == "message":
            step = tx.fire(
                "reconciliation.reply",
                capability=binding.capabilities.fetch,
                authority=_authority(binding, conversation.name),
                edits="announced" if binding.capabilities.edits == "supported" else "silent",
            )
            if step.means("read"):
                fetches.append(_fetch(tx, binding, conversation.name, source.chain))
    return fetches


def take_recovery(tx: Tx, conversation: int, native_id: str) -> bool:
    """Use up a chain's one fetch. False if it has been used, or is no longer needed."""
    chain = chains.load(tx, conversation, native_id)
    due, chain.recover_at = chain.recover_at, None
    return due is not None and chain.state in ("unresolved", "conflict")


def commit_fetch(tx: Tx, fetch: Fetch, found: Sequence[Event]) -> Ingested | None:
    """Earlier events link the chain, and the last one is the message as it is now."""
    binding = consumers.open_for_reads(tx, fetch.bridge)
    asked = fetch.route.conversation, fetch.route.message
    for report in (event for event in found if isinstance(event, CutOff)):
        notices.cut_off(tx, binding, report)
    events = [e for e in found if not isinstance(e, CutOff) and (e.conversation, e.id) == asked]
    if not events:
        return None
    conversation = chains.find_conversation(tx, binding.account, fetch.route.conversation)
    overtaken = bool(conversation) and (
        chains.load(tx, conversation or 0, events[0].id or "").heads != fetch.heads
    )
    linking = [event for event in events if not isinstance(event, Edit)]
    results = [ingress.deliver(tx, binding, event, "fetch") for event in linking]
    if any(result.outcome in ("rejected", "conflicting-evidence") for result in results):
        return results[-1]
    present = events[-1]
    if not isinstance(present, Message | Edit):
        return results[-1]
    arrival = gate.receive(tx, binding, present, "fetch")
    if isinstance(arrival, Ingested):
        return arrival
    message = arrival.chain.message
    if message is None or chains.event(tx, message).sender != arrival.row.sender:
        return results[-1] if results else None
    arrival = ingress.as_edit(arrival) if isinstance(present, Message) else arrival
    step = revisions.fetched(tx, arrival, overtaken=overtaken)
    if results and results[-1].outcome == "accepted":
        return results[-1]._replace(woke=tx.woken())
    return ingress.result(tx, step, message)


def plan_history(tx: Tx, binding: Binding, conversation: Place, source: EventRow) -> Sync | str:
    """A `Sync`, or else `off` or `unavailable`."""
    step = tx.fire(
        "reconciliation.history",
        capability=binding.capabilities.history,
        authority=_authority(binding, conversation.name),
        context="on" if binding.context else "off",
    )
    if not step.means("read"):
        return step.outcome
    row = tx.get(HistoryCursor, conversation.id, source.thread or "")
    return Sync(_bridge(binding), route(conversation.name, source), row.cursor if row else None)


def commit_history(tx: Tx, sync: Sync, page: Page) -> None:
    binding, name = consumers.open_for_reads(tx, sync.bridge), sync.route.conversation
    for event in page.events[-tx.policy.max_batch_events :]:
        if event.conversation == name:
            ingress.deliver(tx, binding, event, "history")
            tx.release()
    if page.cursor is not None:
        conversation = chains.conversation(tx, binding.account, name)
        key = {"conversation": conversation, "thread": sync.route.thread or ""}
        tx.replace(HistoryCursor(cursor=page.cursor, **key))
