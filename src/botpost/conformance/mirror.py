"""A store's rows with the explorer's beside them, so that the fuzzer holds one to the other."""

from collections.abc import Sequence
from typing import Any

from botpost.conformance.explore.memory import MemoryRows, keyed
from botpost.statemachines.records import JournalEntry, Key, Record, RuleName, Values
from botpost.statemachines.rows import Index
from botpost.statemachines.run import Cache
from botpost.store import schema
from botpost.store.engines.base import Connection
from botpost.store.rows import SqlRows
from botpost.store.statements import select_by


class MirroredRows(SqlRows):
    """Each write goes to both, and each read must give the same in both."""

    def __init__(self, connection: Connection, cache: Cache) -> None:
        super().__init__(connection, cache)
        self._memory = MemoryRows({})

    def _mirror(self, kind: type[Record]) -> MemoryRows:
        if kind.table not in self._memory.tables:
            stored = self.query((select_by, schema.TABLES[kind.table]), ())
            self._memory = MemoryRows(self._memory.tables | {kind.table: keyed(kind.table, stored)})
        return self._memory

    def get(self, kind: type[Record], key: Key) -> Values | None:
        row, twin = super().get(kind, key), self._mirror(kind).get(kind, key)
        _compare(kind, [row] if row else [], [twin] if twin else [])
        return row

    def find(self, index: Index[Any], values: Key, limit: int | None) -> list[Values]:
        rows = super().find(index, values, limit)
        if index.kind is not JournalEntry:
            _compare(index.kind, rows, self._mirror(index.kind).find(index, values, limit))
        return rows

    def add(self, kind: type[Record], row: Values) -> None:
        if kind not in (JournalEntry, RuleName):
            self._mirror(kind).add(kind, row)
        super().add(kind, row)

    def change(self, kind: type[Record], before: Values, changed: Values) -> None:
        self._mirror(kind).change(kind, before, changed)
        super().change(kind, before, changed)

    def remove(self, kind: type[Record], key: Key) -> None:
        self._mirror(kind).remove(kind, key)
        super().remove(kind, key)

    def buffer(self, *rows: Any) -> None:
        self._memory = MemoryRows({})
        super().buffer(*rows)

    def forget(self) -> None:
        self._memory = MemoryRows({})
        super().forget()


def _compare(kind: type[Record], stored: Sequence[Values], in_memory: Sequence[Values]) -> None:
    """A row that was added in this transaction has only the columns that were set."""
    pairs = zip(stored, in_memory, strict=False)
    if len(stored) != len(in_memory) or not all(a.items() <= b.items() for a, b in pairs):
        raise AssertionError(f"{kind.table} gives {stored} in SQL, and {in_memory} in memory")
