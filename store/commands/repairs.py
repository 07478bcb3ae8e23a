"""An operator's decisions: the way out of each dead end, and the switches that stop things."""

from botpost.errors import Refused
from botpost.results import Ingested
from botpost.statemachines import sending
from botpost.statemachines.content import check_id
from botpost.store import schema
from botpost.store.commands import (
    admission,
    attention,
    causation,
    chains,
    channels,
    fence,
    grants,
    ingress,
    outbox,
    revisions,
    setup,
)
from botpost.store.directory import not_found
from botpost.store.records import Attention, EventRow, GrantRow
from botpost.store.transaction import Tx

DISMISSED = "dismissed"


def resolve_send(tx: Tx, send_id: int, decision: str) -> str:
    """`confirm`, `resend` or `abandon`. Returns the send's state."""
    send = outbox.load(tx, send_id)
    if decision == "resend":
        send.intent.epoch = tx.epoch  # it rests on today's authority
    verdict = fence.check(tx, send)
    step = outbox.fire(
        tx,
        send,
        decision,
        part=sending.part(send.intent, send.intent.part),
        slot="other" if set(outbox.holders(tx, send)) - {None, send_id} else "free",
        fence=verdict.outcome,
    )
    if step.refusal:
        raise step.refused(state=send.intent.state)
    if step.outcome == "fenced":
        raise fence.refusal(tx, send.ties, verdict)
    return send.intent.state


def choose_head(tx: Tx, revision: int) -> Ingested:
    original, chain = chains.linked(tx, revision)
    conversation = chains.place(tx, chain.conversation)
    row = EventRow(conversation=chain.conversation, native_id=chain.native_id, kind="choice")
    row.put(provenance="local", sender=original.sender, parent=revision)
    binding = tx.directory.owners.get(conversation.account)
    tx.woke.clear()
    step = revisions.choose(tx, revisions.Arrival(chain, row, binding, conversation.name), revision)
    if step.refusal:
        raise step.refused()
    tx.note("message", original.id, step, detail=str(revision))
    return ingress.result(tx, step, original.id)


def note_refresh(tx: Tx, message: int, outcome: str) -> None:
    tx.note("message", message, None, detail=f"refreshed: {outcome}")


def decide_attention(tx: Tx, message: int, bot: str | None, decision: str) -> tuple[str, ...]:
    """`requeue` or `dismiss`, for one bot or for each that it applies to. Returns who woke."""
    source = chains.linked(tx, message)
    rows: list[Attention] = attention.of_message(tx, source.original.id)
    if bot is not None:
        rows = [attention.load(tx, source.original.id, tx.directory.actor(bot, "bot").id)]
    tx.woke.clear()
    refusals = []
    for row in rows:
        try:
            attention.fire(tx, row, decision, source=source.standing)
        except Refused as refusal:
            refusals.append(refusal)
    if len(refusals) == len(rows):
        raise refusals[0] if refusals else not_found("Admission of message", message)
    return tx.woken()


def dismiss(tx: Tx, message: int, bot: str | None) -> None:
    """An early edit has no attention, so it is only marked as seen. Its chain goes on waiting."""
    row = chains.event(tx, message)
    if (
        row.kind == "edit"
        and chains.load(tx, row.conversation, row.native_id or "").message is None
    ):
        for edit in chains.beside(tx, row.conversation, row.native_id or ""):
            tx.note("message", edit, None, detail=DISMISSED)
    else:
        decide_attention(tx, message, bot, "dismiss")


def restore_suspended(tx: Tx, account: str) -> None:
    """Unlike a restore of `*`, this leaves revoked what an operator revoked."""
    binding = grants.binding_named(tx, account).id
    rows = tx.rows(schema.grant, binding=binding, state="suspended")
    for grant in map(GrantRow.of, rows):
        step = tx.decide("grant.restore", grant.state, cover="halted")
        grant.state, grant.rule = step.target, step.code
        grants.effect.apply(tx, step, grant)
        tx.save(grant)
        detail = f"{account}: {grant.kind} in {grant.conversation}"
        tx.note("authority", binding, step, detail=detail)
    if rows:
        tx.new_epoch()


def new_root(tx: Tx, message: int) -> tuple[str, ...]:
    """Make a message the root of a new chain, and weigh it again. Returns who woke."""
    source = chains.linked(tx, message)
    original, directory = source.original, tx.directory
    source.chain.set_cause(causation.trace(tx, "person"))
    chains.save(tx, source.chain)
    tx.note("message", original.id, tx.fired[-1])
    tx.woke.clear()
    conversation = chains.place(tx, original.conversation)
    if original.kind == "report":
        channels.weigh_report(tx, source, fresh=False)
    elif binding := directory.owners.get(conversation.account):
        admission.bridged(tx, binding, conversation.name, source, fresh=False)
    elif channel := directory.channels.get(conversation.id):
        reply = tx.get(schema.intent, id=original.id)
        author = fence.addressee(tx, reply.source).actor if reply else None
        admission.place(tx, channel, source, fresh=False, replied_to=author)
    return tx.woken()


def switch_bot(tx: Tx, bot: str, active: bool) -> None:
    row = setup.actor_named(tx, bot, "bot")
    epoch = tx.new_epoch()
    revision = row.revision if active else epoch
    tx.update(schema.actor, {"id": row.id}, active=int(active), revision=revision)
    tx.note("authority", row.id, None, detail=f"{'activate' if active else 'deactivate'} {bot}")


def switch_account(tx: Tx, account: str, enabled: bool) -> None:
    row = grants.binding_named(tx, account)
    if enabled:
        setup.require_sole_owner(tx, row.account, account)
    epoch = tx.new_epoch()
    revision = row.revision if enabled else epoch
    tx.update(schema.binding, {"id": row.id}, enabled=int(enabled), revision=revision)
    tx.note("authority", row.id, None, detail=f"{'enable' if enabled else 'disable'} {account}")


def set_paused(tx: Tx, account: str | None, name: str | None, paused: bool) -> None:
    """With neither, the whole store. With a name and no account, a Channel."""
    if name is None:
        subject = 0
        tx.update(schema.store, {"id": 1}, paused=int(paused))
    else:
        check_id(tx.policy, "conversation", name)
        owner = account and grants.binding_named(tx, account).account
        subject = (
            chains.conversation(tx, owner, name) if owner else setup.channel_named(tx, name).id
        )
        tx.update(schema.conversation, {"id": subject}, paused=int(paused))
    tx.new_epoch()
    action = " ".join(filter(None, ("pause" if paused else "resume", account, name)))
    tx.note("authority", subject, None, detail=action)
