"""Claiming a turn, its context, and how it ends (rulings 30 to 32)."""

from botpost.conformance.oracle import attention, authority, inbound, outbox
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


def held(w: World, bot: str | None) -> Turn:
    """The bot's latest turn, if its handler may still act."""
    turn = found(w.latest.get(w.bot(bot).name))
    if turn.state != "running" or w.now >= turn.due:
        raise Refusal("turn-expired")
    return turn


@step("turn")
def claim(w: World, bot: str | None = None) -> Result:
    while not w.paused and (ready := _next(w, w.bot(bot))):
        turn, offered = ready
        sources = [item.message for item in offered if _take(item)]
        if not sources:
            turn.state = "spent"
            continue
        if all(source.kind == "inbound" for source in sources):
            sources.sort(key=lambda source: source.at)
        turn.state, turn.due = "running", w.now + w.policy.turn_lease_seconds
        turn.sources = {source: source.chain.content for source in sources}
        turn.tries, turn.steps = turn.tries + 1, 0
        w.turns += [turn] * (turn not in w.turns)
        w.latest[turn.lane.bot.name] = turn
        texts, context = _hand_over(turn, sources), _context(w, turn)
        history = _sync_history(w, turn)
        if history == "synced":
            context, handed = _context(w, turn), (turn.names, turn.files)
            texts = observe(w, bot)["texts"] or texts
            turn.names, turn.files = (turn.names, turn.files) if turn.names else handed
        return {"outcome": "started", "texts": texts, "context": context, "history": history}
    return {"outcome": "idle"}


def _next(w: World, bot: Bot) -> tuple[Turn, list[Attention]] | None:
    """A turn that is to be tried again, or else the lane whose message has waited longest."""
    live = {turn.lane.place: turn for turn in w.turns if turn.live and turn.lane.bot is bot}
    for place in w.places.values():
        if (turn := live.get(place)) and turn.due <= w.now and not place.paused:
            if turn.state == "running":
                setback(w, turn, float("-inf"))
            return (turn, turn.attention()) if turn.live else _next(w, bot)
    due = {
        lane: alarm.oldest
        for lane, alarm in w.alarms.items()
        if lane.bot is bot and alarm.due <= w.now and not (lane.place.paused or lane.place in live)
    }
    if not due:
        return None
    lane = min(due, key=due.__getitem__)
    waiting = attention.waiting(w, lane)
    its_turn = waiting and waiting[0].message.number <= due[lane]
    taken = waiting[: w.policy.turn_sources] if its_turn else []
    if rest := waiting[len(taken) :]:
        w.alarms[lane].oldest = rest[0].message.number
    else:
        del w.alarms[lane]
    return Turn(lane), taken


def _take(item: Attention) -> bool:
    """A message that could not be answered goes to an operator instead."""
    if item.state in ("waiting", "claimed"):
        item.state = "claimed" if authority.may_speak(item.lane) else "parked"
    return item.state == "claimed"


def _hand_over(turn: Turn, sources: list[Message]) -> list[str | None]:
    turn.names = {s.id if s.kind == "inbound" else s.chain.text or "": s for s in sources}
    turn.files = {source: source.chain.files() for source in sources}
    return [source.chain.text for source in sources]


def _context(w: World, turn: Turn) -> list[str]:
    items = (item.message for item in attention.context(w, turn.lane))
    newest = [m for m in items if m.chain.content and m not in turn.sources]
    texts, budget, turn.context = [], w.policy.context_characters, {}
    for message in newest[: w.policy.context_items]:
        if budget > 0:
            texts.append((message.chain.text or "")[:budget])
            budget -= len(message.chain.text or "")
            turn.context[message] = message.chain.content
    return texts[::-1]


def _sync_history(w: World, turn: Turn) -> str:
    place, account = turn.lane.place, turn.lane.place.account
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
    for item in turn.attention():
        _take(item)
    standing = {s: s.chain.content or seen for s, seen in turn.sources.items() if not s.chain.gone}
    turn.sources = standing or turn.sources
    return {"texts": _hand_over(turn, [source for source in standing if source.chain.content])}


def close(turn: Turn, state: str, unanswered: str) -> None:
    turn.state = state
    for item in turn.attention():
        item.state = unanswered if item.state == "claimed" else item.state


def setback(w: World, turn: Turn, again_at: float) -> None:
    if not any(item.state in ("claimed", "waiting") for item in turn.attention()):
        turn.state = "spent"
    elif turn.tries < w.policy.turn_tries:
        turn.state, turn.due = "retrying", again_at
    else:
        close(turn, "parked", "parked")


@step("finish")
def finish(w: World, bot: str | None = None, failed: bool = False) -> Result:
    turn = held(w, bot)
    if failed:
        setback(w, turn, w.now + w.policy.turn_retry_seconds)
    else:
        close(turn, "done", "left")
        outbox.settle(w, turn)
    return {"outcome": "finished"}


@step("renew")
def renew(w: World, bot: str | None = None) -> Result:
    held(w, bot).due = w.now + w.policy.turn_lease_seconds
    return {"outcome": "renewed"}


@step("release")
def release(w: World, bot: str | None = None) -> Result:
    turn = held(w, bot)
    turn.state, turn.due, turn.tries = "retrying", float("-inf"), turn.tries - 1
    return {"outcome": "released"}


@step("stop")
def stop(w: World, bot: str | None = None) -> Result:
    turn = found(w.latest.get(w.bot(bot).name))
    if not turn.live:
        raise Refusal("not-running")
    close(turn, "stopped", "parked")
    return {"outcome": "stopped"}
