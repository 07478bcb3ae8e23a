"""Attempts: beginning one, and recording how it ended.

The provider is called between `begin` and `record`, outside any transaction.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from botpost.errors import invalid
from botpost.provider import (
    Accepted,
    NotSent,
    Outgoing,
    Rejected,
    Route,
    SendOutcome,
    Unknown,
    Upload,
)
from botpost.results import Attempt
from botpost.statemachines import chains, echoes, indexes, outbox, reconciliation, sending
from botpost.statemachines.content import clip
from botpost.statemachines.outbox import Outbound
from botpost.statemachines.records import AttemptRow, Conversation, Intent
from botpost.statemachines.rows import Scope
from botpost.statemachines.run import Tx

_EVENTS = {Accepted: "delivered", NotSent: "not_sent", Rejected: "rejected", Unknown: "ambiguous"}


class Due(NamedTuple):
    send: int
    account: str
    fetches: list[reconciliation.Fetch]
    scope: Scope


@dataclass(frozen=True, slots=True)
class Sender:
    """The process that makes an attempt."""

    consumer: str | None
    locate: Callable[[dict[str, Any]], Upload] | None = None
    """Turns a stored file reference into the file."""


def _may_begin(tx: Tx, intent: Intent) -> bool:
    """Whether it is due, and the first of its conversation."""
    if intent.due_at is None or intent.due_at > tx.now or tx.directory.paused:
        return False
    if intent.deadline is not None and intent.deadline <= tx.now:
        return False
    first = tx.first(indexes.LIVE_SENDS_TO, intent.conversation)
    return not (
        (first and first.id < intent.id)
        or tx.find(indexes.IN_FLIGHT_TO, intent.conversation)
        or tx.require(Conversation, intent.conversation).paused
    )


def begin(tx: Tx, due: Due, sender: Sender, unfetched: NotSent | None = None) -> Attempt | None:
    """Run the fence and commit an attempt. None if the send may not leave now."""
    send = outbox.load(tx, due.send)
    if not _may_begin(tx, send.intent):
        return None
    verdict = outbox.review(tx, send, sender.consumer, attempting=True)
    if verdict.means("wait") or (verdict.means("clear") and unfetched):
        send.reason = _reason(tx, unfetched) if unfetched else send.reason
        send.retry_after = _wait(unfetched) if unfetched else None
        outbox.fire(tx, send, "defer")
        return None
    if not verdict.means("clear"):
        return None
    if not outbox.fire(tx, send, "begin", repeat=outbox.repeat(tx, send)).means("send"):
        return None
    made, outgoing = send.intent, _outgoing(tx, send, sender)
    return Attempt(due.send, made.attempts, due.account, outgoing, made.lease_seconds)


def _outgoing(tx: Tx, send: Outbound, sender: Sender) -> Outgoing:
    intent, name = send.intent, send.conversation.name
    part = outbox.part_numbered(tx, intent, intent.part)
    row = chains.event(tx, part.id)
    route = reconciliation.route(name, chains.event(tx, intent.target)) if intent.target else None
    route = route or Route(name, thread=row.thread)
    if send.intent.file and sender.locate:
        return Outgoing(part.key, route, file=sender.locate(json.loads(send.intent.file)))
    return Outgoing(part.key, route, row.content.text, row.content.mentioned())


def _is_latest(send: Outbound, attempt: Attempt) -> bool:
    return send.intent.attempts == attempt.number


def renew(tx: Tx, attempt: Attempt) -> bool:
    send = outbox.load(tx, attempt.send)
    return _is_latest(send, attempt) and outbox.fire(tx, send, "renew").means("clear")


def recheck(tx: Tx, attempt: Attempt, sender: Sender) -> bool:
    """The fence once more, between an upload or a qualification and the send itself."""
    if not renew(tx, attempt):
        return False
    send = outbox.load(tx, attempt.send)
    return outbox.review(tx, send, sender.consumer, attempting=True).means("clear")


def _reason(tx: Tx, outcome: NotSent | Rejected | Unknown) -> str:
    return clip(tx.policy, str(outcome.reason))


def _wait(outcome: NotSent) -> float | None:
    """A Retry-After that is no number must not cost the record of the attempt."""
    wait = outcome.retry_after
    return wait if isinstance(wait, int | float) and math.isfinite(wait) else None


def record(tx: Tx, attempt: Attempt, outcome: SendOutcome) -> str:
    """Returns the send's state. Recording an attempt a second time changes nothing."""
    if type(outcome) not in _EVENTS:
        raise invalid("outcome", "must be Accepted, NotSent, Rejected or Unknown")
    send, event = outbox.load(tx, attempt.send), _EVENTS[type(outcome)]
    made = tx.require(AttemptRow, attempt.send, attempt.number)
    if made.outcome is not None:
        return send.intent.state
    made.outcome = event
    if isinstance(outcome, Accepted):
        _receipt(tx, send, made.part, outcome)
        outbox.delivered(tx, send, made.part)
        return send.intent.state
    send.reason = made.reason = _reason(tx, outcome)
    send.retry_after = _wait(outcome) if isinstance(outcome, NotSent) else None
    facts = {"tries": sending.tries(send.intent, tx.policy), "repeat": outbox.repeat(tx, send)}
    latest = "latest" if _is_latest(send, attempt) else "earlier"
    if outbox.fire(tx, send, event, attempt=latest, **facts).acts:
        outbox.review(tx, send)  # a source may have changed while it was in flight
    return send.intent.state


def _receipt(tx: Tx, send: Outbound, number: int, accepted: Accepted) -> None:
    part = outbox.part_numbered(tx, send.intent, number)
    binding = send.binding or tx.directory.owners.get(send.conversation.account)
    native_id, acknowledgement, server_id = (
        None if value is None else clip(tx.policy, str(value))
        for value in (accepted.id, accepted.acknowledgement, accepted.server_id)
    )
    if native_id and binding:
        echoes.receipt(tx, binding, send.conversation, part, native_id)
    else:
        part.acknowledgement, part.server_id = acknowledgement or part.key, server_id


def give_back(tx: Tx, attempt: Attempt) -> None:
    """Its caller had left. It is recorded as not sent, and costs no try and no backoff."""
    send = outbox.load(tx, attempt.send)
    intent, latest = send.intent, _is_latest(send, attempt)
    intent.tries -= latest and intent.state == "in-flight"
    record(tx, attempt, NotSent("cancelled"))
    if latest and intent.state == "pending":
        intent.due_at = tx.now
