"""What the store needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import Any

from botpost.errors import Refused
from botpost.statemachines.rows import Scope as Scope
from botpost.store.locks import Lock, plain_lock
from botpost.store.statements import Statements


def closed() -> Refused:
    return Refused("closed", "The store is closed. Open it again.")


def forked() -> Refused:
    advice = (
        "The store was opened before this process was forked. Open it again here: under gunicorn,"
        " in the worker (`post_fork`), or without --preload."
    )
    return Refused("forked", advice)


class Connection(ABC):
    """Used by one thread at a time."""

    cursor: Any
    """A DB-API cursor whose `execute` returns itself."""
    statements: Statements
    remote = False
    locked: Scope = None
    """What the open transaction may change."""
    session = 0
    """Rises when a lost connection is replaced. The server may have lost commits meanwhile."""
    retired: str | None = None
    """Where the store was copied to, as the open transaction sees it."""

    expected: Sequence[list[tuple[Any, ...]]] = ()
    """The rows of each query that `expect` was given."""

    @abstractmethod
    def begin(self, scope: Scope, unless_locked: Collection[str] = ()) -> int:
        """Lock the scope against other writers, and return the store's epoch.

        `unless_locked` names more conversations to lock, if that takes no waiting.
        """

    @abstractmethod
    def begin_read(self) -> int:
        """Take a snapshot, and return its epoch."""

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def next_event_id(self) -> int:
        """Within one conversation, ids rise in the order of their commits."""

    def next_id(self, table: str) -> int:
        """An id that no stored row has. Until a row is added, it may be given again."""
        return int(self.cursor.execute(f"SELECT max(id) FROM {table}").fetchone()[0] or 0) + 1

    def reserve_event_ids(self, count: int) -> None:  # noqa: B027
        """A batch is about to ask for this many, at most. A remote database gets them at once."""

    def fetch_each(self, sql: str, each: Sequence[Any]) -> list[list[Any]]:
        """One query's rows for each set of parameters. A remote database takes one round trip."""
        execute = self.cursor.execute
        return [execute(sql, params).fetchall() for params in each]

    def glance(self, sql: str, params: Any) -> list[tuple[Any, ...]]:
        """One query, outside any transaction."""
        rows: list[tuple[Any, ...]] = self.cursor.execute(sql, params).fetchall()
        return rows

    def expect(self, statement: Hashable, params: Any) -> None:
        """Have the next `begin` run this query too, once it holds its locks."""
        raise NotImplementedError

    @abstractmethod
    def commit(self, signals: Collection[str]) -> None: ...

    @abstractmethod
    def rollback(self) -> None:
        """Does nothing if no transaction is open."""

    @abstractmethod
    def close(self) -> None:
        """Ends any open transaction. It may be called again."""


class Engine(ABC):
    path: Path | None = None
    """The store's file, if it has one."""
    most_readers = 0
    """How many threads may read at once, where connections are scarce."""
    began_as_backup = False
    """Whether `prepare` found a backup. Another process may have put it to use since."""

    @abstractmethod
    def prepare(self, *, create: bool) -> None:
        """Create or migrate the store. One that cannot be used is refused untouched.

        A backup is left as it is, until `put_to_use`.
        """

    def is_unused_backup(self) -> bool:
        return False

    def private_copy(self) -> Connection:
        """A connection to a migrated copy of a backup. The copy ends with the connection."""
        raise NotImplementedError

    def put_to_use(self) -> None:
        """Prepare a backup for its first write."""
        raise NotImplementedError

    def is_in_place(self) -> bool:
        """A quick look, without a transaction. False if the store may have gone elsewhere."""
        return True

    def new_lock(self) -> Lock:
        """A lock to hold while a connection is in use."""
        return plain_lock()

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def refusal(self, error: Exception) -> Refused | None:
        """What a driver's error means to the caller. None means that it is a bug."""

    def watch(self, notify: Callable[[Collection[str]], None]) -> None:  # noqa: B027
        """Pass on the signals of other processes' commits, where the database can."""

    def close(self) -> None:  # noqa: B027
        """Stop watching."""
