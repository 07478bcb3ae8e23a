import asyncio
import json
import logging
from contextlib import closing
from threading import Event

import httpx
import pytest
from tests.providers.loopback import DROP, Answer, RecordingIntake, eventually, listening
from tests.providers.slack_server import APP_TOKEN, SELF, SlackServer, envelope, error, signed

from botpost.errors import InvalidInput, Refused
from botpost.events import File, Retraction, Unreadable
from botpost.provider import ProviderError, Route
from botpost.providers.slack import Slack
from botpost.providers.slack.api import WebApi

THROTTLED = Answer({"ok": False, "error": "ratelimited"}, 429, {"Retry-After": "60"})
EMPTY = Answer({"ok": True, "messages": []})
DOMAINS = ("slack.com", "slack-gov.com")


@pytest.fixture
def server():
    with SlackServer() as server:
        yield server


@pytest.fixture
def intake():
    return RecordingIntake()


@pytest.fixture
def slack(server, intake):
    with closing(server.adapter()) as slack:
        slack.identify()
        slack.attach(intake)
        yield slack


@pytest.fixture
def socket_mode(server):
    with closing(server.adapter(app_token=APP_TOKEN)) as slack:
        yield slack


def texts(events):
    return [event.text for event in events]


def test_capabilities_follow_the_scopes_and_the_transport(server, slack, socket_mode):
    full = slack.identify()
    assert (full.self_id, full.capabilities.exclusive) == (SELF, False)
    assert full.capabilities.files == full.capabilities.history == "supported"
    server.scopes = "chat:write"
    bare = socket_mode.identify()
    assert (bare.fingerprint, bare.capabilities.exclusive) == (full.fingerprint, True)
    assert bare.capabilities.reply == "supported"
    assert bare.capabilities.history == bare.capabilities.send_files == "permission-missing"


def test_from_env_names_what_is_missing(server, monkeypatch):
    for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "SLACK_SIGNING_SECRET"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SLACK_BASE_URL", f"{server.url}/api")
    for complaint, name, value in [
        ("SLACK_BOT_TOKEN", "SLACK_BOT_TOKEN", "xoxp-person"),
        ("not a user", "SLACK_BOT_TOKEN", "xoxb-bot-s3cret\n"),
        ("SLACK_SIGNING_SECRET", "SLACK_APP_TOKEN", APP_TOKEN),
    ]:
        with pytest.raises(InvalidInput, match=complaint):
            Slack.from_env()
        monkeypatch.setenv(name, value)
    with closing(Slack.from_env()) as slack:
        assert slack.identify().self_id == SELF
    with closing(Slack.from_env(app_token=None, signing_secret="given")) as slack:
        assert not slack.identify().capabilities.exclusive


def test_a_delivery_through_asgi_is_committed(server, slack, intake):
    headers, body = signed(envelope(server.say("héllo")))

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(slack.asgi)) as client:
            return await client.post("http://app.test/", headers=headers, content=body)

    assert asyncio.run(post()).status_code == 200
    assert texts(intake.live) == ["héllo"]


def test_before_connecting_only_the_challenge_is_answered(server):
    with closing(server.adapter()) as slack:
        answer = slack.webhook(*signed({"type": "url_verification", "challenge": "<c>"}))
        assert json.loads(answer.body) == {"challenge": "<c>"}
        assert slack.webhook(*signed(envelope(server.say("hi")))).status == 503


def test_a_bad_delivery_stores_nothing(server, slack, socket_mode, intake):
    good = envelope(server.say("hi"))
    headers, body = signed(good)
    for delivery, status in [
        (signed(good, secret="another"), 401),
        (signed(good, age=310), 401),
        (signed(good, age=-310), 401),
        ((headers, body + b" "), 401),
        (({}, body), 401),
        ((headers | {"X-Slack-Signature": "é\ud800"}, body), 401),
        ((headers | {"X-Slack-Request-Timestamp": "²"}, body), 401),
        (signed(b"[]"), 400),
        (signed(b'{"event":' * 500_000 + b"1" + b"}" * 500_000), 400),
        (signed(body + b" " * 2**23), 413),
    ]:
        assert slack.webhook(*delivery).status == status
    socket_mode.attach(intake)
    assert socket_mode.webhook(headers, body).status == 401
    assert intake.batches == []


def test_a_failed_commit_is_not_acknowledged(server, slack, intake):
    delivery = signed(envelope(server.say("hi")))
    intake.refusals.append(Refused("busy", ""))
    assert [slack.webhook(*delivery).status for _ in range(2)] == [503, 200]
    assert texts(intake.live) == ["hi"]


def test_an_unfamiliar_event_and_another_workspaces_are_acknowledged(server, slack, intake):
    foreign = envelope(server.say("theirs"), team="T2")
    shared = envelope(server.say("shared"), team="T2") | {"authorizations": [{"team_id": "T1"}]}
    for payload in (envelope({"type": "new_kind"}), foreign, shared):
        assert slack.webhook(*signed(payload)).status == 200
    assert intake.live[0] == Unreadable(reason="the event is for another workspace")
    assert texts(intake.live[1:]) == ["shared"]


def test_a_socket_acknowledges_only_what_was_committed(server, socket_mode, intake, caplog):
    caplog.set_level(logging.DEBUG)
    event = server.say("private words")
    intake.refusals.append(Refused("busy", ""))
    with listening(socket_mode, intake):
        server.socket().send("not json")
        server.push(event, "first try")
        server.push(event, "second try", connection=2)
        server.push({"type": "new_kind"}, "unfamiliar", connection=2)
        eventually(lambda: len(server.acknowledged) == 2)
    assert server.acknowledged == ["second try", "unfamiliar"]
    assert texts(intake.live) == ["private words"]
    assert "busy" in caplog.text
    assert "s3cret" not in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize("how", ["refresh", "cut", "dial", "handshake"])
def test_a_socket_reconnects(server, socket_mode, intake, how):
    if how == "dial":
        server.fail("connections.open", DROP)
    if how == "handshake":
        server.fail("connections.open", Answer({"ok": True, "url": f"ws{server.url[4:]}/a/link"}))
        server.fail("link", DROP)
    with listening(socket_mode, intake):
        if how == "refresh":
            server.socket().send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
        if how == "cut":
            server.socket().socket.shutdown(2)
        server.push(server.say("hi"), "e1", connection=2 if how in ("refresh", "cut") else 1)
        eventually(lambda: server.acknowledged)
    assert len(server.seen("connections.open")) == 2
    assert texts(intake.live) == ["hi"]


def test_closing_ends_listening(server, socket_mode, intake):
    with listening(socket_mode, intake) as thread:
        server.socket()
        socket_mode.close()
        eventually(lambda: not thread.is_alive())


def test_a_revoked_app_token_ends_listening(server, socket_mode, intake):
    server.fail("connections.open", error("token_revoked"))
    with pytest.raises(ProviderError, match="token_revoked"):
        socket_mode.listen(intake, Event())


def test_a_fetched_copy_equals_the_delivered_one_until_it_changes(server, slack, intake):
    root = server.say("root")
    reply, _ = (server.say(text, thread_ts=root["ts"]) for text in ("reply", "neighbour"))
    routes = [Route("C1", root["ts"]), Route("C1", reply["ts"], thread=root["ts"])]
    for event in (root, reply):
        slack.webhook(*signed(envelope(event)))
    assert [slack.fetch(route)[0] for route in routes] == intake.live

    server.channels["C1"][1] |= {"text": "fixed", "edited": {"ts": "1800000030.000000"}}
    [edited] = slack.fetch(routes[1])
    assert (edited.text, edited.edited_at) == ("fixed", 1800000030)
    server.delete(reply["ts"])
    server.channels["C1"][0]["subtype"] = "tombstone"
    for route in routes:
        assert slack.fetch(route) == [Retraction(conversation="C1", id=route.message)]


@pytest.mark.parametrize("answer", [Answer({"ok": True}), error("no"), error("not_in_channel")])
def test_a_failed_fetch_is_no_retraction(server, slack, answer):
    server.fail("history", answer)
    with pytest.raises(ProviderError):
        slack.fetch(Route("C1", server.say("hi")["ts"]))


def test_a_reply_is_fetched_without_its_thread_and_under_a_deleted_root(server, slack):
    root = server.say("root")["ts"]
    reply = server.say("reply", thread_ts=root)["ts"]
    server.delete(root)
    for thread in (None, root, "1.000001"):
        [found] = slack.fetch(Route("C1", reply, thread=thread))
        assert (found.text, found.thread) == ("reply", root)
    server.delete(reply)
    assert slack.fetch(Route("C1", reply)) == [Retraction(conversation="C1", id=reply)]


@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize(
    "answer", [EMPTY, THROTTLED, error("method_not_supported_for_channel_type")]
)
def test_a_listing_that_lacks_a_message_is_no_retraction(server, slack, in_thread, answer):
    root = server.say("root")["ts"]
    reply = server.say("reply", thread_ts=root)["ts"]
    server.fail("replies", *[EMPTY] * in_thread, answer)
    with pytest.raises(ProviderError):
        slack.fetch(Route("C1", reply, thread=root if in_thread else None))


@pytest.mark.parametrize("thread", [None, "1.000001"])
def test_a_message_that_the_plan_hides_is_no_retraction(server, slack, thread):
    server.fail("history", Answer({"ok": True, "messages": [], "is_limited": True}))
    with pytest.raises(ProviderError, match="hidden-by-plan"):
        slack.fetch(Route("C1", "1.000002", thread=thread))


@pytest.mark.parametrize("in_thread", [False, True])
def test_history_is_the_newest_messages_after_the_cursor(server, slack, in_thread):
    server.page_size = 2
    root = server.say("root")["ts"]
    where = {"thread_ts": root} if in_thread else {}
    route = Route("C1", thread=where.get("thread_ts"))
    for n in range(5):
        server.say(f"n{n}", **where)
    page = slack.history(route, None, 3)
    assert texts(page.events) == ["n2", "n3", "n4"]
    idle = slack.history(route, page.cursor, 3)
    assert (idle.events, idle.cursor) == ([], page.cursor)
    server.say("later", **where)
    assert texts(slack.history(route, page.cursor, 3).events) == ["later"]


def test_throttled_history_gives_what_it_has_and_then_waits(server, slack):
    first = {"messages": [server.say("newest")], "response_metadata": {"next_cursor": "1"}}
    server.fail("history", Answer({"ok": True, **first}), THROTTLED)
    assert texts(slack.history(Route("C1"), None, 50).events) == ["newest"]
    with pytest.raises(ProviderError, match="ratelimited") as held:
        slack.history(Route("C1"), None, 50)
    assert 0 < held.value.retry_after <= 60
    assert len(server.seen("history")) == 2


def test_a_mention_under_a_file_gets_it_by_one_lookup(server, slack, intake):
    hosted = server.host("data.csv", b"1,2")
    root = server.say("", subtype="file_share", files=[hosted])["ts"]
    asked = server.say(f"<@{SELF}> sum", thread_ts=root)
    for event in (asked, asked | {"type": "app_mention"}, server.say("aside", thread_ts=root)):
        slack.webhook(*signed(envelope(event)))
    file = File(id=hosted["id"], name="data.csv", message=root)
    assert [message.files for message in intake.live] == [(file,), (file,), ()]
    assert len(server.seen("conversations.")) == 1

    route = Route("C1", asked["ts"], thread=root)
    assert b"".join(slack.download(route, file)) == b"1,2"
    server.channels["C1"][0]["files"] = [{"id": hosted["id"], "mode": "tombstone"}]
    with pytest.raises(ProviderError, match="file-not-on-source"):
        next(slack.download(route, file))
    server.delete(asked["ts"])
    with pytest.raises(ProviderError, match="source-retracted"):
        next(slack.download(route, file))


def test_a_failed_lookup_loses_no_message(server, slack, intake):
    server.fail("history", THROTTLED)
    asked = server.say(f"<@{SELF}>", thread_ts=server.say("root")["ts"])
    assert slack.webhook(*signed(envelope(asked))).status == 200
    assert [message.id for message in intake.live] == [asked["ts"]]


def test_a_slack_connect_file_gets_its_name(server, slack, intake):
    hosted = server.host("data.csv")
    event = server.say("", subtype="file_share", files=[hosted])
    stub = {"id": hosted["id"], "mode": "file_access", "file_access": "check_file_info"}
    slack.webhook(*signed(envelope(event | {"files": [stub]})))
    assert intake.live == slack.fetch(Route("C1", event["ts"]))


def test_only_the_file_itself_is_downloaded_and_only_from_slack(server, slack):
    hosted = server.host("data.csv", b"1,2")
    route = Route("C1", server.say("", files=[hosted])["ts"])
    file = File(id=hosted["id"], name="data.csv")
    for answer, reason in [
        (Answer(b"<html>", headers={"Content-Type": "text/html; charset=utf-8"}), "sign-in-page"),
        (Answer(b"", 302, {"Location": "/sign/in"}), "sign-in-page"),
        (Answer(b"", 302, {"Location": "https://other.invalid/"}), "redirected"),
    ]:
        server.fail("/files/", answer)
        with pytest.raises(ProviderError, match=reason):
            next(slack.download(route, file))
    server.fail("/files/", Answer(b"", 302, {"Location": f"/files/{file.id}?origin=1"}))
    assert b"".join(slack.download(route, file)) == b"1,2"
    with SlackServer() as other:
        hosted["url_private_download"] = f"{other.url}/files/F1"
        with pytest.raises(ProviderError, match="foreign-host"):
            next(slack.download(route, file))
        assert other.requests == []


def test_a_redirect_to_slacks_file_hosts_is_followed_without_the_token(server, slack, monkeypatch):
    hosted = server.host("a.pdf")
    route = Route("C1", server.say("", files=[hosted])["ts"])
    file = File(id=hosted["id"], name="a.pdf")
    with SlackServer() as other:
        server.fail("/files/", *[Answer(b"", 302, {"Location": f"{other.url}/signed"})] * 2)
        other.fail("/signed", Answer(b"%PDF"))
        with pytest.raises(ProviderError, match="redirected"):
            next(slack.download(route, file))
        monkeypatch.setattr("botpost.providers.slack.api.FILE_HOSTS", ["127.0.0.1"])
        assert b"".join(slack.download(route, file)) == b"%PDF"
        assert [request.token for request in other.requests] == [None]


@pytest.mark.parametrize(("domain", "other"), [DOMAINS, DOMAINS[::-1]])
def test_a_token_stays_within_its_own_slack(domain, other):
    own = WebApi("xoxb-made-up", f"https://{domain}/api", 1).http.own  # calls nothing
    for address in ("wss://wss-primary.{}/link", "https://files.{}/a"):
        assert own(address.format(domain))
        with pytest.raises(ProviderError, match="foreign-host"):
            own(address.format(other))
