"""One transaction, as commands see it: the spec, the time, and the rows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from botpost.policy import Policy
from botpost.results import Ingested
from botpost.statemachines.compiler import Spec, Step
from botpost.statemachines.loader import ANY
from botpost.store import schema
from botpost.store.directory import Directory
from botpost.store.engines.base import Connection
from botpost.store.records import Chain, EventRow, Record
from botpost.store.statements import (
    Row,
    Statement,
    delete_by,
    insert_into,
    insert_with_id,
    select_by,
    update_by,
)

R = TypeVar("R", bound=Record)
S = TypeVar("S")

_new_row = tuple.__new__


@dataclass(frozen=True, slots=True)
class Setting:
    """What is injected into a store."""

    spec: Spec
    clock: Callable[[], float] | None
    """None means the database's clock."""
    tokens: Callable[[], str]


@dataclass(slots=True)
class Cache:
    """What one connection has learnt. It is dropped at any rollback, so all of it is committed."""

    directory: Directory | None = None
    conversations: dict[tuple[int, str], int] = field(default_factory=dict)
    places: dict[int, Any] = field(default_factory=dict)
    session: int = 0
    policy: tuple[int, Policy] | None = None
    """With the epoch at which it was read."""


@lru_cache(maxsize=8)
def _policy(stored: str | None) -> Policy:
    return Policy.model_validate_json(stored or "{}")


class OutOfScope(Exception):
    """A command has reached what its job did not lock. It is run again, with everything locked."""


class Tx:
    """Inserts are buffered until something could read them, so that a batch costs few calls."""

    def __init__(self, connection: Connection, cache: Cache, setting: Setting, epoch: int) -> None:
        if cache.session != connection.session:
            cache.directory, cache.conversations, cache.session = None, {}, connection.session
            cache.places, cache.policy = {}, None
        self.connection = connection
        self.cache = cache
        self.spec = setting.spec
        self.token = setting.tokens
        self.now = (setting.clock or connection.now)()
        self.epoch = epoch
        self.operator: str | None = None
        self.reads = self.writes = 0
        self.fired: list[Step] = []
        self.woke: list[str] = []
        self.signals: set[str] = set()
        self.recent: list[tuple[Hashable, Ingested | None]] = []
        """Answers that may be cached once this commits."""
        self.chains: dict[tuple[int, str], Chain | None] = {}
        """None for one that is known to be absent."""
        self.unread: set[tuple[int, str]] = set()
        self.events: dict[int, EventRow] = {}
        self._execute = connection.cursor.execute
        self._statements = connection.statements
        self._rows: dict[Hashable, list[tuple[Any, ...]]] = defaultdict(list)
        self._later: dict[Callable[[Tx, Any], None], list[Any]] = defaultdict(list)
        if cache.policy is None or cache.policy[0] != epoch:
            cache.policy = epoch, _policy(self.one(schema.store, id=1).policy)
        self.policy = cache.policy[1]

    # The spec.

    def decide(self, event: str, state: str = ANY, /, **facts: str) -> Step:
        pick, cells = self.spec[event]
        step = cells[state, pick(facts)]
        self.fired.append(step)
        return step

    def allow(self, event: str, state: str = ANY, /, **facts: str) -> Step:
        """Decide, and raise the rule's refusal if it has one."""
        step = self.decide(event, state, **facts)
        if step.refusal:
            raise step.refused()
        return step

    def woken(self) -> tuple[str, ...]:
        """The bots in `woke`, sorted, each once."""
        return tuple(sorted(set(self.woke)))

    def initial(self, machine: str) -> str:
        return self.spec.tables[machine].initial

    def note(self, kind: str, subject: int, step: Step | None, **details: Any) -> None:
        entry = Record(kind=kind, subject=subject, at=self.now)
        entry.put(rule=step and step.code, operator=self.operator, **details)
        self.add(schema.journal, vars(entry))

    # Authority.

    @property
    def directory(self) -> Directory:
        directory = self.cache.directory
        if directory is None or directory.epoch != self.epoch:
            directory = self.cache.directory = Directory(self.epoch, self.rows, self.all)
        return directory

    def reach(self, conversation: str | None = None) -> None:
        """Say that the command is about to change a conversation, or what belongs to none."""
        locked = self.connection.locked
        if locked is not None and conversation not in locked:
            raise OutOfScope

    def new_epoch(self) -> int:
        """Call after changing anything that the directory holds."""
        self.reach()
        self.epoch += 1
        self.update(schema.store, {"id": 1}, epoch=self.epoch)
        self.signals.update(("authority", "turn", "send"))
        return self.epoch

    # Reading.

    def all(self, statement: Statement, /, **params: Any) -> list[Row]:
        self.flush()
        return self._fetch(statement, params)

    def first(self, statement: Statement, /, **params: Any) -> Row | None:
        found = self.all(statement, **params)
        return found[0] if found else None

    def rows(self, table: sa.Table, /, **key: Any) -> list[Row]:
        self.flush()
        return self._fetch((select_by, table, *key), (*key.values(),))

    def get(self, table: sa.Table, /, **key: Any) -> Row | None:
        found = self.rows(table, **key)
        return found[0] if found else None

    def one(self, table: sa.Table, /, **key: Any) -> Row:
        """A row that must be there."""
        (row,) = self.rows(table, **key)
        return row

    def peek(self, table: sa.Table, /, **key: Any) -> Row | None:
        """`get`, for a caller that knows that no buffered row matches."""
        found = self._fetch((select_by, table, *key), (*key.values(),))
        return found[0] if found else None

    def peek_each(
        self, table: sa.Table, names: tuple[str, ...], keys: Sequence[tuple[Any, ...]]
    ) -> list[Row | None]:
        sql, row = self._statements[(select_by, table, *names)]
        self.reads += 1
        if not self.connection.remote:
            execute = self._execute
            return [(one := execute(sql, key).fetchone()) and _new_row(row, one) for key in keys]
        found = self.connection.fetch_each(sql, keys)
        return [_new_row(row, rows[0]) if rows else None for rows in found]

    def load(self, kind: type[R], /, **key: Any) -> R | None:
        row = self.get(kind.table, **key)
        return row and kind.of(row)

    def _fetch(self, statement: Hashable, params: Any) -> list[Row]:
        self.reads += 1
        sql, row = self._statements[statement]
        return [_new_row(row, values) for values in self._execute(sql, params).fetchall()]

    # Writing.

    def add(self, table: sa.Table, row: dict[str, Any]) -> None:
        self.buffer((insert_into, table, *row), (*row.values(),))

    def buffer(self, insert: Hashable, values: tuple[Any, ...]) -> None:
        self.writes += 1
        self._rows[insert].append(values)

    def latest_buffered(self, table: sa.Table) -> Iterator[dict[str, Any]]:
        """The last unwritten row of each shape."""
        inserts: Iterable[tuple[Any, list[tuple[Any, ...]]]] = self._rows.items()
        for (_, into, *names), rows in inserts:
            if into is table:
                yield dict(zip(names, rows[-1], strict=True))

    def insert(self, table: sa.Table, /, **row: Any) -> int:
        """Insert now, and return the id that the database gave."""
        return self.insert_each(table, (*row,), [(*row.values(),)])[0]

    def insert_each(
        self, table: sa.Table, names: tuple[str, ...], rows: Sequence[tuple[Any, ...]]
    ) -> list[int]:
        self.flush()
        self.writes += len(rows)
        sql = self._statements[(insert_with_id, table, *names)].sql
        return [made[0][0] for made in self.connection.fetch_each(sql, rows)]

    def amend(self, table: sa.Table, key: dict[str, Any], /, **values: Any) -> None:
        """`update`, of a row that is stored. With no count to return, it takes no round trip."""
        self.writes += 1
        sql = self._statements[(update_by, table, (*values,), *key)].sql
        self._execute(sql, (*values.values(), *key.values()))

    def update(self, table: sa.Table, key: dict[str, Any], /, **values: Any) -> int:
        statement = update_by, table, (*values,), *key
        return self._write(statement, (*values.values(), *key.values()))

    def put(self, table: sa.Table, key: dict[str, Any], /, **values: Any) -> None:
        """Update the row, or add it."""
        if not self.update(table, key, **values):
            self.add(table, key | values)

    def delete(self, table: sa.Table, /, **key: Any) -> int:
        return self._write((delete_by, table, *key), (*key.values(),))

    def run(self, statement: Statement, /, **params: Any) -> int:
        return self._write(statement, params)

    def _write(self, statement: Hashable, params: Any) -> int:
        self.flush()
        self.reads += 1  # its count of rows is one
        self.writes += 1
        return int(self._execute(self._statements[statement].sql, params).rowcount)

    def save(self, record: Record) -> None:
        """Write what changed, on condition that the row is still in the state that was read."""
        before, row = record.saved, vars(record)
        record.saved = row.copy()
        if before is None:
            self.add(record.table, row)
        elif changed := {name: value for name, value in row.items() if before.get(name) != value}:
            names = (*record.table.primary_key.columns.keys(), "state")
            if self.update(record.table, {name: before[name] for name in names}, **changed) != 1:
                raise AssertionError(f"a row of {record.table.name} changed under its command")

    def later(self, write: Callable[["Tx", list[S]], None], item: S) -> None:
        """Collect items, and write them together before the next read or the commit."""
        self.writes += 1
        self._later[write].append(item)

    def flush(self) -> None:
        if self._later:
            later, self._later = self._later, defaultdict(list)
            for write, items in later.items():
                write(self, items)
        if self._rows:
            insert, statements = self.connection.cursor.executemany, self._statements
            # Events go first: while a foreign key dangles, SQLite scans for what each would mend.
            for statement in sorted(self._rows, key=_is_no_event):
                insert(statements[statement].sql, self._rows[statement])
            self._rows.clear()


def _is_no_event(insert: Any) -> bool:
    return insert[1] is not schema.event


class Effects(dict[str, Callable[[Tx, S], None]], Generic[S]):
    """The effects of one machine, under the names that its table uses. Use as a decorator."""

    def __call__(self, effect: Callable[[Tx, S], None]) -> Callable[[Tx, S], None]:
        self[effect.__name__] = effect
        return effect

    def apply(self, tx: Tx, step: Step, subject: S) -> None:
        for name in step.effects:
            self[name](tx, subject)
