"""Finding work that is due. These only suggest: the core checks each find again, under the lock."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from botpost.statemachines import indexes, reconciliation
from botpost.statemachines.attempts import Due
from botpost.statemachines.claims import ReadyTurn
from botpost.store import schema
from botpost.store.statements import Row, param
from botpost.store.transaction import SqlTx

intent = schema.intent.c
wakeup, turn_c, place = schema.wakeup.c, schema.turn.c, schema.conversation.c


def _ready() -> Any:
    """One bot's turns to try again, which have no place in line, and its due wake-ups."""
    where = place.account, place.name
    again = (
        sa.select(sa.literal(0).label("message"), turn_c.conversation, turn_c.thread, *where)
        .join_from(schema.turn, schema.conversation, place.id == turn_c.conversation)
        .where(turn_c.bot + 0 == param("bot"), turn_c.due_at <= param("now"), place.paused == 0)
        .order_by(turn_c.conversation, turn_c.bot)
    )
    busy = sa.exists().where(
        turn_c.conversation == wakeup.conversation, turn_c.bot == wakeup.bot, schema.TURN_IS_LIVE
    )
    woken = (
        sa.select(wakeup.message, wakeup.conversation, wakeup.thread, *where)
        .join_from(schema.wakeup, schema.conversation, place.id == wakeup.conversation)
        .where(wakeup.bot == param("bot"), wakeup.due_at <= param("now"), place.paused == 0, ~busy)
        .order_by(wakeup.message)
    )
    return sa.union_all(
        *(rows.limit(param("limit")).subquery().select() for rows in (again, woken))
    )


def ready(tx: SqlTx, bots: Sequence[str] | None, limit: int) -> list[ReadyTurn]:
    """Turns to try again, and then the wake-ups with the oldest messages."""
    directory = tx.directory
    everyone = (actor for actor in directory.actors.values() if actor.kind == "bot")
    chosen = {
        a.id for a in (everyone if bots is None else (directory.actor(b, "bot") for b in bots))
    }
    if directory.paused:
        return []
    found = [
        ReadyTurn(
            row.message, bot, row.conversation, row.thread, directory.scope(row.account, row.name)
        )
        for bot in chosen
        for row in tx.all(_ready, bot=bot, now=tx.now, limit=limit)
    ]
    return sorted(found, key=lambda turn: turn[:3])[:limit]


def _is_due() -> Any:
    ahead = schema.intent.alias("ahead").c
    same = ahead.conversation == intent.conversation
    return (
        sa.select(intent.id, place.account, place.name)
        .join_from(schema.intent, schema.conversation, place.id == intent.conversation)
        .where(intent.due_at <= param("now"), place.paused == 0)
        .where(sa.or_(intent.deadline.is_(None), intent.deadline > param("now")))
        .where(~sa.exists().where(same, ahead.deadline.is_not(None), ahead.id < intent.id))
        .where(~sa.exists().where(same, ahead.state == "in-flight"))
    )


def _due_for_account() -> Any:
    # Adding 0 keeps the planner on the index of due sends, not on the account's conversations.
    owned = place.account + 0 == param("account")
    return _is_due().where(owned).order_by(intent.id).limit(param("limit"))


def due(tx: SqlTx, accounts: Collection[str], limit: int) -> list[Due]:
    """The oldest sends that are first in their conversations, for these accounts."""
    found: dict[int, Due] = {}
    for name in () if tx.directory.paused else accounts:
        binding = tx.directory.binding(name)
        for row in tx.all(_due_for_account, account=binding.account, now=tx.now, limit=limit):
            owner = tx.directory.owners[binding.account].name
            sources = tx.find(indexes.SOURCES_OF, row.id) if tx.directory.fetches else ()
            fetches = reconciliation.plan_before_send(tx, [one.message for one in sources])
            scope = tx.directory.scope(row.account, row.name)
            found[row.id] = Due(row.id, owner if owner in accounts else name, fetches, scope)
    return [found[send] for send in sorted(found)[:limit]]


def _recoveries() -> Any:
    chain, conversation = schema.chain.c, schema.conversation.c
    return (
        sa.select(chain.conversation, chain.native_id, conversation.name)
        .join_from(schema.chain, schema.conversation, conversation.id == chain.conversation)
        .where(chain.recover_at <= param("now"), conversation.account + 0 == param("account"))
        .order_by(chain.recover_at, chain.conversation, chain.native_id)
        .limit(1)
    )


def next_recovery(tx: SqlTx, account: str) -> Row | None:
    return tx.top(_recoveries, now=tx.now, account=tx.directory.binding(account).account)
