"""Everything that takes a message durably and drops repeats: botpost, the floor and the peers.

Each `put` gets plain fields, so building its own kind of message is part of its time. All run in
WAL mode with synchronous=FULL, which is SQLite's default once WAL is on.
"""

import asyncio
import sqlite3
import time
import uuid
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from benchmarks import stores

import botpost


def count_rows(path: Path, table: str) -> int:
    """Through a connection of its own, so that only committed rows count."""
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def _key(fields: dict) -> str:
    return f"{stores.ACCOUNT}/{fields['conversation']}/{fields['id']}"


class Botpost:
    def __init__(self, path: Path) -> None:
        self.path, self.post = path, botpost.open(path)
        self.account = stores.connect(self.post)

    def put(self, fields: dict) -> None:
        self.account.ingest(botpost.Message(**fields))

    def put_many(self, batch: list[dict]) -> None:
        self.account.ingest_many([botpost.Message(**fields) for fields in batch])

    def stored(self) -> int:
        return count_rows(self.path, "event")

    def close(self) -> None:
        self.post.close()


class AwaitedBotpost(Botpost):
    def __init__(self, path: Path) -> None:
        Botpost(path).close()
        self.path, self.loop = path, asyncio.Runner()
        self.loop.run(self._open())

    async def _open(self) -> None:
        self.post = await botpost.aio.open(self.path)
        self.account = await self.post.account(stores.ACCOUNT)

    async def put(self, fields: dict) -> None:
        await self.account.ingest(botpost.Message(**fields))

    def close(self) -> None:
        with self.loop:
            self.loop.run(self.post.close())


class Floor:
    """The rows that one message needs, by hand, with no validation, authority or rules."""

    SCHEMA = """
        PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-65536;
        CREATE TABLE IF NOT EXISTS chains (
            id INTEGER PRIMARY KEY, account, conversation, native_id, state,
            UNIQUE (account, conversation, native_id));
        CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, sender, text, provenance, at);
        CREATE TABLE IF NOT EXISTS placements (
            conversation, event, PRIMARY KEY (conversation, event)) WITHOUT ROWID;
        CREATE TABLE IF NOT EXISTS admissions (
            bot, event, state, PRIMARY KEY (bot, event)) WITHOUT ROWID;
        CREATE TABLE IF NOT EXISTS notifications (event INTEGER PRIMARY KEY, state);
    """
    TABLES = ("chains", "events", "placements", "admissions", "notifications")

    def __init__(self, path: Path) -> None:
        self.path, self.connection = path, sqlite3.connect(path, isolation_level=None)
        self.execute = self.connection.executescript(self.SCHEMA).execute
        self.numbers = {name: number for number, name in enumerate(stores.CONVERSATIONS)}

    def put(self, fields: dict) -> None:
        self.put_many((fields,))

    def put_many(self, batch: list[dict]) -> None:
        execute, writing = self.execute, False
        for fields in batch:
            identity = stores.ACCOUNT, fields["conversation"], fields["id"]
            seen = "SELECT id FROM chains WHERE account = ? AND conversation = ? AND native_id = ?"
            if execute(seen, identity).fetchone():
                continue
            if not writing:
                writing = execute("BEGIN IMMEDIATE")
            event = execute("INSERT INTO chains VALUES (NULL, ?, ?, ?, 0)", identity).lastrowid
            row = event, fields["sender"], fields["text"], time.time()
            execute("INSERT INTO events VALUES (?, ?, ?, 'live', ?)", row)
            execute("INSERT INTO placements VALUES (?, ?)", (self.numbers[identity[1]], event))
            execute("INSERT INTO admissions VALUES (1, ?, 0)", (event,))
            execute("INSERT INTO notifications VALUES (?, 0)", (event,))
        if writing:
            execute("COMMIT")

    def stored(self) -> int:
        (count,) = {count_rows(self.path, table) for table in self.TABLES}
        return count

    def close(self) -> None:
        self.connection.close()


class Dbos:
    """Enqueues a workflow whose id is the message's. No worker runs."""

    def __init__(self, path: Path) -> None:
        import dbos

        # Its default, the rollback journal, is slower.
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
        dbos.run_dbos_database_migrations(f"sqlite:///{path}")
        self.path, self.client = path, dbos.DBOSClient(system_database_url=f"sqlite:///{path}")

    def put(self, fields: dict) -> None:
        options = {"queue_name": "inbox", "workflow_name": "answer", "workflow_id": _key(fields)}
        self.client.enqueue(options, fields)

    def stored(self) -> int:
        return count_rows(self.path, "workflow_status")

    def close(self) -> None:
        self.client.destroy()


class Huey:
    def __init__(self, path: Path) -> None:
        from huey import SqliteHuey

        self.path, self.huey = path, SqliteHuey(filename=str(path), results=False, fsync=True)
        self.enqueue = self.huey.task(name="answer")(lambda fields: None)

    def put(self, fields: dict) -> None:
        if self.huey.put_if_empty(_key(fields), True):
            self.enqueue(fields)

    def stored(self) -> int:
        return count_rows(self.path, "task")

    def close(self) -> None:
        self.huey.storage.close()


@cache
def _received() -> type:
    from eventsourcing.domain import Aggregate

    class Received(Aggregate):
        def __init__(self, id: uuid.UUID, fields: dict) -> None:
            self._id, self.fields = id, fields

    return Received


class Eventsourcing:
    def __init__(self, path: Path) -> None:
        from eventsourcing.application import Application
        from eventsourcing.persistence import IntegrityError

        settings = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)}
        self.path, self.application = path, Application(env=settings)
        self.received, self.repeats = _received(), suppress(IntegrityError)

    def put(self, fields: dict) -> None:
        self.put_many((fields,))

    def put_many(self, batch: list[dict]) -> None:
        new = [self.received(uuid.uuid5(uuid.NAMESPACE_URL, _key(f)), f) for f in batch]
        with self.repeats:
            self.application.save(*new)

    def stored(self) -> int:
        return count_rows(self.path, "stored_events")

    def close(self) -> None:
        self.application.close()


class PersistQueue:
    def __init__(self, path: Path) -> None:
        from persistqueue import UniqueAckQ

        self.path = path
        self.queue = UniqueAckQ(str(path.parent), db_file_name=path.name, multithreading=True)
        self.put = self.queue.put

    def stored(self) -> int:
        return count_rows(self.path, "ack_unique_queue_default")

    def close(self) -> None:
        self.queue.close()
