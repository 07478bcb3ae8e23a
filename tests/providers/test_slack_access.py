"""Who is speaking, whose event it is, and what an operator is told when the bot is cut off."""

import json
import time
from contextlib import closing
from threading import Event
from types import SimpleNamespace

import pytest
from tests.providers.loopback import STALL, Answer, RecordingIntake, eventually, listening
from tests.providers.slack_server import (
    APP_TOKEN,
    BOT_ID,
    LISTING_SCOPES,
    SCOPES,
    SELF,
    SlackServer,
    envelope,
    error,
    signed,
)

import botpost
from botpost.events import Message, Unreadable
from botpost.provider import ProviderError, Route
from botpost.providers import sockets
from botpost.providers.slack import adapter, lookups


@pytest.fixture
def server():
    with SlackServer() as server:
        yield server


@pytest.fixture
def intake():
    return RecordingIntake()


@pytest.fixture
def deliver(server, intake):
    with closing(server.adapter()) as slack:
        slack.attach(intake)

        def deliver(event, **around):
            return slack.webhook(*signed(envelope(event) | around)).status

        deliver.slack = slack
        yield deliver


def by(team, **more):
    return {"team_id": team, "authorizations": [{"team_id": team, "is_bot": True, **more}]}


def test_a_person_who_posts_through_an_app_is_no_bot(server, deliver, intake):
    server.people.add("U7")
    senders = [
        ({"bot_id": "B9"}, False),
        ({"bot_id": BOT_ID}, False),
        ({"bot_id": "B9", "user": "U9"}, True),
        ({"app_id": "A9", "user": "U9"}, True),
        ({"bot_id": "B9", "subtype": "bot_message"}, True),
        ({"user": "USLACKBOT"}, True),
        ({"user": "USLACK"}, True),
        ({"user": "U8"}, False),
    ]
    for fields, from_bot in senders:
        deliver(server.say("hi", **fields))
        assert (intake.live[-1].sender, intake.live[-1].from_bot) == (
            (fields.get("user", "U7"), from_bot)
        )
    assert deliver.slack.history(Route("C1"), None, 10).events == intake.live
    assert [request.form["user"] for request in server.seen("users.info")] == ["U7", "U9"]


@pytest.mark.parametrize(
    ("fault", "later"), [(Answer({}, 500), False), (error("missing_scope"), True)]
)
def test_a_sender_who_cannot_be_looked_up_is_a_bot(server, deliver, intake, fault, later):
    server.people.add("U7")
    server.fail("users.info", fault)
    for _ in range(2):
        deliver(server.say("hi", bot_id="B9"))
    assert [message.from_bot for message in intake.live] == [True, later]


@pytest.mark.parametrize("scopes", [SCOPES, LISTING_SCOPES])
@pytest.mark.parametrize(
    "around",
    [
        by("T2") | {"is_ext_shared_channel": True},
        by("T2") | {"team_id": "T1"},
        by("T1", is_bot=False),
    ],
)
def test_an_event_under_another_authorization_counts_where_the_bot_is_a_member(
    server, deliver, intake, around, scopes
):
    server.scopes = scopes
    asked = server.say(f"<@{SELF}> hi")
    for channel in ("C1", "C2", "D2"):
        assert deliver(asked | {"channel": channel}, **around) == 200
    server.channels["C2"] = []
    deliver(asked | {"channel": "C2"}, **around)
    assert [type(event) for event in intake.live] == [Message, Unreadable, Unreadable, Message]


def test_membership_is_remembered_and_never_guessed(server, deliver, intake):
    server.scopes, shared = LISTING_SCOPES, by("T2") | {"is_ext_shared_channel": True}
    outside = Answer({"ok": True, "channel": {"id": "C1", "is_member": False}})
    server.fail("conversations.info", Answer({}, 500), outside)
    assert [deliver(server.say("chatter"), **shared) for _ in range(3)] == [503, 200, 200]
    deliver(server.say("not shared"), **by("T2"))
    assert [type(event) for event in intake.live] == [Unreadable] * 3
    assert len(server.seen("conversations.info")) == 2


@pytest.mark.parametrize(
    "answer",
    [{"team_id": "T1"}, {"team_id": "E1", "is_enterprise_install": True}, {}],
    ids=["workspace", "organization", "no-workspace"],
)
def test_an_install_hears_another_workspace_of_its_organization(server, intake, answer):
    server.fail("auth.test", Answer({"ok": True, "user_id": SELF, "enterprise_id": "E1", **answer}))
    slack = server.client(server.adapter())
    slack.attach(intake)
    for enterprise in ("E1", "E2"):
        slack.webhook(*signed(envelope(server.say("hi")) | by("T2", enterprise_id=enterprise)))
    assert [type(event) for event in intake.live] == [Message, Unreadable]


def test_all_the_lookups_of_a_delivery_share_one_deadline(server, deliver, intake, monkeypatch):
    monkeypatch.setattr(lookups, "SECONDS", 0.3)
    server.fail("/api/", *[STALL] * 4)
    files = [{"id": f"F{n}", "file_access": "check_file_info"} for n in range(3)]
    assert deliver(server.say("hi", files=files, bot_id="B9")) == 200
    assert (len(intake.live[0].files), len(server.seen(".info"))) == (3, 1)


def test_frames_behind_a_slow_lookup_wait_for_no_other(server, intake, monkeypatch):
    monkeypatch.setattr(lookups, "SECONDS", 0.5)
    server.fail("users.info", *[STALL] * 3)
    with closing(server.adapter(app_token=APP_TOKEN)) as slack, listening(slack, intake):
        for n in range(3):
            server.push(server.say("hi", user=f"U{n}", bot_id="B9"), f"e{n}")
        eventually(lambda: len(server.acknowledged) == 3)
    assert (len(intake.live), len(server.seen("users.info"))) == (3, 1)


def test_a_failed_lookup_makes_no_edit_of_a_later_unfurl(server, deliver, intake):
    root = server.say("", files=[server.host("a.csv")])["ts"]
    asked = server.say(f"<@{SELF}>", thread_ts=root)
    server.fail("history", Answer({}, 500))
    deliver(asked)
    deliver({"type": "message", "subtype": "message_changed", "channel": "C1", "message": asked})
    deliver(server.say(f"<@{SELF}> again", thread_ts=root))
    first, unfurled, later = intake.live
    assert (first.files, unfurled.files, len(later.files)) == ((), None, 1)


@pytest.mark.parametrize(
    ("event", "remedy"),
    [
        ({"type": "app_uninstalled"}, "Reinstall"),
        ({"type": "tokens_revoked", "tokens": {"bot": [SELF]}}, "SLACK_BOT_TOKEN"),
        ({"type": "channel_left", "channel": "C1"}, "Invite"),
        ({"type": "member_left_channel", "channel": "C1", "user": SELF}, "Invite"),
        ({"type": "channel_id_changed", "old_channel_id": "G1", "new_channel_id": "C9"}, "C9"),
        ({"type": "app_rate_limited", "minute_rate_limited": int(time.time())}, "channels:read"),
    ],
)
def test_status_shows_what_cuts_the_bot_off_with_its_remedy(server, tmp_path, event, remedy):
    with botpost.open(tmp_path / "bot.db") as post:
        post.add_bot("ada")
        post.connect(slack := server.adapter(), bot="ada", conversations="*")
        assert slack.webhook(*signed(envelope(event, team="T2"))).status == 200
        assert not post.status().dead_ends
        assert slack.webhook(*signed(envelope(event))).status == 200
        [dead_end] = post.status().dead_ends
        assert (dead_end.kind, remedy in str(dead_end)) == ("cut-off", True)


def test_only_the_bots_own_coming_and_going_counts(server, deliver, intake):
    deliver({"type": "tokens_revoked", "tokens": {"oauth": ["U7"]}})
    for user in ("U7", SELF):
        for subtype in ("channel_leave", "channel_join"):
            deliver(server.say("", user=user, subtype=subtype))
    assert [(c.conversation, c.over) for c in intake.cut_offs] == [("C1", False), ("C1", True)]


def test_socket_mode_that_is_switched_off_shows_until_it_is_on(server, intake):
    with closing(server.adapter(app_token=APP_TOKEN)) as slack, listening(slack, intake):
        server.socket().send(json.dumps({"type": "disconnect", "reason": "link_disabled"}))
        server.push(server.say("hi"), "e1", connection=2)
        eventually(lambda: server.acknowledged)
    told = [c.over for c in intake.cut_offs if c.code == "socket-mode-is-off"]
    assert told == [True, False, True]


def test_another_program_on_the_apps_sockets_shows_until_it_is_gone(server, tmp_path):
    def shown():
        return [end for end in post.status().dead_ends if "socket-shared" in end.reason]

    server.other_sockets = 1
    with botpost.open(tmp_path / "bot.db") as post:
        post.add_bot("ada")
        post.connect(server.adapter(app_token=APP_TOKEN), bot="ada", conversations="*")
        with post.serving(lambda turn: None):
            eventually(shown)
            server.other_sockets = 0
            server.socket().send(json.dumps({"type": "disconnect", "reason": "warning"}))
            eventually(lambda: not shown())


def test_a_lost_socket_that_slack_still_counts_is_no_other_program(server, intake):
    with closing(server.adapter(app_token=APP_TOKEN)) as slack, listening(slack, intake):
        first, server.other_sockets = server.socket(), 1
        first.close()
        server.push(server.say("hi"), "e1", connection=2)
        eventually(lambda: server.acknowledged)
    assert all(cut_off.over for cut_off in intake.cut_offs)


def test_one_channels_failing_membership_check_holds_only_its_own_event(server, intake):
    server.fail("conversations.info", Answer({}, 429, {"Retry-After": "600"}))
    shared = envelope(server.say("there")) | by("T2") | {"is_ext_shared_channel": True}
    with closing(server.adapter(app_token=APP_TOKEN)) as slack, listening(slack, intake):
        frame = {"type": "events_api", "envelope_id": "e1", "payload": shared}
        server.socket().send(json.dumps(frame))
        server.push(server.say("here", "D1"), "e2")
        eventually(lambda: server.acknowledged)
    assert (server.acknowledged, [event.text for event in intake.live]) == (["e2"], ["here"])


def test_a_steady_stream_leaves_each_frame_its_time_for_lookups(server, intake, monkeypatch):
    """Each frame comes before the socket's next idle tick, and a second after the last."""
    now = [0.0]
    for module in (adapter, lookups):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(sockets, "TICK_SECONDS", 1)
    server.people |= {f"U{n}" for n in range(5)}
    with closing(server.adapter(app_token=APP_TOKEN)) as slack, listening(slack, intake):
        for n in range(5):
            server.push(server.say("hi", user=f"U{n}", bot_id="B9"), f"e{n}")
            eventually(lambda n=n: len(server.acknowledged) > n)
            now[0] += 1
        server.socket().close()
    assert [message.from_bot for message in intake.live] == [False] * 5


@pytest.mark.parametrize("code", ["invalid_auth", "not_allowed_token_type", "forbidden_team"])
def test_a_refused_app_token_comes_with_advice(server, intake, code):
    server.fail("connections.open", error(code))
    slack = server.client(server.adapter(app_token=APP_TOKEN))
    with pytest.raises(ProviderError, match=code) as refused:
        slack.listen(intake, Event())
    assert "SLACK_APP_TOKEN" in refused.value.advice
