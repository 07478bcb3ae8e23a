"""What a store restored from a backup must assume: anything open may have been dealt with since."""

from botpost.statemachines import attention, grants, indexes, outbox, turns
from botpost.statemachines.records import StoreRow, WakeupRow
from botpost.statemachines.run import Tx

_PAGE = 500


def _park_open_attention(tx: Tx) -> None:
    """A page at a time, because a backlog can be larger than memory."""
    last = 0
    while page := tx.find(indexes.OPEN_ATTENTION, last, limit=_PAGE):
        last = page[-1].message
        beyond = [row for row in tx.find(indexes.ATTENTION_TO, last) if row.bot > page[-1].bot]
        for row in page + beyond:
            if row.state in indexes.OPEN_ATTENTION.where["state"]:
                attention.fire(tx, row, "restore")
        tx.release()
        tx.stored.forget()


def assume_restored(tx: Tx) -> None:
    for send in tx.one_by_one(tx.peek_all(indexes.OPEN_SENDS)):
        outbox.fire(tx, outbox.load(tx, send["id"]), "restore")
    _park_open_attention(tx)
    for turn in tx.one_by_one(tx.peek_all(indexes.LIVE_TURNS)):
        turns.stop(tx, turn["id"])
    for wakeup in tx.peek_all(indexes.WAKEUPS):
        tx.remove(WakeupRow, *WakeupRow.key_of(wakeup))
    for name in tuple(tx.directory.bindings):
        grants.suspend(tx, name, "restore")
    for account in tx.find(indexes.ACCOUNTS):
        account.consumer_until = 0
    store = tx.require(StoreRow, 1)
    store.paused, store.restored_at, store.replaying, store.retired = 1, tx.now, 1, None
    tx.new_epoch()
    tx.note("authority", 0, None, detail="restored from a backup")


def end_replay(tx: Tx) -> None:
    store = tx.require(StoreRow, 1)
    if store.restored_at is not None:
        store.restored_at, store.replaying = None, 0
        tx.new_epoch()
        tx.note("authority", 0, None, detail="the replay is over")
