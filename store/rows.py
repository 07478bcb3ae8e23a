"""The core's rows in SQL: loaded by key or by Index, and written back in few calls."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from botpost.statemachines import records
from botpost.statemachines.directory import LOCAL
from botpost.statemachines.records import Conversation, EventRow, Key, Record, Values
from botpost.statemachines.rows import Index
from botpost.statemachines.run import Cache
from botpost.store import schema
from botpost.store.engines.base import Connection
from botpost.store.schema import TABLES
from botpost.store.statements import Row, delete_by, insert_into, param, select_by

COLUMNS = {name: tuple(table.c.keys()) for name, table in TABLES.items()}
KEYS = {kind.table: kind.identity for kind in records.KINDS}
Source = type[Record] | Index[Any]

_UNREAD: Values = {}
"""Stands for a row that `buffer` has taken, and that only the database can give back."""
_STORE_WIDE = (
    records.StoreRow,
    records.BindingRow,
    records.GrantRow,
    records.Placement,
    records.Delivery,
)
"""Rows that belong to no one conversation. To write one, a job locks everything."""
# While a foreign key dangles, SQLite scans for the rows that each insert might mend.
_INSERT_ORDER = {table.name: n for n, table in enumerate(schema.metadata.sorted_tables)} | {
    "event": -1
}


@cache
def inserting(table: str, *columns: str) -> partial[Any]:
    """The statement, as one object, which hashes faster than its parts."""
    return partial(insert_into, TABLES[table], *columns)


def _insert_order(statement: partial[Any]) -> int:
    return _INSERT_ORDER[statement.args[0].name]


class OutOfScope(Exception):
    """A job has touched a row that it did not lock. It is run again, with everything locked."""


def search(source: Source, values: Sequence[Any], limit: Any = None) -> Any:
    """The query for a key or an Index, with these expressions for its values."""
    if not isinstance(source, Index):
        source = Index(source, source.identity)
    table = TABLES[source.kind.table]
    conditions = [table.c[name] == value for name, value in zip(source.by, values, strict=False)]
    for name, allowed in source.where.items():
        column = table.c[name]
        conditions.append(schema.one_of(column, *allowed) if allowed else column.is_not(None))
    if source.after:
        conditions.append(table.c[source.after] > values[-1])
    if source.until:
        conditions.append(table.c[source.until] <= values[-1])
    direction = sa.desc if source.descending else sa.asc
    order = (direction(table.c[name]) for name in source.order or source.kind.identity)
    return table.select().where(*conditions).order_by(*order).limit(limit)


def _by_key(table: str) -> Any:
    return select_by(TABLES[table], *KEYS[table])


def _search(source: Source, size: int, limited: bool) -> Any:
    return search(source, [param(None) for _ in range(size)], param(None) if limited else None)


def _change(table: sa.Table, key: tuple[str, ...], *changed: str) -> Any:
    """A row in another state is given none, which its table refuses. So no count has to return."""
    values: list[Any] = [(name, param(None)) for name in changed]
    if "state" in table.c:
        values.append(("state", sa.case((table.c.state == param(None), param(None)))))
    where = (table.c[name] == param(None) for name in key)
    return table.update().where(*where).ordered_values(*values)


def _channels() -> Any:
    return schema.conversation.select().where(schema.conversation.c.account == LOCAL)


class SqlRows:
    """The rows of one transaction. Inserts are buffered until something could read them."""

    def __init__(self, connection: Connection, cache: Cache) -> None:
        self.writes = 0
        self.known: dict[type[Record], dict[Key, Values | None]] = defaultdict(dict)
        self._found: dict[type[Record], dict[Hashable, tuple[list[Values], int | None]]] = {}
        """The results of searches, each with its limit."""
        self._connection, self._cache, self._locked = connection, cache, connection.locked
        self._statements = connection.statements
        self._execute: Callable[..., Any] = connection.cursor.execute
        self._inserts: dict[Any, list[tuple[Any, ...]]] = defaultdict(list)
        self._inserting: set[type[Record]] = set()
        self._last_ids: dict[type[Record], int] = {}

    # Reading.

    def get(self, kind: type[Record], key: Key) -> Values | None:
        known = self.known[kind]
        row = known.get(key, _UNREAD)
        if row is _UNREAD:
            if key in known:
                self.flush()
            found = self._execute(self._statements[_by_key, kind.table].sql, key).fetchone()
            row = known[key] = found and dict(zip(COLUMNS[kind.table], found, strict=False))
        if self._locked is not None and kind.locked:
            self._reach((row or dict(zip(kind.identity, key, strict=True))).get("conversation"))
        return row

    def fetch(self, kind: type[Record], keys: Sequence[Key]) -> None:
        """Make these rows known, in one round trip."""
        known, names = self.known[kind], COLUMNS[kind.table]
        wanted = [key for key in keys if known.get(key, _UNREAD) is _UNREAD]
        if not known.keys().isdisjoint(wanted):
            self.flush()
        sql = self._statements[_by_key, kind.table].sql
        found = self._connection.fetch_each(sql, wanted)
        rows = [dict(zip(names, rows[0], strict=True)) if rows else None for rows in found]
        known.update(zip(wanted, rows, strict=True))

    def find(self, index: Index[Any], values: Key, limit: int | None) -> list[Values]:
        if (rows := self._recall(index, values, limit)) is None:
            (rows,) = self._search_each(index, [values], limit)
        if self._locked is not None and index.kind.locked:
            for row in rows:
                self._reach(row["conversation"])
        return rows

    def _recall(self, index: Index[Any], values: Key, limit: int | None) -> list[Values] | None:
        if index.kind not in self._found:
            return None
        rows, most = self._found[index.kind].get((index, values), ([], 0))
        enough = most is None or len(rows) < most or (limit is not None and limit <= most)
        return rows[:limit] if enough else None

    def _search_each(
        self, index: Index[Any], each: Sequence[Key], limit: int | None
    ) -> list[list[Values]]:
        self.flush()
        sql = self._statements[_search, index, len(each[0]), limit is not None].sql
        params = each if limit is None else [(*values, limit) for values in each]
        names, found = COLUMNS[index.kind.table], []
        for values, rows in zip(each, self._connection.fetch_each(sql, params), strict=True):
            found.append(
                self.learn(
                    index, values, limit, [dict(zip(names, row, strict=False)) for row in rows]
                )
            )
        return found

    def learn(
        self, source: Source, values: Key, limit: int | None, rows: list[Values]
    ) -> list[Values]:
        """Take in the answer for a key or a search."""
        if isinstance(source, Index):
            kind, known = source.kind, self.known[source.kind]
            for row in rows:
                known[kind.key_of(row)] = row
            self._found.setdefault(kind, {})[source, values] = rows, limit
        else:
            self.known[source][values] = rows[0] if rows else None
        return rows

    def preload(self, source: Source, each: Sequence[Key]) -> None:
        if not self._connection.remote:
            return
        if not isinstance(source, Index):
            self.fetch(source, each)
        elif wanted := [values for values in each if self._recall(source, values, None) is None]:
            self._search_each(source, wanted, None)

    def authority(self, table: str) -> list[Row]:
        return self.query(_channels if table == "conversation" else (select_by, TABLES[table]), ())

    def query(self, statement: Hashable, params: Any) -> list[Row]:
        self.flush()
        sql, row = self._statements[statement]
        return [tuple.__new__(row, values) for values in self._execute(sql, params).fetchall()]

    def _reach(self, conversation: int | None) -> None:
        """A Channel's rows belong to no one conversation. Nor is one that is being made locked."""
        if conversation is None or self._locked is None:
            return
        if place := self._cache.places.get(conversation):
            account, name = place[1:]
        elif row := self.get(Conversation, (conversation,)):
            account, name = row["account"], row["name"]
        else:
            return
        if account == LOCAL or name not in self._locked:
            raise OutOfScope

    # Writing.

    def next_id(self, kind: type[Record]) -> int:
        if kind is EventRow:
            return self._connection.next_event_id()
        new = max(self._connection.next_id(kind.table), self._last_ids.get(kind, 0) + 1)
        self._last_ids[kind], self.known[kind][new,] = new, None
        return new

    def _written(self, kind: type[Record], key: Key, row: Values | None) -> None:
        self.writes += 1
        self.known[kind][key] = row
        self._found.pop(kind, None)
        if self._locked is not None:
            if kind in _STORE_WIDE:
                raise OutOfScope
            if row and (kind.locked or kind is Conversation):
                self._reach(row["conversation" if kind.locked else "id"])

    def add(self, kind: type[Record], row: Values) -> None:
        self._written(kind, kind.key_of(row) if kind.identity[0] in row else (), row)
        self._inserting.add(kind)
        self._inserts[inserting(kind.table, *row)].append((*row.values(),))

    def change(self, kind: type[Record], before: Values, changed: Values) -> None:
        if "consumer" in changed and self._locked is not None:
            raise OutOfScope  # the last holder's deliveries end first
        key, row = kind.key_of(before), before | changed
        self._written(kind, key, row)
        values = {name: value for name, value in changed.items() if name != "state"}
        states = (before["state"], row["state"]) if "state" in row else ()
        statement = _change, TABLES[kind.table], kind.identity, *values
        self._write(kind, statement, (*values.values(), *states, *key))

    def remove(self, kind: type[Record], key: Key) -> None:
        self._written(kind, key, None)
        self._write(kind, (delete_by, TABLES[kind.table], *kind.identity), key)

    def _write(self, kind: type[Record], statement: Hashable, params: tuple[Any, ...]) -> None:
        if kind in self._inserting:
            self.flush()
        self._execute(self._statements[statement].sql, params)

    def buffer(self, chain: Key, *inserts: tuple[Hashable, tuple[Any, ...]]) -> None:
        """Insert a new message's rows without records. Only its chain or a search leads to them."""
        self.writes += 1
        self.known[records.Chain][chain] = _UNREAD
        if self._found:
            self._found.clear()
        buffers = self._inserts
        for statement, values in inserts:
            buffers[statement].append(values)

    def flush(self) -> None:
        if inserts := self._inserts:
            insert, statements = self._connection.cursor.executemany, self._statements
            for statement in sorted(inserts, key=_insert_order):
                insert(statements[statement].sql, inserts[statement])
            inserts.clear()
            self._inserting.clear()

    def forget(self) -> None:
        """Also for when SQL is about to change rows directly."""
        self.flush()
        self.writes += 1
        self.known.clear()
        self._found.clear()
