"""Finding what an operator means by an id: a provider's, or one of ours."""

import re
from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.errors import Refused
from botpost.statemachines.directory import LOCAL, not_found
from botpost.store import schema
from botpost.store.statements import Row, param
from botpost.store.transaction import SqlTx

place, event = schema.conversation.c, schema.event.c

OURS = "id:"
"""Before digits, says that they are our id. Bare digits may also be a provider's."""
_OUR_ID = re.compile(f"({OURS})?([0-9]{{1,18}})")


class Where(NamedTuple):
    account: str | None
    """None in a Channel."""
    conversation: str


def account_name(tx: SqlTx, account: int) -> str | None:
    """An account that its Binding has left for a new identity is known by its fingerprint."""
    if account == LOCAL:
        return None
    owner = tx.directory.owners.get(account)
    return owner.name if owner else str(tx.one(schema.account, id=account).fingerprint)


def where(tx: SqlTx, conversation: int) -> Where:
    row = tx.one(schema.conversation, id=conversation)
    return Where(account_name(tx, row.account), row.name)


def _identities() -> Any:
    """One index probe in each conversation, so that ingress pays for no index of native ids."""
    chain, echo, native_id = schema.chain.c, schema.echo.c, param("native_id")
    first_beside = sa.select(sa.func.min(event.id)).where(
        event.conversation == place.id, event.native_id == native_id, schema.BESIDE_CHAIN
    )
    in_chain = chain.conversation == place.id, chain.native_id == native_id
    in_echo = echo.conversation == place.id, echo.native_id == native_id
    found = sa.select(chain.message).where(*in_chain), first_beside
    return sa.select(
        place.account,
        place.name,
        sa.func.coalesce(*(one.scalar_subquery() for one in found)).label("event"),
    ).where(sa.or_(sa.exists().where(*in_chain), sa.exists().where(*in_echo)))


def is_within(
    tx: SqlTx, row: Row, name: str, account: str | None, conversation: str | None
) -> bool:
    owned = account is None or row.account == tx.directory.binding(account).account
    return owned and conversation in (None, name)


def candidates(
    tx: SqlTx, id: str | int, account: str | None, conversation: str | None
) -> list[int]:
    """An event of each message that the id may mean. An integer is ours."""
    if isinstance(id, int):
        return [row.id for row in tx.all(_event, id=id)]
    found = []
    narrowed = account is not None or conversation is not None
    ours = None if narrowed else _OUR_ID.fullmatch(id)
    if not (ours and ours[1]):
        rows = tx.all(_identities, native_id=id)
        found = [r.event for r in rows if is_within(tx, r, r.name, account, conversation)]
    found += candidates(tx, int(ours[2]), None, None) if ours else []
    return [event_id for event_id in dict.fromkeys(found) if event_id]


def _event() -> Any:
    return sa.select(event.id).where(event.id == param("id"))


def find(tx: SqlTx, id: str | int, account: str | None, conversation: str | None) -> int:
    found = candidates(tx, id, account, conversation)
    if not found:
        raise not_found("message", id)
    if found[1:]:
        choices = " or ".join(f"{OURS}{one}" for one in found[:5])
        advice = f"{id!r} names {len(found)} messages. Name its conversation, or use {choices}."
        raise Refused("ambiguous-id", advice, ids=found)
    return found[0]
