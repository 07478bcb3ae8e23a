"""A transaction of the store: the core's, with plain SQL beside it for set-up and queries."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from botpost.results import Ingested
from botpost.statemachines.compiler import Spec
from botpost.statemachines.run import Cache, Tx
from botpost.store.engines.base import Connection
from botpost.store.rows import SqlRows
from botpost.store.statements import (
    Row,
    Statement,
    delete_by,
    insert_into,
    insert_with_id,
    select_by,
    update_by,
)


@dataclass(frozen=True, slots=True)
class Setting:
    """What is injected into a store."""

    spec: Spec
    clock: Callable[[], float] | None
    """None means the database's clock."""
    tokens: Callable[[], str]
    rows: type[SqlRows] = SqlRows


class SqlTx(Tx):
    """SQL sees what the core has changed. SQL that writes makes the core load its rows again."""

    stored: SqlRows

    def __init__(
        self,
        connection: Connection,
        cache: Cache,
        setting: Setting,
        epoch: int,
        *,
        writing: bool = True,
    ) -> None:
        if cache.session != connection.session:
            cache.directory, cache.conversations, cache.session = None, {}, connection.session
            cache.places, cache.policy = {}, None
        self.connection, self._writing = connection, writing
        self.recent: list[tuple[Hashable, Ingested | None]] = []
        """Answers that may be cached once this commits."""
        now = (setting.clock or connection.now)()
        super().__init__(
            setting.rows(connection, cache), cache, setting.spec, setting.tokens, now, epoch
        )

    def flush(self) -> None:
        if self._writing:
            if self.held or self.appended:
                self.settle()
            self.stored.flush()

    def all(self, statement: Statement, /, **params: Any) -> list[Row]:
        self.flush()
        return self.stored.query(statement, params)

    def top(self, statement: Statement, /, **params: Any) -> Row | None:
        return next(iter(self.all(statement, **params)), None)

    def rows(self, table: sa.Table, /, **key: Any) -> list[Row]:
        self.flush()
        return self.stored.query((select_by, table, *key), (*key.values(),))

    def lookup(self, table: sa.Table, /, **key: Any) -> Row | None:
        return next(iter(self.rows(table, **key)), None)

    def one(self, table: sa.Table, /, **key: Any) -> Row:
        """A row that must be there."""
        (row,) = self.rows(table, **key)
        return row

    def insert(self, table: sa.Table, /, **row: Any) -> int:
        """Returns the id that the database gave."""
        return self.insert_each(table, (*row,), [(*row.values(),)])[0]

    def insert_each(
        self, table: sa.Table, names: tuple[str, ...], rows: Sequence[tuple[Any, ...]]
    ) -> list[int]:
        sql = self._writing_sql((insert_with_id, table, *names))
        return [made[0][0] for made in self.connection.fetch_each(sql, rows)]

    def update(self, table: sa.Table, key: dict[str, Any], /, **values: Any) -> None:
        self._write((update_by, table, (*values,), *key), (*values.values(), *key.values()))

    def put(self, table: sa.Table, key: dict[str, Any], /, **values: Any) -> None:
        """Update the row, or add it."""
        if self.lookup(table, **key):
            self.update(table, key, **values)
        else:
            self._write((insert_into, table, *key, *values), (*key.values(), *values.values()))

    def delete(self, table: sa.Table, /, **key: Any) -> None:
        self._write((delete_by, table, *key), (*key.values(),))

    def run(self, statement: Statement, /, **params: Any) -> None:
        self._write(statement, params)

    def _write(self, statement: Hashable, params: Any) -> None:
        self.connection.cursor.execute(self._writing_sql(statement), params)

    def _writing_sql(self, statement: Hashable) -> str:
        self.release()
        self.stored.forget()
        return self.connection.statements[statement].sql
