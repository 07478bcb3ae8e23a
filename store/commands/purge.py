"""Choosing what an operator's purge erases, a batch at a time."""

from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from botpost.statemachines import chains, grants
from botpost.statemachines.directory import LOCAL, not_found
from botpost.statemachines.erasure import Target
from botpost.statemachines.records import Intent
from botpost.store import schema
from botpost.store.commands import setup
from botpost.store.statements import Row, Statement, param
from botpost.store.transaction import SqlTx

event = schema.event.c

_BATCH_EVENTS = 100

Filters = dict[str, str | int | float]
"""Values for the conditions of `_conditions`. An event is selected if it meets them all."""


class Batch(NamedTuple):
    targets: list[Target]
    after: int | None
    """Where the next batch begins. None after the last."""


def filters(
    tx: SqlTx,
    account: str | None,
    conversation: str | None,
    channel: str | None,
    sender: str | None,
    older_than: float | None,
) -> Filters:
    found: Filters = {"last": setup.last_event(tx)}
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


def next_batch(tx: SqlTx, chosen: Filters, after: int) -> Batch:
    rows = tx.all(_selected(*chosen), after=after, **chosen)
    targets = (_target_of_selected(tx, chosen, row) for row in rows)
    return Batch([target for target in targets if target], rows[-1].id if rows else None)


def _target_of_selected(tx: SqlTx, chosen: Filters, row: Row) -> Target | None:
    """A message is selected by its original. What others attached to it is selected by itself."""
    if row.kind in ("message", "report"):
        return Target("chain", row.conversation, row.native_id)
    if row.kind == "output":
        return Target("send", row.id) if tx.get(Intent, row.id) else None
    message = chains.load(tx, row.conversation, row.native_id).message
    if not message:
        return Target("chain", row.conversation, row.native_id, recurs=True)
    if tx.top(_selected(*chosen), after=message - 1, **chosen | {"last": message}):
        return None
    foreign = row.kind in ("evidence", "echo") or row.sender != chains.event(tx, message).sender
    return Target("event", row.id) if foreign else None
