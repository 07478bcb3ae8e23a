"""Attempts, and the passing of time (rulings 21, 22 and 25)."""

from collections.abc import Collection
from typing import Any

from botpost.conformance.oracle import authority, fetching, following, inbound, outbox, turns
from botpost.conformance.oracle.world import Account, Attempt, Result, Send, World, found, nth, step


def ends_at(send: Send) -> float:
    return {"pending": send.expires, "in-flight": send.silent_at}.get(send.state, float("inf"))


@step("wait")
def wait(w: World, seconds: float, sweep: bool = True) -> None:
    w.now += seconds
    if not sweep:
        return
    for send in sorted((send for send in w.sends if ends_at(send) <= w.now), key=ends_at):
        if send.state == "pending":
            outbox.end(w, send, "expired")
        else:
            doubt(w, send)
    for place in w.places.values():
        for echo in place.echoes.values():
            if echo.seen_at is not None and not echo.part:
                echo.expired |= echo.seen_at + w.policy.echo_expiry_seconds <= w.now
    for turn in w.turns:
        if turn.state == "running" and turn.due <= w.now:
            turns.setback(w, turn)


def _tries_left(w: World, send: Send) -> bool:
    return w.policy.send_tries is None or bool(send.tries < w.policy.send_tries)


def _may_repeat(w: World, send: Send) -> bool:
    """The provider must still know the key when even the slowest request reaches it."""
    account = authority.voice(send.inbox)
    window = account.can.get("idempotency_seconds", 0) if account and not send.is_file else 0
    began = w.now if send.doubted_at is None else send.doubted_at
    inside = began <= w.now and w.now + w.policy.attempt_seconds < began + window
    return bool(inside and _tries_left(w, send))


def _backoff(w: World, send: Send, retry_after: float | None = None) -> float:
    doubled = w.policy.backoff_seconds * 2 ** min(send.tries - 1, 100)
    return float(w.now + max(min(doubled, w.policy.max_backoff_seconds), retry_after or 0))


def doubt(w: World, send: Send) -> None:
    send.state, send.due = "unknown", _backoff(w, send) if _may_repeat(w, send) else None
    send.doubted_at = send.attempted_at if send.doubted_at is None else send.doubted_at


def is_due(w: World, send: Send) -> bool:
    """Sends to one conversation leave in order, and one at a time. `unknown` holds nothing."""
    if send.due is None or send.due > w.now or w.paused or send.inbox.place.paused:
        return False
    queue = [other for other in w.sends if other.inbox.place is send.inbox.place]
    return not any(other.state == "in-flight" for other in queue) and not any(
        other.state == "pending" for other in queue[: queue.index(send)]
    )


def _begin(w: World, accounts: Collection[Account]) -> Attempt | None:
    wait(w, 0)
    while send := next(
        (s for s in w.sends if s.inbox.place.account in accounts and is_due(w, s)), None
    ):
        fetched = fetching.fetch_sources(w, sorted(send.sources, key=lambda m: m.number))
        if not is_due(w, send):
            continue
        refusal = outbox.review(w, send, attempting=True)
        if refusal == "consumer-unavailable" or not (refusal or fetched):
            waited = w.now - (send.expires - w.policy.send_expiry_seconds)
            send.due = w.now + min(
                max(waited, w.policy.backoff_seconds), w.policy.max_backoff_seconds
            )
            send.unleased_until = send.due if fetched else None
        elif not refusal and send.state == "unknown" and not _may_repeat(w, send):
            send.due = None
        elif not refusal:
            part = send.parts[send.done]
            send.state, send.due, part.attempted = "in-flight", None, True
            send.tries, send.attempts = send.tries + 1, send.attempts + 1
            send.unleased_until = None
            send.attempted_at, send.lease = w.now, w.policy.attempt_seconds
            send.silent_at = w.now + send.lease
            following.shows(w, send.inbox.place, part)
            return Attempt(part, send.attempts)
    return None


def _in_hand(attempt: Attempt) -> bool:
    send = attempt.part.send
    return send.state == "in-flight" and send.attempts == attempt.number


def _record(w: World, attempt: Attempt, provider: str, id: str, retry_after: float | None) -> None:
    part, send = attempt.part, attempt.part.send
    if attempt.recorded:
        return
    attempt.recorded = True
    if provider == "accepted" and send.inbox.place.account:
        inbound.link(w, part, id)
    if provider in ("accepted", "acknowledged"):
        outbox.arrived(w, send, send.parts.index(part))
    elif _in_hand(attempt):
        again = _backoff(w, send, retry_after) if provider == "not-sent" else None
        if provider == "timeout":
            doubt(w, send)
        elif send.doubted_at is not None:  # this answer says nothing of the earlier attempt
            send.state, send.due = "unknown", again
        elif again is not None and _tries_left(w, send):
            send.state, send.due = "pending", again
        else:
            outbox.end(w, send, "failed")
        outbox.review(w, send)


def _answer(w: World, fields: dict[str, Any]) -> tuple[str, str, float | None]:
    w.native_ids += "id" not in fields
    id = str(fields.get("id", f"sent-{w.native_ids}"))
    return fields.get("provider", "accepted"), id, fields.get("retry_after")


@step("dispatch")
def dispatch(w: World, preparing: Any = None, **fields: Any) -> Result:
    answer = _answer(w, fields)
    attempt = _begin(w, [a for a in w.declared if a.sender or not a.can.get("exclusive")])
    if attempt is None:
        return {"sent": None}
    if preparing is not None:
        for line in preparing:
            w.play(line)
        send = attempt.part.send
        if _in_hand(attempt):
            send.silent_at = w.now + send.lease
        if not _in_hand(attempt) or outbox.fence(w, send, attempting=True):
            _record(w, attempt, "not-sent", "", None)
            return {"sent": None}
    if answer[0] == "crash":
        authority.restart(w)
    else:
        _record(w, attempt, *answer)
    return {"sent": attempt.part.content.text}


@step("begin")
def begin(w: World, account: str | None = None) -> Result:
    attempt = _begin(w, [w.account(account)])
    w.begun += [attempt] if attempt else []
    return {"sent": attempt and attempt.part.content.text}


@step("record")
def record(w: World, attempt: int | None = None, **fields: Any) -> Result:
    answer = _answer(w, fields)
    made = found(None if answer[0] == "crash" else nth(w.begun, attempt or len(w.begun)))
    _record(w, made, *answer)
    return {"state": made.part.send.state}


@step("drained")
def drained(w: World) -> None:
    """A claim for the invariants to judge."""
