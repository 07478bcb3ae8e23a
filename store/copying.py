"""Moves a SQLite store into an empty PostgreSQL one, in one transaction on each side."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from botpost.errors import Refused, invalid
from botpost.statemachines import repairs
from botpost.store import schema
from botpost.store.commands import folders
from botpost.store.database import Database
from botpost.store.engines.postgres import LOCK_STORE, STATEMENTS, Driver, Postgres
from botpost.store.engines.sqlite import Sqlite
from botpost.store.jobs import Job
from botpost.store.transaction import SqlTx

import psycopg  # isort: skip (after the engine, which says how to install it)

Values = tuple[Any, ...]
Progress = Callable[[int, int], None]
"""Told how much is done, and of how much. A row counts once written, and once read back."""

TABLES = schema.metadata.sorted_tables
"""Each comes after those that it refers to."""

_IN_EVERY_STORE = (schema.store, schema.rule)
_CHUNK_CHARACTERS = 2**20
_ROWS_A_REPORT = 2_000

_quote = STATEMENTS.dialect.identifier_preparer.quote


class _Tally:
    """A count and a checksum of rows, whatever their order."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self.rows = self.checksum = 0
        self._advance = advance

    def over(self, rows: Iterable[Values]) -> Iterator[Values]:
        for row in rows:
            self.rows += 1
            self.checksum += hash(row)
            if self.rows % _ROWS_A_REPORT == 0:
                self._advance(_ROWS_A_REPORT)
            yield row
        self._advance(self.rows % _ROWS_A_REPORT)


def copy_store(
    source: Database, url: str, operator: str | None, progress: Progress | None = None
) -> dict[str, int]:
    """Returns the rows of each table. The source is then retired: it refuses every write."""
    if not isinstance(source.engine, Sqlite):
        raise invalid("source", "must be the path of a SQLite store")
    target = Postgres(url, "FULL", busy_seconds=10)
    counts = source.write(Job(_move, (source.engine.path, target, progress), operator=operator))
    os.utime(source.engine.path)  # which stops its hosts from answering redeliveries from memory
    return counts


def _move(tx: SqlTx, path: Path, target: Postgres, progress: Progress | None) -> dict[str, int]:
    try:
        target.prepare(create=True)
        with target.open() as driver, driver.transaction():
            _clear(driver, target)
            counts = _copy_tables(tx, driver, progress)
            if (files := folders.locate(tx, path)).exists():
                driver.execute("UPDATE store SET files = %s", [str(files)])
    except (psycopg.IntegrityError, psycopg.DataError) as error:
        advice = f"PostgreSQL refused a row ({error.diag.message_primary}). Run `botpost verify`."
        raise Refused("store-corrupt", advice) from None
    except Exception as error:
        raise target.refusal(error) or error from None
    repairs.set_paused(tx, None, None, True)
    tx.update(schema.store, {"id": 1}, retired=target.name)
    tx.new_epoch()
    return counts


def _clear(driver: Driver, target: Postgres) -> None:
    driver.execute(f"{LOCK_STORE}; SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL statement_timeout = 0")
    for table in TABLES:
        if table in _IN_EVERY_STORE:
            driver.execute(f"DELETE FROM {_quote(table.name)}")
        elif driver.execute(f"SELECT FROM {_quote(table.name)} LIMIT 1").rowcount:
            advice = f"{target.name} holds a store already. Name an empty database."
            raise Refused("store-not-empty", advice, url=target.name)


def _copy_tables(tx: SqlTx, driver: Driver, progress: Progress | None) -> dict[str, int]:
    execute, done = tx.connection.cursor.execute, 0
    total = sum(execute(f"SELECT count(*) FROM {_quote(t.name)}").fetchone()[0] for t in TABLES)

    def advance(rows: int) -> None:
        nonlocal done
        done += rows
        if progress:
            progress(done, 2 * total)

    counts = {}
    for table in TABLES:
        name, columns = _quote(table.name), ", ".join(_quote(column.name) for column in table.c)
        written, read = _Tally(advance), _Tally(advance)
        _write(driver, table, columns, written.over(execute(f"SELECT {columns} FROM {name}")))
        with driver.cursor().copy(f"COPY {name} ({columns}) TO STDOUT (FORMAT binary)") as copy:
            copy.set_types(_types(table))
            for _row in read.over(copy.rows()):
                pass
        if (written.rows, written.checksum) != (read.rows, read.checksum):
            advice = f"The table {table.name} did not read back as it was written. Nothing is kept."
            raise Refused("copy-differs", advice, table=table.name)
        if table.autoincrement_column is not None:
            sequence = f"pg_get_serial_sequence('{name}', 'id')"
            driver.execute(f"SELECT setval({sequence}, max(id)) FROM {name}")
        if written.rows:
            driver.execute(f"ANALYZE {name}")
        counts[table.name] = written.rows
    return counts


def _types(table: sa.Table) -> list[str]:
    return [column.type.compile(STATEMENTS.dialect).lower() for column in table.c]


def _write(driver: Driver, table: sa.Table, columns: str, rows: Iterator[Values]) -> None:
    """A COPY for each chunk: libpq buffers without limit what a slower server has not taken."""
    statement = f"COPY {_quote(table.name)} ({columns}) FROM STDIN (FORMAT binary)"
    room = 0
    while room <= 0:
        room = _CHUNK_CHARACTERS
        with driver.cursor().copy(statement) as copy:
            copy.set_types(_types(table))
            for row in rows:
                copy.write_row(row)
                room -= 64 + sum([len(value) for value in row if type(value) is str])
                if room <= 0:
                    break
