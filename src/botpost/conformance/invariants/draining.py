"""The steps of a healthy host that works until nothing is left, for `every_message_ends`.

No operator helps, beyond ending a pause. The oracle's world says what is left to do.
"""

from collections.abc import Iterator
from typing import Any

from botpost.conformance.oracle.world import World

Lines = Iterator[dict[str, Any]]

_ROUNDS = 1_000


def drain(w: World) -> Lines:
    yield from [{"do": "pause", "on": False}] * w.paused
    for place in [place for place in w.places.values() if place.paused]:
        if place.owner and not place.account:
            return  # it was paused under another fingerprint, so nothing can name it
        name = {"account": place.owner.name, "conversation": place.name} if place.owner else {}
        yield {"do": "pause", "on": False, **(name or {"channel": place.name})}
    for _ in range(_ROUNDS):
        inboxes = [*w.alarms, *(turn.inbox for turn in w.turns if turn.live)]
        unsent = [send for send in w.sends if send.state in ("pending", "in-flight")]
        if not inboxes and not unsent:
            break
        before = _effort(w)
        for bot in dict.fromkeys(inbox.bot.name for inbox in inboxes):
            yield from _serve(w, bot)
        yield {"do": "dispatch"}
        if before == _effort(w):
            yield {"do": "wait", "seconds": _next_timer(w) - w.now}
    yield {"do": "drained"}


def _effort(w: World) -> int:
    return sum(turn.tries for turn in w.turns) + sum(send.attempts for send in w.sends)


def _next_timer(w: World) -> float:
    """A retry is awaited only soon after an attempt: one that is put off for ever must expire."""
    timers = [alarm.due for alarm in w.alarms.values()] + [t.due for t in w.turns if t.live]
    timers += [send.silent_at for send in w.sends if send.state == "in-flight"]
    timers += [send.expires for send in w.sends if send.state == "pending"]
    timers += [s.due for s in w.sends if s.due and s.attempted_at and s.due < s.attempted_at + 200]
    return min((timer for timer in timers if timer > w.now), default=w.now + 60)


def _serve(w: World, bot: str) -> Lines:
    """Every other turn is answered, and the rest are knowingly left."""
    before = _effort(w)
    yield {"do": "turn", "bot": bot}
    if before != _effort(w):
        if w.latest[bot].inbox.place.owner and len(w.turns) % 2:
            yield {"do": "reply", "bot": bot, "text": "done"}
        yield {"do": "finish", "bot": bot}
