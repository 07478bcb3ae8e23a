"""The WeChat adapter: intake, private continuations and sends (ADR-0129)."""

import logging
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest
from tests.providers.loopback import DROP, STALL, Answer, RecordingIntake, eventually, listening
from tests.providers.wechat_server import BOT, FIRST_ID, OWNER, Sent, WeChatServer, wire_message

import botpost
from botpost.errors import Refused
from botpost.events import Message
from botpost.provider import Accepted, NotSent, Outgoing, ProviderError, Rejected, Route, Unknown
from botpost.providers.wechat import WeChat, adapter
from botpost.providers.wechat.state import Continuation, Pairing, State

DAY = 24 * 3600


@pytest.fixture
def server():
    with WeChatServer() as server:
        yield server


@pytest.fixture
def wechat(server, tmp_path):
    with closing(server.provider(tmp_path)) as wechat:
        yield wechat


def receive(server, wechat, intake=None):
    """Poll until everything in the server's log is committed."""
    intake, stop = intake or RecordingIntake(), threading.Event()
    ingest = intake.ingest_many

    def ingest_then_stop(events, **options):
        ingest(events, **options)
        if intake.saved == f"at-{len(server.log)}":
            stop.set()

    intake.ingest_many = ingest_then_stop
    wechat.listen(intake, stop)
    return intake


def reply(id, **route):
    return Outgoing("k-1", replace(Route(OWNER, id, OWNER, direct=True), **route), "done")


def answer(wechat, outgoing):
    return wechat.send(outgoing, wechat.prepare(outgoing))


def is_stale(wechat, outgoing):
    try:
        wechat.prepare(outgoing)
    except ProviderError as error:
        return (error.reason, error.permanent) == ("stale-route", True)
    return False


def test_only_replies_are_advertised(wechat):
    identity = wechat.identify()
    declared = identity.capabilities.model_dump()
    assert [name for name, value in declared.items() if value == "supported"] == ["reply"]
    assert (identity.self_id, declared["exclusive"], declared["idempotency_seconds"]) == (
        BOT,
        True,
        0,
    )
    assert declared["text"]["split"] is False


def test_the_fingerprint_covers_each_part_of_the_pairing():
    pairing = Pairing("account", "owner", "endpoint", "token")
    changed = [replace(pairing, **{f: "x"}) for f in ("account", "owner", "endpoint", "token")]
    assert len({p.fingerprint for p in [pairing, *changed]}) == 5


def test_from_env(server, tmp_path, monkeypatch):
    monkeypatch.setenv("WECHAT_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("WECHAT_CHANNEL_VERSION", "3.0.1")
    with pytest.raises(Refused, match="botpost pair wechat"):
        WeChat.from_env()
    server.pair(tmp_path / "state")
    server.say("hello")
    receive(server, server.client(WeChat.from_env()))
    (poll,) = server.seen("getupdates")
    assert poll.json["base_info"]["channel_version"] == "3.0.1"
    assert poll.headers["ilink-app-clientversion"] == str(3 * 65536 + 1)


def test_each_reply_uses_its_own_sources_continuation_after_a_restart(server, wechat, tmp_path):
    first, _ = server.say("one"), server.say("two")
    receive(server, wechat)
    assert answer(server.provider(tmp_path), reply(first)) == Accepted(
        None, "k-1", str(FIRST_ID + 2)
    )
    assert server.sent == [Sent("done", OWNER, first, "k-1")]
    server.gives_ids = False
    assert answer(wechat, reply(first)) == Accepted(acknowledgement="k-1")


def test_nothing_is_borrowed(server, wechat):
    good, tokenless = server.say("one"), server.say("two", context_token=None)
    strangers = server.say("three", from_user_id="stranger@im.wechat")
    live = receive(server, wechat).live
    assert [event.id for event in live if isinstance(event, Message)] == [good, tokenless]
    for outgoing in (
        reply(tokenless),
        reply(strangers),
        reply(None),
        reply(good, conversation="stranger@im.wechat"),
        reply(good, sender="stranger@im.wechat"),
    ):
        assert is_stale(wechat, outgoing)
        assert wechat.send(outgoing, wechat.prepare(reply(good))) == Rejected("stale-route")
    assert wechat.send(reply(good)) == Rejected("stale-route")
    assert server.seen("sendmessage") == []


def test_continuations_last_30_days_from_their_latest_delivery(server, tmp_path):
    now = [0]
    wechat = server.provider(tmp_path, clock=lambda: now[0])
    old, renewed = server.say("one"), server.say("two")
    receive(server, wechat)
    now[0] = 30 * DAY - 1
    assert not is_stale(wechat, reply(old))
    server.push(wire_message(renewed, "two", context_token="fresh"))
    receive(server, wechat, RecordingIntake("at-2"))
    now[0] = 30 * DAY
    assert is_stale(wechat, reply(old))
    assert wechat.prepare(reply(renewed)).token == "fresh"


def test_only_the_newest_1000_are_kept(server, wechat, tmp_path):
    ids = [server.say("hi") for _ in range(1002)]
    receive(server, wechat)
    assert [is_stale(wechat, reply(id)) for id in (*ids[:3], ids[-1])] == [True, True, False, False]
    assert f"context-secret-{ids[0]}".encode() not in (tmp_path / "wechat.db").read_bytes()


def test_pairing_again_ends_the_old_identity(server, wechat, tmp_path):
    asked, before = server.say("hello"), wechat.identify()
    receive(server, wechat)
    server.pair(tmp_path)
    assert WeChat(tmp_path).identify().fingerprint != before.fingerprint
    assert is_stale(wechat, reply(asked))
    assert is_stale(WeChat(tmp_path), reply(asked))
    with pytest.raises(ProviderError, match="account-changed"):
        receive(server, wechat)


def test_a_reply_can_leave_from_inside_the_commit(server, wechat):
    """So the continuation is saved first, and intake holds no lock that a callback needs."""

    class Replying(RecordingIntake):
        def ingest_many(self, events, **options):
            assert isinstance(answer(wechat, reply(events[0].id)), Accepted)
            return super().ingest_many(events, **options)

    server.say("hello")
    receive(server, wechat, Replying())
    assert len(server.sent) == 1


def test_failures_hold_the_cursor_and_log_no_secret(server, wechat, caplog):
    caplog.set_level(logging.DEBUG)
    asked, intake = server.say("private words"), RecordingIntake()
    intake.refusals = [Refused("store-unavailable", "")]
    server.fail("getupdates", DROP)
    receive(server, wechat, intake)
    assert [request.json["get_updates_buf"] for request in server.seen("getupdates")] == [""] * 3
    assert (intake.batches, len(server.seen("msg/notify"))) == ([(1, "at-1")], 2)
    shown = caplog.text + repr((wechat, vars(wechat), wechat.prepare(reply(asked))))
    assert "store-unavailable" in shown
    assert not any(
        secret in shown for secret in ("token-secret", "context-secret", "private words")
    )


def test_a_continuation_that_cannot_be_saved_holds_the_cursor(server, wechat, tmp_path):
    server.say("hello")
    intake, handle = RecordingIntake(), server.handle

    def damage_the_state(request):
        if "getupdates" in request.path:
            (tmp_path / "wechat.db").write_bytes(b"damaged" * 100)
        return handle(request)

    server.handle = damage_the_state
    with pytest.raises(ProviderError, match="state-unavailable"):
        receive(server, wechat, intake)
    assert intake.batches == []
    assert (tmp_path / "wechat.db").read_bytes() == b"damaged" * 100


def test_an_empty_poll_keeps_the_cursor_and_a_waiting_one_stops(server, wechat):
    server.say("already seen")
    server.hold_seconds = 60
    server.fail("getupdates", Answer({"ret": 0, "get_updates_buf": ""}))
    with listening(wechat, intake := RecordingIntake("at-1")):
        eventually(lambda: len(server.seen("getupdates")) == 2)
    assert (server.seen("getupdates")[1].json["get_updates_buf"], intake.batches) == ("at-1", [])


def test_a_lapsed_session_is_announced_again_for_a_poll_and_for_a_send(server, wechat):
    with listening(wechat, intake := RecordingIntake()):
        eventually(lambda: server.seen("getupdates"))
        server.lapsed = True
        server.say("ends the waiting poll")
        eventually(lambda: intake.live)
        asked = server.say("hello")
        eventually(lambda: intake.live[1:])
    assert len(server.seen("notifystart")) == 2
    assert all(cut.over for cut in intake.cut_offs)
    server.lapsed = True
    assert answer(wechat, reply(asked)) == NotSent("-14")
    assert isinstance(answer(wechat, reply(asked)), Accepted)


@pytest.fixture
def post(tmp_path):
    with botpost.open(tmp_path / "bot.db", synchronous="NORMAL") as post:
        post.add_bot("ada")
        yield post


def test_a_stale_token_shows_in_status_and_does_not_end_serve(
    server, wechat, post, tmp_path, monkeypatch
):
    monkeypatch.setattr(adapter, "_QUICK_STALE_POLLS", 1)
    post.connect(wechat, bot="ada", conversations="*")
    token, server.token = server.token, "rotated"
    with post.serving(lambda turn: None) as serving:
        [end] = eventually(lambda: post.status().dead_ends)
        assert (end.kind, "botpost pair wechat" in end.reason) == ("cut-off", True)
        assert (serving.done.done(), len(server.seen("getupdates"))) == (False, 2)
    server.token = token
    server.say("hello")
    post.connect(server.provider(tmp_path), bot="ada", conversations="*")
    with post.serving(lambda turn: turn.reply("back")):
        eventually(lambda: server.sent and not post.status().dead_ends)


def test_only_the_owners_unreadable_message_is_a_dead_end(server, wechat, post):
    server.say("", item_list=[{"type": 2}], from_user_id="stranger@im.wechat")
    image = server.say("", item_list=[{"type": 2}])
    with post.connect(wechat, bot="ada", conversations="*").consume() as consumer:
        consumer.ingest_many(receive(server, wechat).live)
    [end] = post.status().dead_ends
    assert (end.kind, image in end.reason) == ("unreadable", True)


def test_what_the_first_decoder_stored_is_no_conflict_when_replayed(server, post, tmp_path):
    quoting = {"type": 1, "text_item": {"text": "this"}, "ref_msg": {"title": "quoted"}}
    id, first = server.say("", item_list=[quoting, {"type": 2}]), server.provider(tmp_path)
    identity = first.identify().model_copy(update={"decoder": 1})
    first.identify = lambda: identity
    with post.connect(first, bot="ada", conversations="*").consume() as consumer:
        consumer.ingest(Message(conversation=OWNER, id=id, sender=OWNER, text="this", direct=True))
    wechat = server.provider(tmp_path)
    with post.connect(wechat, bot="ada", conversations="*").consume() as consumer:
        [replayed] = receive(server, wechat).live
        assert (replayed.text != "this", consumer.ingest(replayed).outcome) == (True, "duplicate")


def test_the_state_asks_for_a_full_flush(server, tmp_path, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    State(tmp_path).create()
    assert "PRAGMA fullfsync = ON;" in map(str.strip, statements)


def test_each_answer_is_sorted_after_one_request(server, wechat, tmp_path):
    outgoing = reply(server.say("hello"))
    receive(server, wechat)
    cases = [
        (Answer({"ret": -2}), NotSent("-2")),
        (Answer({"ret": 0, "errcode": -7}), Unknown("-7")),
        (Answer(b""), Unknown("unreadable-response")),
        (Answer({"ret": -14}, 503), Unknown("-14")),
        (DROP, Unknown("disconnected")),
    ]
    server.fail("sendmessage", *(fault for fault, _ in cases), STALL)
    assert [answer(wechat, outgoing) for _ in cases] == [outcome for _, outcome in cases]
    assert answer(server.provider(tmp_path, timeout=0.2), outgoing) == Unknown("timeout")
    assert len(server.seen("sendmessage")) == len(cases) + 1


def test_the_state_is_owner_only_even_after_a_careless_copy(server, tmp_path):
    server.pair(first := tmp_path / "first")
    assert [path.stat().st_mode & 0o777 for path in (first, *first.iterdir())] == [0o700, 0o600]
    (copy := tmp_path / "a copy? #1").mkdir()
    shutil.copyfile(first / "wechat.db", copy / "wechat.db")
    (copy / "wechat.db").chmod(0o644)
    assert WeChat(copy).owner == OWNER
    assert (copy / "wechat.db").stat().st_mode & 0o777 == 0o600


def test_processes_share_the_state_and_a_killed_one_loses_nothing(server, tmp_path):
    pairing, state = server.pair(tmp_path), State(tmp_path)
    program = """
import sys, time
from botpost.providers.wechat.state import Continuation, State
state = State(sys.argv[1])
for n in range(900):
    state.keep(state.pairing(), [Continuation(f"theirs-{n}", "owner", "t")])
    print(f"theirs-{n}", flush=True)
    time.sleep(0.002)
"""
    command = [sys.executable, "-c", program, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        saved = [writer.stdout.readline().strip()]
        for n in range(10):
            state.keep(pairing, [Continuation(f"ours-{n}", "owner", "t")])
            saved.append(f"ours-{n}")
            time.sleep(0.002)
        writer.kill()
        saved += writer.stdout.read().split()
    assert all(state.continuation(pairing, message) for message in saved)


def test_a_poll_that_outlives_its_pairing_saves_nothing(server, tmp_path):
    old, state = server.pair(tmp_path), State(tmp_path)
    server.pair(tmp_path)
    with pytest.raises(ProviderError, match="account-changed"):
        state.keep(old, [Continuation("1", OWNER, "token")])
    assert state.continuation(old, "1") is None
