"""The invariants that a store alone can show. Each yields queries for the rows that break it.

They are set differences and key lookups, which neither engine can plan as a nested scan.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.visitors import iterate

from botpost.store import schema
from botpost.store.schema import one_of

_REPORTED_ROWS = 20

event, chain, attention = schema.event.c, schema.chain.c, schema.attention.c
intent, link, part = schema.intent.c, schema.reply_source.c, schema.part.c
place, turn, item = schema.conversation.c, schema.turn.c, schema.turn_item.c

_ADMITTED = "filed", "waiting", "held", "claimed", "answered", "amended", "left", "parked"
_IN_CHANNEL = sa.and_(place.id == event.conversation, place.account == 0)
_ON_PROVIDER = sa.and_(place.id == event.conversation, place.account != 0)


@dataclass(frozen=True, eq=False)
class Fault:
    says: str
    """A format for one row of the query."""
    query: Any

    @cached_property
    def tables(self) -> set[sa.Table]:
        return {c.table for c in iterate(self.query) if isinstance(c, sa.Column)}

    def __call__(self) -> Any:
        return sa.select(self.query.subquery()).limit(_REPORTED_ROWS)


def _attention(*states: str) -> Any:
    return sa.select(attention.message, attention.bot).where(one_of(attention.state, *states))


def _messages(*states: str) -> Any:
    return sa.select(chain.message).where(one_of(chain.state, *states), chain.message.is_not(None))


def _attended(*states: str) -> Any:
    return sa.select(attention.message).where(one_of(attention.state, *states))


def one_event_per_identity() -> Iterator[Fault]:
    originals = sa.select(event.id, event.conversation, event.native_id).where(
        one_of(event.kind, "message", "report")
    )
    named = sa.select(chain.message, chain.conversation, chain.native_id)
    yield Fault("event {} is not the original of its identity's chain", originals.except_(named))
    linked = one_of(chain.state, "current", "conflict", "retracted")
    yield Fault(
        "a chain in conversation {} is {}, and has no original",
        sa.select(chain.conversation, chain.state).where(linked, chain.message.is_(None)),
    )
    yield Fault(
        "the chain of event {} has its original, and is {}",
        sa.select(chain.message, chain.state).where(
            ~linked, chain.state != "purged", chain.message.is_not(None)
        ),
    )


def references_resolve() -> Iterator[Fault]:
    targets = {
        place.id: (event.conversation, chain.conversation, attention.conversation),
        event.id: (event.root, event.parent, chain.message, chain.root, attention.message),
        schema.actor.c.id: (event.actor, attention.bot),
        schema.rule.c.code: (event.rule, chain.rule, attention.rule, attention.decided_by),
    }
    for target, columns in targets.items():
        for column in columns:
            dangling = sa.select(column).where(column.is_not(None)).except_(sa.select(target))
            yield Fault(f"{column} names {target.table.name} {{}}, which is missing", dangling)


def committed_together() -> Iterator[Fault]:
    ids = sa.select(event.id)
    yield Fault(
        "Channel message {} has no placement",
        ids.where(_IN_CHANNEL, schema.IN_LOG).except_(sa.select(schema.placement.c.message)),
    )
    standing = sa.and_(
        chain.conversation == event.conversation,
        chain.native_id == event.native_id,
        one_of(chain.state, "current", "conflict"),
    )
    yield Fault(
        "message {} was weighed for no bot",
        ids.where(_ON_PROVIDER, event.kind == "message", standing).except_(
            sa.select(attention.message)
        ),
    )
    yield Fault(
        "message {} was weighed for bot {}, with no record of why",
        sa.select(attention.message, attention.bot).where(attention.decided_by.is_(None)),
    )
    yield Fault(
        "output {} belongs to no send",
        ids.where(event.kind == "output").except_(sa.select(part.id)),
    )
    counted = sa.select(part.intent, sa.func.count()).group_by(part.intent)
    yield Fault("send {} lacks its {} parts", sa.select(intent.id, intent.parts).except_(counted))
    yield Fault(
        "reply {} is not tied to its source {}",
        sa.select(intent.id, intent.source)
        .where(intent.source.is_not(None))
        .except_(sa.select(link.intent, link.message)),
    )


def tombstone_stands() -> Iterator[Fault]:
    hidden = sa.select(chain.conversation, chain.native_id).where(
        one_of(chain.state, "tombstone", "retracted", "purged")
    )
    recalled = sa.select(event.conversation, event.native_id).where(event.kind == "retraction")
    yield Fault("in conversation {}, {!r} was retracted and stands", recalled.except_(hidden))
    yield Fault(
        "in conversation {}, {!r} is hidden, and no retraction is stored",
        hidden.where(chain.state != "purged").except_(recalled),
    )
    offered = "context", "filed", "limited", "waiting", "held", "claimed", "amended", "parked"
    yield Fault(
        "message {} was retracted, and is still on offer",
        _attended(*offered).intersect(_messages("retracted", "purged")),
    )


def only_current_wakes() -> Iterator[Fault]:
    yield Fault(
        "message {} is offered to a turn, and has no current content",
        _attended("waiting", "claimed").except_(_messages("current")),
    )
    yield Fault(
        "message {} is held back, and is not in conflict",
        _attended("held").except_(_messages("conflict")),
    )


def own_output_never_wakes() -> Iterator[Fault]:
    yield Fault(
        "message {} was admitted for bot {}, which wrote it",
        _attention(*_ADMITTED, "context").where(
            event.id == attention.message, event.actor == attention.bot, event.kind != "report"
        ),
    )


def one_reply_per_slot() -> Iterator[Fault]:
    unfinished = one_of(intent.state, "pending", "in-flight", "unknown")
    yield Fault(
        "reply {} may still leave, and holds no slot on message {}",
        sa.select(link.intent, link.message).where(
            intent.id == link.intent, unfinished, intent.slot.is_not(None), link.slot.is_(None)
        ),
    )
    held = sa.select(link.message, link.bot).where(link.slot == "default")
    yield Fault(
        "message {} has a reply of bot {}, and is not marked answered",
        held.except_(_attention("answered", "amended", "withdrawn")),
    )
    yield Fault(
        "message {} is marked answered by bot {}, and has no reply",
        _attention("answered", "amended").except_(held),
    )


def attempts_are_recorded() -> Iterator[Fault]:
    attempt = schema.attempt.c
    counted = sa.select(attempt.intent, sa.func.count()).group_by(attempt.intent)
    yield Fault(
        "send {} lacks the rows of its {} attempts",
        sa.select(intent.id, intent.attempts).where(intent.attempts > 0).except_(counted),
    )
    yield Fault(
        "send {} is {} without an attempt",
        sa.select(intent.id, intent.state).where(
            sa.or_(
                intent.state == "in-flight",
                sa.and_(intent.state == "accepted", intent.doubted_at.is_(None)),
            ),
            intent.attempts == 0,
            intent.part == 1,
            sa.and_(place.id == intent.conversation, place.account != 0),
        ),
    )


def nothing_stranded() -> Iterator[Fault]:
    wakeup = schema.wakeup.c
    inboxes = sa.select(attention.bot, attention.conversation, attention.thread)
    yield Fault(
        "attention waits for bot {} in conversation {}, with no wake-up",
        inboxes.where(attention.state == "waiting").except_(
            sa.select(wakeup.bot, wakeup.conversation, wakeup.thread)
        ),
    )
    in_hand = sa.select(item.message, turn.bot).where(turn.id == item.turn, schema.TURN_IS_LIVE)
    yield Fault(
        "message {} is claimed for bot {}, by no live turn", _attention("claimed").except_(in_hand)
    )
    yield Fault(
        "turn {} is {}, with no timer",
        sa.select(turn.id, turn.state).where(
            one_of(turn.state, "running", "retrying"), turn.due_at.is_(None)
        ),
    )
    unfinished = one_of(intent.state, "pending", "in-flight")
    yield Fault(
        "send {} is {}, with no timer",
        sa.select(intent.id, intent.state).where(unfinished, intent.deadline.is_(None)),
    )
    first = sa.select(sa.func.min(intent.id).label("id")).where(unfinished)
    yield Fault(
        "send {} is first in its conversation, and will never be due",
        first.group_by(intent.conversation).intersect(
            sa.select(intent.id).where(intent.state == "pending", intent.due_at.is_(None))
        ),
    )


CHECKS = (
    one_event_per_identity,
    references_resolve,
    committed_together,
    tombstone_stands,
    only_current_wakes,
    own_output_never_wakes,
    one_reply_per_slot,
    attempts_are_recorded,
    nothing_stranded,
)


@cache
def faults() -> list[tuple[str, Fault]]:
    return [(check.__name__, fault) for check in CHECKS for fault in check()]
