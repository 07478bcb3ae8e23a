"""The fence, reply slots, and how a send ends (rulings 16 and 20 to 25)."""

from collections.abc import Collection
from typing import Any

from botpost.conformance.oracle import attention, authority
from botpost.conformance.oracle.revisions import Content
from botpost.conformance.oracle.world import Attention, Message, Refusal, Send, Turn, World

CHANGES = "source-retracted", "revision-conflict", "source-revised"
UNFINISHED = "pending", "in-flight", "unknown"


def fence(w: World, send: Send, *, attempting: bool = False) -> str | None:
    """Why the send may not leave now."""
    account = authority.voice(send.inbox)
    routed = [*send.sources][-1:] if send.slot else send.sources
    if (send.inbox.place.owner and not account) or _reports_on_recall(routed):
        return "stale-route"
    if send.cut or not authority.may_speak(send.inbox, "receive" if send.slot else "post"):
        return "grant-revoked"
    if send.turn and not authority.may_speak(send.turn.inbox):
        return "grant-revoked"
    needs = ["reply" if send.slot else "post", *["send_files"] * send.is_file]
    needs += ["threads"] * bool(send.inbox.thread)
    if account and not all(authority.can(account, need) for need in needs):
        return "capability-unavailable"
    if change := _change(send.sources, begun=send.done > 0):
        return change
    if account:
        caller = account.sender if attempting else authority.consumer(w, account)
        return None if authority.leased(w, account, caller) else "consumer-unavailable"
    return None


def _reports_on_recall(sources: Collection[Message]) -> bool:
    return any(s.addressee not in sources and s.addressee.chain.gone for s in sources)


def _change(sources: dict[Message, Content | None], *, begun: bool = False) -> str | None:
    if any(source.chain.gone for source in sources):
        return "source-retracted"
    if not begun and any(not source.chain.content for source in sources):
        return "revision-conflict"
    if not begun and any(s.chain.content != seen for s, seen in sources.items()):
        return "source-revised"
    return None


def fence_at_once(sources: dict[Message, Content | None], *, allowed: bool = True) -> None:
    """For a turn's Channel message, and for a side effect."""
    if _reports_on_recall(sources):
        raise Refusal("stale-route")
    if refusal := _change(sources) if allowed else "grant-revoked":
        raise Refusal(refusal)


def review(w: World, send: Send, *, attempting: bool = False) -> str | None:
    """Run the fence on a stored send, and stop it if it can never leave."""
    refusal = fence(w, send, attempting=attempting)
    if refusal in (None, "consumer-unavailable"):
        return refusal
    if send.state == "unknown":
        send.due = None
    elif send.state != "pending":
        pass
    elif refusal not in CHANGES:
        end(w, send, "grant-revoked" if refusal == "grant-revoked" else "failed")
    elif untouched(send):
        end(w, send, "source-revised")
        offer_again(w, send)
    else:
        send.state, send.due = "source-revised" if send.done else "unknown", None
    return refusal


def source_changed(w: World, message: Message) -> None:
    for send in w.sends:
        if message in send.sources:
            review(w, send)
    for item in message.attention.values():
        attention.changed(w, item)
    for turn in w.turns:
        waits = turn.state == "retrying" and message in turn.sources
        if waits and message.chain.gone and not turn.is_open:
            turn.state, turn.moved = "spent", w.now


def erase(w: World, message: Message) -> None:
    """Its content goes, and its identity stays."""
    message.first, message.early = None, []
    if echo := message.place.echoes.get(message.id):
        echo.kept = None
    if not message.chain.purged:
        message.chain.purged, message.recover_at = True, None
        message.chain.original = message.chain.original and Content("")
        message.mentioned, message.live_edits = frozenset(), set()
        for result in message.effects.values():
            result.clear()
        message.effects = {}
        for turn in w.turns:
            if message in turn.sources:
                turn.selected &= turn.attached
        message.chain.withdrawn |= set(message.chain.edits)
        w.downloads = {key: d for key, d in w.downloads.items() if key[0] is not message}
        source_changed(w, message)


def untouched(send: Send) -> bool:
    """Whether it is certain that nothing of it reached the provider."""
    return send.doubted_at is None and not send.done and not send.resent


def answered(send: Send) -> list[Attention]:
    """Only the default slot answers a message."""
    sources = send.sources if send.slot == "default" else ()
    return [source.attention[send.inbox.bot.name] for source in sources]


def holder(w: World, send: Send, source: Message) -> Send | None:
    rivals = (s for s in w.sends if (s.inbox.bot, s.slot) == (send.inbox.bot, send.slot))
    own = (rival for rival in rivals if send.slot == "default" or rival.turn is send.turn)
    return next((rival for rival in own if source in rival.holds), None)


def take_slots(w: World, send: Send) -> None:
    free = {source for source in send.sources if send.slot and not holder(w, send, source)}
    send.holds |= free
    for item in answered(send):
        if item.message not in free or item.state == "withdrawn":
            continue
        if item.message.chain.content == send.sources[item.message]:
            item.state = "answered"
        else:
            attention.as_context(w, item, "amended")


def end(w: World, send: Send, state: str) -> None:
    """Its slots are freed only if it provably never happened."""
    send.state, send.due = state, None
    if untouched(send):
        for item in answered(send):
            if item.state == "amended" or item.message.chain.gone:
                attention.offer(w, item)
            else:
                item.state = "left"
        send.holds.clear()


def offer_again(w: World, send: Send) -> None:
    send.key = None
    for item in answered(send):
        if item.state in ("claimed", "left"):
            attention.offer(w, item)


def arrived(w: World, send: Send, index: int) -> None:
    """Evidence that a part was taken. It outranks whatever had been concluded."""
    if index != send.done or send.state == "accepted":
        return
    was_open = send.state in UNFINISHED
    if not was_open:
        take_slots(w, send)
    if index + 1 == len(send.parts):
        send.state, send.due = "accepted", None
        if send.turn:
            settle(w, send.turn)
    else:
        send.done, send.tries, send.doubted_at = index + 1, 0, None
        if was_open:
            send.state, send.due = "pending", float("-inf")


def settle(w: World, turn: Turn) -> None:
    """Exactly what was shown, once the turn has succeeded and its reply is accepted."""
    shown = {*turn.sources, *turn.context}
    replies = (s for s in w.sends if s.turn is turn and s.slot == "default" and s.holds & shown)
    if turn.state == "done" and any(reply.state == "accepted" for reply in replies):
        same = [m for m, seen in turn.context.items() if m.chain.content == seen]
        items = [message.attention[turn.inbox.bot.name] for message in same]
        for item in items:
            item.state = {"context": "settled", "amended": "answered"}.get(item.state, item.state)
        dates = [(item.at, item.message.number) for item in items]
        w.passed |= {turn.inbox[:2]: min(dates)} if dates else {}
        for item in w.attention if dates else ():  # so that context never runs backwards
            if item.inbox[:2] == turn.inbox[:2] and (item.at, item.message.number) < min(dates):
                attention.drop(item)


def decide(w: World, send: Send, decision: str) -> None:
    """A Human's word on a send."""
    stuck = send.state in ("unknown", "failed", "expired", "grant-revoked")
    if decision == "confirm" and send.state == "unknown":
        arrived(w, send, send.done)
    elif decision == "abandon" and stuck:
        send.state, send.due = "abandoned", None
    elif decision == "abandon" and send.state == "pending":
        end(w, send, "abandoned")
    elif decision == "resend" and stuck:
        _resend(w, send)
    else:
        raise Refusal("not-resolvable")


def _resend(w: World, send: Send) -> None:
    if any(holder(w, send, source) not in (None, send) for source in send.sources):
        raise Refusal("reply-exists")
    cut, send.cut = send.cut, False
    if (refusal := fence(w, send)) not in (None, "consumer-unavailable"):
        send.cut = cut
        raise Refusal(refusal)
    send.resent |= send.doubted_at is not None
    send.state, send.due, send.tries, send.doubted_at = "pending", float("-inf"), 0, None
    send.expires = w.now + w.policy.send_expiry_seconds
    take_slots(w, send)


def split(text: str, limit: dict[str, Any] | None) -> list[str]:
    """Greedily, after a line or else a word in the second half of what fits."""
    if not limit:
        return [text]

    def size(piece: str) -> int:
        wire = "".join(limit.get("escapes", {}).get(character, character) for character in piece)
        sizes = {"utf-8": len(wire.encode()), "utf-16": len(wire.encode("utf-16-le")) // 2}
        return sizes.get(limit.get("unit", ""), len(wire))

    parts = []
    while size(text) > limit["size"]:
        fits = next(n for n in range(1, len(text) + 1) if size(text[: n + 1]) > limit["size"])
        cut = text.rfind("\n", fits // 2, fits) + 1 or text.rfind(" ", fits // 2, fits) + 1 or fits
        parts.append(text[:cut])
        text = text[cut:]
    return [part for part in (*parts, text) if part.strip()]
