"""What Slack gave up delivering is read back, through the real core."""

import threading
import time
from contextlib import closing, contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler

import pytest
from tests.providers.loopback import DROP, Answer, RecordingIntake, eventually, listening
from tests.providers.slack_server import (
    APP_TOKEN,
    LISTING_SCOPES,
    SCOPES,
    SELF,
    TEAM,
    SlackServer,
    envelope,
    error,
    signed,
)

import botpost
from botpost.errors import Refused
from botpost.providers import listening as listening_module
from botpost.providers.slack import gaps

HOUR = 3600


@pytest.fixture
def server():
    with SlackServer() as server:
        server.scopes, server.page_size = LISTING_SCOPES, 2
        yield server


def settled():
    eventually(lambda: all(t.name != "botpost-slack-gaps" for t in threading.enumerate()))


def say_ago(server, seconds, text, **fields):
    now, server._epoch = server._epoch, server._epoch - seconds
    event = server.say(text, **fields)
    server._epoch = now
    return event


def texts(intake):
    return {event.text for event in intake.live}


def open_cut_offs(intake):
    latest = {(cut_off.code, cut_off.conversation): cut_off.over for cut_off in intake.cut_offs}
    return [key for key, over in latest.items() if not over]


def is_current(intake):
    return abs(time.time() - float(intake.saved)) < 60


@pytest.fixture
def prompt(monkeypatch):
    monkeypatch.setattr(gaps, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(listening_module, "FIRST_WAIT_SECONDS", 0.001)


@contextmanager
def attached(server, away=HOUR):
    intake = RecordingIntake(f"{time.time() - away:.6f}")
    with closing(server.adapter()) as slack:
        slack.identify()
        slack.attach(intake)
        settled()
        yield slack, intake


def test_mentions_made_during_a_long_outage_are_each_answered_once(server, tmp_path):
    def host(**options):
        post = botpost.open(tmp_path / "bot.db", **options)
        post.add_bot("ada")
        slack = server.adapter()
        account = post.connect(slack, bot="ada", conversations="*")
        settled()
        return post, slack, account

    def drain(post):
        texts = []
        while turn := post.claim():
            texts += [source.text.split()[-1] for source in turn.messages]
            turn.finish()
        return sorted(texts)

    root = say_ago(server, 3 * HOUR, "an old thread")["ts"]
    post, slack, account = host(clock=lambda: time.time() - 2 * HOUR)
    with post:
        slack.webhook(*signed(envelope(say_ago(server, HOUR, f"<@{SELF}> seen"))))
        assert drain(post) == ["seen"]
        account.ingest_many([], cursor=f"{time.time() - HOUR:.6f}")
    say_ago(server, 1800, f"<@{SELF}> channel")
    say_ago(server, 1700, f"<@{SELF}> thread", thread_ts=root)
    say_ago(server, 1600, "direct", channel="D1")
    for _ in range(3):
        say_ago(server, 1500, "chatter")
    post, _, account = host()
    with post:
        assert drain(post) == ["channel", "direct", "thread"]
        assert time.time() - float(account.cursor()) < 60


def test_a_new_socket_catches_up_however_short_the_break(server):
    intake = RecordingIntake()
    with closing(server.adapter(app_token=APP_TOKEN)) as slack, listening(slack, intake):
        eventually(intake.cursor)
        assert server.seen("conversations") == []
        server.say("unannounced")
        server.socket().socket.shutdown(2)
        assert [event.text for event in eventually(lambda: intake.live)] == ["unannounced"]


def test_a_delivery_after_a_silence_catches_up(server, monkeypatch):
    monkeypatch.setattr(gaps, "MARK_SECONDS", 0)
    with attached(server, away=10) as (slack, intake):
        assert server.seen("conversations") == []
        intake.saved = f"{time.time() - HOUR:.6f}"
        say_ago(server, 1800, "missed")
        slack.webhook(*signed(envelope(server.say("delivered"))))
        settled()
    assert {event.text for event in intake.live} == {"missed", "delivered"}


def test_an_edit_is_read_and_older_messages_are_not(server):
    say_ago(server, 3 * HOUR, "untouched")
    say_ago(server, 2 * HOUR, "edited", edited={"ts": f"{time.time() - 60:.6f}"})
    with attached(server) as (_, intake):
        assert [event.text for event in intake.live] == ["edited"]


@pytest.mark.parametrize("fault", [DROP, Answer({}, 429), Answer({"ok": True})])
def test_a_passing_failure_is_waited_out(server, fault):
    server.say("missed")
    server.fail("conversations.history", fault)
    with attached(server) as (_, intake):
        assert [event.text for event in intake.live] == ["missed"]


@pytest.mark.parametrize(("code", "moves"), [("not_in_channel", True), ("token_revoked", False)])
def test_the_cursor_moves_only_past_what_is_read_or_out_of_reach(server, code, moves):
    server.fail("conversations.history", error(code))
    with attached(server) as (_, intake):
        assert is_current(intake) == moves
        assert open_cut_offs(intake) == [
            ("history-refused", "C1") if moves else ("token-refused", None)
        ]


@pytest.mark.parametrize(
    "code", ["channel_is_limited_access", "access_denied", "channel_not_found"]
)
def test_a_refused_conversation_is_shown_and_stops_no_other(server, monkeypatch, code):
    monkeypatch.setattr(gaps, "MARK_SECONDS", 0)
    say_ago(server, 1800, "hidden")
    server.say("direct", "D1")
    server.refused["C1"] = code
    with attached(server) as (slack, intake):
        assert (texts(intake), is_current(intake)) == ({"direct"}, True)
        assert open_cut_offs(intake) == [("history-refused", "C1")]
        server.refused.clear()
        intake.saved = f"{time.time() - 300:.6f}"
        slack.webhook(*signed(envelope({"type": "new_kind"})))
        settled()
        assert (texts(intake), open_cut_offs(intake)) == ({"direct", "hidden"}, [])


@pytest.mark.parametrize("code", ["internal_error", "never_heard_of", "request_timeout"])
def test_a_failing_conversation_holds_the_cursor_and_alone_is_tried_again(server, prompt, code):
    say_ago(server, 1800, "late")
    server.say("direct", "D1")
    server.refused["C1"] = code
    with attached(server) as (_, intake):
        assert (texts(intake), is_current(intake)) == ({"direct"}, False)
        assert open_cut_offs(intake) == [("catch-up-failing", "C1")]
        server.refused.clear()
        eventually(lambda: is_current(intake))
        assert (texts(intake), open_cut_offs(intake)) == ({"direct", "late"}, [])
    assert [r.form["channel"] for r in server.seen("history")].count("D1") == 1


def test_a_refused_thread_loses_nothing_around_it(server):
    roots = [server.say(f"root {n}")["ts"] for n in range(2)]
    for n, root in enumerate(roots):
        server.say(f"reply {n}", thread_ts=root)
    server.refused[roots[1]] = "method_not_supported_for_channel_type"
    with attached(server) as (_, intake):
        assert texts(intake) == {"root 0", "root 1", "reply 0"}
        assert open_cut_offs(intake) == [("history-refused", "C1")]


def test_a_listing_resumes_where_its_cursor_expired(server):
    root = server.say("root")["ts"]
    for n in range(9):
        server.say(f"top {n}")
        server.say(f"reply {n}", thread_ts=root)
    server.cursors_expire = True
    with attached(server) as (_, intake):
        assert (len(intake.live), is_current(intake)) == (19, True)


@pytest.mark.parametrize("fault", [error("invalid_cursor"), Answer({}, 500)])
def test_a_failing_list_of_conversations_is_shown_until_it_works(server, prompt, fault):
    server.say("missed")
    server.fail("users.conversations", *[fault] * 4)
    with attached(server) as (_, intake):
        eventually(lambda: is_current(intake))
    told = [
        c.over for c in intake.cut_offs if (c.code, c.conversation) == ("catch-up-failing", None)
    ]
    assert (texts(intake), told) == ({"missed"}, [False, True])


def test_an_organizations_token_reads_each_workspace(server):
    server.channels["C2"], server.teams = [], {"T1": ["C1"], "T2": ["C1", "C2"], "T3": ["D1"]}
    for channel in server.channels:
        server.say(channel, channel)
    with attached(server) as (_, intake):
        assert [event.text for event in intake.live] == ["C1", "C2", "D1"]


def rate_limited():
    minute = int(time.time()) // 60 * 60
    return signed({"type": "app_rate_limited", "team_id": TEAM, "minute_rate_limited": minute})


def test_dropped_events_are_read_back_though_no_delivery_follows(server, prompt):
    with attached(server, away=10) as (slack, intake):
        server.say("before the notice")
        assert slack.webhook(*rate_limited()).status == 200
        eventually(lambda: intake.live)
        server.say("after the notice")
        eventually(lambda: "after the notice" in texts(intake))
        assert open_cut_offs(intake) == []


def test_dropped_events_are_read_back_after_a_restart(server):
    with attached(server, away=10) as (slack, intake):
        server.say("dropped")
        slack.webhook(*rate_limited())
    server.client(server.adapter()).attach(intake)
    assert eventually(lambda: texts(intake)) == {"dropped"}


@pytest.mark.parametrize("ahead", [300, 8 * HOUR, 9000 * HOUR])
def test_a_cursor_from_a_clock_that_was_ahead_hides_nothing(server, ahead):
    say_ago(server, 30 * HOUR, "missed")
    with attached(server, away=-ahead) as (_, intake):
        assert (texts(intake), is_current(intake)) == ({"missed"}, True)


def test_the_cursor_is_taken_from_slacks_clock(server, monkeypatch):
    slacks = int(time.time()) - 8 * HOUR
    date = formatdate(slacks, usegmt=True)
    monkeypatch.setattr(BaseHTTPRequestHandler, "date_time_string", lambda _: date)
    with attached(server, away=8 * HOUR) as (_, intake):
        assert float(intake.saved) == slacks


def test_a_suspended_grant_keeps_the_cursor_until_it_is_back(server, prompt):
    say_ago(server, 1800, "missed")
    intake = RecordingIntake(f"{time.time() - HOUR:.6f}")
    intake.refusals += [Refused("grant-suspended", "")] * 2
    server.client(server.adapter()).attach(intake)
    eventually(lambda: is_current(intake))
    assert texts(intake) == {"missed"}


def test_missing_scopes_are_reported(server, caplog):
    server.scopes = SCOPES
    with attached(server) as (_, intake):
        assert intake.batches == []
    assert "channels:read" in caplog.text
