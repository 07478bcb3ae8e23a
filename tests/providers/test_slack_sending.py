import json
from contextlib import closing

import pytest
from slack_sdk import WebClient
from tests.providers.loopback import DROP, Answer, RecordingIntake
from tests.providers.slack_server import (
    SELF,
    TOKEN,
    SlackServer,
    arguments,
    envelope,
    error,
    signed,
)

from botpost.provider import (
    Accepted,
    NotSent,
    Outgoing,
    ProviderError,
    Rejected,
    Route,
    Unknown,
    Upload,
)


@pytest.fixture
def server():
    with SlackServer() as server:
        yield server


@pytest.fixture
def slack(server):
    with closing(server.adapter()) as slack:
        yield slack


@pytest.fixture
def sdk(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    client = WebClient(TOKEN, base_url=f"{server.url}/api/", retry_handlers=[])
    client.proxy = None
    return client


@pytest.fixture
def file_reply(server, tmp_path):
    (tmp_path / "copy").write_bytes(b"a,b\n")
    route = Route("C1", server.say("question")["ts"])
    return Outgoing("k1", route, file=Upload("résumé.csv", 4, tmp_path / "copy"))


def test_a_reply_is_the_request_that_the_sdk_makes(server, slack, sdk):
    asked = server.say("question")["ts"]
    receipt = slack.send(Outgoing("k1", Route("C1", asked), "<!channel> & <@U7>"))
    assert receipt == Accepted(server.channels["C1"][-1]["ts"])
    sdk.chat_postMessage(
        channel="C1",
        thread_ts=asked,
        text="&lt;!channel&gt; &amp; &lt;@U7&gt;",
        mrkdwn=False,
        unfurl_links=False,
        unfurl_media=False,
        metadata={"event_type": "botpost_send", "event_payload": {"key": "k1"}},
    )
    ours, theirs = ((r.json, r.token, r.headers["content-type"]) for r in server.requests)
    assert ours == theirs


@pytest.mark.parametrize(
    ("route", "thread"),
    [
        (Route("C1", "1.2", thread="1.1"), "1.1"),
        (Route("D1", "1.2", thread="1.1", direct=True), "1.1"),
        (Route("D1", "1.2", direct=True), None),
        (Route("C1"), None),
    ],
)
def test_where_a_send_lands(server, slack, route, thread):
    slack.send(Outgoing("k1", route, "hi"))
    assert server.channels[route.conversation][-1].get("thread_ts") == thread


def test_only_a_user_that_the_host_names_is_pinged(server, slack):
    slack.send(Outgoing("k1", Route("C1"), "<@U8>", ("U7",)))
    smuggled = slack.send(Outgoing("k2", Route("C1"), "hi", ("U7> <!channel",)))
    assert smuggled == Rejected("mention-is-not-a-user-id")
    assert [message["text"] for message in server.channels["C1"]] == ["<@U7> &lt;@U8&gt;"]


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (error("ratelimited"), NotSent("ratelimited")),
        (error("not_in_channel"), Rejected("not_in_channel")),
        (error("restricted_action_thread_locked"), Rejected("restricted_action_thread_locked")),
        (error("internal_error"), Unknown("internal_error")),
        (error("never_heard_of"), Unknown("never_heard_of")),
        (Answer(b"", 503), Unknown("http-503")),
        (Answer({"ok": True}), Unknown("unreadable-response")),
        (Answer({"ts": "1.2"}), Unknown("unreadable-response")),
    ],
)
def test_a_failed_send_is_sorted_and_not_repeated(server, slack, fault, outcome):
    server.fail("postMessage", fault)
    assert slack.send(Outgoing("k1", Route("C1"), "hi")) == outcome
    assert len(server.requests) == 1


PASSING = "message_limit_exceeded org_login_required team_added_to_org request_timeout"
FINAL = """
    accesslimited app_access_restricted attachment_payload_limit_exceeded blocked_file_type
    channels_limit_exceeded deprecated_endpoint duplicate_message_not_found enterprise_is_restricted
    file_type_not_allowed file_uploads_except_images_disabled invalid_arg_name invalid_blocks
    invalid_charset invalid_post_type metadata_must_be_sent_from_app method_deprecated
    missing_argument missing_file_data missing_post_type missing_scope msg_blocks_too_long
    posting_to_channel_denied send_on_behalf_not_allowed slack_connect_blocked_file_type
    slack_connect_lists_sharing_blocked team_not_found too_many_attachments
    two_factor_setup_required user_is_external_guest
"""
PARTLY_DONE = "internal_error fatal_error service_unavailable file_update_failed"


@pytest.mark.parametrize(
    ("codes", "outcome"),
    [(PASSING, NotSent), (FINAL, Rejected), (PARTLY_DONE, Unknown)],
    ids=["passing", "final", "partly-done"],
)
def test_each_documented_error_is_sorted_by_what_it_proves(
    server, slack, file_reply, codes, outcome
):
    for code in codes.split():
        server.fail("/api/", error(code), error(code))
        assert slack.send(Outgoing("k1", Route("C1"), "hi")) == outcome(code)
        assert slack.send(file_reply, "F1") == outcome(code)


def test_a_dropped_response_is_unknown_and_history_has_the_key(server, slack):
    server.fail("postMessage", DROP)
    assert slack.send(Outgoing("k1", Route("C1"), "a < b")) == Unknown("disconnected")
    [echo] = slack.history(Route("C1"), None, 10).events
    assert (echo.sender, echo.key, echo.text) == (SELF, "k1", "a < b")


def test_an_echo_without_its_key_is_looked_up_only_if_no_receipt_came(server, slack):
    slack.attach(intake := RecordingIntake())
    server.fail("postMessage", DROP)
    for key in ("lost", "received"):
        slack.send(Outgoing(key, Route("C1"), "hi"))
    for message in server.channels["C1"]:
        stripped = server.event_of(message) | {"metadata": {"event_type": "botpost_send"}}
        slack.webhook(*signed(envelope(stripped)))
    assert [echo.key for echo in intake.live] == ["lost", None]
    assert len(server.seen("history")) == 1


def test_throttling_holds_that_channel_only(server, slack):
    server.fail("postMessage", Answer(b"", 429, {"Retry-After": "30"}))
    first, second, other = (slack.send(Outgoing("k", Route(c), "hi")) for c in ("C1", "C1", "D1"))
    assert first == NotSent("http-429", 30)
    assert (type(second), type(other)) == (NotSent, Accepted)
    assert len(server.requests) == 2


def test_a_file_is_uploaded_as_the_sdk_does_and_shows_only_when_sent(
    server, slack, sdk, file_reply
):
    prepared = slack.prepare(file_reply)
    assert len(server.channels["C1"]) == 1
    assert slack.send(file_reply, prepared) == Accepted(acknowledgement=prepared)
    asked = file_reply.route.message
    echo = slack.history(Route("C1", thread=asked), None, 1).events[0]
    assert (echo.key, echo.files[0].name) == ("k1", "résumé.csv")

    sdk.files_upload_v2(filename="résumé.csv", content=b"a,b\n", channel="C1", thread_ts=asked)
    ours, theirs = map(arguments, server.seen("getUploadURLExternal"))
    assert ours == theirs
    assert [(r.body, r.token) for r in server.seen("/upload/")] == [(b"a,b\n", None)] * 2
    ours, theirs = map(arguments, server.seen("completeUploadExternal"))
    assert json.loads(ours.pop("files")) == [{"id": prepared}]
    assert ours == {name: value for name, value in theirs.items() if name != "files"}


def test_a_failed_upload_a_lost_source_and_a_lost_answer_stay_distinct(server, slack, file_reply):
    server.fail("/upload/", DROP)
    with pytest.raises(ProviderError, match="disconnected") as failed:
        slack.prepare(file_reply)
    assert not failed.value.permanent
    assert slack.send(file_reply) == Rejected("file-not-uploaded")
    server.fail("completeUploadExternal", DROP)
    assert slack.send(file_reply, slack.prepare(file_reply)) == Unknown("disconnected")
    server.delete(file_reply.route.message)
    with pytest.raises(ProviderError, match="source-retracted"):
        slack.prepare(file_reply)
    assert len(server.seen("completeUploadExternal")) == 1
