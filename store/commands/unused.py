"""Giving back an attempt that was committed for a caller who had left."""

from botpost.provider import NotSent
from botpost.results import Attempt
from botpost.store import schema
from botpost.store.commands import dispatch
from botpost.store.transaction import Tx


def give_back(tx: Tx, attempt: Attempt) -> None:
    """It is recorded as not sent. No provider failed, so it costs no try and no backoff."""
    latest = {"id": attempt.send, "attempts": attempt.number}
    tries = tx.one(schema.intent, id=attempt.send).tries
    tx.update(schema.intent, latest | {"state": "in-flight"}, tries=tries - 1)
    dispatch.record(tx, attempt, NotSent("cancelled"))
    tx.update(schema.intent, latest | {"state": "pending"}, due_at=tx.now)
