"""What a purge does: content goes and identity stays, so a redelivery brings nothing back."""

from collections.abc import Sequence
from typing import NamedTuple

from botpost.statemachines import attachments, chains, indexes, once, outbox, revisions, selections
from botpost.statemachines.records import EventRow, Intent, Part
from botpost.statemachines.run import Tx

_CAN_STILL_LEAVE = ("pending", "unknown", "failed", "expired", "grant-revoked")


class Target(NamedTuple):
    kind: str
    """`chain`, `send`, or `event` for one that is no part of any message's content."""
    id: int
    """The send, the event, or the chain's conversation."""
    native_id: str = ""
    recurs: bool = False
    """Whether another batch may select it too: a chain with no original has no one event."""


def target(tx: Tx, event_id: int) -> Target:
    """The whole message or send that an event belongs to."""
    row = chains.event(tx, event_id)
    if row.native_id is None:
        return Target("send", tx.require(Part, row.id).intent)
    message = chains.load(tx, row.conversation, row.native_id).message
    if message and chains.event(tx, message).kind == "output":
        return target(tx, message)
    return Target("chain", row.conversation, row.native_id)


def is_in_flight(tx: Tx, target: Target) -> bool:
    """Such a send may come back for another attempt, which needs its text."""
    intent = tx.require(Intent, target.id) if target.kind == "send" else None
    return bool(intent and intent.state == "in-flight" and (intent.deadline or 0) > tx.now)


def in_flight(tx: Tx, targets: Sequence[Target]) -> list[Target]:
    return [target for target in targets if is_in_flight(tx, target)]


def purge(tx: Tx, targets: Sequence[Target]) -> list[Target]:
    """Returns those that had to be left, because they are in flight."""
    left = in_flight(tx, targets)
    for target in targets:
        if target.kind == "chain":
            _purge_chain(tx, target.id, target.native_id)
        elif target.kind == "event":
            _erase_event(tx, target.id)
            tx.note("message", target.id, None, detail="purged")
        elif target not in left:
            _purge_send(tx, target.id)
        tx.release()
    return left


def _purge_chain(tx: Tx, conversation: int, native_id: str) -> None:
    chain = chains.load(tx, conversation, native_id)
    arrival = revisions.Arrival(chain, EventRow(), None, "")
    step = revisions.fire(tx, arrival, "purge")
    if not step.acts:
        _erase_beside(tx, conversation, native_id)  # an unmatched echo has no chain
    beside = (row.id for row in chains.beside(tx, conversation, native_id))
    if subject := chain.message or min(beside, default=None):
        tx.note("message", subject, step if step.acts else None, detail="purged")


def _purge_send(tx: Tx, send_id: int) -> None:
    send = outbox.load(tx, send_id)
    if send.intent.state == "in-flight":  # its owner fell silent, and no host has swept since
        outbox.fire(tx, send, "timeout", repeat=outbox.repeat(tx, send))
    if send.intent.state in _CAN_STILL_LEAVE:
        send.reason = "purged"
        outbox.fire(tx, send, "abandon")
    for row in tx.one_by_one(tx.peek_all(indexes.PARTS, send_id)):
        part = tx.require(Part, row["id"])
        # A part that was sent twice has a second native id, which only its journal lists.
        noted = (entry.detail for entry in tx.find(indexes.NOTES_ON, part.id, "send"))
        for echo in dict.fromkeys((part.native_id, *noted)):
            if echo and _is_linked(tx, send.conversation.id, echo, part.id):
                _purge_chain(tx, send.conversation.id, echo)
        _erase_event(tx, part.id)
    # It stays a file's send, and keeps neither the name nor the id, which is a hash of the file.
    send.intent.digest, send.intent.file = "", send.intent.file and "{}"
    tx.note("send", send_id, None, detail="purged")


def _is_linked(tx: Tx, conversation: int, native_id: str, part: int) -> bool:
    message = chains.load(tx, conversation, native_id).message
    return (message or chains.output_named(tx, conversation, native_id)) == part


def _erase_beside(tx: Tx, conversation: int, native_id: str) -> None:
    for row in chains.beside(tx, conversation, native_id):
        _erase_event(tx, row.id)


def _erase_event(tx: Tx, event_id: int) -> None:
    row = chains.event(tx, event_id)
    if row.files or row.kind == "output":
        attachments.forget(tx, row)
    row.text = row.mentions = row.files = None
    # An empty hash keeps an event in its chain's index, and says nothing of its content.
    row.digest = row.digest and ""


@revisions.machine.effect
def erase(tx: Tx, arrival: revisions.Arrival) -> None:
    chain = arrival.chain
    chain.heads = chain.recover_at = None
    _erase_beside(tx, chain.conversation, chain.native_id)
    if chain.message:
        _erase_event(tx, chain.message)
        once.erase(tx, chain.message)
        selections.forget_unsent(tx, chain.message)
