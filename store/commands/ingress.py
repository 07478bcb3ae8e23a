"""Provider events come in here: the gate, then the echo or the revision machine."""

from collections.abc import Sequence

from botpost.events import CutOff, Edit, Event, Message
from botpost.results import Ingested
from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.commands import (
    consumers,
    echoes,
    gate,
    notices,
    precedents,
    readahead,
    repeats,
    revisions,
    setup,
)
from botpost.store.commands.consumers import Bridge
from botpost.store.commands.revisions import Arrival
from botpost.store.directory import Binding
from botpost.store.records import EventRow
from botpost.store.transaction import Tx


def ingest(
    tx: Tx, bridge: Bridge, events: Sequence[Event], provenance: str, cursor: str | None = None
) -> list[Ingested]:
    binding = consumers.open_gate(tx, bridge, events, cursor)
    if binding.connected_at > tx.now:
        setup.correct_first_connection(tx, binding.account)
        binding = tx.directory.binding(bridge.account)
    if len(events) > 1:
        readahead.preload(tx, binding, events)
    results = []
    for event in events:
        if type(event) is Message and provenance == "live":
            results.append(precedents.deliver(tx, bridge, binding, event, deliver))
        else:
            results.append(deliver(tx, bridge, binding, event, provenance))
    if cursor is not None:
        tx.amend(schema.account, {"id": binding.account}, cursor=cursor)
    return results


def deliver(tx: Tx, bridge: Bridge, binding: Binding, event: Event, provenance: str) -> Ingested:
    if isinstance(event, CutOff):
        return notices.cut_off(tx, binding, event)
    arrival = gate.receive(tx, binding, event, provenance)
    if isinstance(arrival, Ingested):
        return arrival
    tx.woke.clear()
    chain = arrival.chain
    if type(event) is Message:
        return _message(tx, bridge, binding, event, arrival)
    if type(event) is Edit:
        step = revisions.edit(tx, arrival)
    else:
        step, chain = revisions.retract(tx, arrival)
    if step.refusal:
        return gate.reject(tx, binding, event, step, step.refusal, step.advice)
    return result(tx, step, chain.message)


def result(tx: Tx, step: Step, message: int | None) -> Ingested:
    return Ingested(step.outcome, message, step.rule, tx.woken())


def _message(
    tx: Tx, bridge: Bridge, binding: Binding, message: Message, arrival: Arrival
) -> Ingested:
    row, chain = arrival.row, arrival.chain
    if row.sender == binding.self_id:
        step, echo = echoes.echo(tx, binding, arrival.name, row, message.key)
        return result(tx, step, echo.part)
    step = revisions.original(tx, arrival)
    if step.outcome == "conflicting-evidence":
        return result(tx, step, chain.message)
    if row.marked and row.provenance != "fetch":
        revised = revisions.edit(tx, as_edit(arrival))
        step = step if step.acts else revised
    elif row.provenance == "live":
        repeats.expect(tx, bridge, message, repeats.answer(tx.spec, chain.state, chain.message))
    return result(tx, step, chain.message)


def as_edit(arrival: Arrival) -> Arrival:
    """An edited copy of a message is also evidence of that edit."""
    copy = arrival.row
    names = "conversation", "native_id", "provenance", "sender", "version", "edited_at"
    row = EventRow(kind="edit")
    row.put(**{name: getattr(copy, name) for name in names}, **copy.content._asdict())
    return Arrival(arrival.chain, row, arrival.binding, arrival.name)
