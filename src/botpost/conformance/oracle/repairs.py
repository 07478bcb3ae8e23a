"""What an operator is shown, and decides (rulings 9, 22, 35 and 37)."""

from typing import Any

from botpost.conformance.oracle import attention, authority, inbound, outbox, turns
from botpost.conformance.oracle.world import (
    Attention,
    Cause,
    Message,
    Refusal,
    Result,
    World,
    found,
    nth,
    step,
)


def named(w: World, fields: dict[str, Any]) -> Message:
    if "nth" in fields:
        return nth(w.said, fields["nth"])
    conversation = inbound.exact(fields.get("conversation", "c1"))
    place, id = w.place(w.account(fields.get("account")), conversation), inbound.exact(fields["id"])
    return found(place.messages.get(id) or (Message(place, id) if id in place.echoes else None))


def _linked(w: World, fields: dict[str, Any]) -> Message:
    message = named(w, fields)
    found(message.chain.original)
    return message


@step("show")
def show(w: World, **fields: Any) -> Result:
    chain = named(w, fields).chain
    return {"state": chain.state.replace("tombstone", "unresolved"), "text": chain.text}


@step("outbox")
def states(w: World) -> Result:
    return {"states": [send.state for send in w.sends]}


@step("resolve")
def resolve(w: World, **fields: Any) -> Result:
    if "intent" not in fields:
        return inbound.choose(w, _linked(w, fields), fields["text"])
    send = nth(w.sends, fields["intent"])
    outbox.decide(w, send, fields["as"])
    return {"outcome": "resolved", "state": send.state}


def _set_aside(w: World, fields: dict[str, Any], *states: str) -> list[Attention]:
    attended = _linked(w, fields).attention
    items = [item for bot, item in attended.items() if fields.get("bot") in (None, bot)]
    if not any(item.state in states for item in items):
        raise Refusal("not-parked" if items else "not-found")
    return [item for item in items if item.state in states]


@step("requeue")
def requeue(w: World, **fields: Any) -> Result:
    for item in _set_aside(w, fields, "parked", "filed"):
        item.doubted = False
        if key := attention.wake_key(item):
            w.wakes[key] = 0
        attention.offer(w, item)
    return w.outcome("resolved")


@step("dismiss")
def dismiss(w: World, **fields: Any) -> Result:
    for item in _set_aside(w, fields, "parked", "filed", "limited"):
        item.state = "ignored" if item.state == "limited" else "left"
    return {"outcome": "resolved"}


@step("new_root")
def new_root(w: World, **fields: Any) -> Result:
    message = _linked(w, fields)
    message.cause = Cause(message.number)
    attention.admit(w, message)
    return w.outcome("resolved")


@step("restore_backup")
def restore_backup(w: World) -> None:
    """Whatever was open may have been dealt with since the backup, so a Human must look."""
    for send in w.sends:
        if send.state in outbox.UNFINISHED:
            since = (at for at in (send.doubted_at, send.attempted_at, w.now) if at is not None)
            send.state, send.due, send.doubted_at = "unknown", None, next(since)
    for item in w.attention:
        if item.state in ("waiting", "held", "claimed"):
            item.state, item.doubted = "parked", True
    for turn in w.turns:
        if turn.live:
            turns.close(w, turn, "stopped", "parked")
    for account in w.declared:
        authority.suspend(w, account, new_identity=False)
        account.leases.clear()
    w.alarms, w.paused, w.restored_at = {}, True, w.now


@step("end_replay")
def end_replay(w: World) -> None:
    w.restored_at = None


@step("dead_ends")
def dead_ends(w: World) -> None:
    """The invariants judge the list."""
