"""De-duplicated ingress on PostgreSQL, beside procrastinate and DBOS on the same server.

    pytest benchmarks/test_postgres.py -m postgres

The server has its default settings, so every commit waits for the disk.
"""

from contextlib import suppress
from functools import partial

import pytest
from benchmarks import callers, sinks, stores
from benchmarks.figures import speedup
from tests.postgres.server import running, sql

pytestmark = pytest.mark.postgres


def count_rows(url, table):
    assert sql(url, "SHOW fsync") == sql(url, "SHOW synchronous_commit") == [("on",)]
    return sql(url, f"SELECT count(*) FROM {table}")[0][0]


def key(fields):
    return f"{stores.ACCOUNT}/{fields['conversation']}/{fields['id']}"


class Botpost(sinks.Botpost):
    def stored(self):
        return count_rows(self.path, "botpost.event")


class Procrastinate:
    """Defers a job under a queueing lock, which drops a repeat only while the job waits."""

    def __init__(self, url):
        import procrastinate

        connector = procrastinate.SyncPsycopgConnector(conninfo=url, max_size=callers.CALLERS)
        self.url, self.app = url, procrastinate.App(connector=connector).open()
        self.app.schema_manager.apply_schema()
        self.task = self.app.task(name="answer")(lambda **fields: None)
        self.repeats = suppress(procrastinate.exceptions.AlreadyEnqueued)

    def put(self, fields):
        with self.repeats:
            self.task.configure(queueing_lock=key(fields)).defer(**fields)

    def stored(self):
        return count_rows(self.url, "public.procrastinate_jobs")

    def close(self):
        self.app.close()


class Dbos(sinks.Dbos):
    def __init__(self, url):
        import dbos

        dbos.run_dbos_database_migrations(url)
        self.url = url
        self.client = dbos.DBOSClient(
            system_database_url=url, system_database_pool_size=callers.CALLERS
        )

    def stored(self):
        return count_rows(self.url, "dbos.workflow_status")


SINKS = {"botpost": Botpost, "procrastinate": Procrastinate, "DBOS": Dbos}


@pytest.fixture(scope="module")
def server():
    with running() as server:
        yield server


@pytest.mark.parametrize(
    ("case", "caller", "count"),
    [("one caller", callers.one_caller, 1_000), ("32 threads", callers.threads, 1_600)],
    ids=["one", "threads"],
)
def test_new_messages(race, report, server, case, caller, count):
    entrants = {name: partial(caller, sink, server.database()) for name, sink in SINKS.items()}
    ours, *peers = race(entrants, count=count)
    for peer in peers:
        report(speedup(f"PostgreSQL, {case}", ours, peer, 2))


def test_duplicates(race, report, server):
    """Another host took the first delivery, so no memory of it helps."""

    def caller(sink):
        return partial(callers.redelivery, sink, server.database(), restart=sink is Botpost)

    ours, *peers = race({name: caller(sink) for name, sink in SINKS.items()}, count=1_000)
    for peer in peers:
        report(speedup("PostgreSQL, duplicates", ours, peer, 2))


def test_batches(race, report, server):
    """A peer's batch fails whole on one repeat, so the comparison is with single calls."""
    batches, single = race(
        {
            "batches": partial(callers.batches, Botpost, server.database()),
            "botpost, one by one": partial(callers.one_caller, Botpost, server.database()),
        },
        count=2_000,
    )
    report(speedup("PostgreSQL, batches of 100", batches, single))
