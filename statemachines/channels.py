"""Local messages: what Humans, systems and bots say in Channels, and what Assignments report."""

import json
from collections.abc import Callable, Sequence

from botpost.errors import Refused, invalid
from botpost.results import Published
from botpost.statemachines import (
    admission,
    causation,
    causes,
    chains,
    fence,
    revisions,
    speakers,
    turns,
)
from botpost.statemachines.causes import Cause
from botpost.statemachines.chains import Linked
from botpost.statemachines.content import Content, check_id, normalise
from botpost.statemachines.directory import LOCAL, Actor
from botpost.statemachines.records import EventRow, SessionRow
from botpost.statemachines.run import Tx
from botpost.statemachines.speakers import Named, Speaker, Who
from botpost.statemachines.turns import Ticket


def said(tx: Tx, text: str, mentions: Sequence[str] = ()) -> Content:
    content = normalise(tx.policy, text, mentions)
    if not text.strip():
        raise invalid("text", "must not be blank")
    return content


def request_key(tx: Tx, speaker: Speaker, key: str | int | None) -> str | None:
    """In a turn, `key` is the order of this send among those to its target."""
    if speaker.turn:
        return turns.step_key(speaker.turn, key)
    return None if key is None else f"{speaker.actor.id}:{check_id(tx.policy, 'key', key)}"


def draft(author: Actor, kind: str, conversation: int, content: Content) -> EventRow:
    row = EventRow(conversation=conversation, kind=kind, provenance="local", sender=author.name)
    row.put(actor=author.id, from_bot=1 if author.kind == "bot" else None, **content._asdict())
    return row


def _publish(
    tx: Tx,
    row: EventRow,
    key: str | None,
    cause: Cause,
    offer: Callable[[Linked], admission.Suppressed],
    *,
    any_words: bool = False,
) -> Published:
    row.native_id = key or f"local:{tx.token()}"
    chain = chains.load(tx, row.conversation, row.native_id)
    if chain.message and any_words:
        # A turn's step names the message: a handler that runs twice need not say the same words.
        vars(row).update(chains.event(tx, chain.message).content._asdict())
    suppressed: admission.Suppressed = {}
    tx.woke.clear()
    arrival = revisions.Arrival(chain, row, None, "", cause)
    arrival.offer = lambda message: suppressed.update(offer(message))
    step = revisions.original(tx, arrival)
    if step.means("conflicting-evidence"):
        raise Refused("request-conflict", "This key was used for other text. Use a new key.")
    woke = tx.woken()
    return Published(step.outcome, chain.message or 0, chain.hop or 0, woke, suppressed)


def send(
    tx: Tx, who: Who, name: str, text: str, mentions: Sequence[str], key: str | int | None
) -> Published:
    speaker = speakers.resolve(tx, who)
    channel = speakers.channel(tx, speaker, name, "send")
    row = draft(speaker.actor, "message", channel.id, said(tx, text, mentions))
    request = request_key(tx, speaker, key)
    if speaker.turn and request and not chains.load(tx, channel.id, request).message:
        fence.pass_or_refuse(tx, speaker.turn, fence.sources_of(tx, speaker.turn))
    cause = speakers.trace(tx, speaker, channel.id, mentions)
    return _publish(
        tx,
        row,
        request,
        cause,
        lambda message: admission.place(tx, channel, message, fresh=True),
        any_words=speaker.turn is not None,
    )


def assign(tx: Tx, ticket: Ticket, channels: Sequence[str], step: int) -> str:
    """Open an Assignment Session that may read these Channels. Returns its name."""
    speaker = speakers.orchestrator(tx, ticket)
    assert speaker.turn
    granted = sorted({speakers.channel(tx, speaker, name, "read").name for name in channels})
    row = SessionRow(
        name=f"assignment:{ticket.turn}:{step}", bot=speaker.actor.id, role="assignment"
    )
    row.put(channels=json.dumps(granted), turn=ticket.turn)
    row.source = turns.cause(tx, speaker.turn).parent
    tx.replace(row)
    return row.name


def report(tx: Tx, who: Named, text: str, key: str | None) -> Published:
    """A report reaches the Orchestrator where the work was assigned, and is placed nowhere."""
    speaker = speakers.resolve(tx, who)
    tx.fire("access.report", role=speaker.role, actor=speaker.activity)
    assert speaker.session and speaker.session.turn and speaker.session.source
    turn, source = turns.load(tx, speaker.session.turn), chains.linked(tx, speaker.session.source)
    row = draft(speaker.actor, "report", turn.conversation, said(tx, text))
    row.put(thread=turn.thread or None)
    cause = causation.trace(
        tx, "assignment", causes.position(source.original.id, source.chain.cause)
    )

    def offer(message: Linked) -> admission.Suppressed:
        reason = offer_report(tx, message, fresh=True)
        return {speaker.actor.name: reason} if reason else {}

    return _publish(tx, row, key and f"{who.name}:{check_id(tx.policy, 'key', key)}", cause, offer)


def offer_report(tx: Tx, message: Linked, *, fresh: bool) -> str | None:
    row = message.original
    conversation = chains.place(tx, row.conversation)
    owner = None if conversation.account == LOCAL else tx.directory.owners.get(conversation.account)
    place = owner.name if owner else None, conversation.name
    bot = tx.directory.actors[row.actor or 0]
    reader = admission.Reader(
        bot, row.conversation, row.thread or "", place, "mentions", ["report"]
    )
    return admission.admit(tx, message, reader, fresh=fresh)
