"""The turn machine, in memory."""

from botpost.conformance.explore.model import attention
from botpost.conformance.explore.model.state import (
    Effects,
    Impossible,
    Item,
    Model,
    Turn,
    Violation,
)
from botpost.statemachines import waking
from botpost.statemachines.compiler import Step

LIVE = ("running", "retrying")
_PATIENCE = 10

effect = Effects("retry_later", "show_failure")


def latest(m: Model) -> Turn:
    if m.turn is None:
        raise Impossible
    return m.turn


def fire(m: Model, event: str, /, **facts: str) -> Step:
    turn = latest(m)
    step = m.allow(f"turn.{event}", turn.state, **facts)
    if step.target != step.source:
        m.turn = turn._replace(state=step.target, due=None)
    effect.apply(step, m)
    return step


def act(m: Model) -> Turn:
    fire(m, "act", claim="held" if latest(m).due else "lost")
    return latest(m)


def _openness(m: Model) -> str:
    states = (m.attention[item.message] for item in latest(m).sources)
    return "open" if any(state in ("claimed", "waiting") for state in states) else "none"


def setback(m: Model, event: str) -> None:
    tries = "left" if latest(m).tries < m.policy.turn_tries else "spent"
    fire(m, event, sources=_openness(m), tries=tries)


def lose_source(m: Model, message: str) -> None:
    if m.turn and m.turn.state in LIVE and message in dict(m.turn.sources):
        fire(m, "recall", sources=_openness(m))


def is_ready(m: Model) -> bool:
    if m.paused:
        return False
    if m.turn and m.turn.state in LIVE:
        return m.turn.due == 0
    return m.wakeup is not None


def claim(m: Model) -> bool:
    """Whether a turn started."""
    for _ in range(_PATIENCE):
        if not is_ready(m):
            return False
        if m.turn and m.turn.state in LIVE:
            setback(m, "lapse")
            if m.turn.due == 0 and _start(m, [item.message for item in m.turn.sources]):
                return True
            continue
        before, m.turn = m.turn, Turn(m.initial["turn"])
        if _start(m, _take_waiting(m)):
            _retire(m, before)
            return True
        m.turn = before
    raise Violation("nothing_stranded", "claiming a turn never ends")


def _take_waiting(m: Model) -> list[str]:
    waiting = sorted((m.chains[i].place, i) for i, s in m.attention.items() if s == "waiting")
    if waiting and waiting[0][0] > (m.wakeup or 0):
        m.wakeup = waiting[0][0]
        return []
    senders = [(original.sender, True) for _, i in waiting if (original := m.chains[i].original)]
    shares = dict(zip(waiting, waking.sharing(senders), strict=True))
    m.wakeup = min((place for (place, _), taken in shares.items() if not taken), default=None)
    return [message for (_, message), taken in shares.items() if taken]


def _retire(m: Model, turn: Turn | None) -> None:
    """An ended turn matters only to its sends, and only if it was shown context."""
    own = [number for number, send in enumerate(m.sends) if send.past_turn is None]
    if turn and own:
        past = own[0], Turn(turn.state, context=turn.context) if turn.context else Turn("")
        for number in own:
            m.sends[number] = m.sends[number]._replace(past_turn=past)


def _observe(m: Model, message: str) -> bool:
    authority = "granted" if m.granted else "revoked"
    return attention.fire(m, message, "claim", authority=authority).outcome == "observed"


def _items(m: Model, messages: list[str]) -> tuple[Item, ...]:
    return tuple(Item(message, m.chains[message].content) for message in messages)


def _start(m: Model, offered: list[str]) -> bool:
    observed = [message for message in offered if _observe(m, message)]
    before = latest(m)
    same = set(before.sources) == set(_items(m, observed)) and not before.altered
    if before.sources and observed and not same:
        fire(m, "start", sources="changed")
        _retire(m, m.turn)
        m.turn = Turn(m.initial["turn"], before.tries)
    if fire(m, "start", sources="open" if observed else "none").outcome != "started":
        return False
    context = [
        message
        for message, state in m.attention.items()
        if state in ("context", "amended")
        and message not in observed
        and m.chains[message].state == "current"
    ]
    context.sort(key=lambda message: m.chains[message].place)
    m.turn = latest(m)._replace(
        sources=_items(m, observed), context=_items(m, context), unlisted=()
    )
    return True


def observe(m: Model) -> list[str]:
    """The content of the sources that are current."""
    sources, items, shown = act(m).sources, [], []
    if any(m.chains[item.message].change_since(item.observed) != "same" for item in sources):
        m.turn = latest(m)._replace(altered=True)
    some_left = any(m.chains[item.message].standing != "retracted" for item in sources)
    for item in sources:
        chain = m.chains[item.message]
        _observe(m, item.message)
        if chain.standing == "current":
            items.append(Item(item.message, chain.content))
            shown.append(chain.content)
        elif chain.standing == "conflict" or not some_left:
            items.append(item)
    unlisted = tuple(i.message for i in items if m.chains[i.message].state != "current")
    m.turn = latest(m)._replace(sources=tuple(items), unlisted=unlisted)
    return shown


@effect
def start_try(m: Model) -> None:
    m.turn = latest(m)._replace(tries=latest(m).tries + 1)


@effect
def refund_try(m: Model) -> None:
    m.turn = latest(m)._replace(tries=latest(m).tries - 1)


@effect
def lease(m: Model) -> None:
    m.turn = latest(m)._replace(due=m.policy.turn_lease_seconds)


@effect
def back_off(m: Model) -> None:
    wait = waking.retry_seconds(m.policy.turn_retry_seconds, latest(m).tries)
    m.turn = latest(m)._replace(due=0 if latest(m).overdue else wait, overdue=False)


@effect
def retry_now(m: Model) -> None:
    m.turn = latest(m)._replace(due=0)


@effect
def leave_sources(m: Model) -> None:
    for item in latest(m).sources:
        attention.fire(m, item.message, "leave")


@effect
def park_sources(m: Model) -> None:
    for item in latest(m).sources:
        attention.fire(m, item.message, "park")


@effect
def settle(m: Model, past: tuple[int, Turn] | None = None) -> None:
    """Settle the latest turn, or a past one."""
    turn = past[1] if past else latest(m)
    if not turn.context:
        return
    accepted = any(
        send.past_turn == past
        and (send.state, send.slot) == ("accepted", "default")
        and (send.holds if past else any(item.message in send.holds for item in turn.sources))
        for send in m.sends
    )
    current, m.turn = m.turn, turn
    fire(m, "settle", reply="accepted" if accepted else "none")
    if past:
        m.turn = current


@effect
def settle_context(m: Model) -> None:
    for item in latest(m).context:
        same = m.chains[item.message].change_since(item.observed) == "same"
        attention.fire(m, item.message, "settle", seen="same" if same else "changed")
