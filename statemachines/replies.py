"""Queueing a send: a reply along a source's route, or a proactive Service Action."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from botpost.errors import Refused
from botpost.results import Queued
from botpost.statemachines import (
    admission,
    causation,
    chains,
    channels,
    fence,
    indexes,
    outbox,
    reconciliation,
    revisions,
    sending,
    speakers,
    turns,
)
from botpost.statemachines.causes import Cause
from botpost.statemachines.content import Content, check_id, hash_of
from botpost.statemachines.directory import LOCAL
from botpost.statemachines.outbox import Outbound
from botpost.statemachines.records import EventRow, Intent, Part, ReplySource, TurnRow
from botpost.statemachines.run import Tx
from botpost.statemachines.speakers import Speaker, Who
from botpost.statemachines.turns import Ticket


class Payload(NamedTuple):
    content: Content
    file: dict[str, Any] | None = None
    """A reference to a selected file, whose name is then the content's text."""


def plan_fetches(tx: Tx, ticket: Ticket, to: Sequence[int] | None) -> list[reconciliation.Fetch]:
    sources = fence.sources_of(tx, turns.act(tx, ticket), to)
    return reconciliation.plan_before_send(tx, [one.message for one in sources])


def reply(
    tx: Tx, ticket: Ticket, text: str, mentions: Sequence[str], to: Sequence[int] | None, slot: str
) -> Queued | Refused:
    return reply_with(tx, ticket, Payload(channels.said(tx, text, mentions)), to, slot)


def reply_with(
    tx: Tx, ticket: Ticket, payload: Payload, to: Sequence[int] | None, slot: str
) -> Queued | Refused:
    speaker = speakers.orchestrator(tx, ticket)
    assert speaker.turn
    sources = fence.sources_of(tx, speaker.turn, to)
    intent = Intent(
        kind="reply", conversation=speaker.turn.conversation, source=sources[-1].message
    )
    intent.target = fence.addressee(tx, sources[-1].message).id
    intent.slot = check_id(tx.policy, "slot", slot)
    intent.digest = hash_of(payload)
    return _queue(tx, speaker, intent, sources, payload, speaker.turn.thread or None)


def post(
    tx: Tx,
    who: Who,
    target: tuple[str, str, str | None],
    text: str,
    mentions: Sequence[str],
    key: str | int | None,
) -> Queued | Refused:
    """`target` is an account, a conversation and a thread. A turn's sources fence its post."""
    speaker, (account, name, thread) = speakers.orchestrator(tx, who), target
    binding = tx.directory.binding(account)
    check_id(tx.policy, "conversation", name)
    if thread is not None:
        check_id(tx.policy, "thread", thread)
    payload = Payload(channels.said(tx, text, mentions))
    request = channels.request_key(tx, speaker, key)
    intent = Intent(kind="post", conversation=chains.conversation(tx, binding.account, name))
    if speaker.turn:
        request = f"{request}:{intent.conversation}:{thread or ''}"
    intent.put(request=request, digest=hash_of(target, payload))
    sources = fence.sources_of(tx, speaker.turn) if speaker.turn else []
    return _queue(tx, speaker, intent, sources, payload, thread)


def _queue(
    tx: Tx,
    speaker: Speaker,
    intent: Intent,
    sources: list[ReplySource],
    payload: Payload,
    thread: str | None,
) -> Queued | Refused:
    intent.put(
        bot=speaker.actor.id,
        turn=speaker.turn and speaker.turn.id,
        file=payload.file and json.dumps(payload.file),
        epoch=tx.epoch,
        state=tx.initial("outbox"),
        part=1,
        expires_at=tx.now + tx.policy.send_expiry_seconds,
    )
    send = outbox.outbound(tx, intent, sources)
    limit = send.binding.capabilities.text if send.binding and not payload.file else None
    texts = sending.split(payload.content.text, limit)
    slot, rival = _slot(tx, send, speaker.turn)
    too_long = limit and not limit.split and len(texts) > 1
    details = {"send": rival and rival.id, "limit": limit and limit.size}
    size = "too-long" if too_long else "fits"
    step = outbox.fire(tx, send, "request", details, slot=slot, size=size)
    if rival and not step.means("proceed"):
        return Queued(step.outcome, rival.id, rival.state)

    intent.parts = len(texts)
    cause = speakers.trace(tx, speaker, intent.conversation)
    send.inferred = cause.link == "inferred"
    send.drafts = [_draft(speaker, send, payload, text, thread, cause) for text in texts]
    for later in send.drafts[1:]:
        later.mentions = None  # one ping is enough
    verdict = fence.check(tx, send)
    route = "channel" if send.conversation.account == LOCAL else "provider"
    step = outbox.fire(tx, send, "queue", fence=verdict.outcome, route=route)
    if not intent.kept:
        return fence.refusal(tx, send.sources, verdict)
    return Queued(step.outcome, intent.id, intent.state)


def _slot(tx: Tx, send: Outbound, turn: TurnRow | None) -> tuple[str, Intent | None]:
    intent = send.intent
    if intent.request:
        rival = tx.first(indexes.REQUESTED, intent.bot, intent.request)
        same = rival and (intent.turn or rival.digest == intent.digest)
        return "same" if same else "key-reused" if rival else "free", rival
    note = turn is not None and intent.slot not in (None, turns.DEFAULT_SLOT)
    holders = set(outbox.holders(tx, send, fence.sources_of(tx, turn) if turn and note else None))
    holder = min(filter(None, holders), default=None)
    rival = tx.get(Intent, holder) if holder else None
    same = rival and (note or (len(holders) == 1 and rival.digest == intent.digest))
    return "same" if same else "other" if rival else "free", rival


def _draft(
    speaker: Speaker, send: Outbound, payload: Payload, text: str, thread: str | None, cause: Cause
) -> EventRow:
    content = payload.content._replace(text=text)
    row = channels.draft(speaker.actor, "output", send.intent.conversation, content)
    row.put(thread=thread, sender=send.binding and send.binding.self_id)
    causation.stamp(row, cause)
    return row


@outbox.machine.effect
def keep(tx: Tx, send: Outbound) -> None:
    intent, token = send.intent, tx.token()
    ids = [chains.append(tx, draft, intent.rule) for draft in send.drafts]
    intent.id = ids[0]
    tx.add(intent)
    for number, id in enumerate(ids, 1):
        part = tx.add(Part(id=id, intent=intent.id, number=number, key=f"{token}-{id}"))
        part.put(inferred=1 if send.inferred else None)
    for one in send.sources:
        one.intent = intent.id
        tx.add(one)


@outbox.machine.effect
def publish(tx: Tx, send: Outbound) -> None:
    (row,), intent = send.drafts, send.intent
    channel, native_id = tx.directory.channels[intent.conversation], f"reply:{intent.id}"
    tx.require(Part, intent.id).native_id = native_id
    author = chains.event(tx, intent.target or 0).actor

    def offer(message: chains.Linked) -> None:
        admission.place(tx, channel, message, fresh=True, replied_to=author)

    cause = Cause(row.root, row.hop or 0, row.parent, "output")
    chain = chains.load(tx, channel.id, native_id)
    revisions.output(tx, revisions.Arrival(chain, row, None, "", cause, offer=offer))
