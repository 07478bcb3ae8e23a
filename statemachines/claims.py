"""Starting a turn: which sources it observes, and what context it sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

from botpost.results import ContextItem, Source
from botpost.statemachines import (
    admission,
    attention,
    causation,
    chains,
    fence,
    indexes,
    reconciliation,
    turns,
    waking,
)
from botpost.statemachines.chains import Linked
from botpost.statemachines.directory import LOCAL
from botpost.statemachines.records import Attention, Conversation, TurnItem, TurnRow, WakeupRow
from botpost.statemachines.rows import Scope
from botpost.statemachines.run import Place, Tx
from botpost.statemachines.turns import Ticket


class ReadyTurn(NamedTuple):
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
    history: reconciliation.Sync | str
    """The read to make before the handler runs, or else `off`, `unavailable` or `synced`."""
    scope: Scope
    lease_seconds: float
    again: bool
    """Whether a handler may have had this turn's id before."""
    edition: int


def claim(tx: Tx, ready: ReadyTurn) -> Claim | None:
    """None if another caller was first, or nothing is left to offer."""
    if tx.directory.paused or tx.require(Conversation, ready.conversation).paused:
        return None
    conversation = chains.place(tx, ready.conversation)
    turn = turns.live(tx, ready.conversation, ready.bot)
    if turn is None:
        offered = _within_wakes(tx, _take_waiting(tx, ready))
        return _start(tx, _new_turn(tx, ready), conversation, offered, ready)
    if _is_due(tx, turn):
        turns.setback(tx, turn, "lapse")
    if not _is_due(tx, turn):
        return None
    return _start(tx, turn, conversation, _still_together(tx, turn), ready)


def _is_due(tx: Tx, turn: TurnRow) -> bool:
    return turn.due_at is not None and turn.due_at <= tx.now


def _new_turn(tx: Tx, where: ReadyTurn | TurnRow) -> TurnRow:
    state = tx.initial("turn")
    return TurnRow(bot=where.bot, conversation=where.conversation, thread=where.thread, state=state)


def _take_waiting(tx: Tx, ready: ReadyTurn) -> list[Attention]:
    inbox = ready.conversation, ready.bot, ready.thread
    due = tx.get(WakeupRow, *inbox)
    if due is None or due.due_at > tx.now:
        return []
    limit = tx.policy.turn_sources
    rows = tx.find(indexes.WAITING_AFTER, *inbox, 0, limit=limit + 1)
    # Where the oldest message was withdrawn, the wake-up goes back to its true place in line.
    taken = rows[:limit] if rows and rows[0].message <= due.message else []
    taken = _sharing(tx, taken)
    chosen = {row.message for row in taken}
    if rest := [row.message for row in rows if row.message not in chosen]:
        due.message = rest[0]
    else:
        tx.remove(WakeupRow, *inbox)
    return taken


def _sharing(tx: Tx, rows: list[Attention]) -> list[Attention]:
    """Those that can share the first one's turn. A report is answered to whoever asked."""
    if len(rows) < 2 or rows[0].conversation in tx.directory.channels:
        return rows
    senders = (fence.addressee(tx, row.message).sender for row in rows)
    asking = (not waking.ADDRESSING.isdisjoint(row.why) for row in rows)
    return list(compress(rows, waking.sharing(zip(senders, asking, strict=True))))


def _still_together(tx: Tx, turn: TurnRow) -> list[Attention]:
    """An edit may have made a source address the bot, and so need a turn of its own."""
    rows = turns.sources(tx, turn)
    unsettled = [row for row in rows if row.state in ("claimed", "waiting")]
    apart = set(unsettled).difference(_sharing(tx, unsettled))
    for row in rows:
        if row in apart:
            attention.fire(tx, row, "reoffer", source="current")
    return [row for row in rows if row not in apart]


def _within_wakes(tx: Tx, rows: list[Attention]) -> list[Attention]:
    """Counted by the turn, so that reports which gather for one turn are one wake."""
    allowed: dict[int | None, bool] = {None: True}
    kept = []
    for row in rows:
        root = causation.counted_root(tx, chains.linked(tx, row.message))
        if root is not None and root not in allowed:
            allowed[root] = causation.wake(tx, root, row.bot)
        if allowed[root]:
            kept.append(row)
        else:
            attention.fire(tx, row, "exhaust")
    return kept


def _observe(tx: Tx, conversation: Place, row: Attention) -> bool:
    authority = "granted" if tx.directory.may_answer(row.bot, conversation) else "revoked"
    return attention.fire(tx, row, "claim", authority=authority).means("observed")


def _start(
    tx: Tx, turn: TurnRow, conversation: Place, offered: list[Attention], ready: ReadyTurn
) -> Claim | None:
    rows = [row for row in offered if _observe(tx, conversation, row)]
    observed = list(zip(chains.linked_each(tx, [row.message for row in rows]), rows, strict=True))
    if all(source.original.sent_at is not None for source, _ in observed):
        observed.sort(key=lambda pair: pair[0].original.at)  # a provider may deliver out of order
    sources = [source for source, _ in observed]
    if turn.known and sources and not _stands_for(tx, turn, sources):
        turn = _supersede(tx, turn, sources)
    again = turn.known
    authors = (fence.addressee(tx, source.original.id).actor for source in sources)
    if any(author and tx.directory.actors[author].kind == "bot" for author in authors):
        turn.relayed = 1
    if not turns.fire(tx, turn, "start", sources="open" if sources else "none").means("started"):
        return None
    if again:
        _hide(tx, turn, "source", "context")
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
        messages=tuple(s.source(tx, reasons=row.why) for s, row in observed),
        context=_choose_context(tx, turn, conversation),
        history=reconciliation.plan_history(tx, binding, conversation, last) if binding else "off",
        scope=ready.scope,
        lease_seconds=turn.lease_seconds,
        again=again,
        edition=turn.edition,
    )


def _as_observed(tx: Tx, turn: TurnRow, sources: Sequence[Linked]) -> bool:
    """Whether these are what the turn last observed and has not answered, with the same content."""
    observed = {item.message: item.observed for item in turns.items(tx, turn)}
    given = {source.original.id for source in sources}
    missing = observed.keys() - given
    if given - observed.keys() or (missing and missing - turns.answers(tx, turn).keys()):
        return False
    return all(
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
        item = tx.add(TurnItem(turn=turn.id, message=message.original.id, role=role))
        item.position, item.observed = position, message.head


def _hide(tx: Tx, turn: TurnRow, *roles: str) -> None:
    for item in tx.find(indexes.ITEMS, turn.id):
        if item.role in roles:
            tx.remove(TurnItem, turn.id, item.message)


def _choose_context(tx: Tx, turn: TurnRow, conversation: Place) -> tuple[ContextItem, ...]:
    rows = attention.retained_context(tx, turn.conversation, turn.bot)
    own = {item.message for item in turns.items(tx, turn)} if rows else set()
    found = chains.linked_each(tx, [row.message for row in rows if row.message not in own])
    newest = [item for item in found if item.standing == "current"][: tx.policy.context_items]
    texts = [chains.event(tx, item.head).content.text for item in newest]
    shown = list(
        zip(newest, texts, waking.spend(texts, tx.policy.context_characters), strict=False)
    )
    shown.reverse()
    _show(tx, turn, "context", [item for item, _, _ in shown])
    turn.shown = len(shown)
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
    _hide(tx, turn, "context")
    context = _choose_context(tx, turn, chains.place(tx, turn.conversation))
    return replace(claim, messages=messages, context=context, history="synced")


def _linked_sources(tx: Tx, turn: TurnRow) -> list[Linked]:
    return chains.linked_each(tx, [item.message for item in turns.items(tx, turn)])


def observe(tx: Tx, ticket: Ticket) -> tuple[tuple[Source, ...], int]:
    """The sources as they are now, and the edition of the turn's content that they make."""
    turn = turns.act(tx, ticket)
    if not _as_observed(tx, turn, _linked_sources(tx, turn)):
        turn.origin, turn.edition = None, turn.edition + 1
    return _take_in(tx, turn), turn.edition


def _take_in(tx: Tx, turn: TurnRow) -> tuple[Source, ...]:
    """Retracted sources leave the turn, unless all are."""
    conversation = chains.place(tx, turn.conversation)
    sources = [(chains.linked(tx, row.message), row) for row in turns.sources(tx, turn)]
    some_left = any(source.standing != "retracted" for source, _ in sources)
    current = []
    for source, row in sources:
        _observe(tx, conversation, row)
        if source.standing == "current":
            tx.require(TurnItem, turn.id, row.message).observed = source.head
            current.append(source.source(tx, reasons=row.why))
        elif source.standing == "retracted" and some_left:
            tx.remove(TurnItem, turn.id, row.message)
    return tuple(current)
