"""All of a small store at one moment, and what it amounts to in the oracle's terms."""

import json
from collections import Counter
from functools import cached_property, lru_cache
from typing import Any

import sqlalchemy as sa

from botpost.provider import fingerprint
from botpost.store import schema
from botpost.store.statements import Row
from botpost.store.transaction import SqlTx
from botpost.testing.clock import START

View = dict[str, dict[str, Any]]

_TABLES = (
    schema.account, schema.actor, schema.attachment, schema.attempt, schema.attention,
    schema.binding, schema.chain, schema.conversation, schema.delivery, schema.echo, schema.event,
    schema.grant, schema.intent, schema.part, schema.placement, schema.reply_source, schema.turn,
    schema.turn_item, schema.wakeup, schema.workspace, schema.notice, schema.once_result,
    schema.history_cursor,
)  # fmt: skip


def every_row(tx: SqlTx) -> dict[sa.Table, list[Row]]:
    return {table: tx.rows(table) for table in schema.metadata.tables.values()}


class Snapshot:
    def __init__(self, tx: SqlTx) -> None:
        self.tables = rows = {table: tx.rows(table) for table in _TABLES}
        self.events = {row.id: row for row in rows[schema.event]}
        self.places = {row.id: row for row in rows[schema.conversation]}
        self.actors = {row.id: row for row in rows[schema.actor]}
        self.bindings = {row.id: row for row in rows[schema.binding]}
        self.sends = {row.id: row for row in rows[schema.intent]}
        self.attention = {(row.message, row.bot): row for row in rows[schema.attention]}
        self.chains, self.reply_sources = rows[schema.chain], rows[schema.reply_source]
        self.grants, self.parts = rows[schema.grant], rows[schema.part]

    def changes(self, before: "Snapshot") -> set[sa.Table]:
        return {table for table, rows in self.tables.items() if rows != before.tables[table]}

    @cached_property
    def chain_of(self) -> dict[int, Row]:
        return {chain.message: chain for chain in self.chains if chain.message}

    def heads(self, chain: Row) -> list[Row]:
        """The events that hold a chain's content."""
        if chain.state not in ("current", "conflict"):
            return []
        ids = [head[0] for head in json.loads(chain.heads)] if chain.heads else [chain.message]
        return [self.events[head] for head in ids]

    def _markers(self, chain: Row) -> set[tuple[float | None, str | None]]:
        account = self.places[chain.conversation].account
        dated = any((a.id, a.order_basis) == (account, "time") for a in self.tables[schema.account])
        return {
            (round(marker - START, 3) if dated and marker else marker, tiebreak)
            for _, marker, tiebreak, _ in json.loads(chain.heads)
        }

    def _owners(self) -> dict[int, str]:
        names = [binding.name for binding in self.bindings.values()]
        return {0: "#"} | {
            account.id: f"{name}:{account.self_id}"
            for account in self.tables[schema.account]
            for name in names
            if _fingerprint(name, account.self_id) == account.fingerprint
        }

    def _named_chains(self, labels: dict[int, str]) -> dict[str, Row]:
        """A local message has no native id, so it is numbered within its conversation."""
        named, counts = {}, Counter[int]()
        for chain in sorted(self.chains, key=lambda chain: chain.message or 0):
            place, name = chain.conversation, chain.native_id
            if not self.places[place].account or (
                chain.message and self.events[chain.message].kind == "report"
            ):
                counts[place] += 1
                name = f"@{counts[place]}"
            named[f"{labels[place]}/{name}"] = chain
        return named

    def view(self) -> View:
        owners = self._owners()
        labels = {p.id: f"{owners[p.account]}/{p.name}" for p in self.places.values()}
        cursors = {
            owners[a.id]: a.cursor for a in self.tables[schema.account] if a.cursor is not None
        }
        return self._messages(labels) | self._work(labels) | {"cursor": cursors}

    def _messages(self, labels: dict[int, str]) -> View:
        chains, actors = self._named_chains(labels), self.actors
        names = {chain.message: name for name, chain in chains.items()}
        return {
            "message": {
                name: [chain.state, *sorted({head.text or "" for head in self.heads(chain)})]
                for name, chain in chains.items()
            },
            "heads": {
                name: self._markers(chain)
                for name, chain in chains.items()
                if chain.heads and chain.state in ("current", "conflict")
            },
            "recovery": {name: _due(c.recover_at) for name, c in chains.items() if c.recover_at},
            "evidence": Counter(
                f"{labels[event.conversation]}/{event.native_id}"
                for event in self.events.values()
                if event.kind == "evidence"
            ),
            "cause": {
                name: (chain.hop or 0, chain.link or "root")
                for name, chain in chains.items()
                if chain.hop or chain.link not in (None, "root")
            },
            "attention": {
                f"{names.get(message)} {actors[bot].name}": [row.state, *_reasons(row.reasons)]
                for (message, bot), row in self.attention.items()
            },
            "context": {
                f"{names.get(message)} {actors[bot].name}": row.at and round(row.at - START, 3)
                for (message, bot), row in self.attention.items()
                if row.state in ("context", "amended")
            },
        }

    def _work(self, labels: dict[int, str]) -> View:
        actors, rows = self.actors, self.tables
        chains = rows[schema.delivery]
        holds = [link.intent for link in self.reply_sources if link.slot]
        return {
            "doubt": {
                str(n): [_due(s.due_at) if s.state == "unknown" else None, _due(s.doubted_at)]
                for n, s in enumerate(self.sends.values(), 1)
            },
            "reason": {
                str(n): send.reason
                for n, send in enumerate(self.sends.values(), 1)
                if (send.state == "in-flight" and send.reason)
                or (send.due_at is not None and send.reason == "consumer-unavailable")
            },
            "chains": {
                "that woke": sorted(actors[d.bot].name for d in chains if d.state == "delivered"),
                "wakes": sorted((actors[d.bot].name, d.wakes) for d in chains if d.wakes),
            },
            "purged": {
                "sends": [n for n, id in enumerate(self.sends, 1) if self.events[id].text is None],
                "results left": sum(row.json is not None for row in rows[schema.once_result]),
            },
            "history": {
                f"{labels[row.conversation]} {row.thread}": row.cursor
                for row in rows[schema.history_cursor]
            },
            "notices": Counter(row.kind for row in rows[schema.notice]),
            "echo": {f"{labels[e.conversation]}/{e.native_id}": e.state for e in rows[schema.echo]},
            "send": {
                str(number): [send.state, send.attempts, holds.count(send.id), _due(send.deadline)]
                for number, send in enumerate(self.sends.values(), 1)
            },
            "turn": {
                str(n): [turn.state, turn.tries, _due(turn.due_at)]
                for n, turn in enumerate(rows[schema.turn], 1)
            },
            "workspace": {actors[row.bot].name: row.state for row in rows[schema.workspace]},
            "files": {"held": sorted(row.state for row in rows[schema.attachment])},
            "wakeup": {
                f"{labels[w.conversation]} {w.thread} {actors[w.bot].name}": _due(w.due_at)
                for w in rows[schema.wakeup]
            },
            "grant": {
                f"{self.bindings[row.binding].name} {row.kind} {row.conversation}": row.state
                for row in self.grants
                if row.state != "none"
            },
        }


def _due(at: float | None) -> float | None:
    return None if at is None else round(max(at - START, 0), 3)


_fingerprint = lru_cache(256)(fingerprint)


@lru_cache(256)
def _reasons(stored: str | None) -> tuple[str, ...]:
    return tuple(json.loads(stored or "[]"))
