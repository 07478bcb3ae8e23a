"""A host's side effect: whether it may run, and the record that it has.

The effect itself runs between `begin` and `record`, outside any transaction.
"""

from collections.abc import Sequence
from typing import NamedTuple

from botpost.statemachines.content import digest
from botpost.store import schema
from botpost.store.commands import chains, consumers, fence, turns
from botpost.store.commands.turns import Ticket
from botpost.store.transaction import Effects, Tx


class Call(NamedTuple):
    """One name with its arguments, for these sources."""

    key: str
    sources: Sequence[int]
    result: str | None = None
    """As JSON, once the effect has run."""
    row: int | None = None
    """Where that is stored."""


effect: Effects[Call] = Effects()


def begin(tx: Tx, ticket: Ticket, call: str, to: Sequence[int] | None) -> Call:
    """The effect is to run if the call comes back with no result."""
    turn = turns.act(tx, ticket)
    ties, place = fence.ties_of(tx, turn, to), chains.place(tx, turn.conversation)
    binding = tx.directory.voices.get((place.account, turn.bot))
    lease = consumers.lease(tx, binding, None, anybody=True) if binding else "held"
    fence.pass_or_refuse(tx, ties, granted=tx.directory.may_answer(turn.bot, place), lease=lease)
    found = Call(digest(turn.bot, call), [tie.message for tie in ties])
    known = (tx.get(schema.once, message=source, key=found.key) for source in found.sources)
    if link := next(filter(None, known), None):
        stored = tx.one(schema.once_result, id=link.result)
        found = found._replace(result=stored.json, row=stored.id)
    record = "none" if found.row is None else "erased" if found.result is None else "stored"
    effect.apply(tx, tx.allow("once.call", record=record), found)
    return found


def record(tx: Tx, call: Call) -> None:
    """The effect has happened, so this needs no claim and passes no fence."""
    purged = {s for s in call.sources if chains.linked(tx, s).chain.state == "purged"}
    step = tx.decide("once.record", sources="purged" if purged else "kept")
    effect.apply(tx, step, call._replace(sources=[s for s in call.sources if s not in purged]))


@effect
def keep_result(tx: Tx, call: Call) -> None:
    cover_sources(tx, call._replace(row=tx.insert(schema.once_result, json=call.result)))


@effect
def keep_without_result(tx: Tx, call: Call) -> None:
    keep_result(tx, call._replace(result=None))


@effect
def cover_sources(tx: Tx, call: Call) -> None:
    for source in call.sources:
        if not tx.get(schema.once, message=source, key=call.key):
            tx.add(schema.once, {"message": source, "key": call.key, "result": call.row})


def erase(tx: Tx, message: int) -> None:
    """For a purge. Other sources of the same call still know that it has run."""
    for link in tx.rows(schema.once, message=message):
        tx.update(schema.once_result, {"id": link.result}, json=None)
        tx.delete(schema.once, message=message, key=link.key)
