"""Attempts: which sends are due, beginning one, and recording how it ended.

The provider is called between `begin` and `record`, outside any transaction.
"""

import json
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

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
from botpost.statemachines import sending
from botpost.statemachines.content import clip
from botpost.store import schema
from botpost.store.commands import chains, claims, echoes, fence, outbox, reconcile
from botpost.store.commands.outbox import Outbound
from botpost.store.engines.base import Scope
from botpost.store.statements import param
from botpost.store.transaction import Tx

intent, place = schema.intent.c, schema.conversation.c

_EVENTS = {Accepted: "delivered", NotSent: "not_sent", Rejected: "rejected", Unknown: "ambiguous"}


class Due(NamedTuple):
    send: int
    account: str
    fetches: list[reconcile.Fetch]
    scope: Scope


@dataclass(frozen=True, slots=True)
class Sender:
    """The process that makes an attempt."""

    consumer: str | None
    locate: Callable[[dict[str, Any]], Upload] | None = None
    """Turns a stored file reference into the file."""


def _is_due() -> Any:
    ahead = schema.intent.alias("ahead").c
    same = ahead.conversation == intent.conversation
    return (
        sa.select(intent.id, place.account, place.name)
        .join_from(schema.intent, schema.conversation, place.id == intent.conversation)
        .where(intent.due_at <= param("now"), place.paused == 0)
        .where(sa.or_(intent.deadline.is_(None), intent.deadline > param("now")))
        .where(~sa.exists().where(same, ahead.deadline.is_not(None), ahead.id < intent.id))
        .where(~sa.exists().where(same, ahead.state == "in-flight"))
    )


def _due_for_account() -> Any:
    # Adding 0 keeps the planner on the index of due sends, not on the account's conversations.
    owned = place.account + 0 == param("account")
    return _is_due().where(owned).order_by(intent.id).limit(param("limit"))


def _still_due() -> Any:
    return _is_due().where(intent.id == param("id"))


def due(tx: Tx, accounts: Collection[str], limit: int) -> list[Due]:
    """The oldest sends that are first in their conversations, for these accounts."""
    found: dict[int, Due] = {}
    for name in () if tx.directory.paused else accounts:
        binding = tx.directory.binding(name)
        for row in tx.all(_due_for_account, account=binding.account, now=tx.now, limit=limit):
            owner = tx.directory.owners[binding.account].name
            ties = tx.rows(schema.tie, intent=row.id) if tx.directory.fetches else ()
            fetches = reconcile.plan_before_send(tx, [tie.message for tie in ties])
            scope = claims.scope(tx, row.account, row.name)
            found[row.id] = Due(row.id, owner if owner in accounts else name, fetches, scope)
    return [found[send] for send in sorted(found)[:limit]]


def begin(tx: Tx, due: Due, sender: Sender, unfetched: NotSent | None = None) -> Attempt | None:
    """Run the fence and commit an attempt. None if the send may not leave now."""
    if tx.directory.paused or not tx.first(_still_due, id=due.send, now=tx.now):
        return None
    send = outbox.load(tx, due.send)
    verdict = outbox.review(tx, send, sender.consumer, attempting=True).outcome
    if verdict == "wait" or (verdict == "clear" and unfetched):
        send.reason = _reason(tx, unfetched) if unfetched else send.reason
        send.retry_after = _wait(unfetched) if unfetched else None
        outbox.fire(tx, send, "defer")
        return None
    if (
        verdict != "clear"
        or not outbox.fire(tx, send, "begin", repeat=outbox.repeat(tx, send)).outcome
    ):
        return None
    made, outgoing = send.intent, _outgoing(tx, send, sender)
    return Attempt(due.send, made.attempts, due.account, outgoing, made.lease_seconds)


def _outgoing(tx: Tx, send: Outbound, sender: Sender) -> Outgoing:
    part, name = outbox.part_in_hand(tx, send.intent), send.conversation.name
    row, source = chains.event(tx, part.id), send.intent.source
    route = reconcile.route(name, fence.addressee(tx, source)) if source else None
    route = route or Route(name, thread=row.thread)
    if send.intent.file and sender.locate:
        return Outgoing(part.key, route, file=sender.locate(json.loads(send.intent.file)))
    return Outgoing(part.key, route, row.content.text, row.content.mentioned())


def _is_latest(send: Outbound, attempt: Attempt) -> bool:
    return send.intent.attempts == attempt.number


def renew(tx: Tx, attempt: Attempt) -> bool:
    send = outbox.load(tx, attempt.send)
    return _is_latest(send, attempt) and outbox.fire(tx, send, "renew").outcome == "clear"


def recheck(tx: Tx, attempt: Attempt, sender: Sender) -> bool:
    """The fence once more, between an upload or a qualification and the send itself."""
    if not renew(tx, attempt):
        return False
    send = outbox.load(tx, attempt.send)
    return outbox.review(tx, send, sender.consumer, attempting=True).outcome == "clear"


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
    key = {"intent": attempt.send, "number": attempt.number}
    made = tx.one(schema.attempt, **key)
    if made.outcome is not None:
        return send.intent.state
    if isinstance(outcome, Accepted):
        tx.update(schema.attempt, key, outcome=event)
        _receipt(tx, send, made.part, outcome)
        outbox.delivered(tx, send, made.part)
        return send.intent.state
    send.reason = _reason(tx, outcome)
    send.retry_after = _wait(outcome) if isinstance(outcome, NotSent) else None
    tx.update(schema.attempt, key, outcome=event, reason=send.reason)
    facts = {"tries": sending.tries(send.intent, tx.policy), "repeat": outbox.repeat(tx, send)}
    latest = "latest" if _is_latest(send, attempt) else "earlier"
    if outbox.fire(tx, send, event, attempt=latest, **facts).acts:
        outbox.review(tx, send)  # a source may have changed while it was in flight
    return send.intent.state


def _receipt(tx: Tx, send: Outbound, number: int, accepted: Accepted) -> None:
    part = tx.one(schema.part, intent=send.intent.id, number=number)
    binding = send.binding or tx.directory.owners.get(send.conversation.account)
    native_id, acknowledgement, server_id = (
        None if value is None else clip(tx.policy, str(value))
        for value in (accepted.id, accepted.acknowledgement, accepted.server_id)
    )
    if native_id and binding:
        echoes.receipt(tx, binding, send.conversation, part, native_id)
    else:
        acknowledged = {"acknowledgement": acknowledgement or part.key, "server_id": server_id}
        tx.update(schema.part, {"id": part.id}, **acknowledged)
