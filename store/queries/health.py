"""How each account is doing. The cost follows the open work, and not the size of the store."""

from typing import Any

import sqlalchemy as sa

from botpost.findings import Grant, Health, Status
from botpost.statemachines import chains, consumers, notices
from botpost.statemachines.directory import Binding
from botpost.statemachines.outbox import DEFAULT_SLOT
from botpost.store import schema
from botpost.store.queries import dead_ends
from botpost.store.statements import Row, param
from botpost.store.transaction import SqlTx

event, intent, place = schema.event.c, schema.intent.c, schema.conversation.c

_OF_ATTENTION = {
    "ignored": "not_addressed",
    **dict.fromkeys(("context", "settled", "discarded"), "context_only_captured"),
    "waiting": "awaiting_turn",
    "claimed": "processing",
    **dict.fromkeys(("left", "filed"), "left_unanswered"),
    **dict.fromkeys(("parked", "limited", "held"), "processing_failed"),
    "withdrawn": "withdrawn",
}
_OF_REPLY = {
    "accepted": "replied_and_acknowledged",
    **dict.fromkeys(("pending", "in-flight"), "reply_delivery_pending"),
    **dict.fromkeys(dead_ends.STUCK_SENDS, "processing_failed"),
}


def _connection(tx: SqlTx, binding: Binding, cut_off: bool) -> str:
    states = {grant.state for grant in binding.grants.values()}
    faults = {
        "disabled": not binding.enabled,
        "bot-inactive": not binding.bot.active,
        "suspended": "suspended" in states,
        "revoked": "active" not in states and "revoked" in states,
        "no-grant": "active" not in states,
        "cut-off": cut_off,
        "no-consumer": binding.capabilities.exclusive and not consumers.holder(tx, binding),
    }
    return next((fault for fault, holds in faults.items() if holds), "ready")


def grants(tx: SqlTx, account: str) -> list[Grant]:
    stored = sorted(tx.directory.binding(account).grants.items())
    return [Grant(*key, row.state) for key, row in stored if row.state != tx.initial("grant")]


def _replies() -> Any:
    source = schema.reply_source.c
    return (
        schema.intent.select()
        .join(schema.reply_source, source.intent == intent.id)
        .where(source.message == param("message"), source.bot == param("bot"))
        .where(intent.slot == DEFAULT_SLOT)
        .order_by(source.slot.is_(None), source.intent.desc())
        .limit(1)
    )


def reply_to(tx: SqlTx, attention: Row) -> Row | None:
    """The default reply that holds the message's slot, or that last did."""
    if attention.state not in ("answered", "amended", "left"):
        return None
    return tx.top(_replies, message=attention.message, bot=attention.bot)


def _fate(tx: SqlTx, binding: Binding, message: int | None) -> str:
    if message is None:
        return "idle"
    row = tx.lookup(schema.attention, message=message, bot=binding.bot.id)
    if row is None:
        return "withdrawn"  # its retraction came first, so it was never considered
    reply = reply_to(tx, row)
    return (reply and _OF_REPLY.get(reply.state)) or _OF_ATTENTION.get(row.state, "left_unanswered")


def _latest() -> Any:
    live = event.conversation == place.id, event.kind == "message", event.provenance == "live"
    last = sa.select(event.id).where(schema.IN_LOG, *live).order_by(event.id.desc()).limit(1)
    output = schema.recent_output.c
    own = sa.exists().where(event.id == output.message, event.conversation == output.conversation)
    left = sa.select(sa.func.max(output.at)).where(output.conversation == place.id, own)
    return sa.select(
        sa.func.max(last.scalar_subquery()).label("message"),
        sa.func.max(left.scalar_subquery()).label("attempted_at"),
    ).where(place.account == param("account"))


def _by_account(rows: Any) -> Any:
    """`rows` has a conversation and the id of an event."""
    work = rows.subquery()
    return (
        sa.select(place.account, sa.func.count().label("size"), sa.func.min(work.c.id).label("id"))
        .join_from(work, schema.conversation, place.id == work.c.conversation + 0)
        .group_by(place.account + 0, place.account)
    )


def _waiting() -> Any:
    wakeup, attention = schema.wakeup.c, schema.attention.c
    inbox = [attention[name] == wakeup[name] for name in ("conversation", "bot", "thread")]
    oldest = sa.select(attention.message).where(schema.IS_WAITING, *inbox)
    first = oldest.order_by(attention.message).limit(1).scalar_subquery()
    return _by_account(sa.select(wakeup.conversation, first.label("id")).where(first.is_not(None)))


def _pending() -> Any:
    return _by_account(sa.select(intent.conversation, intent.id).where(schema.INTENT_IS_LIVE))


def _unknown() -> Any:
    return _by_account(sa.select(intent.conversation, intent.id).where(intent.state == "unknown"))


def _cut_off() -> Any:
    notice = schema.notice.c
    whole = notice.kind == notices.CUT_OFF, notice.conversation.is_(None)
    return sa.select(notice.account).where(notice.open == 1, *whole)


def accounts(tx: SqlTx) -> tuple[Health, ...]:
    cut_off = {row.account for row in tx.all(_cut_off)}
    waiting, pending, unknown = (
        {row.account: (row.size, chains.event(tx, row.id).received_at) for row in tx.all(query)}
        for query in (_waiting, _pending, _unknown)
    )
    found = []
    for name, binding in sorted(tx.directory.bindings.items()):
        (latest,) = tx.all(_latest, account=binding.account)
        inboxes, waiting_since = waiting.get(binding.account, (0, None))
        sends, pending_since = pending.get(binding.account, (0, None))
        found.append(
            Health(
                account=name,
                bot=binding.bot.name,
                connection=_connection(tx, binding, binding.account in cut_off),
                health=_fate(tx, binding, latest.message),
                latest=latest.message,
                received_at=latest.message and chains.event(tx, latest.message).received_at,
                attempted_at=latest.attempted_at,
                waiting=inboxes,
                waiting_since=waiting_since,
                pending=sends,
                pending_since=pending_since,
                unknown=unknown.get(binding.account, (0, None))[0],
            )
        )
    return tuple(found)


def status(tx: SqlTx, limit: int) -> Status:
    found, more = dead_ends.listed(tx, limit)
    return Status(tx.now, tx.directory.paused, accounts(tx), tuple(found), tuple(more))
