"""Runs the echo machine: receipts and own-sender messages, tied to their sends."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from botpost.statemachines.causes import Cause
from botpost.statemachines.compiler import Step
from botpost.store import schema
from botpost.store.commands import admission, causation, chains, outbox, revisions
from botpost.store.directory import Binding
from botpost.store.records import Echo, EventRow
from botpost.store.statements import Row, param
from botpost.store.transaction import Effects, Tx

event = schema.event.c


@dataclass(slots=True)
class Sighting:
    echo: Echo
    binding: Binding | None = None
    name: str = ""
    part: Row | None = None
    row: EventRow | None = None


effect: Effects[Sighting] = Effects()


def _fire(tx: Tx, sighting: Sighting, event: str, /, **facts: str) -> Step:
    echo = sighting.echo
    step = tx.decide(f"echo.{event}", echo.state, **facts)
    if step.acts:
        echo.state, echo.rule = step.target, step.code
        if echo.deadline:
            echo.deadline = None
        effect.apply(tx, step, sighting)
        tx.save(echo)
        if echo.part:
            tx.note("send", echo.part, step, detail=echo.native_id)
    return step


def _load(tx: Tx, conversation: int, native_id: str) -> Echo:
    key = {"conversation": conversation, "native_id": native_id}
    return tx.load(Echo, **key) or Echo(state=tx.initial("echo"), **key)


def receipt(tx: Tx, binding: Binding, conversation: Row, part: Row, native_id: str) -> None:
    echo = _load(tx, conversation.id, native_id)
    _fire(tx, Sighting(echo, binding, conversation.name, part), "receipt")


def echo(tx: Tx, binding: Binding, name: str, row: EventRow, key: str | None) -> tuple[Step, Echo]:
    assert row.native_id
    part = outbox.part_with_key(tx, key) if key else None
    ours = part and part.attempted and chains.event(tx, part.id).conversation == row.conversation
    sighting = Sighting(_load(tx, row.conversation, row.native_id), binding, name, part, row)
    return _fire(tx, sighting, "echo", key="attempted" if ours else "none"), sighting.echo


def expire(tx: Tx, echo: Echo) -> None:
    _fire(tx, Sighting(echo), "expire")


@effect
def keep(tx: Tx, sighting: Sighting) -> None:
    assert sighting.row
    sighting.row.kind, sighting.row.digest = "echo", ""
    chains.append(tx, sighting.row, sighting.echo.rule)
    sighting.echo.deadline = tx.now + tx.policy.echo_expiry_seconds


def _replies() -> Any:
    return sa.select(event.id).where(
        event.conversation == param("conversation"),
        event.reply_to == param("native_id"),
        event.kind == "message",
    )


@effect
def link(tx: Tx, sighting: Sighting) -> None:
    echo, part, binding, name = sighting.echo, sighting.part, sighting.binding, sighting.name
    assert part and binding
    echo.part = part.id
    tx.save(echo)
    if part.native_id is None:  # a part that arrived twice still has one chain
        tx.update(schema.part, {"id": part.id}, native_id=echo.native_id)
        output = chains.event(tx, part.id)
        chain = chains.load(tx, echo.conversation, echo.native_id)
        kind = "inferred" if part.inferred else "output"
        cause = Cause(output.root, output.hop or 0, output.parent, kind)
        arrival = revisions.Arrival(chain, output, binding, name, cause)
        revisions.output(tx, arrival)
        if output.text is None and chain.message == output.id:  # purged before it had a chain
            revisions.fire(tx, arrival, "purge")
    causation.link_siblings(tx, binding, name, echo.native_id, part.id)
    replies = tx.all(_replies, conversation=echo.conversation, native_id=echo.native_id)
    for reply in (chains.linked(tx, row.id) for row in sorted(replies)):
        causation.link_reply(tx, reply, part.id)
        admission.external(tx, binding, name, reply)


@effect
def settle(tx: Tx, sighting: Sighting) -> None:
    assert sighting.part
    outbox.delivered(tx, outbox.load(tx, sighting.part.intent), sighting.part.number)
