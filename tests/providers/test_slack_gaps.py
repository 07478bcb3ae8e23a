"""What Slack gave up delivering is read back, through the real core."""

import threading
import time
from contextlib import closing, contextmanager

import pytest
from tests.providers.loopback import DROP, Answer, RecordingIntake, eventually, listening
from tests.providers.slack_server import (
    APP_TOKEN,
    LISTING_SCOPES,
    SCOPES,
    SELF,
    SlackServer,
    envelope,
    error,
    signed,
)

import botpost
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
        assert (time.time() - float(intake.saved) < 60) == moves


def test_missing_scopes_are_reported(server, caplog):
    server.scopes = SCOPES
    with attached(server) as (_, intake):
        assert intake.batches == []
    assert "channels:read" in caplog.text
