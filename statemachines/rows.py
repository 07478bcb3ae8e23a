"""How the core reaches stored rows, without knowing where they are.

The core gets records from a `WorkingSet` and changes them in place. Nothing is written until
`settle`, which hands what changed to a `Rows`: SQL in the store, dictionaries in the explorer.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Generic, Protocol, TypeVar

from botpost.statemachines.records import Key, Record, Values

Scope = Collection[str] | None
"""The native conversations that a job may change. None means anything."""

R = TypeVar("R", bound=Record)
T = TypeVar("T")
SET = ()
"""In an Index's `where`: the column has some value."""


@dataclass(frozen=True, eq=False)
class Index(Generic[R]):
    """One way to find rows. It gives both the SQL and the filter in memory.

    A search passes a value for each of `by`, and then one for `after` or `until` if that is set.
    """

    kind: type[R]
    by: tuple[str, ...] = ()
    where: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The values that a column may have, or `SET`."""
    after: str | None = None
    """A column that must be greater than the last value passed."""
    until: str | None = None
    """A column that must be no greater than it."""
    order: tuple[str, ...] = ()
    """Left out, it is the record's key."""
    descending: bool = False

    def select(self, rows: Iterable[Values], values: Key) -> list[Values]:
        """The matching rows, in order."""
        found = list(rows)
        for name, value in zip(self.by, values, strict=False):
            found = [row for row in found if row.get(name) == value]
        for name, allowed in self.where.items():
            if allowed:
                found = [row for row in found if row.get(name) in allowed]
            else:
                found = [row for row in found if row.get(name) is not None]
        if name := self.after or self.until or "":
            found = [row for row in found if row.get(name) is not None]
            found = [row for row in found if (row[name] > values[-1]) == bool(self.after)]
        if len(found) > 1:
            found.sort(key=itemgetter(*self.order or self.kind.identity), reverse=self.descending)
        return found


class Rows(Protocol):
    """Stored rows. A read sees every earlier write."""

    def get(self, kind: type[Record], key: Key) -> Values | None: ...

    def find(self, index: Index[Any], values: Key, limit: int | None) -> Sequence[Values]: ...

    def preload(self, source: type[Record] | Index[Any], each: Sequence[Key]) -> None:
        """A hint that `get` or `find` will be asked for each of these."""

    def forget(self) -> None:
        """A hint that the rows read so far will not be asked for again."""

    def authority(self, table: str) -> Sequence[Any]:
        """The rows of a table that the Directory holds, with their columns as attributes."""

    def next_id(self, kind: type[Record]) -> int: ...

    def add(self, kind: type[Record], row: Values) -> None: ...

    def change(self, kind: type[Record], before: Values, changed: Values) -> None:
        """Fails the transaction unless the row is still in the state that `before` has."""

    def remove(self, kind: type[Record], key: Key) -> None:
        """The row need not exist."""


class WorkingSet:
    """The records that one job has touched, each as one object. Searches see its changes.

    A search looks at every held record of its kind. So a loop of searches that nothing bounds
    uses `peek_each` or `one_by_one`.
    """

    def __init__(self, stored: Rows) -> None:
        self.stored = stored
        self.held: dict[type[Record], dict[Key, Any]] = defaultdict(dict)
        """By kind and key. None stands for a row that is known to be absent."""
        self.searches = 0
        self._removed: list[tuple[type[Record], Key]] = []
        self.appended: list[tuple[type[Record], Values]] = []

    def get(self, kind: type[R], *key: Any) -> R | None:
        held: dict[Key, R | None] = self.held[kind]
        if key in held:
            return held[key]
        row = self.stored.get(kind, key)
        record = held[key] = None if row is None else kind.of(row)
        return record

    def peek(self, kind: type[Record], key: Key) -> Values | None:
        """A row's columns, for a caller that will most likely not change it."""
        if kind in self.held and key in self.held[kind]:
            record = self.held[kind][key]
            return vars(record) if record else None
        return self.stored.get(kind, key)

    def require(self, kind: type[R], *key: Any) -> R:
        """A row that another one refers to."""
        record = self.get(kind, *key)
        if record is None:
            raise LookupError(f"{kind.table} has no row {key}")
        return record

    def find(self, index: Index[R], *values: Any, limit: int | None = None) -> list[R]:
        self.searches += 1
        kind = index.kind
        held: dict[Key, R | None] = self.held[kind]
        changed = {id(vars(r)): r for r in held.values() if r and r.saved != r.__dict__}
        # Each changed or removed row may have left the stored ones' first `limit`.
        wanted = limit and limit + len(changed) + len(self._removed)
        found = []
        for row in self.stored.find(index, values, wanted):
            key = kind.key_of(row)
            if key not in held:
                held[key] = kind.of(row)
            if record := held[key]:
                found.append(record)
        if changed:
            changed.update((id(vars(record)), record) for record in found)
            found = [changed[id(row)] for row in index.select(map(vars, changed.values()), values)]
        return found[:limit]

    def first(self, index: Index[R], *values: Any) -> R | None:
        return next(iter(self.find(index, *values, limit=1)), None)

    def peek_each(self, index: Index[Any], each: Sequence[Key]) -> list[list[Values]]:
        """The columns that each search by equal values finds. No record is held for them."""
        self.searches += 1
        self.stored.preload(index, each)
        held, key_of, alike = self.held[index.kind], index.kind.key_of, defaultdict(list)
        for record in filter(None, held.values()):
            alike[(*map(record.__dict__.get, index.by),)].append(record.__dict__)
        found = []
        for values in each:
            rows = [row for row in self.stored.find(index, values, None) if key_of(row) not in held]
            found.append(index.select(rows + alike[values], values) if values in alike else rows)
        return found

    def peek_all(self, index: Index[Any], *values: Any) -> list[Values]:
        return self.peek_each(index, [values])[0]

    def one_by_one(self, items: Iterable[T]) -> Iterator[T]:
        """Between items, settle and let go of what they loaded. What was held before stays."""
        sizes = {kind: len(held) for kind, held in self.held.items()}
        for number, item in enumerate(items):
            if number:
                self.settle()
                for kind, held in self.held.items():
                    for _ in range(len(held) - sizes.get(kind, 0)):
                        held.popitem()
            yield item

    def add(self, record: R) -> R:
        kind = type(record)
        self.held[kind][kind.key_of(record.__dict__)] = record
        return record

    def remove(self, kind: type[Record], *key: Any) -> None:
        self.held[kind][key] = None
        self._removed.append((kind, key))

    def replace(self, record: Record) -> None:
        """Add a row in place of any that has its key, without reading that."""
        kind = type(record)
        self.remove(kind, *kind.key_of(record.__dict__))
        self.add(record)

    def append(self, kind: type[Record], row: Values) -> None:
        """Add a row that this job does not read."""
        self.appended.append((kind, row))

    def settle(self) -> None:
        """Write what has changed. What frees a unique key goes before what may take it."""
        stored, changes, added = self.stored, [], self.appended
        for kind, held in self.held.items():
            for record in held.values():
                if record and (before := record.saved) != record.__dict__:
                    row = record.saved = record.__dict__.copy()
                    if before is None:
                        added.append((kind, row))
                    elif new := {n: value for n, value in row.items() if before.get(n) != value}:
                        changes.append((kind, before, new))
        if not (changes or added or self._removed):
            return
        for kind, key in self._removed:
            stored.remove(kind, key)
        if len(changes) > 1:
            changes.sort(key=lambda change: None not in change[2].values())
        for change in changes:
            stored.change(*change)
        for kind, row in added:
            stored.add(kind, row)
        self._removed, self.appended = [], []

    def release(self) -> None:
        """Settle, and let go of every record. One that a caller still has is no longer saved."""
        if self.held or self.appended:
            self.settle()
            self.held.clear()

    def discard(self) -> None:
        """Forget every change since the last `settle`."""
        self.held.clear()
        self._removed, self.appended = [], []
