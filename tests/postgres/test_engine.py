"""Opening a store, losing the server, the clock and the signals."""

import logging
import subprocess
import sys
import time
import traceback
from functools import partial
from random import Random

import pytest
from tests.postgres.hosts import connect, eventually, message, refusal_of, together
from tests.postgres.server import PASSWORD, free_port, name_of, sql

import botpost
from botpost import Capabilities, Unreadable
from botpost.conformance.invariants import check_store
from botpost.provider import Accepted
from botpost.testing import ScriptedProvider

pytestmark = pytest.mark.postgres


def schemas(url):
    return sql(url, "SELECT count(*) FROM pg_namespace WHERE nspname = 'botpost'")[0][0]


def test_processes_that_start_together_make_one_store(server):
    url = server.database()
    code = "import botpost, sys; botpost.open(sys.argv[1]).add_bot('ada')"
    start = partial(subprocess.run, [sys.executable, "-c", code, url], check=True)
    together(start, start, start)
    with botpost.open(url, create=False) as post:
        assert post.actors() == {"ada": "bot"}


def test_a_store_shares_a_database_with_the_hosts_own_tables(server):
    url = server.database()
    sql(url, "CREATE TABLE public.event (x int); CREATE TABLE public.alembic_version (x int)")
    with botpost.open(url) as post:
        assert connect(post).ingest(message("m1")).outcome == "accepted"
    assert sql(url, "SELECT * FROM public.event") == []


def test_a_role_that_owns_only_the_schema_is_enough(server):
    url = server.database()
    sql(url, "CREATE ROLE modest LOGIN PASSWORD 'x'")
    modest = url.replace(f"bot:{PASSWORD}", "modest:x")
    assert "permission denied" in refusal_of(botpost.open, modest).advice
    sql(url, "CREATE SCHEMA botpost AUTHORIZATION modest")
    with botpost.open(modest) as post:
        assert connect(post).ingest(message("m1")).outcome == "accepted"


def test_what_is_no_usable_store_is_refused_untouched(server, url):
    empty, latin = server.database(), server.database("ENCODING LATIN1 TEMPLATE template0")
    assert refusal_of(botpost.open, empty, create=False).code == "no-store"
    assert refusal_of(botpost.open, latin).code == "store-foreign"
    assert schemas(empty) == schemas(latin) == 0
    sql(empty, "CREATE SCHEMA botpost; CREATE TABLE botpost.mine (x int)")
    assert refusal_of(botpost.open, empty).code == "store-foreign"
    sql(url, "UPDATE alembic_version SET version_num = '9999'")
    assert refusal_of(botpost.open, url).code == "store-newer"


@pytest.mark.parametrize(
    ("shape", "code"),
    [
        ("bot:zq7wrong@{here}/postgres", "store-unavailable"),
        ("bot@{here}/postgres?password=zq7wrong", "store-unavailable"),
        (f"bot:{PASSWORD}@{{here}}/missing", "store-unavailable"),
        ("bot:zq7@127.0.0.1:{closed}/postgres", "store-unavailable"),
        ("bot:zq7@zq7@{here}/postgres", "invalid-input"),
        ("bot:zq7/zq7@{here}/postgres", "invalid-input"),
        ("bot:zq7%zz@{here}/postgres", "invalid-input"),
        ("bot:zq7@{here}/postgres?nonsense=1", "invalid-input"),
        ("bot:zq7@[{here}/postgres", "invalid-input"),
        ("127.0.0.1:zq7/postgres", "invalid-input"),
    ],
)
def test_no_password_reaches_an_error_or_a_log(server, caplog, shape, code):
    caplog.set_level(logging.DEBUG)
    url = "postgresql://" + shape.format(here=f"127.0.0.1:{server.port}", closed=free_port())
    refusal = refusal_of(botpost.open, url)
    said = "".join([*traceback.format_exception(refusal), repr(refusal.details), caplog.text])
    assert refusal.code == code
    assert "zq7" not in said and PASSWORD not in said


def test_a_missing_driver_names_the_install_command(url):
    code = "import sys; sys.modules['psycopg'] = None; import botpost; botpost.open(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", code, url], capture_output=True, text=True)
    assert 'pip install "botpost[postgres]"' in done.stderr


def test_a_servers_error_does_not_quote_a_message(url, post):
    acme = connect(post)
    sql(url, "ALTER TABLE event ADD CHECK (sender <> 'U7')")
    with pytest.raises(Exception, match="check constraint") as raised:
        acme.ingest(message("m1", text="a secret"))
    assert "a secret" not in str(raised.value)
    assert acme.ingest(message("m1", sender="U8")).outcome == "accepted"


def test_the_longest_ids_and_text_fit(post):
    random = Random(0)
    name, id, thread = (
        "".join(chr(random.randrange(0x20000, 0x2A000)) for _ in range(512)) for _ in "abc"
    )
    acme, text = connect(post), "%s $1 '\\" * 2**17
    events = [
        message(id, name, thread=thread, reply_to=thread, text=text),
        Unreadable(reason="damaged", conversation=name, id=id),
        message("nul\0", name),
    ]
    assert [r.outcome for r in acme.ingest_many(events)] == ["accepted", "rejected", "rejected"]
    assert post.claim().messages[0].text == text


def test_a_batch_larger_than_the_sockets_buffers_goes_both_ways(post):
    acme, batch = connect(post), [message(f"m{n}", text="x" * 500_000) for n in range(40)]
    assert {result.outcome for result in acme.ingest_many(batch)} == {"accepted"}
    assert {result.outcome for result in acme.ingest_many(batch)} == {"duplicate"}


def test_time_is_the_databases_unless_a_clock_is_given(host, monkeypatch):
    post, really = host(), time.time()
    acme = connect(post)
    monkeypatch.setattr(time, "time", lambda: 5.0)
    acme.ingest(message("m1"))
    assert post.claim().messages[0].at == pytest.approx(really, abs=30)


@pytest.mark.parametrize(
    ("set_to", "synchronous", "used"),
    [("off", "FULL", "on"), ("remote_apply", "FULL", "remote_apply"), ("on", "NORMAL", "off")],
)
def test_full_durability_is_never_less_than_the_servers(url, host, set_to, synchronous, used):
    sql(url, f"ALTER DATABASE {name_of(url)} SET synchronous_commit = {set_to}")
    with host(synchronous=synchronous)._db.engine.open() as driver:
        assert driver.execute("SHOW synchronous_commit").fetchall() == [(used,)]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_restart_is_refused_while_it_lasts_and_unnoticed_after(server, host, mode):
    busy, idle = connect(host()), connect(host())
    idle.ingest_many([message("m0"), message("m1")])
    assert busy.ingest(message("m1")).outcome == "duplicate"  # so its next call looks up first
    server.stop(mode)
    try:
        refusals = refusal_of(busy.ingest, message("m2")), refusal_of(busy.show, "C1", "m1")
    finally:
        server.start()
    assert {(r.code, r.retryable) for r in refusals} == {("store-unavailable", True)}
    assert idle.show("C1", "m1").state == "current"
    assert [each.ingest(message("m2")).outcome for each in (idle, busy)] == [
        "accepted",
        "duplicate",
    ]


def test_nothing_is_remembered_from_commits_that_the_server_lost(server, url, post):
    acme = connect(post)
    acme.ingest_many([message("m1"), message("m2")])
    # As a standby would be, had it been promoted before those commits reached it.
    sql(url, "TRUNCATE event, chain, attention, wakeup CASCADE; DELETE FROM conversation")
    server.restart()
    assert [acme.ingest(message(id)).outcome for id in ("m3", "m1")] == ["accepted", "accepted"]
    assert check_store(post) == []


def twice(proxy, call, *args):
    """The first call commits, but its caller is not told."""
    proxy.lose_commit = True
    refusal = refusal_of(call, *args)
    assert (refusal.code, refusal.retryable) == ("store-unavailable", True)
    return call(*args)


def test_a_commit_of_unknown_fate_is_safe_to_repeat(proxy, host, clock):
    post = host(proxy.url, clock=clock)
    can = Capabilities(post="supported")
    acme = connect(post, ScriptedProvider("acme", self_id="U_ADA", capabilities=can))
    twice(proxy, partial(post.add_channel, "lab", humans=["h"], bots=["ada"]))
    twice(proxy, partial(post.grant_service, "acme", conversations="C2"))
    assert twice(proxy, acme.ingest, message("m1")).outcome == "duplicate"
    assert twice(proxy, post.claim) is None
    clock.advance(61)
    post.sweep()
    clock.advance(5)  # a lapsed turn waits, as a failed one does
    turn, human = post.claim(), post.human("h")
    twice(proxy, turn.renew)
    assignment = twice(proxy, turn.assign)
    repeats = [
        twice(proxy, turn.reply, "an answer"),
        twice(proxy, turn.send, "lab", "from the turn"),
        twice(proxy, turn.post, "acme", "C2", "from the turn"),
        twice(proxy, human.send, "lab", "hello"),
        twice(proxy, post.orchestrator("ada").post, "acme", "C2", "news"),
        twice(proxy, assignment.report, "done"),
    ]
    assert {repeat.outcome for repeat in repeats} == {"duplicate"}
    assert human.send("lab", "hello").outcome == "accepted"  # now it is said again on purpose
    assert refusal_of(twice, proxy, turn.finish).code == "turn-expired"
    assert twice(proxy, acme.record, acme.next_attempt(), Accepted("out")) == "accepted"
    assert (len(post.outbox()), len(human.read("lab").messages), check_store(post)) == (3, 3, [])


def test_an_attempt_of_unknown_fate_is_shown_and_never_sent_blindly(proxy, host, clock):
    post, provider = host(proxy.url, clock=clock), ScriptedProvider("acme", self_id="U_ADA")
    connect(post, provider).ingest(message("m1"))
    send = post.claim().reply("an answer").id
    assert twice(proxy, post.dispatch) is None
    clock.advance(61)
    assert (post.dispatch(), provider.sent, post.show_send(send).state) == (None, [], "unknown")


def listening(url, hosts):
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND query ~ %s"
    said = r"^LISTEN|notify\(|^SELECT concat_ws(?!.*nextval)"
    return sql(url, f"{query} AND pid <> pg_backend_pid()", [name_of(url), said])[0][0] == hosts


@pytest.mark.parametrize("restart", [False, True])
def test_another_hosts_commit_is_signalled(server, url, host, restart):
    hearer, heard = host(), []
    acme = connect(hearer)
    if restart:
        server.restart()
    acme.ingest(message("m1"))
    with botpost.open(url) as passer_by:
        turn = passer_by.claim()
        eventually(lambda: listening(url, 2))
        hearer.listen(lambda commit: heard.append(set(commit.signals)))
        turn.reply("an answer")
    eventually(lambda: {"send"} in heard)


def test_closing_leaves_no_connection(url):
    with botpost.open(url) as post:
        connect(post).ingest(message("m1"))
    others = "SELECT pid FROM pg_stat_activity WHERE datname = %s AND pid <> pg_backend_pid()"
    eventually(lambda: not sql(url, others, [name_of(url)]))


def test_many_reading_threads_share_a_few_connections(url, post):
    acme = connect(post)
    acme.ingest(message("m1"))
    together(*[lambda: [acme.show("C1", "m1") for _ in range(5)]] * 120)
    opened = sql(url, "SELECT pid FROM pg_stat_activity WHERE datname = %s", [name_of(url)])
    assert len(opened) < 20
