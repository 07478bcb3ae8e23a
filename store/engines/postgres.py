"""PostgreSQL: writers on many hosts, in parallel across conversations.

All locking is in `PostgresConnection.begin`. A command with a scope takes the store's lock shared,
and each of its conversations' exclusively. One without takes the store's lock exclusively.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any, TypeVar
from zlib import crc32

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from botpost.errors import Refused, invalid
from botpost.providers.extras import missing_extra
from botpost.statemachines.content import clean
from botpost.store import migrate
from botpost.store.engines.base import Connection, Engine, Scope
from botpost.store.engines.sqlite import APPLICATION_ID, Synchronous
from botpost.store.statements import Statements

try:
    import psycopg
except ImportError:
    raise Refused("missing-extra", str(missing_extra("postgres", "psycopg"))) from None

from botpost.store.engines.link import Driver as Driver
from botpost.store.engines.link import Link, Stalled
from botpost.store.engines.pipeline import Pipeline
from botpost.store.engines.signals import Signals

T = TypeVar("T")

SCHEMA = "botpost"
STATEMENTS = Statements(postgresql.dialect(paramstyle="pyformat"))  # type: ignore[no-untyped-call]

# Advisory locks with one key and with two never meet.
LOCK_STORE = f"SELECT pg_advisory_xact_lock({APPLICATION_ID})"
_SHARE_STORE = f"SELECT pg_advisory_xact_lock_shared({APPLICATION_ID})"
_LOCK = f"{_SHARE_STORE}, pg_advisory_xact_lock({APPLICATION_ID}, %s::int)"
_TRY_LOCK = f"SELECT pg_try_advisory_xact_lock({APPLICATION_ID}, %s::int)"
_MOST_LOCKS = 256
"""The server's lock table is small, so a wider scope takes the store's lock instead."""

_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# The table's oid tells a store from its own dump, restored in its place.
_IDENTITY = "concat_ws(' ', identity, tableoid, (SELECT max(version_num) FROM alembic_version))"
_READ_ONLY = "pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool"
_HEAD_COLUMNS = f"{_IDENTITY}, {_READ_ONLY}, epoch, date_part('epoch', clock_timestamp())"
_EVENT_ID = "nextval('event_id_seq')"
_HEAD = f"SELECT {_HEAD_COLUMNS} FROM store WHERE id = 1"
_HEAD_AND_EVENT_ID = f"SELECT {_HEAD_COLUMNS}, {_EVENT_ID} FROM store WHERE id = 1"
_EVENT_IDS = f"SELECT {_EVENT_ID} FROM generate_series(1, %s)"
_SPARE_EVENT_IDS = 32
_sessions = count(1)
_LONGEST_STATEMENT_SECONDS = 600
"""Migrating and copying have no such limit."""

_SESSION = {
    "search_path": SCHEMA,
    "default_transaction_isolation": "'read committed'",
    "extra_float_digits": "3",
    # Every statement is written as nested loops over indexes, which is all that SQLite has. The
    # queues change size faster than their statistics, and any other plan reads a whole table.
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
}
_EVICT_IF_SILENT = "SET idle_in_transaction_session_timeout = '30s'"
_DURABILITY = {
    # Any other value is as durable, and may say how to wait for a standby.
    "FULL": "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off'",
    "NORMAL": "SET synchronous_commit = off",
}

_BUSY = ("55P03", "40P01", "40001", "57014")
"""A lock's timeout, a deadlock, a serialization failure and a cancelled statement."""
_UNAVAILABLE = ("08", "25006", "25P03", "28", "3D", "42501", "53", "57", "58")
"""Connections, standbys, evictions, log-ins, privileges, resources, shutdowns and disks."""
_CORRUPT = ("XX001", "XX002")
_MISSING = ("3F000", "42P01")
"""A schema and a table."""
_CHANGED = (*_MISSING, "42703", "0A000", "25006")
"""Those, a missing column, a prepared statement whose table has changed, and a standby."""


class Misplaced(psycopg.OperationalError):
    """A connection no longer leads to the store that was opened, or can no longer write to it."""


def lock_key(conversation: str) -> int:
    """Two names with one key only take turns, as those that one rejection stands for must."""
    return crc32(clean(conversation[:128]).encode()) - 2**31


class PostgresConnection(Connection):
    statements = STATEMENTS
    cursor: Pipeline
    remote = True

    def __init__(self, engine: "Postgres") -> None:
        self._engine = engine
        self._now = 0.0
        self._open = False
        self._expected: list[tuple[str, Any]] = []
        self._event_ids: deque[int] = deque()
        self._reserved = 0
        self._connect()

    def _connect(self) -> None:
        driver = self._engine.open_store()
        driver.longest_seconds = _LONGEST_STATEMENT_SECONDS
        self.cursor = Pipeline(driver)
        self.session = next(_sessions)
        self._writes = self._has_committed = False

    def _first(self, step: Callable[..., T], *args: Any) -> T:
        """Take a first step, which changes nothing, on a new connection if this one is no good.

        Connecting finds the primary, or refuses with what has become of the store.
        """
        if self.cursor.driver.usable:
            try:
                return step(*args)
            except Stalled:  # its caller has waited long enough
                raise
            except psycopg.Error as error:
                changed = isinstance(error, Misplaced) or error.sqlstate in _CHANGED
                if not (changed or self.cursor.driver.closed):
                    raise
        self.cursor.driver.discard()
        self.cursor.close()
        self._connect()
        return step(*args)

    def glance(self, sql: str, params: Any) -> list[tuple[Any, ...]]:
        return self._first(self._glance, sql, params)

    def _glance(self, sql: str, params: Any) -> list[tuple[Any, ...]]:
        cursor = self.cursor
        head, found = map(cursor.rows, cursor.execute(_HEAD).execute(sql, params).results()[-2:])
        self._engine.check(head)
        return found

    def begin_read(self) -> int:
        self._open, self.locked = True, None
        epoch, self._now = self._first(
            lambda: self._engine.check(self.cursor.execute(_BEGIN_READ).execute(_HEAD).fetchall())
        )
        return int(epoch)

    def expect(self, statement: Hashable, params: Any) -> None:
        self._expected.append((self.statements[statement].sql, params))

    def begin(self, scope: Scope, unless_locked: Collection[str] = ()) -> int:
        expected, self._expected, self._open = self._expected, [], True
        if scope is None or len(scope) + len(unless_locked) > _MOST_LOCKS:
            return self._first(self._begin, None, [], expected)
        return self._first(self._begin, scope, list(unless_locked), expected)

    def _begin(self, scope: Scope, tried: list[str], expected: list[Any]) -> int:
        cursor = self.cursor
        if not self._writes:
            cursor.execute(_EVICT_IF_SILENT).results()  # a frozen host must not keep its locks
            self._writes = True
        cursor.execute("BEGIN")
        if scope:
            cursor.executemany(_LOCK, sorted({(lock_key(name),) for name in scope}))
        else:
            cursor.execute(LOCK_STORE if scope is None else _SHARE_STORE)
        for name in tried:
            cursor.execute(_TRY_LOCK, (lock_key(name),))
        # Each statement has a snapshot of its own, so these see what the locks waited for.
        cursor.execute(_HEAD_AND_EVENT_ID)
        for sql, params in expected:
            cursor.execute(sql, params)
        found = map(cursor.rows, cursor.results()[-len(tried) - 1 - len(expected) :])
        won = [name for name in tried if next(found) == [(True,)]]
        self.locked = None if scope is None else {*scope, *won}
        epoch, self._now, event_id = self._engine.check(next(found))
        self._event_ids, self._reserved = deque((event_id,)), 0
        self.expected = list(found)
        return int(epoch)

    def now(self) -> float:
        return self._now

    def next_id(self, table: str) -> int:
        return int(self.cursor.execute(f"SELECT nextval('{table}_id_seq')").fetchall()[0][0])

    def reserve_event_ids(self, count: int) -> None:
        self._reserved = count

    def next_event_id(self) -> int:
        """Ids are drawn under the locks, and none is kept for a later transaction."""
        if not self._event_ids:
            wanted = max(self._reserved, _SPARE_EVENT_IDS)
            self._event_ids += (
                id for (id,) in self.cursor.execute(_EVENT_IDS, (wanted,)).fetchall()
            )
        return self._event_ids.popleft()

    def fetch_each(self, sql: str, each: Sequence[Any]) -> list[list[Any]]:
        if not each:
            return []
        self.cursor.executemany(sql, each)
        return [self.cursor.rows(result) for result in self.cursor.results()[-len(each) :]]

    def commit(self, signals: Collection[str]) -> None:
        if self.cursor.execute("COMMIT").results()[-1].command_status != b"COMMIT":
            raise AssertionError("a command went on after one of its statements had failed")
        self._open = False
        if self._has_committed:  # after a session's first commit, earlier answers are forgotten
            self._engine.remembered_generation = self.cursor.driver.generation
        self._has_committed = True
        if signals and self._engine.signals:
            self._engine.signals.send(signals)

    def rollback(self) -> None:
        if self._open:
            self._open = False
            self.cursor.abandon()

    def close(self) -> None:
        self.cursor.close()


def _parse(url: str) -> dict[str, Any]:
    """libpq's complaints quote the URL, and it takes half of a password with an @ for the host."""
    try:
        if re.fullmatch(r"\w+://([^@/]*@)?[^@\0]*", url):
            options = psycopg.conninfo.conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
                return options
    except (psycopg.Error, UnicodeError):
        pass
    advice = "must read postgresql://user:password@host:port/database, with any @, / or % in"
    raise invalid("store", f"{advice} a part percent-encoded, and only libpq's parameters")


class Postgres(Engine):
    most_readers = 8

    def __init__(self, url: str, synchronous: Synchronous, busy_seconds: float) -> None:
        options = _parse(url)
        host = ":".join(str(options[part]) for part in ("host", "port") if part in options)
        self.name = f"postgresql://{host}/{options.get('dbname', '')}"
        """The URL without its credentials."""
        self._lock_timeout = str(max(round(busy_seconds * 1_000), 1))
        session = _SESSION | {"lock_timeout": self._lock_timeout}
        settings = [f"SET {name} = {value}" for name, value in session.items()]
        self._link = Link(options, ";".join([*settings, _DURABILITY[synchronous]]), busy_seconds)
        self._identity: str | None = None
        """Of the store that was opened, in the format that it then had."""
        self.remembered_generation = 0
        """That of the connection whose commits are remembered."""
        self.signals: Signals | None = None

    def is_in_place(self) -> bool:
        """Once a connection has failed, the store may be another, or may have lost commits."""
        return self.remembered_generation == self._link.generation

    def open(self) -> Driver:
        """A driver's connection, in the store's schema."""
        return self._link.open()

    def open_store(self) -> Driver:
        """`open`, refused unless the store is still the one that was prepared."""
        with ExitStack() as on_failure:
            driver = on_failure.enter_context(self.open())
            if self._identify(driver) != self._identity:
                raise self._replaced()
            on_failure.pop_all()
        return driver

    def _identify(self, driver: Driver) -> str:
        with suppress(psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn):
            for (revision,) in driver.execute(migrate.READ_REVISION):
                migrate.is_outdated(revision)  # refuses a newer format
            for identity, *_ in driver.execute(_HEAD):
                return str(identity)
        raise self._replaced()

    def check(self, head: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        """Returns the rest of a head that shows the right store, on the primary."""
        if not head or head[0][:2] != (self._identity, False):
            raise Misplaced("it has become read-only, or its store has changed")
        return head[0][2:]

    def _check_listener(self, driver: Driver) -> None:
        if not driver.usable:
            raise Misplaced("another connection has failed")
        self.check(driver.execute(_HEAD).fetchall())

    def connect(self) -> PostgresConnection:
        return PostgresConnection(self)

    def prepare(self, *, create: bool) -> None:
        with self.open() as driver:
            if driver.info.parameter_status("server_encoding") != "UTF8":
                raise self._refused("store-foreign", "Create the database with ENCODING 'UTF8'.")
            revision = self._revision(driver)
            if revision is None and not create:
                raise self._refused("no-store", "There is no store in this database.")
            if migrate.is_outdated(revision):
                self._migrate(driver)
            self._identity = self._identify(driver)

    def _revision(self, driver: Driver) -> str | None:
        """None for a schema that is empty or missing."""
        listing = driver.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [SCHEMA])
        tables = {name for (name,) in listing}
        if not tables:
            return None
        if not tables >= {"alembic_version", "store", "chain"}:
            advice = f"Another program owns the schema {SCHEMA!r}. Use another database."
            raise self._refused("store-foreign", advice)
        return str(driver.execute(migrate.READ_REVISION).fetchall()[0][0])

    def _migrate(self, driver: Driver) -> None:
        driver.autocommit = False
        engine = sa.create_engine(
            "postgresql+psycopg://", creator=lambda: driver, poolclass=sa.StaticPool
        )
        with engine.begin() as connection:
            # Another host's migration takes as long as it takes, unless that host is frozen.
            driver.execute(f"{_EVICT_IF_SILENT}; SET LOCAL lock_timeout = 0")
            driver.execute(f"{LOCK_STORE}; SET LOCAL lock_timeout = {self._lock_timeout}")
            # IF NOT EXISTS would need the right to create one, even where it is there.
            if not driver.execute("SELECT FROM pg_namespace WHERE nspname = %s", [SCHEMA]).rowcount:
                driver.execute(f"CREATE SCHEMA {SCHEMA}")
            migrate.upgrade(connection)

    def refusal(self, error: Exception) -> Refused | None:
        cause = getattr(error, "orig", error)
        if not isinstance(cause, psycopg.Error):
            return None
        state = cause.sqlstate or ("08" if isinstance(cause, psycopg.OperationalError) else "")
        if state in _BUSY:
            return self._refused("busy", "Another host holds a lock on the store. Try again.")
        if state in _CORRUPT:
            return self._refused("store-corrupt", "The database is damaged. Restore a backup.")
        if state in _MISSING and self._identity:
            return self._replaced()
        if state.startswith(_UNAVAILABLE):
            reason = " ".join(str(cause).partition("\n")[0].split()).rstrip(".")
            advice = f"The server cannot be used ({reason}). Try again when it can."
            stalled = isinstance(cause, Stalled | psycopg.errors.ConnectionTimeout)
            return self._refused("store-unavailable", advice, stalled=stalled)
        return None

    def _replaced(self) -> Refused:
        advice = "The store was dropped or replaced while it was open. Open it again."
        return self._refused("store-replaced", advice)

    def _refused(self, code: str, advice: str, **details: object) -> Refused:
        return Refused(code, f"{self.name}: {advice}", url=self.name, **details)

    def watch(self, notify: Callable[[Collection[str]], None]) -> None:
        self.signals = Signals(self.open_store, self._check_listener, notify)

    def close(self) -> None:
        if self.signals:
            self.signals.close()
