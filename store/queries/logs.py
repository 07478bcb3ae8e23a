"""Reading a conversation or a Channel, a page at a time, with what was sent and withdrawn."""

from functools import cache
from typing import Any

import sqlalchemy as sa

from botpost.errors import Refused
from botpost.findings import Line, LogPage, Place
from botpost.statemachines import chains, grants
from botpost.statemachines.directory import LOCAL, not_found
from botpost.store import schema
from botpost.store.queries import lookup
from botpost.store.statements import Row, Statement, param
from botpost.store.transaction import SqlTx

event, placement, place = schema.event.c, schema.placement.c, schema.conversation.c

_END = 2**63 - 1


def _named() -> Any:
    return schema.conversation.select().where(place.name == param("name"))


def _conversation(tx: SqlTx, name: str, account: str | None) -> Row:
    """Without an account, a Channel of that name comes first."""
    owner = LOCAL if account is None else grants.binding_named(tx, account).account
    if row := tx.lookup(schema.conversation, account=owner, name=name):
        return row
    rows = tx.all(_named, name=name) if account is None else []
    if not rows:
        raise not_found("Channel or conversation", name)
    if rows[1:]:
        raise Refused("ambiguous-id", f"Several accounts know {name!r}. Name the account.")
    return rows[0]


@cache
def _page(local: bool, forward: bool) -> Statement:
    position, message = (placement.id, placement.message) if local else (event.id, event.id)
    here = [placement.channel == param("id")]
    return lambda: (
        sa.select(position.label("position"), message.label("message"))
        .where(*here if local else (event.conversation == param("id"), schema.IN_LOG))
        .where(position > param("after"), position < param("before"))
        .order_by(position if forward else position.desc())
        .limit(param("limit"))
    )


def _line(tx: SqlTx, message: int) -> Line:
    original = chains.event(tx, message)
    part = tx.one(schema.part, id=message) if original.kind == "output" else None
    native_id = part.native_id if part else original.native_id
    chain = chains.load(tx, original.conversation, native_id or "")
    head = chains.event(tx, chains.Linked(original, chain).head)
    state = chain.state
    if part and chain.message != message:
        state = "purged" if head.text is None else tx.one(schema.intent, id=part.intent).state
    hidden = state in ("retracted", "purged", "conflict")
    return Line(
        id=message,
        at=original.at,
        sender=tx.directory.actors[original.actor].name if original.actor else original.sender,
        state=state,
        text=None if hidden else head.text,
        files=()
        if hidden
        else tuple(file.name for file in chains.content(original, head).descriptors()),
        edited=head.id != message,
        native_id=native_id if tx.one(schema.conversation, id=head.conversation).account else None,
        thread=original.thread,
    )


def log(
    tx: SqlTx, name: str, account: str | None, after: int | None, before: int | None, limit: int
) -> LogPage:
    conversation, forward = _conversation(tx, name, account), after is not None
    local = conversation.account == LOCAL
    span = {"after": after or 0, "before": _END if before is None else before}
    rows = sorted(tx.all(_page(local, forward), id=conversation.id, limit=limit, **span))
    if not rows:
        return LogPage((), None, after or 0)
    first = rows[0].position
    earlier = tx.top(_page(local, False), id=conversation.id, limit=1, after=0, before=first)
    lines = tuple(_line(tx, row.message) for row in rows)
    return LogPage(lines, first if earlier else None, rows[-1].position)


def _places() -> Any:
    return schema.conversation.select().order_by(place.id.desc()).limit(param("limit"))


def places(tx: SqlTx, limit: int) -> list[Place]:
    rows = reversed(tx.all(_places, limit=limit))
    return [Place(lookup.account_name(tx, row.account), row.name) for row in rows]
