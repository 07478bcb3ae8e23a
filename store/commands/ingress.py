"""Provider events come in here: the gate, then the echo or the revision machine."""

from collections.abc import Sequence
from operator import attrgetter

from botpost.errors import InvalidInput, invalid
from botpost.events import Edit, Event, Message, Retraction, Unreadable
from botpost.results import Ingested
from botpost.statemachines.compiler import Step
from botpost.statemachines.content import Content, check_id, clean, normalise
from botpost.store import schema
from botpost.store.commands import chains, consumers, echoes, precedents, repeats, revisions
from botpost.store.commands.consumers import Bridge
from botpost.store.commands.revisions import Arrival
from botpost.store.directory import Binding
from botpost.store.engines.base import Connection
from botpost.store.records import EventRow
from botpost.store.statements import select_by
from botpost.store.transaction import Cache, Tx

_IDS = {
    Message: ("conversation", "id", "sender", "reply_to", "thread", "key"),
    Edit: ("conversation", "id", "sender", "tiebreak", "revision_id"),
    Retraction: ("conversation", "id", "sender"),
}
_GET_IDS = {kind: attrgetter(*names) for kind, names in _IDS.items()}
_KINDS: dict[type, str] = {Message: "message", Edit: "edit", Retraction: "retraction"}
EVENT_TYPES = frozenset((*_KINDS, Unreadable))


def ingest(
    tx: Tx, bridge: Bridge, events: Sequence[Event], provenance: str, cursor: str | None = None
) -> list[Ingested]:
    binding = consumers.open_gate(tx, bridge)
    if len(events) > 1:
        _preload(tx, binding, events)
    results = [deliver(tx, bridge, binding, event, provenance) for event in events]
    if cursor is not None:
        tx.amend(schema.account, {"id": binding.account}, cursor=cursor)
    return results


def _foresee(
    connection: Connection, cache: Cache, bridge: Bridge, events: Sequence[Event], *_rest: object
) -> None:
    """What a lone message will most likely read. A wrong guess costs only the read."""
    binding = cache.directory and cache.directory.bindings.get(bridge.account)
    if binding and len(events) == 1 and isinstance(message := events[0], Message):
        conversation = cache.conversations.get((binding.account, message.conversation))
        thread = message.thread or ""
        if conversation and "\0" not in message.id + thread:
            chain = select_by, schema.chain, "conversation", "native_id"
            connection.expect(chain, (conversation, message.id))
            wakeup = select_by, schema.wakeup, "conversation", "bot", "thread"
            connection.expect(wakeup, (conversation, binding.bot.id, thread))


vars(ingest)["foresee"] = _foresee


def _passes(tx: Tx, binding: Binding, event: Event) -> bool:
    try:
        _check(tx, event)
    except InvalidInput:
        return False
    return binding.authority(event.conversation or "") == "granted"


def _preload(tx: Tx, binding: Binding, events: Sequence[Event]) -> None:
    """So that a batch's reads take one round trip, however long it is."""
    known, account = tx.cache.conversations, binding.account
    names: dict[str, None] = {}
    for event in events:
        name = event.conversation or ""
        if (account, name) not in known and name not in names and _passes(tx, binding, event):
            names[name] = None
    chains.preload_conversations(tx, account, list(names))
    keys = [
        (conversation, event.id)
        for event in events
        if event.id and "\0" not in event.id
        if (conversation := known.get((account, event.conversation or "")))
    ]
    chains.preload(tx, keys)
    chains.preload_events(tx, [message for key in keys if (message := tx.chains[key].message)])
    tx.connection.reserve_event_ids(len(events))


def deliver(tx: Tx, bridge: Bridge, binding: Binding, event: Event, provenance: str) -> Ingested:
    arrival = receive(tx, binding, event, provenance)
    if isinstance(arrival, Ingested):
        return arrival
    tx.woke.clear()
    chain = arrival.chain
    if isinstance(event, Message):
        return _message(tx, bridge, binding, event, arrival)
    if isinstance(event, Edit):
        step = revisions.edit(tx, arrival)
    else:
        step, chain = revisions.retract(tx, arrival)
    if step.refusal:
        return _reject(tx, binding, event, step, step.refusal, step.advice)
    return result(tx, step, chain.message)


def result(tx: Tx, step: Step, message: int | None) -> Ingested:
    woke = tx.woke if len(tx.woke) < 2 else sorted(set(tx.woke))
    return Ingested(step.outcome, message, step.rule, (*woke,))


def _message(
    tx: Tx, bridge: Bridge, binding: Binding, message: Message, arrival: Arrival
) -> Ingested:
    row, chain = arrival.row, arrival.chain
    if row.sender == binding.self_id:
        step, echo = echoes.echo(tx, binding, arrival.name, row, message.key)
        return result(tx, step, echo.part)
    step = precedents.original(tx, binding, arrival)
    if step.outcome == "conflicting-evidence":
        return result(tx, step, chain.message)
    if row.marked and row.provenance != "fetch":
        revised = revisions.edit(tx, as_edit(arrival))
        step = step if step.acts else revised
    elif row.provenance == "live":
        repeats.expect(tx, bridge, message, chain)
    return result(tx, step, chain.message)


def as_edit(arrival: Arrival) -> Arrival:
    """An edited copy of a message is also evidence of that edit."""
    copy = arrival.row
    names = "conversation", "native_id", "provenance", "sender", "version", "edited_at"
    row = EventRow(kind="edit")
    row.put(**{name: getattr(copy, name) for name in names}, **copy.content._asdict())
    return Arrival(arrival.chain, row, arrival.binding, arrival.name)


def receive(tx: Tx, binding: Binding, event: Event, provenance: str) -> Arrival | Ingested:
    """Pass the gate, or be rejected."""
    content = problem = None
    try:
        content = _check(tx, event)
    except InvalidInput as error:
        problem = error.advice
    name = event.conversation or ""
    stored = not problem and isinstance(event, Retraction) and _is_stored(tx, binding, event)
    step = tx.decide(
        "ingress.event",
        shape="invalid" if problem else "sound",
        authority=binding.authority(name),
        target="stored" if stored else "other",
    )
    if step.outcome != "pass" or content is None or isinstance(event, Unreadable):
        return _reject(tx, binding, event, step, step.outcome, problem or step.advice)
    conversation = chains.conversation(tx, binding.account, name)
    row = _row(tx, binding, conversation, event, content, provenance)
    return Arrival(chains.load(tx, conversation, event.id), row, binding, name)


def _check(tx: Tx, event: Event) -> Content:
    if isinstance(event, Unreadable):
        raise InvalidInput("invalid-input", event.reason)
    together = "".join(filter(None, _GET_IDS[type(event)](event)))
    if len(together) > tx.policy.max_id_characters or "\0" in together:
        for name in _IDS[type(event)]:
            check_id(tx.policy, name, getattr(event, name) or name)
    if isinstance(event, Retraction):
        return Content("")
    if event.files and isinstance(event, Message):
        holders = {None, event.id, event.reply_to, event.thread}
        if any(file.message not in holders for file in event.files):
            raise invalid("files.message", "must be this message, or the one that it replies to")
    return normalise(tx.policy, event.text, event.mentions, event.files or ())


def _is_stored(tx: Tx, binding: Binding, event: Retraction) -> bool:
    conversation = chains.find_conversation(tx, binding.account, event.conversation)
    if conversation is None:
        return False
    known = chains.load(tx, conversation, event.id).known
    return known or revisions.edit_named(tx, conversation, event.id) is not None


def _row(
    tx: Tx,
    binding: Binding,
    conversation: int,
    event: Message | Edit | Retraction,
    content: Content,
    provenance: str,
) -> EventRow:
    at, row = event.at, EventRow(conversation=conversation, native_id=event.id)
    backdated = at is not None and at < binding.connected_at - tx.policy.backdate_seconds
    row.kind = _KINDS[type(event)]
    row.provenance = "history" if backdated and provenance == "live" else provenance
    if isinstance(event, Retraction):
        row.put(sender=event.sender, sent_at=at)
        return row
    row.sender, row.text = event.sender, content.text
    if content.mentions or content.files:
        row.put(mentions=content.mentions, files=content.files)
    if isinstance(event, Edit):
        row.put(version=event.version, edited_at=at)
        row.put(tiebreak=event.tiebreak, revision_id=event.revision_id)
        row.put(keeps_files=1 if event.files is None else None)
    else:
        _describe(tx, binding, event, row)
    return row


def _describe(tx: Tx, binding: Binding, message: Message, row: EventRow) -> None:
    """Who wrote a message, and where. Columns with no value stay unset."""
    ours = tx.directory.senders.get(message.sender)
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


def _reject(tx: Tx, binding: Binding, event: Event, step: Step, code: str, reason: str) -> Ingested:
    conversation, native_id, reason = (
        clean((text or "")[: tx.policy.max_id_characters])
        for text in (event.conversation, event.id, reason)
    )
    key = native_id, binding.account, conversation[: schema.REJECTED_NAME], step.code
    tx.later(_record_rejections, (key, reason))
    return Ingested("rejected", None, step.rule, (), code, reason)


def _record_rejections(tx: Tx, rejected: list[tuple[tuple[str, int, str, int], str]]) -> None:
    names, reasons = ("native_id", "account", "conversation", "rule"), dict(rejected)
    found = tx.peek_each(schema.rejection, names, list(reasons))
    for (values, reason), stored in zip(reasons.items(), found, strict=True):
        key = dict(zip(names, values, strict=True))
        if stored:
            tx.amend(schema.rejection, key, reason=reason, at=tx.now)
        else:
            tx.add(schema.rejection, key | {"reason": reason, "at": tx.now})
