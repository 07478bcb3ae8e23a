"""Whether time has passed a deadline, and what a clock that jumps back must not do."""

from typing import Any

import sqlalchemy as sa

from botpost.statemachines import sweeping
from botpost.store import schema
from botpost.store.rows import search
from botpost.store.statements import param
from botpost.store.transaction import SqlTx

_TIMERS = (
    (schema.intent, "deadline"),
    (schema.intent, "due_at"),
    (schema.turn, "due_at"),
    (schema.wakeup, "due_at"),
    (schema.chain, "recover_at"),
    (schema.attachment, "deadline"),
)

intent = schema.intent.c


def _overdue() -> Any:
    any_of = (search(index, [param("now")]).order_by(None).exists() for index in sweeping.OVERDUE)
    return sa.select(sa.or_(*any_of).label("found"))


def survey(tx: SqlTx) -> tuple[float, bool]:
    """The time, and whether `sweeping.sweep` has work."""
    return tx.now, bool(tx.all(_overdue, now=tx.now)[0].found)


def _far_off(table: sa.Table, timer: str) -> Any:
    if "lease_seconds" not in table.c:
        return table.c[timer] > param("horizon")
    too_long = (
        table.c[timer] > param("now"),
        table.c[timer] > param("now") + 2 * table.c.lease_seconds,
    )
    if table is not schema.intent:
        return sa.and_(*too_long)
    if timer == "deadline":
        return sa.and_(intent.state == "in-flight", *too_long)
    # Retry-After can be any length, so a retry is judged by when it was planned.
    planned = sa.func.coalesce(intent.attempted_at, intent.expires_at - param("expiry"))
    return sa.and_(intent.due_at > 0, planned > param("horizon"))


def _find(table: sa.Table, timer: str) -> Any:
    return sa.select(table.c[timer]).where(_far_off(table, timer)).limit(1)


def _reset(table: sa.Table, timer: str) -> Any:
    return table.update().where(_far_off(table, timer)).values({timer: 0})


def _horizon(tx: SqlTx) -> dict[str, float]:
    """No timer is ever set this far ahead, unless the clock has since jumped back.

    A lease is judged by the length that it was given, whatever the Policy says now.
    """
    policy, bots = tx.policy, tx.directory.actors.values()
    waits = [
        *(policy.attempt_seconds, policy.recovery_seconds),
        *(max(bot.wake_policy.digest_seconds, bot.wake_policy.quiet_seconds) for bot in bots),
    ]
    return {"now": tx.now, "horizon": tx.now + 2 * max(waits), "expiry": policy.send_expiry_seconds}


def needs_rewind(tx: SqlTx) -> bool:
    """Reads every open timer, so ask only at the start and after the clock has gone back."""
    horizon = _horizon(tx)
    return any(tx.top((_find, *timer), **horizon) for timer in _TIMERS)


def rewind(tx: SqlTx) -> None:
    """Such timers fall due now. That is always safe: it is what a jump forward would do."""
    horizon = _horizon(tx)
    for timer in _TIMERS:
        tx.run((_reset, *timer), **horizon)
    tx.signals.update(("turn", "send"))
