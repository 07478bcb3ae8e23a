"""Claiming a turn, its context, and how it ends (rulings 30 to 32)."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from botpost.conformance.oracle import attention, authority, following, inbound, outbox
from botpost.conformance.oracle.world import (
    Attention,
    Bot,
    Message,
    Refusal,
    Result,
    Turn,
    World,
    found,
    step,
)

_FENCED = "grant-revoked", "capability-unavailable", "stale-route", "reply-exists"


def held(w: World, bot: str | None) -> Turn:
    """The step's turn, if its handler may still act."""
    turn = w.turn(bot)
    if turn.state != "running" or w.now >= turn.due:
        raise Refusal("turn-expired")
    return turn


@step("turn")
def claim(w: World, bot: str | None = None) -> Result:
    while not w.paused and (ready := _next(w, w.bot(bot))):
        turn, offered = ready
        sources = [item.message for item in offered if _take(item)]
        if not sources:
            turn.state, turn.moved = "spent", w.now
            continue
        if all(source.dated for source in sources):
            sources.sort(key=lambda source: source.at)
        content = {source: source.chain.content for source in sources}
        claims = w.claims.setdefault(turn.inbox.bot.name, [])
        before = {s: seen for s, seen in turn.sources.items() if s not in _answered(w, turn)}
        if turn in w.turns and (turn.altered or before != content):
            turn.state, turn.moved = "spent", w.now
            keys = turn.keys if before == content else object()
            turn = Turn(
                turn.inbox,
                tries=turn.tries,
                began=turn.began,
                keys=keys,
                handed_back=turn.handed_back,
            )
        claims[:] = [replace(each, state="lost") if each is turn else each for each in claims]
        claims.append(turn)
        turn.state, turn.moved, turn.lease = "running", w.now, w.policy.turn_lease_seconds
        turn.due, turn.began = w.now + turn.lease, w.now if turn.began is None else turn.began
        turn.sources = content
        turn.relayed |= any(source.addressee.bot for source in sources)
        turn.tries, turn.steps, turn.deferred = turn.tries + 1, Counter(), False
        w.turns += [turn] * (new := turn not in w.turns)
        w.latest[turn.inbox.bot.name] = turn
        shown, context = _hand_over(turn, sources), _context(w, turn)
        history = _sync_history(w, turn)
        if history == "synced":
            context, handed = _context(w, turn), (turn.names, turn.files)
            shown = observed if (observed := observe(w, bot))["texts"] else shown
            turn.names, turn.files = (turn.names, turn.files) if turn.names else handed
        _, place, thread = turn.inbox
        where = {"account": place.owner and place.owner.name, "conversation": place.name}
        where |= {"thread": thread}
        started = {"outcome": "started", "history": history, "new": new, "tries": turn.tries}
        return started | where | shown | context
    return {"outcome": "idle"}


def _next(w: World, bot: Bot) -> tuple[Turn, list[Attention]] | None:
    """A turn that is to be tried again, or else the inbox whose message has waited longest."""
    live = {turn.inbox.place: turn for turn in w.turns if turn.live and turn.inbox.bot is bot}
    for place in w.places.values():
        if (turn := live.get(place)) and turn.due <= w.now and not place.paused:
            if turn.state == "running":
                setback(w, turn)
            return (
                (turn, _again_together(w, turn))
                if turn.live and turn.due <= w.now
                else _next(w, bot)
            )
    due = {
        inbox: alarm.oldest
        for inbox, alarm in w.alarms.items()
        if inbox.bot is bot
        and alarm.due <= w.now
        and not (inbox.place.paused or inbox.place in live)
    }
    if not due:
        return None
    inbox = min(due, key=due.__getitem__)
    waiting = attention.waiting(w, inbox)
    its_turn = waiting and waiting[0].message.number <= due[inbox]
    taken = _together(waiting[: w.policy.turn_sources]) if its_turn else []
    if rest := [item for item in waiting if item not in taken]:
        w.alarms[inbox].oldest = rest[0].message.number
    else:
        del w.alarms[inbox]
    for key in set(filter(None, map(attention.wake_key, taken))):
        if w.wakes[key] < w.policy.wakes_per_chain:
            w.wakes[key] += 1
        else:
            for item in taken:
                item.state = "parked" if attention.wake_key(item) == key else item.state
    return Turn(inbox), taken


def _together(waiting: list[Attention]) -> list[Attention]:
    """As many as can share a turn, oldest first. An asker shares it with nobody else."""
    taken: list[Attention] = []
    for item in waiting:
        turn = [*taken, item]
        senders = {each.message.addressee.chain.author for each in turn}
        asked = any(each.reasons & following.ADDRESSED for each in turn)
        taken = taken if item.inbox.place.owner and asked and len(senders) > 1 else turn
    return taken


def _again_together(w: World, turn: Turn) -> list[Attention]:
    unsettled = [item for item in turn.attention() if item.state in ("claimed", "waiting")]
    together = _together(unsettled)
    for item in unsettled:
        if item not in together and item.state == "claimed":
            attention.offer(w, item)
    return together


def _take(item: Attention) -> bool:
    """A message that could not be answered goes to an operator instead."""
    if item.state in ("waiting", "claimed"):
        item.state = "claimed" if authority.may_speak(item.inbox) else "parked"
    return item.state == "claimed"


def _hand_over(turn: Turn, sources: list[Message]) -> Result:
    turn.names = {s.id if s.kind == "inbound" else s.chain.text or "": s for s in sources}
    turn.files = {source: source.chain.files() for source in sources}
    described = [_described(source, turn.inbox.bot) for source in sources]
    return {"texts": [source.chain.text for source in sources], "sources": described}


def _described(source: Message, reader: Bot) -> Result:
    content, local = found(source.chain.content), source.kind in ("local", "report")
    return {
        "id": source.id if source.kind == "inbound" else None,
        "sender": source.chain.author,
        "author": source.chain.author if local else source.bot or source.mapped,
        "from_bot": bool(source.bot or source.from_bot),
        "at": round(source.at, 3),
        "thread": source.thread,
        "mentions": sorted(content.mentions),
        "files": [name for _, name in content.files],
        "hop": source.cause.hop,
        "reasons": sorted(source.attention[reader.name].reasons),
    }


def _context(w: World, turn: Turn) -> Result:
    items = (item.message for item in attention.context(w, turn.inbox))
    newest = [m for m in items if m.chain.content and m not in turn.sources]
    texts, budget, turn.context = [], w.policy.context_characters, {}
    for message in newest[: w.policy.context_items]:
        if budget > 0:
            texts.append((message.chain.text or "")[:budget])
            budget -= len(message.chain.text or "")
            turn.context[message] = message.chain.content
    overheard = [
        {
            "sender": m.chain.author,
            "at": round(m.at, 3),
            "came": m.came,
            "truncated": text != m.chain.text,
        }
        for m, text in zip(turn.context, texts, strict=True)
    ]
    return {"context": texts[::-1], "overheard": overheard[::-1]}


def _sync_history(w: World, turn: Turn) -> str:
    place, account = turn.inbox.place, turn.inbox.place.account
    if not account or not account.context:
        return "off"
    events = account.past.get(place.name, [])
    if events is None or not authority.can(account, "history"):
        return "unavailable"
    thread = [*turn.sources][-1].addressee.thread
    for event in events[place.cursors.get(thread, 0) :][-w.policy.history_items :]:
        inbound.receive(w, account, inbound.message, event, "history")
    place.cursors[thread] = len(events)
    return "synced"


@step("observe")
def observe(w: World, bot: str | None = None) -> Result:
    turn = held(w, bot)
    if any(source.chain.content != seen for source, seen in turn.sources.items()):
        turn.altered, turn.keys = True, object()
    for item in turn.attention():
        _take(item)
    standing = {s: s.chain.content or seen for s, seen in turn.sources.items() if not s.chain.gone}
    turn.sources = standing or turn.sources
    return _hand_over(turn, [source for source in standing if source.chain.content])


def close(w: World, turn: Turn, state: str, unanswered: str) -> None:
    turn.state, turn.moved = state, w.now
    for item in turn.attention():
        item.state = unanswered if item.state == "claimed" else item.state


def _again(w: World, turn: Turn, at: float, *, allowed: bool) -> None:
    if not turn.is_open:
        turn.state, turn.moved = "spent", w.now
    elif allowed:
        turn.state, turn.moved, turn.due = "retrying", w.now, at
    else:
        close(w, turn, "parked", "parked")


def setback(w: World, turn: Turn) -> None:
    """It failed now, or its lease has lapsed."""
    wait = w.policy.turn_retry_seconds * (1 if turn.tries == 1 else 10)
    _again(w, turn, min(w.now, turn.due) + wait, allowed=turn.tries < w.policy.turn_tries)


def _answered(w: World, turn: Turn) -> set[Message]:
    replies = (send for send in w.sends if send.turn is turn and send.slot == "default")
    return {source for reply in replies for source in reply.holds if source in turn.sources}


@step("raise")
def raises(w: World, bot: str | None = None, code: str = "", **error: Any) -> Result:
    """Ruling 31: what the tables have dealt with is no failure, and a passing trouble is free."""
    turn, changed = w.turn(bot), code in outbox.CHANGES
    if "to" in error and error["to"] not in turn.names:
        raise Refusal("not-a-source")
    answered = _answered(w, turn)
    after_answer = turn.names.get(error.get("to", "")) in answered if changed else bool(answered)
    fenced = changed or code in _FENCED
    if after_answer:
        with suppress(Refusal):
            finish(w, bot, failed=True)
        return {"outcome": "failed-after-answer"}
    if turn.state != "running" or w.now >= turn.due:
        return {"outcome": {"refused", "failed", "pause"}}
    if fenced and all(item.state != "claimed" for item in turn.attention()):
        return finish(w, bot) | {"outcome": "fenced"}
    if turn.handed_back < 8 and changed:
        return release(w, bot) | {"outcome": "again"}
    if turn.handed_back < 8 and error.get("passing") and not fenced:
        return {"outcome": "pause"}
    return finish(w, bot, failed=True) | {"outcome": "failed"}


@step("finish")
def finish(w: World, bot: str | None = None, failed: bool = False) -> Result:
    turn = w.turn(bot)
    if failed:
        if _answered(w, turn):
            w.notices.add(("handler-failed", turn))
        setback(w, held(w, bot))
    elif not turn.deferred:
        close(w, held(w, bot), "done", "left")
        outbox.settle(w, turn)
    return {"outcome": "finished"}


@step("defer")
def defer(w: World, seconds: float, bot: str | None = None) -> Result:
    turn = held(w, bot)
    if _answered(w, turn) and not turn.is_open:
        raise Refusal("already-answered")
    patient = w.now + seconds <= found(turn.began) + w.policy.turn_defer_seconds
    _again(w, turn, w.now + seconds, allowed=patient)
    turn.tries, turn.deferred = turn.tries - turn.live, True
    return {"outcome": "deferred"}


@step("renew")
def renew(w: World, bot: str | None = None) -> Result:
    turn = held(w, bot)
    turn.due = w.now + turn.lease
    return {"outcome": "renewed"}


@step("release")
def release(w: World, bot: str | None = None) -> Result:
    turn = held(w, bot)
    turn.state, turn.due, turn.tries = "retrying", float("-inf"), turn.tries - 1
    turn.moved, turn.handed_back = w.now, turn.handed_back + 1
    return {"outcome": "released"}


@step("stop")
def stop(w: World, bot: str | None = None) -> Result:
    turn = w.turn(bot)
    if not turn.live:
        raise Refusal("not-running")
    close(w, turn, "stopped", "parked")
    return {"outcome": "stopped"}
