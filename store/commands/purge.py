"""An operator's purge: content goes and identity stays, so a redelivery brings nothing back."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.store import schema
from botpost.store.commands import attachments, chains, grants, once, outbox, revisions, setup
from botpost.store.directory import LOCAL, not_found
from botpost.store.records import EventRow
from botpost.store.statements import Row, Statement, param
from botpost.store.transaction import Tx

event = schema.event.c

_BATCH_EVENTS = 100
_CAN_STILL_LEAVE = ("pending", "unknown", "failed", "expired", "grant-revoked")

Filters = dict[str, str | int | float]
"""Values for the conditions of `_conditions`. An event is selected if it meets them all."""


class Target(NamedTuple):
    kind: str
    """`chain`, `send`, or `event` for one that is no part of any message's content."""
    id: int
    """The send, the event, or the chain's conversation."""
    native_id: str = ""
    recurs: bool = False
    """Whether another batch may select it too: a chain with no original has no one event."""


class Batch(NamedTuple):
    targets: list[Target]
    after: int | None
    """Where the next batch begins. None after the last."""


# Choosing.


def filters(
    tx: Tx,
    account: str | None,
    conversation: str | None,
    channel: str | None,
    sender: str | None,
    older_than: float | None,
) -> Filters:
    found: Filters = {"last": chains.last_event(tx)}
    if account is not None:
        found["account"] = owner = grants.binding_named(tx, account).account
        if conversation is not None and not chains.find_conversation(tx, owner, conversation):
            raise not_found("conversation", conversation)
    if channel is not None:
        found["channel"] = setup.channel_named(tx, channel).id
    before = None if older_than is None else tx.now - older_than
    optional = {"conversation": conversation, "sender": sender, "before": before}
    return found | {name: value for name, value in optional.items() if value is not None}


def _conditions() -> dict[str, sa.ColumnElement[bool]]:
    place, placement = schema.conversation.c, schema.placement.c
    there = sa.exists().where(place.id == event.conversation, place.account != LOCAL)
    placed = placement.message == event.id, placement.channel == param("channel")
    return {
        "last": event.id <= param("last"),
        "account": there.where(place.account == param("account")),
        "conversation": there.where(place.name == param("conversation")),
        "channel": sa.or_(event.conversation == param("channel"), sa.exists().where(*placed)),
        "sender": event.sender == param("sender"),
        "before": sa.or_(event.received_at < param("before"), event.sent_at < param("before")),
    }


@cache
def _selected(*names: str) -> Statement:
    columns = event.id, event.conversation, event.native_id, event.kind, event.sender
    return lambda: (
        sa.select(*columns)
        .where(event.id > param("after"), *(_conditions()[name] for name in names))
        .where(sa.or_(event.text.is_not(None), event.mentions.is_not(None)))
        .order_by(event.id)
        .limit(_BATCH_EVENTS)
    )


def next_batch(tx: Tx, chosen: Filters, after: int) -> Batch:
    rows = tx.all(_selected(*chosen), after=after, **chosen)
    targets = (_target_of_selected(tx, chosen, row) for row in rows)
    return Batch([target for target in targets if target], rows[-1].id if rows else None)


def _target_of_selected(tx: Tx, chosen: Filters, row: Row) -> Target | None:
    """A message is selected by its original. What others attached to it is selected by itself."""
    if row.kind in ("message", "report"):
        return Target("chain", row.conversation, row.native_id)
    if row.kind == "output":
        return Target("send", row.id) if tx.get(schema.intent, id=row.id) else None
    message = chains.load(tx, row.conversation, row.native_id).message
    if not message:
        return Target("chain", row.conversation, row.native_id, recurs=True)
    if tx.first(_selected(*chosen), after=message - 1, **chosen | {"last": message}):
        return None
    foreign = row.kind in ("evidence", "echo") or row.sender != chains.event(tx, message).sender
    return Target("event", row.id) if foreign else None


def target(tx: Tx, event_id: int) -> Target:
    """The whole message or send that an event belongs to."""
    row = chains.event(tx, event_id)
    if row.native_id is None:
        return Target("send", tx.one(schema.part, id=row.id).intent)
    message = chains.load(tx, row.conversation, row.native_id).message
    if message and chains.event(tx, message).kind == "output":
        return target(tx, message)
    return Target("chain", row.conversation, row.native_id)


def is_in_flight(tx: Tx, target: Target) -> bool:
    """Such a send may come back for another attempt, which needs its text."""
    intent = target.kind == "send" and tx.one(schema.intent, id=target.id)
    return bool(intent and intent.state == "in-flight" and intent.deadline > tx.now)


def in_flight(tx: Tx, targets: Sequence[Target]) -> list[Target]:
    return [target for target in targets if is_in_flight(tx, target)]


# Erasing.


def purge(tx: Tx, targets: Sequence[Target]) -> list[Target]:
    """Returns those that had to be left, because they are in flight."""
    left = in_flight(tx, targets)
    for target in targets:
        if target.kind == "chain":
            _purge_chain(tx, target.id, target.native_id)
        elif target.kind == "event":
            _erase_event(tx, target.id)
            tx.note("message", target.id, None, detail="purged")
        elif target not in left:
            _purge_send(tx, target.id)
    return left


def _purge_chain(tx: Tx, conversation: int, native_id: str) -> None:
    chain = chains.load(tx, conversation, native_id)
    arrival = revisions.Arrival(chain, EventRow(), None, "")
    step = revisions.fire(tx, arrival, "purge")
    if not step.acts:
        _erase_beside(tx, conversation, native_id)  # an unmatched echo has no chain
    if subject := chain.message or min(chains.beside(tx, conversation, native_id), default=None):
        tx.note("message", subject, step if step.acts else None, detail="purged")


def _purge_send(tx: Tx, send_id: int) -> None:
    send = outbox.load(tx, send_id)
    if send.intent.state == "in-flight":  # its owner fell silent, and no host has swept since
        outbox.fire(tx, send, "timeout", repeat=outbox.repeat(tx, send))
    if send.intent.state in _CAN_STILL_LEAVE:
        send.reason = "purged"
        outbox.fire(tx, send, "abandon")
    for part in tx.rows(schema.part, intent=send_id):
        for echo in {part.native_id, *(row.detail for row in tx.all(_echoed, part=part.id))}:
            if echo and _is_linked(tx, send.conversation.id, echo, part.id):
                _purge_chain(tx, send.conversation.id, echo)
        _erase_event(tx, part.id)
    # It stays a file's send, and keeps neither the name nor the id, which is a hash of the file.
    tx.update(schema.intent, {"id": send_id}, digest="", file=send.intent.file and "{}")
    tx.note("send", send_id, None, detail="purged")


def _echoed() -> Any:
    """A part that was sent twice has a second native id, which only its journal lists."""
    journal = schema.journal.c
    return sa.select(journal.detail).where(journal.subject == param("part"), journal.kind == "send")


def _is_linked(tx: Tx, conversation: int, native_id: str, part: int) -> bool:
    message = chains.load(tx, conversation, native_id).message
    named = tx.get(schema.echo, conversation=conversation, native_id=native_id, part=part)
    return message == part or (message is None and named is not None)


def _erase_beside(tx: Tx, conversation: int, native_id: str) -> None:
    for event_id in chains.beside(tx, conversation, native_id):
        _erase_event(tx, event_id)


def _erased() -> Any:
    # An empty digest keeps an event in its chain's index, and says nothing of its content.
    digest = sa.case((schema.BESIDE_CHAIN, ""))
    values = {"text": sa.null(), "mentions": sa.null(), "files": sa.null(), "digest": digest}
    return schema.event.update().where(event.id == param("id")).values(values)


def _erase_event(tx: Tx, event_id: int) -> None:
    row = chains.event(tx, event_id)
    if row.files or row.kind == "output":
        attachments.forget(tx, row)
    tx.run(_erased, id=event_id)
    tx.events.pop(event_id, None)


@revisions.effect
def erase(tx: Tx, arrival: revisions.Arrival) -> None:
    chain = arrival.chain
    chain.heads = chain.recover_at = None
    _erase_beside(tx, chain.conversation, chain.native_id)
    if chain.message:
        _erase_event(tx, chain.message)
        once.erase(tx, chain.message)
