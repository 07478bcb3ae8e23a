"""Starting a turn: which lanes are ready, which sources it observes, and what context it sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.results import ContextItem, Source
from botpost.statemachines import waking
from botpost.store import schema
from botpost.store.commands import (
    admission,
    attention,
    causation,
    chains,
    fence,
    links,
    reconcile,
    turns,
)
from botpost.store.commands.chains import Linked
from botpost.store.commands.turns import Ticket
from botpost.store.directory import LOCAL
from botpost.store.engines.base import Scope
from botpost.store.records import Attention, TurnRow
from botpost.store.statements import Row, param
from botpost.store.transaction import Tx

wakeup, turn_c, place = schema.wakeup.c, schema.turn.c, schema.conversation.c


class Lane(NamedTuple):
    """Where a bot may have a turn to take."""

    order: int
    bot: int
    conversation: int
    thread: str
    scope: Scope


@dataclass(frozen=True, slots=True)
class Claim:
    ticket: Ticket
    bot: str
    account: str | None
    conversation: str
    thread: str | None
    tries: int
    messages: tuple[Source, ...]
    context: tuple[ContextItem, ...]
    history: reconcile.Sync | str
    """The read to make before the handler runs, or else `off`, `unavailable` or `synced`."""
    scope: Scope
    lease_seconds: float
    handed_back: int
    """How often the turn has been released."""
    again: bool
    """Whether a handler may have had this turn's id before."""
    edition: int


def scope(tx: Tx, account: int, name: str) -> Scope:
    """A Channel gathers messages from many conversations, so its work has no narrow scope."""
    owner = tx.directory.owners.get(account)
    return (name,) if owner and not owner.channel else None


def _woken() -> Any:
    busy = sa.exists().where(
        turn_c.conversation == wakeup.conversation, turn_c.bot == wakeup.bot, schema.TURN_IS_LIVE
    )
    return (
        sa.select(wakeup.message, wakeup.conversation, wakeup.thread, place.account, place.name)
        .join_from(schema.wakeup, schema.conversation, place.id == wakeup.conversation)
        .where(wakeup.bot == param("bot"), wakeup.due_at <= param("now"), place.paused == 0, ~busy)
        .order_by(wakeup.message)
        .limit(param("limit"))
    )


def _due_turns() -> Any:
    return (
        sa.select(turn_c.bot, turn_c.conversation, turn_c.thread, place.account, place.name)
        .join_from(schema.turn, schema.conversation, place.id == turn_c.conversation)
        .where(turn_c.due_at <= param("now"), place.paused == 0)
        .order_by(turn_c.conversation, turn_c.bot)
    )


def ready(tx: Tx, bots: Sequence[str] | None, limit: int) -> list[Lane]:
    """Turns to try again, and then the lanes with the oldest messages."""
    directory = tx.directory
    everyone = (actor for actor in directory.actors.values() if actor.kind == "bot")
    chosen = {
        a.id for a in (everyone if bots is None else (directory.actor(b, "bot") for b in bots))
    }
    if directory.paused:
        return []
    lanes = [
        Lane(0, row.bot, row.conversation, row.thread, scope(tx, row.account, row.name))
        for row in tx.all(_due_turns, now=tx.now)
        if row.bot in chosen
    ]
    lanes += [
        Lane(row.message, bot, row.conversation, row.thread, scope(tx, row.account, row.name))
        for bot in chosen
        for row in tx.all(_woken, bot=bot, now=tx.now, limit=limit)
    ]
    return sorted(lanes, key=lambda lane: lane[:3])[:limit]


def _waiting() -> Any:
    column, event = schema.attention.c, schema.event.c
    return (
        sa.select(schema.attention, event.kind, event.sender)
        .join_from(schema.attention, schema.event, event.id == column.message)
        .where(schema.IS_WAITING, column.conversation == param("conversation"))
        .where(column.bot == param("bot"), column.thread == param("thread"))
        .order_by(column.message)
        .limit(param("limit"))
    )


def claim(tx: Tx, lane: Lane) -> Claim | None:
    """None if another caller was first, or nothing is left to offer."""
    conversation = tx.one(schema.conversation, id=lane.conversation)
    if conversation.paused or tx.directory.paused:
        return None
    turn = turns.live(tx, lane.conversation, lane.bot)
    if turn is None:
        offered = _within_wakes(tx, _take_waiting(tx, lane))
        return _start(tx, _new_turn(tx, lane), conversation, offered, lane)
    if _is_due(tx, turn):
        turns.setback(tx, turn, "lapse")
    return (
        _start(tx, turn, conversation, turns.sources(tx, turn), lane) if _is_due(tx, turn) else None
    )


def _is_due(tx: Tx, turn: TurnRow) -> bool:
    return turn.due_at is not None and turn.due_at <= tx.now


def _new_turn(tx: Tx, where: Lane | TurnRow) -> TurnRow:
    state = tx.initial("turn")
    return TurnRow(bot=where.bot, conversation=where.conversation, thread=where.thread, state=state)


def _take_waiting(tx: Tx, lane: Lane) -> list[Attention]:
    key = {"conversation": lane.conversation, "bot": lane.bot, "thread": lane.thread}
    due = tx.get(schema.wakeup, **key)
    if due is None or due.due_at > tx.now:
        return []
    limit = tx.policy.turn_sources
    rows = tx.all(_waiting, limit=limit + 1, **key)
    # Where the oldest message was withdrawn, the lane goes back to its true place in line.
    taken = rows[:limit] if rows and rows[0].message <= due.message else []
    if taken[1:] and lane.conversation not in tx.directory.channels:
        taken = list(compress(taken, waking.sharing(_asker(tx, row) for row in taken)))
    chosen = {row.message for row in taken}
    if rest := [row.message for row in rows if row.message not in chosen]:
        tx.update(schema.wakeup, key, message=rest[0])
    else:
        tx.delete(schema.wakeup, **key)
    return [Attention.of(row) for row in taken]


def _asker(tx: Tx, row: Row) -> tuple[str, bool]:
    """A report is answered to whoever asked for the work."""
    sender = fence.addressee(tx, row.message).sender if row.kind == "report" else row.sender
    return sender, not waking.ADDRESSING.isdisjoint(attention.reasons(row))


def _within_wakes(tx: Tx, rows: list[Attention]) -> list[Attention]:
    """Counted by the turn, so that reports which gather for one turn are one wake."""
    allowed: dict[int | None, bool] = {None: True}
    kept = []
    for row in rows:
        root = causation.counted_chain(tx, chains.linked(tx, row.message))
        if root is not None and root not in allowed:
            allowed[root] = causation.wake(tx, root, row.bot)
        if allowed[root]:
            kept.append(row)
        else:
            attention.fire(tx, row, "exhaust")
    return kept


def _observe(tx: Tx, conversation: Row, row: Attention) -> bool:
    authority = "granted" if tx.directory.may_answer(row.bot, conversation) else "revoked"
    return attention.fire(tx, row, "claim", authority=authority).outcome == "observed"


def _start(
    tx: Tx, turn: TurnRow, conversation: Row, offered: list[Attention], lane: Lane
) -> Claim | None:
    observed = [(chains.linked(tx, r.message), r) for r in offered if _observe(tx, conversation, r)]
    if all(source.original.sent_at is not None for source, _ in observed):
        observed.sort(key=lambda pair: pair[0].original.at)  # a provider may deliver out of order
    sources = [source for source, _ in observed]
    if turn.saved and sources and not _stands_for(tx, turn, sources):
        turn = _supersede(tx, turn, sources)
    again = turn.saved is not None
    if any(links.is_bots(tx, source.original) for source in sources):
        turn.relayed = 1
    if turns.fire(tx, turn, "start", sources="open" if sources else "none").outcome != "started":
        return None
    if again:
        tx.delete(schema.turn_item, turn=turn.id)
    _show(tx, turn, "source", sources)
    binding = tx.directory.voices.get((conversation.account, turn.bot))
    last = fence.addressee(tx, observed[-1][0].original.id)
    return Claim(
        ticket=Ticket(turn.id, turn.claim),
        bot=tx.directory.actors[turn.bot].name,
        account=binding.name if binding else None,
        conversation=conversation.name,
        thread=turn.thread or None,
        tries=turn.tries,
        messages=tuple(s.source(tx, reasons=attention.reasons(row)) for s, row in observed),
        context=_choose_context(tx, turn, conversation),
        history=reconcile.plan_history(tx, binding, conversation, last) if binding else "off",
        scope=lane.scope,
        lease_seconds=turn.lease_seconds,
        handed_back=turn.claim - turn.tries - turn.deferrals,
        again=again,
        edition=turn.edition,
    )


def _as_observed(tx: Tx, turn: TurnRow, sources: Sequence[Linked]) -> bool:
    """Whether these are the sources that the turn last observed, with the same content."""
    observed = {item.message: item.observed for item in turns.items(tx, turn)}
    return observed.keys() == {source.original.id for source in sources} and all(
        source.change_since(tx, observed[source.original.id]) == "same" for source in sources
    )


def _stands_for(tx: Tx, turn: TurnRow, sources: Sequence[Linked]) -> bool:
    """A turn that observed a change was given its id for the content before that."""
    return not (turn.edition and turn.origin is None) and _as_observed(tx, turn, sources)


def _supersede(tx: Tx, turn: TurnRow, sources: Sequence[Linked]) -> TurnRow:
    successor = _new_turn(tx, turn)
    successor.put(tries=turn.tries, claim=turn.claim)
    successor.put(deferrals=turn.deferrals, started_at=turn.started_at)
    if _as_observed(tx, turn, sources):  # what it sent for this content is not sent again
        successor.put(origin=turn.id, edition=turn.edition)
    turns.fire(tx, turn, "start", sources="changed")
    return successor


def _show(tx: Tx, turn: TurnRow, role: str, messages: Sequence[Linked]) -> None:
    for position, message in enumerate(messages):
        item = {"turn": turn.id, "message": message.original.id, "role": role}
        tx.add(schema.turn_item, item | {"position": position, "observed": message.head})


def _choose_context(tx: Tx, turn: TurnRow, conversation: Row) -> tuple[ContextItem, ...]:
    rows = attention.retained_context(tx, turn.conversation, turn.bot)
    own = {item.message for item in turns.items(tx, turn)} if rows else set()
    found = (chains.linked(tx, row.message) for row in rows if row.message not in own)
    newest = [item for item in found if item.standing == "current"][: tx.policy.context_items]
    texts = [chains.event(tx, item.head).content.text for item in newest]
    shown = list(
        zip(newest, texts, waking.spend(texts, tx.policy.context_characters), strict=False)
    )
    shown.reverse()
    _show(tx, turn, "context", [item for item, _, _ in shown])
    if shown or turn.shown:
        turn.shown = len(shown)
        tx.save(turn)
    binding = None if conversation.account == LOCAL else tx.directory.owners[conversation.account]
    return tuple(
        ContextItem(
            id=item.original.id,
            text=kept,
            sender=item.original.sender,
            at=item.original.at,
            truncated=len(kept) < len(text),
            provenance=item.original.provenance,
            addressed=tuple(admission.addressing(tx, binding, item)) if binding else (),
        )
        for item, text, kept in shown
    )


def after_sync(tx: Tx, claim: Claim) -> Claim | None:
    """History is committed, and the handler has not run. None if this turn is not to run."""
    turn = turns.act(tx, claim.ticket)
    if claim.again and not _as_observed(tx, turn, _linked_sources(tx, turn)):
        turns.fire(tx, turn, "release")  # the next claim makes it a new turn
        return None
    messages = _take_in(tx, turn)
    if not messages:
        turns.setback(tx, turn, "fail")
        return None
    tx.delete(schema.turn_item, turn=turn.id, role="context")
    context = _choose_context(tx, turn, chains.place(tx, turn.conversation))
    return replace(claim, messages=messages, context=context, history="synced")


def _linked_sources(tx: Tx, turn: TurnRow) -> list[Linked]:
    return [chains.linked(tx, item.message) for item in turns.items(tx, turn)]


def observe(tx: Tx, ticket: Ticket) -> tuple[tuple[Source, ...], int]:
    """The sources as they are now, and the edition of the turn's content that they make."""
    turn = turns.act(tx, ticket)
    if not _as_observed(tx, turn, _linked_sources(tx, turn)):
        turn.origin, turn.edition = None, turn.edition + 1
        tx.save(turn)
    return _take_in(tx, turn), turn.edition


def _take_in(tx: Tx, turn: TurnRow) -> tuple[Source, ...]:
    """Retracted sources leave the turn, unless all are."""
    conversation = chains.place(tx, turn.conversation)
    sources = [(chains.linked(tx, row.message), row) for row in turns.sources(tx, turn)]
    some_left = any(source.standing != "retracted" for source, _ in sources)
    current = []
    for source, row in sources:
        item = {"turn": turn.id, "message": row.message}
        _observe(tx, conversation, row)
        if source.standing == "current":
            tx.update(schema.turn_item, item, observed=source.head)
            current.append(source.source(tx, reasons=attention.reasons(row)))
        elif source.standing == "retracted" and some_left:
            tx.delete(schema.turn_item, **item)
    return tuple(current)
