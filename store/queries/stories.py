"""One message's whole story, put together from the rules that its rows name."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from botpost.findings import DeadEnd, Entry, Story
from botpost.statemachines import chains, indexes, notices, turns
from botpost.statemachines.directory import not_found
from botpost.statemachines.records import Attention, Chain, EventRow
from botpost.store import schema
from botpost.store.queries import dead_ends, entries, health, lookup
from botpost.store.statements import Row, param
from botpost.store.transaction import SqlTx

_HIDDEN = "retracted", "tombstone", "purged"


def explain(tx: SqlTx, id: str | int, account: str | None, conversation: str | None) -> list[Story]:
    stories = [_story(tx, found) for found in lookup.candidates(tx, id, account, conversation)]
    told = {(story.account, story.conversation, story.native_id) for story in stories}
    for row in tx.rows(schema.rejection, native_id=id) if isinstance(id, str) else ():
        key = lookup.account_name(tx, row.account), row.conversation, row.native_id
        if key not in told and lookup.is_within(tx, row, row.conversation, account, conversation):
            verdict = f"It was rejected, and no bot saw it. {row.reason}"
            entry = entries.rejected(tx, row)
            stories.append(Story(None, key[2], key[0], key[1], "rejected", (verdict,), (entry,)))
    if not stories:
        raise not_found("message", id)
    return stories


def _story(tx: SqlTx, event_id: int) -> Story:
    row = chains.event(tx, event_id)
    native_id = row.native_id or tx.one(schema.part, id=row.id).native_id
    chain = chains.load(tx, row.conversation, native_id or "")
    beside = chains.beside(tx, row.conversation, chain.native_id)
    first = chains.event(tx, chain.message) if chain.message else beside[0] if beside else row
    events = [first, *(event for event in beside if event is not first)]
    offered = tx.find(indexes.ATTENTION_TO, first.id)
    own = tx.one(schema.part, id=first.id).intent if first.kind == "output" else None
    ids = [own] * bool(own) + sorted(
        source.intent for source in tx.rows(schema.reply_source, message=first.id)
    )
    sends = [tx.one(schema.intent, id=id) for id in ids]
    state, verdict = _standing(tx, chain, sends[0] if own else None)
    told = [
        *_events(tx, chain, events, offered),
        *_journal(tx, [event.id for event in events], first.id, sends),
        *_rejections(tx, chain),
    ]
    return Story(
        first.id,
        None if first.kind != "output" and first.provenance == "local" else native_id,
        *lookup.where(tx, row.conversation),
        state,
        tuple([_verdict(tx, chain, row) for row in offered if not own] or [verdict]),
        tuple(sorted(told, key=lambda entry: entry.at)),
        tuple(filter(None, _dead_ends(tx, chain, offered, sends))),
    )


def _standing(tx: SqlTx, chain: Chain, send: Row | None) -> tuple[str, str]:
    if send and chain.state not in _HIDDEN:
        return send.state, f"This is a send of {_bot(tx, send.bot)}. {_progress(tx, send)}"
    echo = tx.lookup(schema.echo, conversation=chain.conversation, native_id=chain.native_id)
    if echo and not echo.part and chain.state != "purged":
        return echo.state, entries.why(tx, echo.rule)
    meaning = tx.spec.tables["revision"].states[chain.state]
    return chain.state, f"No bot has considered it. {meaning}"


def _bot(tx: SqlTx, bot: int) -> str:
    return tx.directory.actors[bot].name


# What happened.


def _events(
    tx: SqlTx, chain: Chain, events: list[EventRow], offered: list[Attention]
) -> Iterator[Entry]:
    for row in events:
        facts = {"from": row.sender, "via": row.provenance, "version": row.version, "hop": row.hop}
        detail = ", ".join(f"{name} {value}" for name, value in facts.items() if value is not None)
        text = None if chain.state in _HIDDEN else row.text
        yield entries.entry(
            tx, row.received_at, row.kind, row.id, row.rule, detail=detail, text=text
        )
        for one in offered if row is events[0] else ():
            grounds = {"bot": _bot(tx, one.bot), "detail": ", ".join(one.why)}
            yield entries.entry(tx, row.received_at, "admission", None, one.decided_by, **grounds)


def _turns() -> Any:
    item = schema.turn_item.c
    return sa.select(item.turn).where(item.message == param("message"))


def _journal(tx: SqlTx, events: list[int], message: int, sends: list[Row]) -> Iterator[Entry]:
    parts = {part.id: send for send in sends for part in tx.rows(schema.part, intent=send.id)}
    seen_by = {row.turn for row in tx.all(_turns, message=message)}
    subjects = {"message": events, "turn": seen_by | {send.turn for send in sends}, "send": parts}
    rows = [
        row
        for kind, ids in subjects.items()
        for id in filter(None, ids)
        for row in tx.rows(schema.journal, subject=id, kind=kind)
    ]
    attempts = {send.id: iter(tx.rows(schema.attempt, intent=send.id)) for send in sends}
    unsaid = {send.id for send in sends} - {message}
    for row in sorted(rows, key=lambda row: row.id):
        entry = entries.noted(tx, row)
        if row.kind == "send" and row.subject in unsaid:
            unsaid.remove(row.subject)
            said = (
                chains.event(tx, id).content.text for id in parts if parts[id].id == row.subject
            )
            entry = replace(entry, bot=_bot(tx, parts[row.subject].bot), text="".join(said) or None)
        if entry.rule in tx.spec.rules and "start_attempt" in tx.spec.rules[entry.rule].do:
            entry = replace(entry, about="attempt", detail=_outcome(next(attempts[row.subject])))
        yield entry


def _outcome(attempt: Row) -> str:
    reason = f" ({attempt.reason})" if attempt.reason else ""
    outcome = attempt.outcome or "no answer recorded"
    return f"number {attempt.number}, part {attempt.part}: {outcome}{reason}"


def _rejections(tx: SqlTx, chain: Chain) -> list[Entry]:
    place = tx.one(schema.conversation, id=chain.conversation)
    key = {"native_id": chain.native_id, "account": place.account, "conversation": place.name}
    return [entries.rejected(tx, row) for row in tx.rows(schema.rejection, **key)]


def _dead_ends(
    tx: SqlTx, chain: Chain, offered: list[Attention], sends: list[Row]
) -> Iterator[DeadEnd | None]:
    if chain.state == "conflict":
        yield dead_ends.of_conflict(tx, chain)
    if edit := dead_ends.early_mention(tx, chain.conversation, chain.native_id):
        yield dead_ends.of_early_edit(tx, edit)
    yield from (dead_ends.of_attention(tx, row) for row in offered)
    yield from (dead_ends.of_send(tx, send) for send in sends)
    failures = tx.all(_failures, message=chain.message or 0)
    yield from (dead_ends.of_notice(tx, row) for row in failures)


def _failures() -> Any:
    notice = schema.notice.c
    about = notice.kind == notices.HANDLER_FAILED, notice.message == param("message")
    return schema.notice.select().where(notice.open == 1, *about)


# Where it stands.


def _verdict(tx: SqlTx, chain: Chain, row: Row) -> str:
    bot, meaning = _bot(tx, row.bot), tx.spec.tables["attention"].states[row.state]
    if reply := health.reply_to(tx, row):
        did = "replied" if reply.state == "accepted" else f"wrote a reply, which is {reply.state}"
        return f"{bot} {did} (send {reply.id}). {_progress(tx, reply)}"
    if row.state == "waiting":
        return f"{bot} has not replied yet. {_pause(tx, row.conversation) or _wait(tx, row)}"
    if row.state == "claimed":
        return f"{bot} has not replied yet. {meaning}"
    if row.state == "parked":
        return f"{bot} did not reply, and it is parked. {dead_ends.why_parked(tx, row)}"
    if row.state == "withdrawn":
        return f"{bot} did not reply. It was {chain.state}."
    by_admission = row.state in ("ignored", "context", "limited")
    why = entries.why(tx, row.decided_by if by_admission else row.rule)
    return f"{bot} did not reply. {why or meaning}"


def _pause(tx: SqlTx, conversation: int) -> str | None:
    if tx.directory.paused:
        return "The whole store is paused."
    paused = tx.one(schema.conversation, id=conversation).paused
    return "Its conversation is paused." if paused else None


def _wait(tx: SqlTx, row: Row) -> str:
    inbox = {"conversation": row.conversation, "bot": row.bot}
    if turn := turns.live(tx, row.conversation, row.bot):
        return f"It waits behind turn {turn.id}, which is {turn.state}."
    wakeup = tx.lookup(schema.wakeup, **inbox, thread=row.thread)
    if wakeup and wakeup.due_at > tx.now:
        return f"Its Wake Policy holds it for {wakeup.due_at - tx.now:.0f} s more."
    return "It is ready, and no host has claimed it. Is one serving this bot?"


def _progress(tx: SqlTx, send: Row) -> str:
    reason = f" Last reason: {send.reason}." if send.reason else ""
    if send.state != "pending":
        return tx.spec.tables["outbox"].states[send.state] + reason
    if pause := _pause(tx, send.conversation):
        return pause
    if send.due_at is None:
        return "It waits behind an earlier send to its conversation."
    if send.due_at > tx.now:
        return f"Its next attempt is due in {send.due_at - tx.now:.0f} s.{reason}"
    return f"It is due, and no host has dispatched it. Is one connected?{reason}"
