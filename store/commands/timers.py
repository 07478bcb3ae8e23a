"""What the passing of time does, and what a clock that jumps back must not do."""

from typing import Any

import sqlalchemy as sa

from botpost.store import schema
from botpost.store.commands import echoes, outbox, turns
from botpost.store.records import Echo, TurnRow
from botpost.store.statements import param
from botpost.store.transaction import Tx

_SWEPT_AT_ONCE = 200
_TIMERS = (
    (schema.intent, "deadline"),
    (schema.intent, "due_at"),
    (schema.turn, "due_at"),
    (schema.wakeup, "due_at"),
    (schema.chain, "recover_at"),
    (schema.attachment, "deadline"),
)

intent = schema.intent.c


def _overdue(table: sa.Table, deadline: str) -> Any:
    return table.select().where(table.c[deadline] <= param("now")).limit(_SWEPT_AT_ONCE)


def _overdue_sends() -> Any:
    return _overdue(schema.intent, "deadline")


def _overdue_echoes() -> Any:
    return _overdue(schema.echo, "deadline")


def _lapsed_turns() -> Any:
    return _overdue(schema.turn, "due_at").where(schema.turn.c.state == "running")


def survey(tx: Tx) -> tuple[float, bool]:
    """The time, and whether `sweep` has work."""
    overdue = _overdue_sends, _overdue_echoes, _lapsed_turns
    return tx.now, any(tx.first(query, now=tx.now) for query in overdue)


def sweep(tx: Tx) -> None:
    """Let time have its effects: silent attempts, old sends and echoes, and lapsed turns."""
    for row in tx.all(_overdue_sends, now=tx.now):
        send = outbox.load(tx, row.id)
        outbox.fire(tx, send, "timeout", repeat=outbox.repeat(tx, send))
    for row in tx.all(_overdue_echoes, now=tx.now):
        echoes.expire(tx, Echo.of(row))
    for row in tx.all(_lapsed_turns, now=tx.now):
        turns.setback(tx, TurnRow.of(row), "lapse")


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


def _horizon(tx: Tx) -> dict[str, float]:
    """No timer is ever set this far ahead, unless the clock has since jumped back.

    A lease is judged by the length that it was given, whatever the Policy says now.
    """
    policy, bots = tx.policy, tx.directory.actors.values()
    waits = [
        *(policy.attempt_seconds, policy.recovery_seconds),
        *(max(bot.wake_policy.digest_seconds, bot.wake_policy.quiet_seconds) for bot in bots),
    ]
    return {"now": tx.now, "horizon": tx.now + 2 * max(waits), "expiry": policy.send_expiry_seconds}


def needs_rewind(tx: Tx) -> bool:
    """Reads every open timer, so ask only at the start and after the clock has gone back."""
    horizon = _horizon(tx)
    return any(tx.first((_find, *timer), **horizon) for timer in _TIMERS)


def rewind(tx: Tx) -> None:
    """Such timers fall due now. That is always safe: it is what a jump forward would do."""
    horizon = _horizon(tx)
    for timer in _TIMERS:
        tx.run((_reset, *timer), **horizon)
    tx.signals.update(("turn", "send"))
