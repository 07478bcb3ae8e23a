"""What the passing of time does: silent attempts, old sends and echoes, and lapsed turns."""

from typing import Any

from botpost.statemachines import echoes, indexes, outbox, turns
from botpost.statemachines.rows import Index
from botpost.statemachines.run import Tx

OVERDUE: tuple[Index[Any], ...] = (
    indexes.OVERDUE_SENDS,
    indexes.OVERDUE_ECHOES,
    indexes.LAPSED_TURNS,
)
_SWEPT_AT_ONCE = 200


def sweep(tx: Tx) -> None:
    for intent in tx.find(indexes.OVERDUE_SENDS, tx.now, limit=_SWEPT_AT_ONCE):
        send = outbox.load(tx, intent.id)
        outbox.fire(tx, send, "timeout", repeat=outbox.repeat(tx, send))
    for echo in tx.find(indexes.OVERDUE_ECHOES, tx.now, limit=_SWEPT_AT_ONCE):
        echoes.expire(tx, echo)
    for turn in tx.find(indexes.LAPSED_TURNS, tx.now, limit=_SWEPT_AT_ONCE):
        turns.setback(tx, turn, "lapse")
