"""Fetching a job's rows together with its BEGIN, so that a remote database takes few round trips.

A `Preload` names rows by values that the job was given, or by columns of rows that another Preload
names. It is only a hint: whatever it misses is loaded on demand.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.statemachines.records import Key, Values
from botpost.statemachines.rows import Index
from botpost.store.engines.base import Connection
from botpost.store.rows import COLUMNS, Source, SqlRows, search
from botpost.store.statements import param


class Given(NamedTuple):
    name: str


class Column(NamedTuple):
    of: "Preload"
    name: str


class Preload:
    def __init__(self, source: Source, *values: object, limit: int | Given | None = None) -> None:
        """A value is a `Given`, a `Column`, or a constant."""
        self.source, self.values, self.limit = source, values, limit
        parents = [value.of for value in values if isinstance(value, Column)]
        self.needs: list[Preload] = [*dict.fromkeys(n for p in parents for n in (*p.needs, p))]

    def __getitem__(self, name: str) -> Column:
        return Column(self, name)


Wanted = tuple[Iterable[Preload], Mapping[str, Any]]
"""Preloads, and the values that they are given."""


def _statement(preload: Preload) -> Any:
    """Each result is the values that were looked up, and one row that has them or else NULLs."""
    joined: dict[Preload, Any] = {}

    def expression(value: object) -> Any:
        if isinstance(value, Column):
            return joined[value.of].c[value.name]
        return param(value.name) if isinstance(value, Given) else sa.literal(value)

    rows: Any = sa.select(sa.literal(1).label("one")).subquery()
    for step in (*preload.needs, preload):
        values = [expression(value) for value in step.values]
        limit = None if step.limit is None else expression(step.limit)
        joined[step] = search(step.source, values, limit).correlate(*joined.values()).lateral()
        rows = rows.join(joined[step], sa.true(), isouter=step is preload)
    asked = (value.label(f"value_{n}") for n, value in enumerate(values))
    return sa.select(*asked, joined[preload]).select_from(rows)


def request(connection: Connection, wanted: Iterable[Wanted]) -> None:
    for preloads, given in wanted:
        for preload in preloads:
            connection.expect((_statement, preload), given)


def take_in(connection: Connection, rows: SqlRows, wanted: Iterable[Wanted]) -> None:
    """Call with what `request` was given, once the transaction has begun."""
    results = iter(connection.expected)
    for preloads, given in wanted:
        for preload in preloads:
            source, size, limit = preload.source, len(preload.values), preload.limit
            kind = source.kind if isinstance(source, Index) else source
            names, found = COLUMNS[kind.table], defaultdict[Key, dict[Key, Values]](dict)
            for result in next(results):
                row, matches = dict(zip(names, result[size:], strict=True)), found[result[:size]]
                if row[kind.identity[0]] is not None:
                    matches[kind.key_of(row)] = row
            for values, matches in found.items():
                listed = list(matches.values())
                listed = source.select(listed, values) if isinstance(source, Index) else listed
                most = given[limit.name] if isinstance(limit, Given) else limit
                rows.learn(source, values, most, listed)
