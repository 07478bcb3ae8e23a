"""The gate: a provider's event is checked, authorized and made a row, or else rejected."""

from operator import attrgetter

from botpost.errors import InvalidInput, invalid
from botpost.events import CutOff, Edit, Message, Retraction, Unreadable
from botpost.policy import Policy
from botpost.results import Ingested
from botpost.statemachines import chains, consumers, heads, notices, revisions
from botpost.statemachines.compiler import Step
from botpost.statemachines.content import Content, check_id, clip, normalise
from botpost.statemachines.directory import Binding
from botpost.statemachines.records import Attention, EventRow, Rejection
from botpost.statemachines.revisions import Arrival
from botpost.statemachines.run import Tx

_IDS = {
    Message: ("conversation", "id", "sender", "reply_to", "thread", "key"),
    Edit: ("conversation", "id", "sender", "tiebreak", "revision_id"),
    Retraction: ("conversation", "id", "sender"),
}
_GET_IDS = {kind: attrgetter(*names) for kind, names in _IDS.items()}
_KINDS: dict[type, str] = {Message: "message", Edit: "edit", Retraction: "retraction"}
REJECTED_NAME = 128
"""How much of a conversation's name a rejection keeps: PostgreSQL indexes 2,704 bytes a row."""
EVENT_TYPES = frozenset((*_KINDS, Unreadable, CutOff))

Event = Message | Edit | Retraction | Unreadable


def receive(tx: Tx, binding: Binding, event: Event, provenance: str) -> Arrival | Ingested:
    """Pass the gate, or be rejected."""
    content = problem = None
    try:
        content = check(tx.policy, event)
    except InvalidInput as error:
        problem = error.advice
    name = event.conversation or ""
    stored = not problem and type(event) is Retraction and _is_stored(tx, binding, event)
    step = tx.fire(
        "ingress.event",
        shape="invalid" if problem else "sound",
        authority=binding.reception(name),
        target="stored" if stored else "other",
    )
    if problem:
        _lose(tx, binding, event, provenance, problem)
    if not step.means("pass") or content is None or type(event) is Unreadable:
        return reject(tx, binding, event, step, step.outcome, problem or step.advice)
    conversation = chains.conversation(tx, binding.account, name)
    row = _row(tx, binding, conversation, event, content, provenance)
    arrival = Arrival(chains.load(tx, conversation, event.id), row, binding, name)
    if binding.decoded_before and arrival.chain.known and row.kind != "retraction":
        _read_as_stored(tx, binding, arrival)
    demoted = row.provenance != provenance and row.kind == "message"
    if demoted and not arrival.chain.known and event.sender != binding.self_id:
        meant = "bot" if _is_for_bot(tx, binding, event) else "other"
        tx.fire("ingress.backdate", None, (binding, name), meant=meant)
    return arrival


def _read_as_stored(tx: Tx, binding: Binding, arrival: Arrival) -> None:
    """An earlier decoder read this message, so only an edit marker can tell that it changed."""
    row, chain = arrival.row, arrival.chain
    stored = [chains.event(tx, chain.message)] if chain.message else []
    stored += (
        e for e in chains.beside(tx, chain.conversation, chain.native_id) if e.kind == "edit"
    )
    stored = [e for e in stored if e.id <= binding.decoded_before and e.sender == row.sender]
    originals, marker = [e for e in stored if e.id == chain.message], _marker(binding, row)
    if originals and row.kind == "message":
        row.thread, row.reply_to = originals[0].thread, originals[0].reply_to
    if marker is None:
        same = originals if row.kind == "message" and not row.marked else []
        same += [e for e in stored if row.revision_id and e.revision_id == row.revision_id]
    else:
        same = [e for e in originals if binding.order == "time" and marker == e.sent_at]
        same += [e for e in stored if _marker(binding, e) == marker]
    if same:
        twin = next((known for known in same[::-1] if known.tiebreak == row.tiebreak), same[-1])
        vars(row).update(twin.content._asdict(), keeps_files=twin.keeps_files)


def _marker(binding: Binding, row: EventRow) -> float | None:
    return heads.marker(binding.order, row.version, row.edited_at)


def check(policy: Policy, event: Event) -> Content:
    if type(event) is Unreadable:
        raise InvalidInput("invalid-input", event.reason)
    together = "".join(filter(None, _GET_IDS[type(event)](event)))
    if len(together) > policy.max_id_characters or "\0" in together:
        for name in _IDS[type(event)]:
            check_id(policy, name, getattr(event, name) or name)
    if type(event) is Retraction:
        return Content("")
    if event.files and type(event) is Message:
        holders = {None, event.id, event.reply_to, event.thread}
        if any(file.message not in holders for file in event.files):
            raise invalid("files.message", "must be this message, or the one that it replies to")
    return normalise(policy, event.text, event.mentions, event.files or ())


def _is_stored(tx: Tx, binding: Binding, event: Retraction) -> bool:
    conversation = chains.find_conversation(tx, binding.account, event.conversation)
    if conversation is None:
        return False
    known = chains.load(tx, conversation, event.id).known
    return known or revisions.edit_named(tx, conversation, event.id) is not None


def backdated(tx: Tx, binding: Binding, at: float) -> bool:
    return at < binding.connected_at - tx.policy.backdate_seconds


def _row(
    tx: Tx,
    binding: Binding,
    conversation: int,
    event: Message | Edit | Retraction,
    content: Content,
    provenance: str,
) -> EventRow:
    at, row = event.at, EventRow(conversation=conversation, native_id=event.id)
    old = at is not None and backdated(tx, binding, at)
    row.kind = _KINDS[type(event)]
    row.provenance = "history" if old and provenance == "live" else provenance
    if type(event) is Retraction:
        row.put(sender=event.sender, sent_at=at)
        return row
    row.sender, row.text = event.sender, content.text
    if content.mentions or content.files:
        row.put(mentions=content.mentions, files=content.files)
    if type(event) is Edit:
        row.put(version=event.version, edited_at=at)
        row.put(tiebreak=event.tiebreak, revision_id=event.revision_id)
        row.put(keeps_files=1 if event.files is None else None)
    else:
        _describe(tx, binding, event, row)
    return row


def _describe(tx: Tx, binding: Binding, message: Message, row: EventRow) -> None:
    """Who wrote a message, and where. Columns with no value stay unset."""
    # The same id on another platform can be a person's.
    if ours := tx.directory.senders.get(message.sender):
        ours = [b for b in ours if chains.find_conversation(tx, b.account, message.conversation)]
    if author := (ours[0].bot if ours else binding.humans.get(message.sender)):
        row.actor = author.id
    if ours or message.from_bot:
        row.from_bot = 1
    if message.direct:
        row.direct = 1
    if message.at is not None:
        row.sent_at = message.at
    if message.reply_to or message.thread:
        row.put(reply_to=message.reply_to, thread=message.thread)
    if message.version is not None or message.edited_at is not None:
        row.put(version=message.version, edited_at=message.edited_at)


def _lose(tx: Tx, binding: Binding, event: Event, provenance: str, problem: str) -> None:
    at = getattr(event, "at", None)
    live = provenance == "live" and not (at is not None and backdated(tx, binding, at))
    meant = live and event.sender != binding.self_id and _is_for_bot(tx, binding, event)
    authority = binding.reception(event.conversation or "")
    subject = binding, event, problem
    tx.fire("ingress.lose", None, subject, authority=authority, meant="bot" if meant else "other")


def _is_for_bot(tx: Tx, binding: Binding, event: Event) -> bool:
    if isinstance(event, Retraction):
        return False
    if getattr(event, "direct", False) or binding.self_id in event.mentions:
        return True
    about = event.id if isinstance(event, Edit) else getattr(event, "reply_to", None)
    name = clip(tx.policy, event.conversation or "")
    conversation = about and chains.find_conversation(tx, binding.account, name)
    if not (about and conversation):
        return False
    if not isinstance(event, Edit):
        return chains.output_named(tx, conversation, clip(tx.policy, about)) is not None
    edited = chains.load(tx, conversation, clip(tx.policy, about)).message
    considered = edited and tx.get(Attention, edited, binding.bot.id)
    return bool(considered and considered.reasons)


@consumers.machine.effect
def show_unreadable(tx: Tx, subject: tuple[Binding, Event, str]) -> None:
    binding, event, problem = subject
    what = "An edit of message" if isinstance(event, Edit) else "Message"
    name, native_id, sender = (
        clip(tx.policy, id or "?") for id in (event.conversation, event.id, event.sender)
    )
    reason = f"{what} {native_id} from {sender} was for the bot, and could not be taken: {problem}"
    where, about, bot = (binding.account, name), (what, native_id), binding.bot.id
    notices.show(tx, notices.UNREADABLE, where, about, reason, reopen=not event.id, bot=bot)


@consumers.machine.effect
def show_backdated(tx: Tx, subject: tuple[Binding, str]) -> None:
    binding, name = subject
    reason = (
        f"A live message for the bot, first in {name}, is dated before the account was first"
        " connected, so it is history and wakes nobody. If this machine's clock is ahead, correct"
        " it, and ask the senders to write again."
    )
    notices.show(
        tx, notices.UNREADABLE, (binding.account, None), "backdated", reason, bot=binding.bot.id
    )


def reject(tx: Tx, binding: Binding, event: Event, step: Step, code: str, reason: str) -> Ingested:
    conversation, native_id, reason = (
        clip(tx.policy, text or "") for text in (event.conversation, event.id, reason)
    )
    row = Rejection(native_id=native_id, account=binding.account, rule=step.code, at=tx.now)
    row.put(conversation=conversation[:REJECTED_NAME], reason=reason)
    tx.replace(row)
    return Ingested("rejected", None, step.rule, (), code, reason)
