"""The fence and the outbox machine, in memory. A send is named by its index."""

from collections.abc import Iterable
from typing import Any

from botpost.conformance.explore.model import attention, turns
from botpost.conformance.explore.model.state import (
    Attempt,
    Effects,
    Item,
    Model,
    Refusal,
    Send,
    Violation,
)
from botpost.statemachines import sending
from botpost.statemachines.compiler import Step
from botpost.statemachines.sending import Progress

NOW = 0
"""Every time is kept relative to the present."""
_PATIENCE = 10

effect = Effects("keep", "publish", "postpone")


def progress(m: Model, send: int) -> Progress:
    return Progress(*m.sends[send].progress)


def update(m: Model, send: int, **fields: Any) -> None:
    m.sends[send] = m.sends[send]._replace(**fields)


def frozen(progress: Progress) -> tuple[Any, ...]:
    return tuple(vars(progress).values())


def fire(m: Model, send: int, event: str, /, **facts: str) -> Step:
    before = m.sends[send]
    step = m.decide(f"outbox.{event}", before.state, past=sending.past(progress(m, send)), **facts)
    if step.acts:
        if step.target != step.source:
            update(m, send, state=step.target, due=None, deadline=None)
        effect.apply(step, m, send)
        if before.deadline is not None and m.sends[send].deadline is None:
            _advance(m)
    return step


def _first_in_line(m: Model) -> int | None:
    return next((n for n, send in enumerate(m.sends) if send.deadline is not None), None)


def _advance(m: Model) -> None:
    first = _first_in_line(m)
    if first is not None and m.sends[first].state == "pending":
        update(m, first, due=m.sends[first].due or 0)


def fence(m: Model, send: int) -> Step:
    found = m.sends[send]
    return m.decide(
        "fence.check",
        route="current",
        authority="granted" if m.granted and found.authorized else "revoked",
        capability="supported",
        source=sending.worst([m.chains[t.message].change_since(t.observed) for t in found.ties]),
        begun="yes" if progress(m, send).part > 1 else "no",
        lease="held",
    )


def review(m: Model, send: int) -> Step:
    return fire(m, send, "fence", fence=fence(m, send).outcome)


def repeat(m: Model, send: int) -> str:
    window = m.setting.capabilities.idempotency_seconds
    return sending.repeat(progress(m, send), m.policy, NOW, window)


def delivered(m: Model, send: int, part: int) -> None:
    fire(m, send, "delivered", part=sending.part(progress(m, send), part))


def holders(m: Model, send: int) -> list[int | None]:
    slot, turn = m.sends[send].slot, m.sends[send].past_turn
    rivals = [
        (n, other)
        for n, other in enumerate(m.sends)
        if other.slot == slot and (slot == "default" or other.past_turn == turn)
    ]
    return [
        next((n for n, other in rivals if tie.message in other.holds), None)
        for tie in m.sends[send].ties
    ]


def queue(m: Model, text: str, ties: tuple[Item, ...], slot: str) -> tuple[str, str | None]:
    """The outcome, and the code of a refusal whose effects are committed."""
    limit, new = m.setting.capabilities.text, len(m.sends)
    texts = tuple(sending.split(text, limit))
    fresh = frozen(Progress(len(texts), m.policy.send_expiry_seconds))
    m.sends.append(Send(m.initial["outbox"], slot, texts, ties, fresh))
    held = set(holders(m, new))
    rival = min((n for n in held if n is not None), default=None)
    same = rival is not None and (
        slot != "default" or (len(held) == 1 and m.sends[rival].texts == texts)
    )
    step = fire(
        m,
        new,
        "request",
        slot="free" if rival is None else "same" if same else "other",
        size="too-long" if limit and not limit.split and texts[1:] else "fits",
    )
    if step.refusal:
        raise Refusal(step.refusal)
    if rival is not None and step.outcome != "proceed":
        m.sends.pop()
        return step.outcome, None
    deepest = max(m.chains[item.message].cause.hop for item in turns.latest(m).sources)
    update(m, new, hop=attention.trace(m, "bot", deepest).hop)
    verdict = fence(m, new)
    step = fire(m, new, "queue", fence=verdict.outcome, route="provider")
    if "keep" in step.effects:
        return step.outcome, None
    m.sends.pop()
    return "refused", step.refusal or verdict.refusal or verdict.outcome


def next_due(m: Model) -> int | None:
    if m.paused or any(send.state == "in-flight" for send in m.sends):
        return None
    for number, send in enumerate(m.sends):
        if send.due == 0 and send.deadline != 0:
            return number
        if send.deadline is not None:
            break
    return None


def begin(m: Model) -> Attempt | None:
    for _ in range(_PATIENCE):
        send = next_due(m)
        if send is None:
            return None
        verdict = review(m, send).outcome
        if verdict == "clear" and fire(m, send, "begin", repeat=repeat(m, send)).outcome:
            return Attempt(send, progress(m, send).part)
    raise Violation("nothing_stranded", "a send stays due, and no attempt at it begins")


def _tell_attention(m: Model, send: int, ties: Iterable[Item], event: str) -> None:
    if m.sends[send].slot == "default":
        for tie in ties:
            chain = m.chains[tie.message]
            seen = "same" if chain.change_since(tie.observed) == "same" else "changed"
            attention.fire(m, tie.message, event, source=chain.standing, seen=seen)


@effect
def take_slots(m: Model, send: int) -> None:
    found = m.sends[send]
    free = [tie for tie, holder in zip(found.ties, holders(m, send), strict=True) if holder is None]
    update(m, send, holds=found.holds | {tie.message for tie in free})
    _tell_attention(m, send, free, "answer")


@effect
def free_slots(m: Model, send: int) -> None:
    found = m.sends[send]
    update(m, send, holds=frozenset())
    _tell_attention(m, send, [tie for tie in found.ties if tie.message in found.holds], "release")


@effect
def offer_again(m: Model, send: int) -> None:
    _tell_attention(m, send, m.sends[send].ties, "reoffer")


@effect
def park_sources(m: Model, send: int) -> None:
    _tell_attention(m, send, m.sends[send].ties, "park")


@effect
def settle_context(m: Model, send: int) -> None:
    turns.settle(m, m.sends[send].past_turn)


@effect
def schedule(m: Model, send: int) -> None:
    first = _first_in_line(m)
    due = 0 if first is None or first >= send else m.sends[send].due
    update(m, send, deadline=progress(m, send).expires_at, due=due)


@effect
def back_off(m: Model, send: int) -> None:
    schedule_repeat(m, send)
    update(m, send, deadline=progress(m, send).expires_at)


@effect
def schedule_repeat(m: Model, send: int) -> None:
    update(m, send, due=sending.backoff_seconds(progress(m, send), m.policy, None))


@effect
def unschedule(m: Model, send: int) -> None:
    update(m, send, due=None)


@effect
def start_attempt(m: Model, send: int) -> None:
    now = progress(m, send)
    now.tries += 1
    update(m, send, progress=frozen(now), attempted=now.part, attempted_at=NOW)
    renew(m, send)
    m.output_hop = max(m.output_hop or 0, m.sends[send].hop)


@effect
def renew(m: Model, send: int) -> None:
    update(m, send, deadline=m.policy.attempt_seconds)


@effect
def note_doubt(m: Model, send: int) -> None:
    now = progress(m, send)
    if now.doubted_at is None:
        now.doubted_at = m.sends[send].attempted_at
        update(m, send, progress=frozen(now))


@effect
def next_part(m: Model, send: int) -> None:
    sending.next_part(now := progress(m, send))
    update(m, send, progress=frozen(now))


@effect
def start_afresh(m: Model, send: int) -> None:
    sending.start_afresh(now := progress(m, send), m.policy, NOW)
    update(m, send, progress=frozen(now), authorized=True)
