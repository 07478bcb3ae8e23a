"""A link that stays open and carries nothing is given up. Long work is not."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest
from tests.postgres.hosts import Holder, connect, eventually, message, refusal_of, together
from tests.postgres.server import name_of, sql

import botpost
from botpost.conformance.invariants import check_store
from botpost.store import migrate, readers
from botpost.store.copying import copy_store
from botpost.store.engines import link, postgres, signals

pytestmark = pytest.mark.postgres

SILENT = 0.3


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(link, "SILENT_SECONDS", SILENT)
    monkeypatch.setattr(signals, "_CHECK_SECONDS", 60)  # or the listener may notice first
    monkeypatch.setitem(link._DEFAULTS, "connect_timeout", 2)  # psycopg's least


@pytest.fixture
def post(proxy, host):
    return host(proxy.url, busy_seconds=0.5)


def stalls(call, *args):
    refusal = refusal_of(call, *args)
    return (refusal.code, refusal.retryable, refusal.details["stalled"]) == (
        "store-unavailable",
        True,
        True,
    )


def test_each_call_is_refused_and_the_next_one_reconnects(proxy, post):
    acme = connect(post)
    big = [message(f"b{n}", text="x" * 500_000) for n in range(40)]
    acme.ingest(message("m0"))
    calls = (
        partial(acme.ingest, message("m1")),
        partial(acme.show, "C1", "m0"),
        partial(acme.ingest_many, big),
        post.claim,
    )
    for call in calls:
        together(*[post.status] * 4)  # so that several idle connections stall as well
        proxy.stall(new_too=False)
        assert stalls(call)
        assert call() and post.status() and acme.ingest_many([], cursor="c") == []
    assert check_store(post) == []


@pytest.mark.parametrize("request_bytes", [b"the text", b"COMMIT"])
def test_a_transaction_that_stalls_keeps_no_lock(url, proxy, post, request_bytes):
    connect(post)
    proxy.cut()  # a new connection has yet to prepare its COMMIT
    acme, hello = post.account("acme"), message("m1", text="the text")
    proxy.stall_at = request_bytes
    assert stalls(acme.ingest, hello)
    proxy.stall_at = None
    assert acme.ingest(hello).outcome == "accepted"


@pytest.mark.parametrize("request_bytes", [b"", b"SET search_path", b"pg_tables"])
def test_opening_is_refused(proxy, request_bytes):
    proxy.stall_at = request_bytes
    assert stalls(botpost.open, proxy.url)


@pytest.mark.parametrize("request_bytes", [b"CREATE TABLE chain", b"COMMIT"])
def test_a_migration_that_stalls_is_refused(server, proxy, request_bytes):
    url = proxy.url.replace(name_of(proxy.url), f"{name_of(server.database())}?sslmode=disable")
    proxy.stall_at = request_bytes
    assert stalls(botpost.open, url)
    proxy.stall_at = None
    botpost.open(url, busy_seconds=2).close()


def test_a_copy_that_stalls_can_be_made_again(proxy, new_store):
    with botpost.open(new_store) as source:
        connect(source).ingest(message("m1"))
        proxy.stall_at = b"COPY chain"
        assert stalls(copy_store, source._db, proxy.url, None)
        proxy.stall_at = None
        assert copy_store(source._db, proxy.url, None)["chain"] == 1


def test_the_locks_of_a_total_stall_are_freed_by_the_next_connection(url, proxy, host):
    clock = Holder(url)
    acme = connect(host(proxy.url, busy_seconds=0.5, clock=clock))
    with (
        pytest.raises(botpost.Refused, match=r"^store-unavailable"),
        clock.holding(acme.ingest, message("m1")),
    ):
        proxy.stall(new_too=True)
    proxy.stall_at = None
    assert acme.ingest(message("m1")).outcome == "accepted"


def test_callers_in_a_queue_wait_out_one_silence_between_them(proxy, monkeypatch):
    monkeypatch.setattr(readers, "_SEAT_SECONDS", SILENT)

    async def main():
        async with botpost.aio.open(proxy.url, busy_seconds=0.5) as post:
            connect(post.sync)
            acme = await post.account("acme")
            proxy.stall(new_too=True)
            # One group or one pool of threads after another, these would take over 40 seconds.
            calls = [acme.ingest(message(f"m{n}")) for n in range(5_000)]
            calls += [acme.cursor() for _ in range(1_500)]
            async with asyncio.timeout(30):
                refusals = await asyncio.gather(*calls, return_exceptions=True)
            assert {refusal.code for refusal in refusals} == {"store-unavailable"}
            proxy.stall_at = None
            assert (await acme.ingest(message("m1"))).outcome == "accepted"
            proxy.stall(new_too=True)  # closing waits for no answer

    asyncio.run(main())


def test_the_listener_reconnects_unasked(proxy, host, monkeypatch):
    monkeypatch.setattr(signals, "_CHECK_SECONDS", 0.1)
    acme, heard = connect(host()), []
    host(proxy.url).listen(lambda commit: heard.append(set(commit.signals)))
    ids = map(str, range(10**6))

    def hears():
        acme.ingest(message(id := next(ids), id))
        return {"turn"} in heard

    eventually(hears)
    proxy.stall(new_too=False)
    time.sleep(0.1)
    heard.clear()
    eventually(hears)


def test_a_commit_that_waits_for_a_lost_standby_is_refused_and_stays_unseen(server, url, host):
    acme = connect(host())

    def require(names):
        sql(url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        server.restart("fast")

    require("lost")
    try:
        assert stalls(acme.ingest, message("m1"))
        assert refusal_of(acme.show, "C1", "m1").code == "not-found"
    finally:
        require("")
    assert acme.ingest(message("m1")).outcome == "duplicate"


@pytest.mark.parametrize("can_ask", [True, False])
def test_a_wait_for_a_lock_lasts_as_long_as_was_asked(url, proxy, host, can_ask):
    clock = Holder(url)
    holder, waiter = connect(host(clock=clock)), connect(host(proxy.url, busy_seconds=30))
    if not can_ask:
        proxy.stall_at = b"pg_stat_activity"
    with ThreadPoolExecutor(1) as pool:
        with clock.holding(holder.ingest, message("m1")):
            late = pool.submit(waiter.ingest, message("m2"))
            time.sleep(5 * SILENT)
        assert late.result().outcome == "accepted"


def slow_inserts(url, seconds):
    body = f"BEGIN PERFORM pg_sleep({seconds}); RETURN NEW; END"
    sql(url, f"CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
    sql(url, "CREATE TRIGGER slow BEFORE INSERT ON event EXECUTE FUNCTION slow()")


def test_a_long_statement_is_waited_for_up_to_a_limit(url, host, monkeypatch):
    acme = connect(host(busy_seconds=0))
    slow_inserts(url, 5 * SILENT)
    assert acme.ingest(message("m1")).outcome == "accepted"
    monkeypatch.setattr(postgres, "_LONGEST_STATEMENT_SECONDS", 2 * SILENT)
    assert stalls(connect(host(busy_seconds=0)).ingest, message("m2"))


def test_a_migration_has_no_limit(server, monkeypatch):
    def upgrade(connection, upgrade=migrate.upgrade):
        connection.exec_driver_sql(f"SELECT pg_sleep({5 * SILENT})")
        upgrade(connection)

    monkeypatch.setattr(postgres, "_LONGEST_STATEMENT_SECONDS", 2 * SILENT)
    monkeypatch.setattr(migrate, "upgrade", upgrade)
    with botpost.open(server.database(), busy_seconds=0) as post:
        assert post.actors() == {}


def test_a_host_waits_out_another_hosts_migration(server, monkeypatch):
    def upgrade(connection, upgrade=migrate.upgrade):
        monkeypatch.setattr(migrate, "upgrade", upgrade)  # only the first has work to do
        connection.exec_driver_sql("SELECT pg_sleep(1.5)")
        upgrade(connection)

    monkeypatch.setattr(migrate, "upgrade", upgrade)
    url = server.database()
    with ThreadPoolExecutor(2) as pool:
        opened = [pool.submit(botpost.open, url, busy_seconds=1) for _ in range(2)]
    for each in opened:
        with each.result() as post:
            assert post.actors() == {}


def test_a_batch_on_a_slow_link_is_waited_for(proxy, post):
    """The sockets' buffers take it all at once, and the answers are too few to be flushed."""
    acme, batch = connect(post), [message(f"m{n}", text="x" * 20_000) for n in range(20)]
    proxy.bytes_a_second = 400_000 / (6 * SILENT)
    assert {result.outcome for result in acme.ingest_many(batch)} == {"accepted"}


def test_a_copy_on_a_slow_link_is_waited_for(proxy, new_store):
    with botpost.open(new_store) as source:
        connect(source).ingest_many([message(f"m{n}", text="x" * 10_000) for n in range(100)])
        proxy.bytes_a_second = 1_000_000 / (6 * SILENT)
        assert copy_store(source._db, proxy.url, None)["chain"] == 100


def test_a_backend_that_has_passed_to_another_client_is_left_alone(url, host):
    """As a pooler passes it on."""
    with psycopg.connect(url) as other:
        link._given_up[link.Backend(*other.execute(link._WHO).fetchone())] = time.monotonic() - 5
        host()
        assert other.execute("SELECT 1").fetchone() == (1,)
