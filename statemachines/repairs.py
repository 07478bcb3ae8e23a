"""An operator's decisions: the way out of each dead end, and the switches that stop things."""

from botpost.errors import Refused
from botpost.results import Ingested
from botpost.statemachines import (
    admission,
    attention,
    causation,
    chains,
    channels,
    fence,
    grants,
    indexes,
    ingress,
    outbox,
    revisions,
    sending,
)
from botpost.statemachines.content import check_id
from botpost.statemachines.directory import LOCAL, not_found
from botpost.statemachines.records import Conversation, EventRow, Intent, StoreRow
from botpost.statemachines.run import Tx

DISMISSED = "dismissed"


def resolve_send(tx: Tx, send_id: int, decision: str) -> str:
    """`confirm`, `resend` or `abandon`. Returns the send's state."""
    send = outbox.load(tx, send_id)
    verdict = fence.check(tx, send, afresh=decision == "resend")
    step = outbox.fire(
        tx,
        send,
        decision,
        {"state": send.intent.state},
        part=sending.part(send.intent, send.intent.part),
        slot="other" if set(outbox.holders(tx, send)) - {None, send_id} else "free",
        fence=verdict.outcome,
    )
    if decision == "resend" and step.means("fenced"):
        raise fence.refusal(tx, send.sources, verdict)
    return send.intent.state


def choose_head(tx: Tx, revision: int) -> Ingested:
    original, chain = chains.linked(tx, revision)
    conversation = chains.place(tx, chain.conversation)
    row = EventRow(conversation=chain.conversation, native_id=chain.native_id, kind="choice")
    row.put(provenance="local", sender=original.sender, parent=revision)
    binding = tx.directory.owners.get(conversation.account)
    step = revisions.choose(tx, revisions.Arrival(chain, row, binding, conversation.name), revision)
    tx.note("message", original.id, step, detail=str(revision))
    return ingress.result(tx, step, original.id)


def note_refresh(tx: Tx, message: int, outcome: str) -> None:
    tx.note("message", message, None, detail=f"refreshed: {outcome}")


def decide_attention(tx: Tx, message: int, bot: str | None, decision: str) -> tuple[str, ...]:
    """`requeue` or `dismiss`, for one bot or for each that it applies to. Returns who woke."""
    source = chains.linked(tx, message)
    rows = tx.find(indexes.ATTENTION_TO, source.original.id)
    if bot is not None:
        rows = [attention.load(tx, source.original.id, tx.directory.actor(bot, "bot").id)]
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
            tx.note("message", edit.id, None, detail=DISMISSED)
    else:
        decide_attention(tx, message, bot, "dismiss")


def new_root(tx: Tx, message: int) -> tuple[str, ...]:
    """Make a message the root of a new chain, and offer it again. Returns who woke."""
    source = chains.linked(tx, message)
    original, directory = source.original, tx.directory
    source.chain.set_cause(causation.trace(tx, "person"))
    tx.note("message", original.id, tx.fired[-1])
    conversation = chains.place(tx, original.conversation)
    if original.kind == "report":
        channels.offer_report(tx, source, fresh=False)
    elif binding := directory.owners.get(conversation.account):
        admission.bridged(tx, binding, conversation.name, source, fresh=False)
    elif channel := directory.channels.get(conversation.id):
        reply = tx.get(Intent, original.id)
        author = chains.event(tx, reply.target).actor if reply and reply.target else None
        admission.place(tx, channel, source, fresh=False, replied_to=author)
    return tx.woken()


def set_paused(tx: Tx, account: str | None, name: str | None, paused: bool) -> None:
    """With neither, the whole store. With a name and no account, a Channel."""
    if name is None:
        subject, tx.require(StoreRow, 1).paused = 0, int(paused)
    else:
        check_id(tx.policy, "conversation", name)
        if not account and name not in tx.directory.channels_by_name:
            raise not_found("channel", name)
        owner = grants.binding_named(tx, account).account if account else LOCAL
        subject = chains.conversation(tx, owner, name)
        tx.require(Conversation, subject).paused = int(paused)
    tx.new_epoch()
    action = " ".join(filter(None, ("pause" if paused else "resume", account, name)))
    tx.note("authority", subject, None, detail=action)
