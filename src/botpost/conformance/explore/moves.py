"""Each scenario step, as calls of the core.

This stands where the handles and the store stand. It picks the work that is due, and decides
nothing. `replay` holds it to the real store.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from botpost import events
from botpost.conformance.explore.play import Inapplicable, Play
from botpost.conformance.explore.states import Handler, Move
from botpost.conformance.explore.worlds import Line
from botpost.errors import Refused
from botpost.provider import Accepted, NotSent, Rejected, SendOutcome, Unknown
from botpost.results import Attempt, Ingested, Published
from botpost.statemachines import (
    attempts,
    chains,
    channels,
    claims,
    consumers,
    erasure,
    grants,
    ingress,
    repairs,
    replies,
    restoring,
    sweeping,
    turns,
)
from botpost.statemachines.directory import EVERY
from botpost.statemachines.speakers import Named
from botpost.store.queries import messages

_EVENTS: dict[str, Any] = {
    "message": events.Message,
    "edit": events.Edit,
    "retract": events.Retraction,
}


_FAILURES: dict[str, SendOutcome] = {
    "not-sent": NotSent("scripted"),
    "rejected": Rejected("scripted"),
    "timeout": Unknown("timeout"),
}


PLAYERS: dict[str, Callable[[Play], Line | Refused | None]] = {}


def _plays(*names: str) -> Callable[[Callable[[Play], Any]], None]:
    return lambda generator: PLAYERS.update(dict.fromkeys(names, generator))


# Authority and time.


@_plays("restart")
def _start_up(p: Play) -> None:
    for account in p.setting.accounts:
        p.call(grants.change, account, "grant", ["receive"], [EVERY])


@_plays("revoke", "restore")
def _change_grants(p: Play) -> None:
    conversation = p.move.line.get("conversation", EVERY)
    p.call(grants.change, p.move.name.account, p.move.do, grants.KINDS, [conversation])


@_plays("restore_backup")
def _assume_restored(p: Play) -> None:
    p.call(restoring.assume_restored)


@_plays("pause")
def _pause(p: Play) -> None:
    p.call(repairs.set_paused, None, None, p.move.line.get("on", True))


@_plays("wait")
def _wait(p: Play) -> None:
    p.tx.now += p.move.line["seconds"]
    if p.move.line.get("sweep", True):
        p.call(sweeping.sweep)


# What providers and Humans say.


@cache
def _event(move: Move, now: float, key: str | None) -> events.Event:
    fields = {name: v for name, v in move.line.items() if name in _EVENTS[move.do].model_fields}
    fields |= {"conversation": move.name.conversation, "at": now}
    fields |= {} if move.do == "retract" else {"sender": move.sender}
    event: events.Event = _EVENTS[move.do](**fields | ({"key": key} if key else {}))
    return event


def _ingested(result: Ingested) -> Line:
    why = {"code": result.code} if result.code else {}
    return {"outcome": result.outcome, "woke": list(result.woke), **why}


def _published(said: Published) -> Line:
    reach = {"woke": list(said.woke), "suppressed": dict(said.suppressed)}
    return {"outcome": said.outcome, "hop": said.hop, **reach}


@_plays("message", "edit", "retract")
def _deliver(p: Play) -> Line:
    move, nth = p.move, p.move.line.get("key_of")
    event = _event(move, p.tx.now, nth and p.rows.tables["part"][p.send(nth)["id"],]["key"])
    bridge = consumers.Bridge(
        move.name.account, p.tx.directory.binding(move.name.account).fingerprint
    )
    binding = consumers.open_gate(p.tx, bridge, [event], None)
    return _ingested(p.call(ingress.deliver, binding, event, "live" if move.live else "history"))


@_plays("say")
def _say(p: Play) -> Line:
    line = p.move.line
    human = Named("human", line["human"])
    return _published(p.call(channels.send, human, line["channel"], *p.move.content, line["key"]))


# Turns.


def _ready(p: Play) -> claims.ReadyTurn | None:
    """As `work.ready`: a turn to try again, or else the wake-up with the oldest message."""
    bot, now = p.tx.directory.actor(p.move.bot, "bot").id, p.tx.now
    live = [turn for turn in p.table("turn") if turn["bot"] == bot and turn["due_at"] is not None]
    busy = {turn["conversation"] for turn in live}
    free = [w for w in p.table("wakeup") if w["bot"] == bot and w["conversation"] not in busy]
    found = (
        claims.ReadyTurn(row.get("message", 0), bot, row["conversation"], row["thread"], None)
        for row in (*live, *free)
        if row["due_at"] <= now and not p.tx.directory.paused
    )
    return min(found, default=None)


@_plays("turn")
def _turn(p: Play) -> Line:
    while ready := _ready(p):
        if claim := p.call(claims.claim, ready):
            p.claim, handler = claim, Handler(claim.bot, claim.ticket, claim.messages)
            p.host = p.host._replace(handlers=(*p.host.handlers, handler))
            texts = [source.text for source in claim.messages]
            return {
                "outcome": "started",
                "texts": texts,
                "context": [c.text for c in claim.context],
            }
    return {"outcome": "idle"}


@_plays("reply")
def _reply(p: Play) -> Line | Refused:
    handler, line = p.handler(), p.move.line
    to = [s.id for s in handler.sources if s.native_id == line["to"]] if "to" in line else None
    if to == []:
        raise Inapplicable
    slot = line.get("slot", turns.DEFAULT_SLOT)
    queued = p.call(replies.reply, handler.ticket, *p.move.content, to, slot)
    return queued if isinstance(queued, Refused) else {"outcome": queued.outcome}


@_plays("send")
def _send(p: Play) -> Line:
    handler, channel = p.handler(), p.move.line["channel"]
    said = p.call(channels.send, handler.ticket, channel, *p.move.content, handler.steps)
    p.update(handler, steps=handler.steps + 1)
    return _published(said)


@_plays("observe")
def _observe(p: Play) -> Line:
    sources, _edition = p.call(claims.observe, (handler := p.handler()).ticket)
    p.update(handler, sources=sources)
    return {"texts": [source.text for source in sources]}


@_plays("finish")
def _finish(p: Play) -> Line | Refused:
    ticket, failed = p.handler().ticket, p.move.line.get("failed")
    refusal = p.call(turns.fail, ticket, None) if failed else p.call(turns.finish, ticket)
    return refusal or {"outcome": "finished"}


@_plays("renew", "release")
def _renew_or_release(p: Play) -> Line:
    p.call(getattr(turns, p.move.do), p.handler().ticket)
    return {"outcome": {"renew": "renewed", "release": "released"}[p.move.do]}


@_plays("stop")
def _stop(p: Play) -> Line:
    p.call(turns.stop, p.handler().ticket.turn)
    return {"outcome": "stopped"}


# Attempts.


def _next_attempt(p: Play, accounts: Sequence[str]) -> Attempt | None:
    """The core says whether a send may begin, so each is simply offered, oldest first."""
    p.call(sweeping.sweep)
    for id in [send["id"] for send in p.table("intent")]:
        send = p.rows.tables["intent"][id,]
        owner = p.tx.directory.owners.get(chains.place(p.tx, send["conversation"]).account)
        if send["due_at"] is not None and owner and owner.name in accounts:
            due = attempts.Due(id, owner.name, [], None)
            if attempt := p.call(attempts.begin, due, attempts.Sender(None)):
                p.attempt = attempt
                break
    return p.attempt


def _record(p: Play, attempt: Attempt) -> str:
    """The first send's first part is given the id `x1`."""
    outcome = _FAILURES.get(p.move.line.get("provider", ""))
    if outcome is None:
        nth = [send["id"] for send in p.table("intent")].index(attempt.send) + 1
        part = p.rows.tables["attempt"][attempt.send, attempt.number]["part"]
        p.spelled = {"id": f"x{nth}" if part == 1 else f"x{nth}.{part}"}
        outcome = Accepted(p.spelled["id"])
    state: str = p.call(attempts.record, attempt, outcome)
    return state


@_plays("begin")
def _leave_in_flight(p: Play) -> Line:
    if attempt := _next_attempt(p, [p.move.name.account]):
        apart = p.setting.world.has_late_results and p.host.first_attempt is None
        p.host = p.host._replace(**{"first_attempt" if apart else "last_attempt": attempt})  # type: ignore[arg-type]
    return {"sent": attempt and attempt.outgoing.text}


@_plays("record")
def _record_result(p: Play) -> Line:
    """With `attempt = 1`, the first attempt's result. Without, that of the latest other one."""
    host, first = p.host, "attempt" in p.move.line
    attempt = host.first_attempt if first else host.last_attempt
    if not isinstance(attempt, Attempt):
        raise Inapplicable
    p.attempt = attempt
    p.host = host._replace(first_attempt=False) if first else host._replace(last_attempt=None)
    return {"state": _record(p, attempt)}


@_plays("dispatch")
def _dispatch(p: Play) -> Line:
    attempt = _next_attempt(p, p.setting.accounts)
    if attempt and p.move.line.get("provider") == "crash":
        PLAYERS["restart"](p)
    elif attempt:
        _record(p, attempt)
    return {"sent": attempt and attempt.outgoing.text}


# An operator's decisions, and what can be looked at.


@_plays("resolve")
def _resolve(p: Play) -> Line:
    line = p.move.line
    if "intent" in line:
        state = p.call(repairs.resolve_send, p.send(line["intent"])["id"], line["as"])
        return {"outcome": "resolved", "state": state}
    shown = messages.show(p.tx, message := p.message())
    chosen = (head.revision for head in shown.heads if head.text == line["text"])
    return _ingested(p.call(repairs.choose_head, next(chosen, message)))


@_plays("requeue", "dismiss")
def _decide_attention(p: Play) -> Line:
    p.call(repairs.decide_attention, p.message(), None, p.move.do)
    return {"outcome": "resolved"}


@_plays("purge")
def _purge(p: Play) -> Line:
    account, name, native_id = p.move.name
    there = chains.find_conversation(p.tx, p.tx.directory.binding(account).account, name)
    if not (there and chains.load(p.tx, there, native_id).known):
        raise Inapplicable
    p.call(erasure.purge, [erasure.Target("chain", there, native_id)])
    return {"outcome": "purged"}


@_plays("show")
def _show(p: Play) -> Line:
    shown = messages.show(p.tx, p.message())
    return {"state": shown.state, "text": shown.text}


@_plays("outbox")
def _outbox(p: Play) -> Line:
    return {"states": [send["state"] for send in p.table("intent")]}
