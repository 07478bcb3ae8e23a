"""What failed closed, each with the commands that settle it."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import sqlalchemy as sa

from botpost.findings import DeadEnd, Remedy
from botpost.statemachines import chains, fence, notices, outbox, turns
from botpost.statemachines.directory import EVERY, LOCAL, Binding
from botpost.statemachines.repairs import DISMISSED
from botpost.store import schema
from botpost.store.queries import entries, lookup
from botpost.store.queries.sends import rule_name
from botpost.store.statements import Row, Statement, param
from botpost.store.transaction import SqlTx

attention, chain, event = schema.attention.c, schema.chain.c, schema.event.c
intent, place, journal = schema.intent.c, schema.conversation.c, schema.journal.c

STUCK_SENDS = "unknown", "failed", "expired", "grant-revoked"
_FETCH_FAILED = "fetch failed"


def _remedy(does: str, *command: object) -> Remedy:
    return Remedy(does, tuple(map(str, command)))


def _dead_end(
    tx: SqlTx, kind: str, id: int, reason: str, *remedies: Remedy, bot: int = 0
) -> DeadEnd:
    row = chains.event(tx, id)
    name = tx.directory.actors[bot].name if bot else None
    where = lookup.where(tx, row.conversation)
    return DeadEnd(kind, reason, remedies, id, *where, name, row.received_at)


def _owner(tx: SqlTx, conversation: int) -> Binding | None:
    return tx.directory.owners.get(tx.one(schema.conversation, id=conversation).account)


def _refresh(tx: SqlTx, conversation: int, id: int) -> list[Remedy]:
    binding = _owner(tx, conversation)
    can = binding and binding.capabilities.fetch == "supported"
    return [_remedy("fetch it from the provider", "refresh", f"{lookup.OURS}{id}")] if can else []


def _reauthorize(tx: SqlTx, bot: int, conversation: Row, kind: str = "receive") -> Iterator[Remedy]:
    """What has to come first, because the bot may not speak there now."""
    actor, binding = tx.directory.actors[bot], tx.directory.voices.get((conversation.account, bot))
    if not actor.active:
        yield _remedy("first, activate the bot", "enable", f"--bot={actor.name}")
    elif binding and not binding.enabled:
        yield _remedy("first, enable the account", "enable", f"--account={binding.name}")
    elif binding and not binding.holds(conversation.name, kind):
        there = f"--account={binding.name}", f"--conversation={conversation.name}"
        yield _remedy("first, restore the Grant", "restore", *there)


def _last_turn_note() -> Any:
    item, turn = schema.turn_item.c, schema.turn.c
    latest = sa.select(sa.func.max(turn.id + 0)).where(
        item.message == param("message"), turn.id == item.turn, turn.bot == param("bot")
    )
    of_turn = journal.subject == latest.scalar_subquery(), journal.kind == "turn"
    return schema.journal.select().where(*of_turn).order_by(journal.id.desc()).limit(1)


def why_parked(tx: SqlTx, row: Row) -> str:
    """Where its turn parked it, the turn's own end says more than the message's rule."""
    rule = tx.spec.rules.get(rule_name(tx, row.rule))
    note = rule and not rule.why and tx.top(_last_turn_note, message=row.message, bot=row.bot)
    if not note:
        return entries.why(tx, row.rule)
    detail = f" ({note.detail})" if note.detail else ""
    return f"Turn {note.subject} ended: {entries.why(tx, note.rule)}{detail}"


# One of each kind.


def of_attention(tx: SqlTx, row: Row) -> DeadEnd | None:
    bot = f"--bot={tx.directory.actors[row.bot].name}"
    leave = _remedy("leave it unanswered", "dismiss", row.message, bot)
    if row.state == "limited":
        again = _remedy("start a new chain here", "new-root", row.message)
        reason, remedies = entries.why(tx, row.decided_by), (again, *_map_sender(tx, row), leave)
        return _dead_end(tx, "hop-limit", row.message, reason, *remedies, bot=row.bot)
    if row.state != "parked":
        return None
    first = _reauthorize(tx, row.bot, tx.one(schema.conversation, id=row.conversation))
    again = _remedy("offer it to a new turn", "requeue", row.message, bot)
    reason = why_parked(tx, row)
    over = _remedy("once nothing more is replayed, stop parking such messages", "end-replay")
    last = [over] if row.doubted and tx.directory.restored_at is not None else []
    return _dead_end(tx, "parked", row.message, reason, *first, again, leave, *last, bot=row.bot)


def _map_sender(tx: SqlTx, row: Row) -> Iterator[Remedy]:
    message = chains.event(tx, row.message)
    if not message.actor and (binding := _owner(tx, message.conversation)):
        does = "if its sender is a ticket bot or the like, let each of its messages begin a chain"
        who = (
            f"--account={binding.name}",
            f"--sender={message.sender}",
            f"--system={message.sender}",
        )
        yield _remedy(does, "map-sender", *who)


def of_notice(tx: SqlTx, row: Row) -> DeadEnd:
    clear = _remedy("it has been seen to", "clear", row.id)
    where = lookup.account_name(tx, row.account), row.conversation or EVERY
    bot = tx.directory.actors[row.bot].name if row.bot else None
    return DeadEnd(row.kind, row.reason, (clear,), row.message, *where, bot, row.at, row.id)


def of_conflict(tx: SqlTx, row: Row) -> DeadEnd:
    heads = chains.heads(chains.load(tx, row.conversation, row.native_id))
    choices = [_remedy(f"make edit {h.event} current", "choose", h.event) for h in heads]
    reason = tx.spec.tables["revision"].states["conflict"]
    fetch = _refresh(tx, row.conversation, row.message)
    return _dead_end(tx, "conflict", row.message, reason, *fetch, *choices)


def of_early_edit(tx: SqlTx, row: Row) -> DeadEnd:
    reason = "An edit mentions the bot, and its original has not arrived."
    leave = _remedy("leave it; the original still wakes the bot", "dismiss", row.id)
    fetch = _refresh(tx, row.conversation, row.id)
    return _dead_end(tx, "unresolved-edit", row.id, reason, *fetch, leave)


def of_send(tx: SqlTx, row: Row) -> DeadEnd | None:
    give_up = _remedy("give it up", "abandon", row.id)
    if row.state == "pending" and (row.reason or "").startswith(_FETCH_FAILED):
        source = row.source and chains.event(tx, row.source)
        fetch = _refresh(tx, source.conversation, source.id) if source else []
        reason = f"Its source cannot be checked, so it waits ({row.reason})."
        return _dead_end(tx, "fetch-failing", row.id, reason, *fetch, give_up, bot=row.bot)
    if row.state not in STUCK_SENDS:
        return None
    remedies = [_remedy("it did arrive", "confirm", row.id)] * (row.state == "unknown")
    reason = entries.why(tx, row.rule) + (f" ({row.reason})" if row.reason else "")
    return _dead_end(
        tx, row.state, row.id, reason, *remedies, *_resend(tx, row), give_up, bot=row.bot
    )


def _resend(tx: SqlTx, row: Row) -> Iterator[Remedy]:
    """Offered only where the fence and the slots would allow it."""
    send = outbox.load(tx, row.id)
    verdict = fence.check(tx, send, afresh=True).outcome
    tx.fired.clear()  # it was only asked, so listeners do not hear of it
    if verdict in ("changed", "unavailable") or set(outbox.holders(tx, send)) - {None, row.id}:
        return
    if verdict == "revoked":
        yield from _reauthorize(tx, row.bot, send.conversation, fence.grant_for(row.kind))
        if row.kind == "post" and row.turn and tx.directory.actors[row.bot].active:
            began = chains.place(tx, turns.load(tx, row.turn).conversation)
            yield from _reauthorize(tx, row.bot, began)
    risk = "; it may then arrive twice" if row.state == "unknown" else ""
    yield _remedy(f"send it again{risk}", "resend", row.id)


def of_pause(tx: SqlTx, row: Row | None) -> DeadEnd:
    """Of one conversation, or with None of the whole store."""
    if row is None:
        resume = _remedy("let turns and sends go on", "resume")
        return DeadEnd("paused", "The whole store is paused.", (resume,))
    account = lookup.account_name(tx, row.account)
    there = [f"--account={account}", f"--conversation={row.name}"]
    there = [f"--channel={row.name}"] if row.account == LOCAL else there
    resume = _remedy("let its turns and sends go on", "resume", *there)
    return DeadEnd("paused", "It is paused.", (resume,), None, account, row.name)


def _suspensions(tx: SqlTx) -> Iterator[DeadEnd]:
    """A plain restore would also undo what an operator revoked."""
    for binding in tx.directory.bindings.values():
        if binding.suspended:
            reason = (
                "The store was restored from a backup. Messages are stored and parked meanwhile."
                if binding.suspension == "restore"
                else "The account has a new identity. Its deliveries are refused meanwhile."
            )
            command = "restore", f"--account={binding.name}", "--suspended"
            remedy = _remedy("put its suspended Grants back in force", *command)
            yield DeadEnd("suspended", reason, (remedy,), None, binding.name, EVERY)


# Finding them all.


def _first(statement: Any, *order: Any) -> Any:
    return statement.order_by(*order).limit(param("limit"))


@cache
def _set_aside(state: str) -> Statement:
    rows = schema.attention.select().where(attention.state == state)
    return lambda: _first(rows, attention.message)


@cache
def _stuck(state: str) -> Statement:
    return lambda: _first(schema.intent.select().where(intent.state == state), intent.id)


def _noticed() -> Any:
    notice = schema.notice.c
    rows = schema.notice.select().where(notice.open == 1, notice.kind == param("kind"))
    return _first(rows, notice.id)


def _unfetched() -> Any:
    reason = sa.func.substr(intent.reason, 1, len(_FETCH_FAILED))
    # Only the first send of a conversation has a due time, and only such a one fetches.
    held = intent.due_at.is_not(None), intent.state == "pending", reason == _FETCH_FAILED
    return _first(schema.intent.select().where(*held), intent.id)


def _conflicts() -> Any:
    rows = schema.chain.select().where(chain.state == "conflict")
    return _first(rows, chain.conversation, chain.native_id)


def _paused() -> Any:
    return _first(schema.conversation.select().where(place.paused == 1), place.id)


def _mentioning() -> Any:
    """For each unresolved chain of an account, the latest standing edit that mentions its bot."""
    recall = schema.event.alias("recall").c
    withdrawn = sa.exists().where(
        recall.conversation == event.conversation,
        recall.native_id == event.revision_id,
        recall.digest.is_not(None),
    )
    dismissed = sa.exists().where(
        journal.subject == event.id, journal.kind == "message", journal.detail == DISMISSED
    )
    edit = sa.select(sa.func.max(event.id + 0)).where(
        event.conversation == chain.conversation,
        event.native_id == chain.native_id,
        schema.BESIDE_CHAIN,
        sa.func.replace(event.mentions, param("mention"), "") != event.mentions,
        ~withdrawn,
        ~dismissed,
    )
    owned = sa.exists().where(place.id == chain.conversation, place.account == param("account"))
    found = edit.correlate(schema.chain).scalar_subquery()
    return sa.select(chain.conversation, found.label("id")).where(
        chain.state == "unresolved", owned, found.is_not(None)
    )


def _all_mentioning() -> Any:
    return _mentioning().limit(param("limit"))


def _one_mentioning() -> Any:
    key = chain.conversation == param("conversation"), chain.native_id == param("native_id")
    return _mentioning().where(*key)


def _mention_of(binding: Binding) -> dict[str, Any]:
    return {"account": binding.account, "mention": json.dumps(binding.self_id)}


def early_mention(tx: SqlTx, conversation: int, native_id: str) -> Row | None:
    binding = _owner(tx, conversation)
    key = {"conversation": conversation, "native_id": native_id}
    return tx.top(_one_mentioning, **key, **_mention_of(binding)) if binding else None


def listed(tx: SqlTx, limit: int) -> tuple[list[DeadEnd], list[str]]:
    """At most `limit` of each kind, and the kinds that have more."""

    def rows(statement: Statement, **params: Any) -> list[Row]:
        return tx.all(statement, limit=limit + 1, **params)

    owners = tx.directory.owners.values()
    early = [row for owner in owners for row in rows(_all_mentioning, **_mention_of(owner))]
    kinds: dict[str, tuple[Callable[[SqlTx, Row], DeadEnd | None], list[Row]]] = {
        "paused": (of_pause, [None] * tx.directory.paused + rows(_paused)),
        **{state: (of_send, rows(_stuck(state))) for state in STUCK_SENDS},
        "fetch-failing": (of_send, rows(_unfetched)),
        "parked": (of_attention, rows(_set_aside("parked"))),
        "hop-limit": (of_attention, rows(_set_aside("limited"))),
        "conflict": (of_conflict, rows(_conflicts)),
        "unresolved-edit": (of_early_edit, early),
        **{kind: (of_notice, rows(_noticed, kind=kind)) for kind in notices.KINDS},
    }
    found = (describe(tx, row) for describe, stuck in kinds.values() for row in stuck[:limit])
    more = [kind for kind, (_, stuck) in kinds.items() if stuck[limit:]]
    return [*_suspensions(tx), *filter(None, found)], more
