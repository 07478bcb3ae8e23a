"""Statements are written once in SQLAlchemy Core, and compiled once for each dialect.

They then run on the driver's own cursor, which costs a third less than Core's cached execution.
"""

from collections import namedtuple
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

Row = Any
"""A named tuple of a statement's columns."""

Statement = Callable[[], Any] | tuple[Any, ...]
"""A function that builds a Core statement, or one with its arguments. It is called once."""


class _Param(sa.ColumnElement[Any]):
    inherit_cache = False

    def __init__(self, name: str | None) -> None:
        self.placeholder = name


@compiles(_Param)
def _render(param: _Param, compiler: Any, **_options: Any) -> str:
    named, positional = (
        ("%({})s", "%s") if "format" in compiler.dialect.paramstyle else (":{}", "?")
    )
    return named.format(param.placeholder) if param.placeholder else positional


def param(name: str | None) -> sa.ColumnElement[Any]:
    """A value given at each call, by name or position. Others are inlined, for partial indexes."""
    return _Param(name)


def _where(table: sa.Table, names: tuple[str, ...]) -> list[sa.ColumnElement[bool]]:
    return [table.c[name] == _Param(None) for name in names]


def _values(table: sa.Table, names: tuple[str, ...]) -> dict[str, _Param]:
    return {name: _Param(None) for name in names}


# Plain statements are derived from the columns named. Their values are positional.


def select_by(table: sa.Table, *names: str) -> Any:
    return table.select().where(*_where(table, names)).order_by(*table.primary_key)


def delete_by(table: sa.Table, *names: str) -> Any:
    return table.delete().where(*_where(table, names))


def update_by(table: sa.Table, changed: tuple[str, ...], *names: str) -> Any:
    values = _values(table, changed).items()
    return table.update().where(*_where(table, names)).ordered_values(*values)


def insert_into(table: sa.Table, *names: str) -> Any:
    # INSERT ... VALUES lists columns in the table's order, so name the table in the caller's.
    shape = sa.table(table.name, *map(sa.column, names))
    return shape.insert().values(_values(table, names))


def insert_with_id(table: sa.Table, *names: str) -> Any:
    return insert_into(table, *names).returning(sa.column("id"))


class Compiled(NamedTuple):
    sql: str
    row: Any
    """The named tuple for its results."""


class Statements(dict[Hashable, Compiled]):
    """Keyed by a `Statement`, or by a tuple of a builder above and its arguments."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self.dialect = dialect

    def __missing__(self, key: Any) -> Compiled:
        statement = key[0](*key[1:]) if isinstance(key, tuple) else key()
        sql = str(statement.compile(dialect=self.dialect, compile_kwargs={"literal_binds": True}))
        names = list(statement.exported_columns.keys())
        self[key] = Compiled(sql, namedtuple("Row", names, rename=True))
        return self[key]
