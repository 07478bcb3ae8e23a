"""The core's rows in dictionaries, for the explorer."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sa

from botpost.statemachines.directory import LOCAL
from botpost.statemachines.records import JournalEntry, Key, Record, Values
from botpost.statemachines.rows import Index
from botpost.store import schema
from botpost.store.rows import KEYS
from botpost.store.statements import Row
from botpost.store.transaction import SqlTx

Tables = dict[str, dict[Key, Values]]
"""By table and key, in the order of insertion. Once it is shared, nobody changes it."""


def _default(column: sa.Column[Any]) -> object:
    given = getattr(column.server_default, "arg", None)
    return int(given.text) if isinstance(given, sa.TextClause) else given


_KEYS = {name: tuple(table.primary_key.columns.keys()) for name, table in schema.TABLES.items()}
_KEYS |= KEYS
_BLANK = {name: {c.name: _default(c) for c in table.c} for name, table in schema.TABLES.items()}
_UNKEPT = schema.journal.name, schema.rule.name


def keyed(table: str, rows: Iterable[Row]) -> dict[Key, Values]:
    return {tuple(getattr(row, name) for name in _KEYS[table]): row._asdict() for row in rows}


def read_tables(tx: SqlTx) -> Tables:
    """A store's rows, without its journal."""
    return {n: keyed(n, tx.rows(table)) for n, table in schema.TABLES.items() if n not in _UNKEPT}


class MemoryRows:
    """Begins as a view of `tables`, and copies a table when it first writes to it."""

    def __init__(self, tables: Tables) -> None:
        self.tables = self._shared = tables
        self._last_ids: dict[type[Record], int] = {}

    def get(self, kind: type[Record], key: Key) -> Values | None:
        return self.tables[kind.table].get(key)

    def find(self, index: Index[Any], values: Key, limit: int | None) -> list[Values]:
        rows = self.tables[index.kind.table]
        return index.select(rows.values(), values)[:limit] if rows else []

    def preload(self, source: type[Record] | Index[Any], each: Sequence[Key]) -> None:
        pass

    def forget(self) -> None:
        pass

    def authority(self, table: str) -> list[SimpleNamespace]:
        rows = (row for _, row in sorted(self.tables[table].items()))
        return [
            SimpleNamespace(**row)
            for row in rows
            if table != schema.conversation.name or row["account"] == LOCAL
        ]

    def next_id(self, kind: type[Record]) -> int:
        stored = max((row["id"] for row in self.tables[kind.table].values()), default=0)
        new = self._last_ids[kind] = max(stored, self._last_ids.get(kind, 0)) + 1
        return new

    def _own(self, kind: type[Record]) -> dict[Key, Values]:
        if self.tables is self._shared:
            self.tables = self._shared.copy()
        if self.tables[kind.table] is self._shared[kind.table]:
            self.tables[kind.table] = self._shared[kind.table].copy()
        return self.tables[kind.table]

    def add(self, kind: type[Record], row: Values) -> None:
        if kind is JournalEntry:  # it only grows, so no two states would ever be alike
            return
        row, key = _BLANK[kind.table] | row, kind.key_of(row)
        if row.get("id", 0) is None:
            row["id"] = self.next_id(kind)
        if self._own(kind).setdefault(key, row) is not row:
            raise LookupError(f"{kind.table} has a row {key} already")

    def change(self, kind: type[Record], before: Values, changed: Values) -> None:
        rows, key = self._own(kind), kind.key_of(before)
        if rows[key].get("state") != before.get("state"):
            raise LookupError(f"the row {key} of {kind.table} changed under its job")
        rows[key] = rows[key] | changed

    def remove(self, kind: type[Record], key: Key) -> None:
        if key in self.tables[kind.table]:
            del self._own(kind)[key]
