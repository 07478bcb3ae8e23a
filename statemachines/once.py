"""A host's side effect: whether it may run, and the record that it has.

The effect itself runs between `begin` and `record`, outside any transaction.
"""

from collections.abc import Sequence
from typing import NamedTuple

from botpost.statemachines import chains, consumers, fence, indexes, turns
from botpost.statemachines.content import hash_of
from botpost.statemachines.records import OnceResult, OnceSource
from botpost.statemachines.run import Machine, Tx
from botpost.statemachines.turns import Ticket


class Call(NamedTuple):
    """One name with its arguments, for these sources."""

    key: str
    sources: Sequence[int]
    result: str | None = None
    """As JSON, once the effect has run."""
    row: int | None = None
    """Where that is stored."""


machine: Machine[Call] = Machine("once")


def begin(tx: Tx, ticket: Ticket, call: str, to: Sequence[int] | None) -> Call:
    """The effect is to run if the call comes back with no result."""
    turn = turns.act(tx, ticket)
    sources, place = fence.sources_of(tx, turn, to), chains.place(tx, turn.conversation)
    binding = tx.directory.voices.get((place.account, turn.bot))
    lease = consumers.lease(tx, binding, None, anybody=True) if binding else "held"
    fence.pass_or_refuse(tx, turn, sources, lease)
    found = Call(hash_of(turn.bot, call), [one.message for one in sources])
    known = (tx.get(OnceSource, source, found.key) for source in found.sources)
    if link := next(filter(None, known), None):
        stored = tx.require(OnceResult, link.result)
        found = found._replace(result=stored.json, row=stored.id)
    record = "none" if found.row is None else "erased" if found.result is None else "stored"
    tx.fire("once.call", None, found, record=record)
    return found


def record(tx: Tx, call: Call) -> None:
    """The effect has happened, so this needs no claim and passes no fence."""
    purged = {s for s in call.sources if chains.linked(tx, s).chain.state == "purged"}
    kept = call._replace(sources=[source for source in call.sources if source not in purged])
    tx.fire("once.record", None, kept, sources="purged" if purged else "kept")


@machine.effect
def keep_result(tx: Tx, call: Call) -> None:
    stored = tx.add(OnceResult(id=tx.stored.next_id(OnceResult), json=call.result))
    cover_sources(tx, call._replace(row=stored.id))


@machine.effect
def keep_without_result(tx: Tx, call: Call) -> None:
    keep_result(tx, call._replace(result=None))


@machine.effect
def cover_sources(tx: Tx, call: Call) -> None:
    for source in call.sources:
        if not tx.get(OnceSource, source, call.key):
            tx.add(OnceSource(message=source, key=call.key, result=call.row))


def erase(tx: Tx, message: int) -> None:
    """For a purge. Other sources of the same call still know that it has run."""
    for link in tx.find(indexes.SIDE_EFFECTS_OF, message):
        tx.require(OnceResult, link.result).json = None
        tx.remove(OnceSource, message, link.key)
