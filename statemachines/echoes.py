"""The echo machine: receipts and own-sender messages, matched to their sends."""

from dataclasses import dataclass

from botpost.statemachines import admission, causation, chains, indexes, outbox, revisions
from botpost.statemachines.causes import Cause
from botpost.statemachines.compiler import Step
from botpost.statemachines.directory import Binding
from botpost.statemachines.records import Echo, EventRow, Part
from botpost.statemachines.run import Machine, Place, Tx


@dataclass(slots=True)
class Sighting:
    echo: Echo
    binding: Binding | None = None
    name: str = ""
    part: Part | None = None
    row: EventRow | None = None


machine: Machine[Sighting] = Machine("echo")


@machine.before_each
def _stop_timer(tx: Tx, step: Step, sighting: Sighting) -> None:
    sighting.echo.deadline = None


@machine.after_each
def _note(tx: Tx, step: Step, sighting: Sighting) -> None:
    if sighting.echo.part:
        tx.note("send", sighting.echo.part, step, detail=sighting.echo.native_id)


def receipt(tx: Tx, binding: Binding, conversation: Place, part: Part, native_id: str) -> None:
    echo = tx.load(Echo, "echo", conversation.id, native_id)
    tx.fire("echo.receipt", echo, Sighting(echo, binding, conversation.name, part))


def echo(tx: Tx, binding: Binding, name: str, row: EventRow, key: str | None) -> tuple[Step, Echo]:
    part = outbox.part_with_key(tx, key) if key else None
    ours = part and part.attempted and chains.event(tx, part.id).conversation == row.conversation
    echo = tx.load(Echo, "echo", row.conversation, row.native_id)
    sighting = Sighting(echo, binding, name, part, row)
    return tx.fire("echo.echo", echo, sighting, key="attempted" if ours else "none"), echo


def expire(tx: Tx, echo: Echo) -> None:
    tx.fire("echo.expire", echo, Sighting(echo))


@machine.effect
def keep(tx: Tx, sighting: Sighting) -> None:
    assert sighting.row
    sighting.row.kind, sighting.row.digest = "echo", ""
    chains.append(tx, sighting.row, sighting.echo.rule)
    sighting.echo.deadline = tx.now + tx.policy.echo_expiry_seconds


@machine.effect
def link(tx: Tx, sighting: Sighting) -> None:
    echo, part, binding, name = sighting.echo, sighting.part, sighting.binding, sighting.name
    assert part and binding
    echo.part = part.id
    if part.native_id is None:  # a part that arrived twice still has one chain
        part.native_id = echo.native_id
        output = chains.event(tx, part.id)
        chain = chains.load(tx, echo.conversation, echo.native_id)
        kind = "inferred" if part.inferred else "output"
        cause = Cause(output.root, output.hop or 0, output.parent, kind)
        arrival = revisions.Arrival(chain, output, binding, name, cause)
        revisions.output(tx, arrival)
        if output.text is None and chain.message == output.id:  # purged before it had a chain
            revisions.fire(tx, arrival, "purge")
    causation.link_siblings(tx, binding, name, echo.native_id, part.id)
    replies = tx.find(indexes.REPLIES_TO, echo.conversation, echo.native_id)
    for reply in (chains.linked(tx, row.id) for row in replies[::-1] if row.kind == "message"):
        causation.link_reply(tx, reply, part.id)
        admission.external(tx, binding, name, reply)


@machine.effect
def settle(tx: Tx, sighting: Sighting) -> None:
    assert sighting.part
    outbox.delivered(tx, outbox.load(tx, sighting.part.intent), sighting.part.number)
