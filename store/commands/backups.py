"""What a store restored from a backup must assume: anything open may have been dealt with since."""

from typing import Any

import sqlalchemy as sa

from botpost.store import schema
from botpost.store.commands import attention, grants, outbox, turns
from botpost.store.engines.sqlite_files import PAUSED_AS_BACKUP
from botpost.store.records import Attention
from botpost.store.transaction import Tx


def _live_turns() -> Any:
    return sa.select(schema.turn.c.id).where(schema.TURN_IS_LIVE).order_by(schema.turn.c.id)


def _open_sends() -> Any:
    column = schema.intent.c
    is_open = schema.one_of(column.state, "pending", "in-flight", "unknown")
    return sa.select(column.id).where(is_open).order_by(column.id)


def _open_attention() -> Any:
    is_open = schema.one_of(schema.attention.c.state, "waiting", "held", "claimed")
    return schema.attention.select().where(is_open).order_by(*schema.attention.primary_key)


def is_backup(tx: Tx) -> bool:
    return bool(tx.one(schema.store, id=1).paused == PAUSED_AS_BACKUP)


def open_backup(tx: Tx) -> None:
    """However a backup was put in place, the first process to open it does this, once."""
    if is_backup(tx):
        assume_restored(tx)


def assume_restored(tx: Tx) -> None:
    for send in tx.all(_open_sends):
        outbox.fire(tx, outbox.load(tx, send.id), "restore")
    for row in tx.all(_open_attention):
        attention.fire(tx, Attention.of(row), "restore")
    for turn in tx.all(_live_turns):
        turns.stop(tx, turn.id)
    tx.delete(schema.wakeup)
    for binding in tx.rows(schema.binding):
        grants.suspend(tx, binding.name, "restore")
    tx.update(schema.account, {}, consumer_until=0)
    tx.update(schema.store, {"id": 1}, paused=1, restored_at=tx.now, replaying=1, retired=None)
    tx.new_epoch()
    tx.note("authority", 0, None, detail="restored from a backup")


def end_replay(tx: Tx) -> None:
    if tx.directory.restored_at is not None:
        tx.update(schema.store, {"id": 1}, restored_at=None, replaying=0)
        tx.new_epoch()
        tx.note("authority", 0, None, detail="the replay is over")
