"""What a store restored from a backup must assume: anything open may have been dealt with since."""

from botpost.statemachines import attention, grants, indexes, outbox, turns
from botpost.statemachines.records import StoreRow, WakeupRow
from botpost.statemachines.run import Tx


def assume_restored(tx: Tx) -> None:
    sends = [intent.id for intent in tx.find(indexes.OPEN_SENDS)]
    for send in sends:
        tx.release()
        outbox.fire(tx, outbox.load(tx, send), "restore")
    for row in tx.find(indexes.OPEN_ATTENTION):
        attention.fire(tx, row, "restore")
    for turn in [turn.id for turn in tx.find(indexes.LIVE_TURNS)]:
        tx.release()
        turns.stop(tx, turn)
    for wakeup in tx.find(indexes.WAKEUPS):
        tx.remove(WakeupRow, wakeup.conversation, wakeup.bot, wakeup.thread)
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
