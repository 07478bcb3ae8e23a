"""Measures the facts of the fence, for a send, a turn's Channel message or a side effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from botpost.errors import Refused, invalid
from botpost.statemachines import sending
from botpost.statemachines.compiler import Step
from botpost.store.commands import chains, consumers, turns
from botpost.store.directory import LOCAL, Binding
from botpost.store.records import EventRow, Intent, TurnRow
from botpost.store.statements import Row
from botpost.store.transaction import Tx


class Tie(NamedTuple):
    """A send's dependence on one source."""

    message: int
    observed: int
    slot: str | None
    """The slot that it holds."""


@dataclass(slots=True)
class Tied:
    """An intent, with what the fence needs to know of it."""

    intent: Intent
    conversation: Row
    binding: Binding | None
    """None in a Channel, or if the bot's Binding has another fingerprint now."""
    ties: Sequence[Tie]
    drafts: Sequence[EventRow] = ()
    """The outbound events of a send that is not stored yet."""


def ties_of(tx: Tx, turn: TurnRow, to: Sequence[int] | None = None) -> list[Tie]:
    """The turn's sources as it observed them: all, or those that `to` names."""
    items = turns.items(tx, turn)
    if to is not None:
        if not to:
            raise invalid("to", "must name at least one source")
        if strangers := set(to) - {item.message for item in items}:
            advice = "A turn can act only on its own sources."
            raise Refused("not-a-source", advice, sources=list(strangers))
    return [
        Tie(item.message, item.observed, None) for item in items if not to or item.message in to
    ]


def addressee(tx: Tx, source: int) -> EventRow:
    """The message whose Reply Route a source has. A report has that of its cause."""
    row = chains.event(tx, source)
    while row.kind == "report" and row.parent:
        row = chains.event(tx, row.parent)
    return row


def check(tx: Tx, send: Tied, consumer: str | None = None, *, attempting: bool = False) -> Step:
    """An attempt needs this process to hold the lease. Otherwise it is enough that one does."""
    intent, binding = send.intent, send.binding
    local = send.conversation.account == LOCAL
    routed = [intent.source] if intent.source else [tie.message for tie in send.ties]
    lease = binding and consumers.lease(tx, binding, consumer, anybody=not attempting)
    return tx.decide(
        "fence.check",
        route="current" if (local or binding) and _reachable(tx, routed) else "stale",
        authority="granted" if _authorized(tx, send) else "revoked",
        capability="supported" if local or (binding and _capable(tx, binding, send)) else "missing",
        source=_change(tx, send.ties),
        begun="yes" if intent.part > 1 else "no",
        lease=lease or "held",
    )


def pass_or_refuse(
    tx: Tx, ties: Sequence[Tie], *, granted: bool = True, lease: str = "held"
) -> None:
    """For what takes effect at once, and so meets the fence only once."""
    verdict = tx.decide(
        "fence.check",
        route="current" if _reachable(tx, [tie.message for tie in ties]) else "stale",
        authority="granted" if granted else "revoked",
        capability="supported",
        source=_change(tx, ties),
        begun="no",
        lease=lease,
    )
    if verdict.refusal:
        raise refusal(tx, ties, verdict)


def _change(tx: Tx, ties: Sequence[Tie]) -> str:
    return sending.worst(chains.linked(tx, t.message).change_since(tx, t.observed) for t in ties)


def _reachable(tx: Tx, sources: Sequence[int]) -> bool:
    """False if one is a report on a message that was retracted."""
    targets = {addressee(tx, source).id for source in sources}.difference(sources)
    return all(chains.linked(tx, target).standing != "retracted" for target in targets)


def _authorized(tx: Tx, send: Tied) -> bool:
    intent = send.intent
    if send.binding is None:
        return tx.directory.may_answer(intent.bot, send.conversation)
    kind = "receive" if intent.source else "post"
    return send.binding.holds(send.conversation.name, kind, since=intent.epoch)


def _capable(tx: Tx, binding: Binding, send: Tied) -> bool:
    can, intent = binding.capabilities, send.intent
    if can.threads != "supported":
        first = send.drafts[0] if send.drafts else chains.event(tx, intent.id)
        if first.thread:
            return False
    needed = [can.reply if intent.source else can.post, *[can.send_files] * bool(intent.file)]
    return all(support == "supported" for support in needed)


def refusal(tx: Tx, ties: Sequence[Tie], verdict: Step) -> Refused:
    """The fence's refusal, with the new head of each source that changed."""
    sources = {tie: chains.linked(tx, tie.message) for tie in ties}
    changes = {
        tie.message: source.change_since(tx, tie.observed) for tie, source in sources.items()
    }
    return verdict.refused(
        changed={message: change for message, change in changes.items() if change != "same"},
        heads=[s.source(tx) for tie, s in sources.items() if changes[tie.message] == "revised"],
    )
