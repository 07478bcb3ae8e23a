"""Counts the turns that bots give each other, from what was said and never from a hop or a root."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from botpost.conformance.snapshot import Snapshot
from botpost.policy import Policy
from botpost.store import schema
from botpost.store.statements import Row

_UNAIDED = frozenset((
    "turn", "observe", "reply", "send", "speak", "post", "assign", "report", "once", "renew",
    "defer", "release", "finish", "dispatch", "begin", "record", "wait", "consume", "message",
))  # fmt: skip


@dataclass(slots=True)
class Stretch:
    """The steps since somebody last did a thing that may begin a chain."""

    last_event: int = 0
    """All later events follow from the bots' own doing, or are talk that concerns no bot."""
    since: float = 0
    """Turns and sends from then on may have chains that the stretch continues."""
    assigned: set[str | None] = field(default_factory=set)
    turns: Counter[int] = field(default_factory=Counter)
    """For each bot, its turns on nothing but those later events."""


def begin(store: Snapshot, now: float, policy: Policy) -> Stretch:
    return Stretch(max(store.events, default=0), now - policy.inference_seconds)


class Step:
    """One step of a run, judged against the stretch that it may continue."""

    def __init__(self, stretch: Stretch, store: Snapshot, now: float, policy: Policy) -> None:
        self.stretch, self.store, self.policy = stretch, store, policy
        self.lately = now - policy.inference_seconds
        self.turns = store.tables[schema.turn]

    def sources(self, turn: Row) -> list[int]:
        items = self.store.tables[schema.turn_item]
        return [item.message for item in items if (item.turn, item.role) == (turn.id, "source")]

    def continues(self, line: Mapping[str, Any], before: Snapshot, *, refused: bool) -> bool:
        if line["do"] not in _UNAIDED:
            return False
        if line["do"] == "assign" and not refused:
            self.stretch.assigned.add(line.get("bot"))
        new = (event for id, event in self.store.events.items() if id not in before.events)
        return all(self._follows(line, event) for event in new)

    def _follows(self, line: Mapping[str, Any], event: Row) -> bool:
        if event.kind == "report":
            return line.get("bot") in self.stretch.assigned
        if event.provenance == "local":
            in_turn = line["do"] in ("reply", "send") or line.get("by") == "turn"
            return in_turn or self._comes_after_turn(event)
        if event.kind != "message" or event.provenance != "live" or event.actor:
            return False
        return self._answers_us(event) if event.from_bot else self._is_other_talk(event)

    def _comes_after_turn(self, event: Row) -> bool:
        there = [
            t for t in self.turns if (t.bot, t.conversation) == (event.actor, event.conversation)
        ]
        return any(
            turn.moved_at >= self.lately and max(self.sources(turn)) >= self.stretch.last_event
            for turn in there[-1:]
        )

    def _answers_us(self, event: Row) -> bool:
        for part in self.store.parts:
            send = self.store.sends[part.intent]
            if send.id > self.stretch.last_event and send.conversation == event.conversation:
                lately = send.attempts and send.attempted_at >= self.lately
                if lately or (event.reply_to and event.reply_to == part.native_id):
                    return True
        return False

    def _is_other_talk(self, event: Row) -> bool:
        considered = (
            row for (message, _), row in self.store.attention.items() if message == event.id
        )
        admitted = any(json.loads(row.reasons or "[]") for row in considered)
        return not (event.direct or event.mentions or event.reply_to or admitted)

    def _chains(self) -> int:
        """At most so many were under way: one for each earlier message or send that has a part."""
        stretch = self.stretch
        recent = (t for t in self.turns if t.due_at is not None or t.moved_at >= stretch.since)
        earlier = {source for turn in recent for source in self.sources(turn)}
        earlier |= {
            part.id
            for part in self.store.parts
            if (self.store.sends[part.intent].attempted_at or 0) >= stretch.since
        }
        return sum(id <= stretch.last_event for id in earlier)

    def count(self, before: Snapshot) -> Iterator[str]:
        items = before.tables[schema.turn_item]
        offered = {(item.message, item.turn) for item in items if item.role == "source"}
        for turn in self.turns[len(before.tables[schema.turn]) :]:
            own = {t.id for t in self.turns if t.bot == turn.bot}
            sources = self.sources(turn)
            retried = any(message in sources and old in own for message, old in offered)
            if min(sources) > self.stretch.last_event and not retried:
                self.stretch.turns[turn.bot] += 1
                turns, chains = self.stretch.turns[turn.bot], self._chains()
                if turns > chains * self.policy.wakes_per_chain:
                    yield f"bots alone gave bot {turn.bot} {turns} turns, from {chains} messages"
