"""Every connection is to the primary, wherever the name leads for a while."""

from contextlib import closing

import pytest
from tests.postgres.hosts import connect, eventually, message, refusal_of
from tests.postgres.proxy import Proxy
from tests.postgres.server import name_of, running, sql

import botpost
from botpost.conformance.invariants import check_store

pytestmark = pytest.mark.postgres


@pytest.fixture(scope="module")
def pair():
    with running(fsync="off") as primary:
        urls = [primary.store() for _ in range(4)]
        with primary.standby() as standby:
            yield primary, standby, urls


@pytest.fixture
def url(pair):
    return pair[2].pop()


def test_nothing_is_read_or_written_on_a_standby(pair, url):
    primary, standby, _ = pair
    with closing(Proxy(url)) as proxy, botpost.open(proxy.url) as post:
        acme, heard = connect(post), []
        acme.ingest(message("m1"))
        proxy.port = standby.port
        proxy.cut()
        for call in post.claim, post.status, lambda: acme.ingest(message("m2")):
            refusal = refusal_of(call)
            assert refusal.code == "store-unavailable" and "read-only" in refusal.advice
        post.listen(lambda commit: heard.append(set(commit.signals)))
        proxy.port = primary.port
        eventually(lambda: {"authority", "turn", "send"} in heard)  # the listener is back
        assert acme.ingest(message("m2")).outcome == "accepted"
        assert len(post.claim().messages) == 2


@pytest.mark.parametrize("parameters", ["", "?target_session_attrs=prefer-standby"])
def test_of_several_hosts_the_primary_is_chosen(pair, url, parameters):
    with botpost.open(url.replace("@", f"@127.0.0.1:{pair[1].port},") + parameters) as post:
        assert connect(post).ingest(message("m1")).outcome == "accepted"


def test_open_connections_leave_a_server_that_turns_read_only(pair, url):
    """A switchover, to a standby that had not yet received the last commit."""
    standby = pair[1]
    on_standby = standby.url(name_of(url))
    with botpost.open(
        url.replace(f"/{name_of(url)}", f",127.0.0.1:{standby.port}/{name_of(url)}")
    ) as post:
        acme = connect(post)
        acme.ingest(message("m1"))
        eventually(lambda: sql(on_standby, "SELECT id FROM event"))
        standby.promote()
        acme.ingest(message("lost"))
        with botpost.open(on_standby) as other:
            other.account("acme").ingest(message("m2"))
        sql(url, "ALTER SYSTEM SET default_transaction_read_only = on")
        sql(url, "SELECT pg_reload_conf()")
        eventually(lambda: acme.ingest(message("lost")).outcome == "accepted")
        assert [source.native_id for source in post.claim().messages] == ["m1", "m2", "lost"]
        assert check_store(post) == []
