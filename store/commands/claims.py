"""Starting a turn: which lanes are ready, which sources it observes, and what context it sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.results import ContextItem, Source
from botpost.statemachines import waking
from botpost.store import schema
from botpost.store.commands import admission, attention, chains, fence, reconcile, turns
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


def _live_turn() -> Any:
    return schema.turn.select().where(
        turn_c.conversation == param("conversation"),
        turn_c.bot == param("bot"),
        schema.TURN_IS_LIVE,
    )


def _waiting() -> Any:
    column = schema.attention.c
    return (
        schema.attention.select()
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
    live = tx.first(_live_turn, conversation=lane.conversation, bot=lane.bot)
    if live is None:
        turn = TurnRow(bot=lane.bot, conversation=lane.conversation, thread=lane.thread)
        turn.state = tx.initial("turn")
        return _start(tx, turn, conversation, _take_waiting(tx, lane), lane)
    turn = TurnRow.of(live)
    if live.due_at > tx.now:
        return None
    turns.setback(tx, turn, "lapse")
    if turn.due_at is None:
        return None
    return _start(tx, turn, conversation, turns.sources(tx, turn), lane)


def _take_waiting(tx: Tx, lane: Lane) -> list[Attention]:
    key = {"conversation": lane.conversation, "bot": lane.bot, "thread": lane.thread}
    due = tx.get(schema.wakeup, **key)
    if due is None or due.due_at > tx.now:
        return []
    limit = tx.policy.turn_sources
    rows = [Attention.of(row) for row in tx.all(_waiting, limit=limit + 1, **key)]
    # Where the oldest message was withdrawn, the lane goes back to its true place in line.
    taken = rows[:limit] if rows and rows[0].message <= due.message else []
    if rest := rows[len(taken) :]:
        tx.update(schema.wakeup, key, message=rest[0].message)
    else:
        tx.delete(schema.wakeup, **key)
    return taken


def _observe(tx: Tx, conversation: Row, row: Attention) -> bool:
    authority = "granted" if tx.directory.may_answer(row.bot, conversation) else "revoked"
    return attention.fire(tx, row, "claim", authority=authority).outcome == "observed"


def _start(
    tx: Tx, turn: TurnRow, conversation: Row, offered: list[Attention], lane: Lane
) -> Claim | None:
    observed = [(chains.linked(tx, r.message), r) for r in offered if _observe(tx, conversation, r)]
    if all(source.original.sent_at is not None for source, _ in observed):
        observed.sort(key=lambda pair: pair[0].original.at)  # a provider may deliver out of order
    again = turn.saved is not None
    if turns.fire(tx, turn, "start", sources="open" if observed else "none").outcome != "started":
        return None
    if again:
        tx.delete(schema.turn_item, turn=turn.id)
    _show(tx, turn, "source", [source for source, _ in observed])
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
    )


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
    """History is committed, and the handler has not run. None if it has left nothing to answer."""
    messages, turn = observe(tx, claim.ticket), turns.load(tx, claim.ticket.turn)
    if not messages:
        turns.setback(tx, turn, "fail")
        return None
    tx.delete(schema.turn_item, turn=turn.id, role="context")
    context = _choose_context(tx, turn, chains.place(tx, turn.conversation))
    return replace(claim, messages=messages, context=context, history="synced")


def observe(tx: Tx, ticket: Ticket) -> tuple[Source, ...]:
    """Take in the sources as they are now. Retracted ones leave the turn, unless all are."""
    turn = turns.act(tx, ticket)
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
