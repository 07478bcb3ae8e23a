"""Provider events come in here: the gate, then the echo or the revision machine."""

from botpost.events import CutOff, Edit, Event, Message
from botpost.results import Ingested
from botpost.statemachines import echoes, gate, notices, revisions
from botpost.statemachines.compiler import Step
from botpost.statemachines.directory import Binding
from botpost.statemachines.records import EventRow
from botpost.statemachines.revisions import Arrival
from botpost.statemachines.run import Tx


def deliver(tx: Tx, binding: Binding, event: Event, provenance: str) -> Ingested:
    if isinstance(event, CutOff):
        return notices.cut_off(tx, binding, event)
    arrival = gate.receive(tx, binding, event, provenance)
    if isinstance(arrival, Ingested):
        return arrival
    tx.woke.clear()
    chain = arrival.chain
    if type(event) is Message:
        return _message(tx, binding, event, arrival)
    if type(event) is Edit:
        step = revisions.edit(tx, arrival)
    else:
        step, chain = revisions.retract(tx, arrival)
    if step.reason:
        return gate.reject(tx, binding, event, step, step.reason, step.advice)
    return result(tx, step, chain.message)


def result(tx: Tx, step: Step, message: int | None) -> Ingested:
    return Ingested(step.outcome, message, step.rule, tx.woken())


def _message(tx: Tx, binding: Binding, message: Message, arrival: Arrival) -> Ingested:
    row, chain = arrival.row, arrival.chain
    if row.sender == binding.self_id:
        step, echo = echoes.echo(tx, binding, arrival.name, row, message.key)
        return result(tx, step, echo.part)
    step = revisions.original(tx, arrival)
    if step.means("conflicting-evidence"):
        return result(tx, step, chain.message)
    if row.marked and row.provenance != "fetch":
        revised = revisions.edit(tx, as_edit(arrival))
        step = step if step.acts else revised
    return result(tx, step, chain.message)


def as_edit(arrival: Arrival) -> Arrival:
    """An edited copy of a message is also evidence of that edit."""
    copy = arrival.row
    names = "conversation", "native_id", "provenance", "sender", "version", "edited_at"
    row = EventRow(kind="edit")
    row.put(**{name: getattr(copy, name) for name in names}, **copy.content._asdict())
    return Arrival(arrival.chain, row, arrival.binding, arrival.name)
