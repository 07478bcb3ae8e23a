"""The invariants that take a run to judge. Each yields the faults of the latest step."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from botpost.conformance.invariants import erasure, loops
from botpost.conformance.snapshot import Snapshot, View
from botpost.policy import Policy
from botpost.provider import Outgoing
from botpost.store.statements import Row

_CONTENT = "text", "mentions", "files"
_ADDRESSED = {"human-dm", "bot-dm", "mention", "reply", "report"}
_STUCK = "failed", "expired", "grant-revoked", "unknown"
_ENDED_UNSENT = *_STUCK, "abandoned"


@dataclass(slots=True)
class Request:
    """One entry of the provider's log."""

    account: str
    outgoing: Outgoing
    at: float
    may_have_arrived: bool = True
    overruled: bool = False
    """A Human has since said to send it again."""

    @property
    def key(self) -> str:
        return self.outgoing.key

    def seen(self) -> dict[str, Any]:
        """Where it went and what it said, in the oracle's terms."""
        route, file = self.outgoing.route, self.outgoing.file
        return {
            "account": self.account,
            "conversation": route.conversation,
            "thread": route.thread,
            "parent": route.message,
            "asker": route.sender,
            "direct": route.direct,
            "text": self.outgoing.text,
            "mentions": sorted(self.outgoing.mentions),
            "file": file and (file.name, file.size),
        }


@dataclass(slots=True)
class Run:
    before: Snapshot
    after: Snapshot
    policy: Policy
    line: Mapping[str, Any] = field(default_factory=dict)
    earlier: list[Request] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    """Those of this step."""
    asked: Mapping[tuple[int, int], Mapping[str, Any]] = field(default_factory=dict)
    """By the number of a send and of its part: where the bot asked it to go, and with what."""
    found: View = field(default_factory=dict)
    expected: View = field(default_factory=dict)
    """The store's view after the step, and the oracle's."""
    dead_ends: set[int | None] = field(default_factory=set)
    """The messages and sends on the operator's list, at a `drained` step."""
    every_row: Mapping[sa.Table, list[Row]] = field(default_factory=dict)
    """Of every table, after a step that purged."""
    refused: bool = False
    now: float = 0
    stretch: loops.Stretch = field(default_factory=loops.Stretch)

    def part(self, request: Request) -> tuple[Row, Row]:
        """The part that a request carried, and its send."""
        part = next(part for part in self.after.parts if part.key == request.key)
        return part, self.after.sends[part.intent]

    def binding(self, send: Row) -> Row | None:
        account = self.after.places[send.conversation].account
        ours = (
            b for b in self.after.bindings.values() if (b.account, b.bot) == (account, send.bot)
        )
        return next(ours, None)


def differences(expected: Mapping[str, Any], found: Mapping[str, Any]) -> Iterator[str]:
    if expected != found:
        for key in sorted(expected.keys() | found.keys()):
            if expected.get(key) != found.get(key):
                yield f"{key!r} should be {expected.get(key)!r}, and is {found.get(key)!r}"


def _content(revision: Row, original: Row) -> tuple[str, str | None, str | None]:
    return (
        revision.text or "",
        revision.mentions,
        (original if revision.keeps_files else revision).files,
    )


def originals_never_change(run: Run) -> Iterator[str]:
    for id, was in run.before.events.items():
        now = run.after.events.get(id)
        if now != was:
            erased = dict.fromkeys(_CONTENT) | {"digest": now and now.digest}
            if now != was._replace(**erased) or not run.every_row:
                yield f"event {id} has changed"


def purged_content_is_gone(run: Run) -> Iterator[str]:
    if run.after is not run.before:
        yield from erasure.in_its_columns(run.before, run.after)
    if run.every_row:
        yield from erasure.anywhere(run.before, run.after, run.every_row)


def order_is_irrelevant(run: Run) -> Iterator[str]:
    """The oracle works a chain out from the set of deliveries, so it cannot see their order."""
    return differences(run.expected["message"], run.found["message"])


def no_outdated_send(run: Run) -> Iterator[str]:
    for part, send in map(run.part, run.requests):
        for link in (link for link in run.after.reply_sources if link.intent == send.id):
            heads = run.after.heads(run.after.chain_of[link.message])
            original, seen = run.after.events[link.message], run.after.events[link.observed]
            contents = {_content(revision, original) for revision in (seen, *heads)}
            if not heads or (part.number == 1 and len(contents) > 1):
                yield f"send {send.id} left, though message {link.message} had changed"


def no_unauthorized_send(run: Run) -> Iterator[str]:
    for _, send in map(run.part, run.requests):
        binding, kind = run.binding(send), "receive" if send.source else "post"
        grants = {
            grant.conversation: grant.state
            for grant in run.after.grants
            if binding
            and (grant.binding, grant.kind) == (binding.id, kind)
            and grant.state != "none"
        }
        grant = grants.get(run.after.places[send.conversation].name, grants.get("*"))
        if not (binding and binding.enabled and run.after.actors[send.bot].active):
            yield f"send {send.id} left, though its bot or its Binding was off"
        elif grant != "active":
            yield f"send {send.id} left, though its Grant was {grant}"


def no_blind_repeat(run: Run) -> Iterator[str]:
    for request in run.requests:
        _, send = run.part(request)
        binding = run.binding(send)
        window = json.loads(binding.capabilities)["idempotency_seconds"] if binding else 0
        for first in run.earlier:
            doubtful = first.key == request.key and first.may_have_arrived and not first.overruled
            if doubtful and (request.outgoing.file or request.at >= first.at + window):
                yield f"send {send.id} was repeated, though it may have arrived"


def sends_go_where_asked(run: Run) -> Iterator[str]:
    """The store only says which part a key belongs to. All else comes from the scenario."""
    for request in run.requests:
        part, send = run.part(request)
        if asked := run.asked.get(([*run.after.sends].index(send.id) + 1, part.number)):
            yield from (f"send {send.id}: {fault}" for fault in differences(asked, request.seen()))
        else:
            yield f"send {send.id} has a part {part.number} that no bot asked for"


def sends_leave_in_order(run: Run) -> Iterator[str]:
    for part, send in map(run.part, run.requests):
        for other in run.after.sends.values():
            was = run.before.sends.get(other.id)
            waited = was and (was.state, was.attempts) == (other.state, other.attempts)
            holds = other.state == "in-flight" or (other.state == "pending" and other.id < send.id)
            if waited and holds and other.conversation == send.conversation and other is not send:
                yield f"send {send.id} left while send {other.id} was {other.state}"
        for earlier, _ in map(run.part, run.earlier):
            if earlier.intent == send.id and earlier.number > part.number:
                yield f"part {part.number} of send {send.id} left after part {earlier.number}"


def _changed_attention(run: Run) -> Iterator[tuple[Row, str | None]]:
    for key, row in run.after.attention.items():
        was = run.before.attention.get(key)
        if was is None or was.state != row.state:
            yield row, was and was.state


def hop_limit_holds(run: Run) -> Iterator[str]:
    unadmitted = None, "ignored", "context", "settled", "discarded", "limited"
    for row, was in _changed_attention(run):
        if was in unadmitted and row.state not in (*unadmitted, "withdrawn"):
            hop = run.after.chain_of[row.message].hop or 0
            if hop > run.policy.hop_limit:
                yield f"message {row.message} was admitted at hop {hop}"


def turns_are_bounded(run: Run) -> Iterator[str]:
    step = loops.Step(run.stretch, run.after, run.now, run.policy)
    if step.continues(run.line, run.before, refused=run.refused):
        yield from step.count(run.before)
    else:
        run.stretch = loops.begin(run.after, run.now, run.policy)


def _replies(store: Snapshot, row: Row) -> list[Row]:
    sends = (
        store.sends[t.intent]
        for t in store.reply_sources
        if (t.message, t.bot) == (row.message, row.bot)
    )
    return [send for send in sends if send.slot == "default"]


def every_message_ends(run: Run) -> Iterator[str]:
    """Leaving a message and answering twice are judged at every step, the rest once `drained`."""
    for row, _ in _changed_attention(run):
        knowingly = run.line["do"] in ("finish", "dismiss")
        shown = (send.state in _ENDED_UNSENT for send in _replies(run.after, row))
        if row.state == "left" and not knowingly and not any(shown):
            yield f"message {row.message} was left, and nobody was told"
    if run.requests:
        yield from _answered_twice(run)
    if run.line["do"] == "drained":
        unsent = (s for s in run.after.sends.values() if s.state in ("pending", "in-flight"))
        yield from (f"send {send.id} is still {send.state}" for send in unsent)
        for row in run.after.attention.values():
            if _ADDRESSED & set(json.loads(row.reasons or "[]")) and not _has_ended(run, row):
                yield f"message {row.message} is still {row.state} for bot {row.bot}"


def _answered_twice(run: Run) -> Iterator[str]:
    left = {run.part(r)[1].id for r in (*run.earlier, *run.requests) if r.may_have_arrived}
    for row in run.after.attention.values():
        if len(sends := [send.id for send in _replies(run.after, row) if send.id in left]) > 1:
            yield f"message {row.message} was answered by sends {sends}"


def _has_ended(run: Run, row: Row) -> bool:
    if row.state in ("parked", "limited", "held"):
        return row.message in run.dead_ends
    if row.state in ("context", "settled", "discarded"):  # the sender was told: ruling 28
        return bool(run.after.events[row.message].from_bot)
    replies = _replies(run.after, row)
    if any(send.state in _STUCK and send.id not in run.dead_ends for send in replies):
        return False
    if row.state in ("answered", "amended"):  # one that was cut short has still answered
        return any(send.state in ("accepted", *_ENDED_UNSENT) or send.part > 1 for send in replies)
    return row.state not in ("waiting", "claimed")


CHECKS = (
    originals_never_change,
    purged_content_is_gone,
    order_is_irrelevant,
    no_outdated_send,
    no_unauthorized_send,
    no_blind_repeat,
    sends_go_where_asked,
    sends_leave_in_order,
    hop_limit_holds,
    turns_are_bounded,
    every_message_ends,
)
