"""Measures the facts of the fence, for a send, a turn's Channel message or a side effect."""

from collections.abc import Sequence
from dataclasses import dataclass

from botpost.errors import Refused, invalid
from botpost.statemachines import chains, consumers, sending, turns
from botpost.statemachines.compiler import Step
from botpost.statemachines.directory import LOCAL, Binding
from botpost.statemachines.records import EventRow, Intent, ReplySource, TurnRow
from botpost.statemachines.run import Place, Tx


@dataclass(slots=True)
class Fenced:
    """An intent, with what the fence needs to know of it."""

    intent: Intent
    conversation: Place
    binding: Binding | None
    """None in a Channel, or if the bot's Binding has another fingerprint now."""
    sources: Sequence[ReplySource]
    drafts: Sequence[EventRow] = ()
    """The outbound events of a send that is not stored yet."""


def sources_of(tx: Tx, turn: TurnRow, to: Sequence[int] | None = None) -> list[ReplySource]:
    """The turn's sources as it observed them: all, or those that `to` names."""
    items = turns.items(tx, turn)
    if to is not None:
        if not to:
            raise invalid("to", "must name at least one source")
        if strangers := set(to) - {item.message for item in items}:
            advice = "A turn can act only on its own sources."
            raise Refused("not-a-source", advice, sources=list(strangers))
    return [
        ReplySource(message=item.message, bot=turn.bot, observed=item.observed)
        for item in items
        if not to or item.message in to
    ]


def addressee(tx: Tx, source: int) -> EventRow:
    """The message whose Reply Route a source has. A report has that of its cause."""
    row = chains.event(tx, source)
    while row.kind == "report" and row.parent:
        row = chains.event(tx, row.parent)
    return row


def check(
    tx: Tx,
    send: Fenced,
    consumer: str | None = None,
    *,
    attempting: bool = False,
    afresh: bool = False,
) -> Step:
    """An attempt needs this process to hold the lease. Otherwise it is enough that one does.

    `afresh` asks about a resend, which rests on today's authority.
    """
    intent, binding = send.intent, send.binding
    local = send.conversation.account == LOCAL
    routed = [intent.source] if intent.source else [one.message for one in send.sources]
    lease = binding and consumers.lease(tx, binding, consumer, anybody=not attempting)
    return tx.fire(
        "fence.check",
        route="current" if (local or binding) and _reachable(tx, routed) else "stale",
        authority="granted" if _authorized(tx, send, afresh) else "revoked",
        capability="supported" if local or (binding and _capable(tx, binding, send)) else "missing",
        source=_change(tx, send.sources),
        begun="yes" if intent.part > 1 else "no",
        lease=lease or "held",
    )


def pass_or_refuse(
    tx: Tx, turn: TurnRow, sources: Sequence[ReplySource], lease: str = "held"
) -> None:
    """For what takes effect at once, and so meets the fence only once."""
    verdict = tx.fire(
        "fence.check",
        route="current" if _reachable(tx, [one.message for one in sources]) else "stale",
        authority="granted" if may_act(tx, turn) else "revoked",
        capability="supported",
        source=_change(tx, sources),
        begun="no",
        lease=lease,
    )
    if not verdict.means("clear"):
        raise refusal(tx, sources, verdict)


def _change(tx: Tx, sources: Sequence[ReplySource]) -> str:
    pairs = zip(chains.linked_each(tx, [one.message for one in sources]), sources, strict=True)
    return sending.worst(linked.change_since(tx, one.observed) for linked, one in pairs)


def _reachable(tx: Tx, sources: Sequence[int]) -> bool:
    """False if one is a report on a message that was retracted."""
    targets = {addressee(tx, source).id for source in sources}.difference(sources)
    return all(chains.linked(tx, target).standing != "retracted" for target in targets)


def grant_for(kind: str) -> str:
    """The kind of Grant that a kind of send needs."""
    return "post" if kind == "post" else "receive"


def may_act(tx: Tx, turn: TurnRow) -> bool:
    """A turn speaks elsewhere, or has a side effect, only while it may answer where it began."""
    return tx.directory.may_answer(turn.bot, chains.place(tx, turn.conversation))


def _authorized(tx: Tx, send: Fenced, afresh: bool) -> bool:
    intent, since = send.intent, None if afresh else send.intent.epoch
    if intent.kind == "post" and intent.turn and not may_act(tx, turns.load(tx, intent.turn)):
        return False
    if send.binding is None:
        return tx.directory.may_answer(intent.bot, send.conversation)
    return send.binding.holds(send.conversation.name, grant_for(intent.kind), since)


def _capable(tx: Tx, binding: Binding, send: Fenced) -> bool:
    can, intent = binding.capabilities, send.intent
    if can.threads != "supported":
        first = send.drafts[0] if send.drafts else chains.event(tx, intent.id)
        if first.thread:
            return False
    needed = [getattr(can, intent.kind), *[can.send_files] * bool(intent.file)]
    return all(support == "supported" for support in needed)


def refusal(tx: Tx, sources: Sequence[ReplySource], verdict: Step) -> Refused:
    """The fence's refusal, with the new head of each source that changed."""
    linked = {one: chains.linked(tx, one.message) for one in sources}
    changes = {one.message: source.change_since(tx, one.observed) for one, source in linked.items()}
    return verdict.refused(
        changed={message: change for message, change in changes.items() if change != "same"},
        heads=[s.source(tx) for one, s in linked.items() if changes[one.message] == "revised"],
    )
