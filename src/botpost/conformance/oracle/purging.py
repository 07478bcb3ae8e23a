"""What a purge selects, and what it erases (ruling 34)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from botpost.conformance.oracle import delivery, inbound, outbox, repairs
from botpost.conformance.oracle.revisions import Content
from botpost.conformance.oracle.world import (
    Copy,
    Message,
    Place,
    Refusal,
    Result,
    Selection,
    Send,
    World,
    found,
    nth,
    step,
)


@dataclass
class Conditions:
    w: World
    account: str | None = None
    conversation: str | None = None
    channel: str | None = None
    sender: str | None = None
    older_than: float | None = None

    def check(self) -> None:
        if self == Conditions(self.w):
            raise Refusal("invalid-input")
        if self.account:
            account = self.w.account(self.account)
            if self.conversation:
                found(self.w.places.get((account.name, account.self_id, self.conversation)))
        if self.channel:
            found(self.w.channel(self.channel))

    def select(self, place: Place, copy: Copy | None, message: Message | None = None) -> bool:
        """Only a whole `message` can have been bridged into a Channel."""
        channel = self.w.channel(self.channel or "")
        return (
            copy is not None
            and (self.account is None or place.account is self.w.account(self.account))
            and (not self.conversation or (bool(place.owner) and place.name == self.conversation))
            and (channel is None or place is channel or message in channel.shown)
            and self.sender in (None, copy.sender)
            and (self.older_than is None or copy.since < self.w.now - self.older_than)
        )


def _identities(place: Place) -> list[Message]:
    return [place.messages.get(id) or Message(place, id) for id in place.messages | place.echoes]


def _selected(w: World, chosen: Conditions) -> Iterator[Message | Send]:
    """A message goes by its original, and one that has none by whatever has come for it."""
    whole: dict[int, Message | Send] = {}
    for send in w.sends:
        (bot, place, _), first = send.inbox, send.parts[0]
        queued = Copy(place.self_id or bot.name, send.queued_at)
        if send.payload is not None and chosen.select(place, queued, first.message):
            whole[first.number] = send
    for place in w.places.values():
        for message in _identities(place):
            echo = place.echoes.get(message.id)
            if not message.chain.original:
                copies = [*message.early, echo.kept if echo else None]
                yield from [message] * any(chosen.select(place, copy) for copy in copies)
            elif not _send_of(w, message) and chosen.select(place, message.first, message):
                whole[message.number] = message
    yield from (whole[number] for number in sorted(whole))


def _send_of(w: World, message: Message) -> Send | None:
    return next((s for s in w.sends for part in s.parts if part.message is message), None)


def _named(w: World, fields: dict[str, Any]) -> Message | Send:
    if "intent" in fields:
        return nth(w.sends, fields["intent"])
    message = repairs.named(w, fields)
    if message.id not in message.place.messages and not message.place.echoes[message.id].stored:
        raise Refusal("not-found")  # a second id of a part that was sent twice names no event
    return _send_of(w, message) or message


@step("purge")
def purge(w: World, dry_run: bool = False, **fields: Any) -> Result:
    chosen = None
    if fields.keys() & {"id", "nth", "intent"}:
        targets = [_named(w, fields)]
    else:
        fields |= {n: inbound.exact(fields[n]) for n in fields.keys() & {"conversation", "sender"}}
        (chosen := Conditions(w, **fields)).check()
        targets = list(_selected(w, chosen))
    sends = [target for target in targets if isinstance(target, Send)]
    flying = [send for send in sends if send.state == "in-flight" and w.now < send.silent_at]
    if not dry_run:
        for target in targets:
            if isinstance(target, Message):
                outbox.erase(w, target)
            elif target not in flying:
                _erase_send(w, target)
        if chosen:
            _erase_fragments(w, chosen)
        w.drop_silent_downloads()
    counts = {"messages": len(targets) - len(sends), "sends": len(sends) - len(flying)}
    return {"outcome": "counted" if dry_run else "purged", "in_flight": len(flying), **counts}


def _erase_fragments(w: World, chosen: Conditions) -> None:
    """What others attached to a message goes by itself, with any download that it names."""
    for place in w.places.values():
        for message in (m for m in place.messages.values() if m.chain.original):
            erased = [c for c in message.early if c.sender != message.chain.author]
            erased = [copy for copy in erased if chosen.select(place, copy)]
            message.early = [copy for copy in message.early if copy not in erased]
            for claimed, copy in [*message.differing.items()]:
                if chosen.select(place, copy):  # it cannot be recognised if it comes again
                    erased.append(message.differing.pop(claimed))
                    message.differing[object()] = copy._replace(files=())
            for file in (id for copy in erased for id, _ in copy.files):
                w.downloads.pop((message, file), None)


def _erase_send(w: World, send: Send) -> None:
    if send.state == "in-flight":
        delivery.doubt(w, send)
    if send.state in ("pending", "unknown", "failed", "expired", "grant-revoked"):
        outbox.decide(w, send, "abandon")
    if isinstance(send.payload, Selection):
        send.payload.turn.selected.discard(send.payload)
        send.payload.turn.attached.discard(send.payload)
    send.payload = None
    for part in send.parts:
        part.content = Content("")
        for message in _identities(send.inbox.place):
            echo = message.place.echoes.get(message.id)
            # A receipt that names somebody else's message does not make that message ours.
            linked = echo and echo.part is part and not message.chain.original
            if message is part.message or linked:
                outbox.erase(w, message)
