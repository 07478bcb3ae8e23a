"""Queueing a send: a reply along a source's route, or a proactive Service Action."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from botpost.errors import Refused
from botpost.results import Queued
from botpost.statemachines import sending
from botpost.statemachines.causes import Cause
from botpost.statemachines.content import Content, check_id, digest
from botpost.store import schema
from botpost.store.commands import (
    admission,
    causation,
    chains,
    channels,
    fence,
    outbox,
    reconcile,
    revisions,
    speakers,
    turns,
)
from botpost.store.commands.fence import Tie
from botpost.store.commands.outbox import Outbound, effect
from botpost.store.commands.speakers import Speaker, Who
from botpost.store.commands.turns import Ticket
from botpost.store.directory import LOCAL
from botpost.store.records import Intent, TurnRow
from botpost.store.transaction import Tx


class Payload(NamedTuple):
    content: Content
    file: dict[str, Any] | None = None
    """A reference to a selected file, whose name is then the content's text."""


def plan_fetches(tx: Tx, ticket: Ticket, to: Sequence[int] | None) -> list[reconcile.Fetch]:
    ties = fence.ties_of(tx, turns.act(tx, ticket), to)
    return reconcile.plan_before_send(tx, [tie.message for tie in ties])


def reply(
    tx: Tx, ticket: Ticket, text: str, mentions: Sequence[str], to: Sequence[int] | None, slot: str
) -> Queued | Refused:
    return reply_with(tx, ticket, Payload(channels.said(tx, text, mentions)), to, slot)


def reply_with(
    tx: Tx, ticket: Ticket, payload: Payload, to: Sequence[int] | None, slot: str
) -> Queued | Refused:
    speaker = speakers.orchestrator(tx, ticket)
    assert speaker.turn
    ties = fence.ties_of(tx, speaker.turn, to)
    intent = Intent(conversation=speaker.turn.conversation, source=ties[-1].message)
    intent.slot = check_id(tx.policy, "slot", slot)
    intent.digest = digest(payload)
    return _queue(tx, speaker, intent, ties, payload, speaker.turn.thread or None)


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
    intent = Intent(conversation=chains.conversation(tx, binding.account, name))
    if speaker.turn:
        request = f"{request}:{intent.conversation}:{thread or ''}"
    intent.put(request=request, digest=digest(target, payload))
    ties = fence.ties_of(tx, speaker.turn) if speaker.turn else []
    return _queue(tx, speaker, intent, ties, payload, thread)


def _queue(
    tx: Tx, speaker: Speaker, intent: Intent, ties: list[Tie], payload: Payload, thread: str | None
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
    send = outbox.outbound(tx, intent, ties)
    limit = send.binding.capabilities.text if send.binding and not payload.file else None
    texts = sending.split(payload.content.text, limit)
    slot, rival = _slot(tx, send, speaker.turn)
    too_long = limit and not limit.split and len(texts) > 1
    step = outbox.fire(tx, send, "request", slot=slot, size="too-long" if too_long else "fits")
    if step.refusal:
        raise step.refused(send=rival and rival.id, limit=limit and limit.size)
    if rival and step.outcome != "proceed":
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
        return fence.refusal(tx, send.ties, step if step.refusal else verdict)
    return Queued(step.outcome, intent.id, intent.state)


def _slot(tx: Tx, send: Outbound, turn: TurnRow | None) -> tuple[str, Intent | None]:
    intent = send.intent
    if intent.request:
        rival = tx.load(Intent, bot=intent.bot, request=intent.request)
        same = rival and (intent.turn or rival.digest == intent.digest)
        return "same" if same else "key-reused" if rival else "free", rival
    note = turn is not None and intent.slot not in (None, turns.DEFAULT_SLOT)
    holders = set(outbox.holders(tx, send, fence.ties_of(tx, turn) if turn and note else None))
    holder = min(filter(None, holders), default=None)
    rival = tx.load(Intent, id=holder) if holder else None
    same = rival and (note or (len(holders) == 1 and rival.digest == intent.digest))
    return "same" if same else "other" if rival else "free", rival


def _draft(
    speaker: Speaker, send: Outbound, payload: Payload, text: str, thread: str | None, cause: Cause
) -> Any:
    content = payload.content._replace(text=text)
    row = channels.draft(speaker.actor, "output", send.intent.conversation, content)
    row.put(thread=thread, sender=send.binding and send.binding.self_id)
    causation.stamp(row, cause)
    return row


@effect
def keep(tx: Tx, send: Outbound) -> None:
    intent, token = send.intent, tx.token()
    ids = [chains.append(tx, draft, intent.rule) for draft in send.drafts]
    intent.id = ids[0]
    tx.save(intent)  # before its parts, so that their keys never dangle
    for number, part in enumerate(ids, 1):
        row = {"id": part, "intent": intent.id, "number": number, "key": f"{token}-{part}"}
        tx.add(schema.part, row | ({"inferred": 1} if send.inferred else {}))
    for tie in send.ties:
        row = {"intent": intent.id, "message": tie.message, "bot": intent.bot}
        tx.add(schema.tie, row | {"observed": tie.observed})


@effect
def publish(tx: Tx, send: Outbound) -> None:
    (row,), intent = send.drafts, send.intent
    channel, native_id = tx.directory.channels[intent.conversation], f"reply:{intent.id}"
    tx.update(schema.part, {"id": intent.id}, native_id=native_id)
    author = fence.addressee(tx, intent.source or 0).actor

    def weigh(message: chains.Linked) -> None:
        admission.place(tx, channel, message, fresh=True, replied_to=author)

    cause = Cause(row.root, row.hop or 0, row.parent, "output")
    chain = chains.load(tx, channel.id, native_id)
    revisions.output(tx, revisions.Arrival(chain, row, None, "", cause, weigh=weigh))
