"""Whatever stops a Lark bot from hearing or answering shows in `status`, with its remedy."""

import json

import pytest
from tests.providers.lark_server import DM, GROUP, LarkServer, refusal, seal
from tests.providers.loopback import eventually

import botpost
from botpost.providers import listening, sockets


@pytest.fixture
def server():
    with LarkServer() as server:
        yield server


@pytest.fixture
def post(tmp_path, monkeypatch):
    monkeypatch.setattr(listening, "OUTAGE_SECONDS", 0)
    monkeypatch.setattr(sockets, "STEADY_SECONDS", 0)
    with botpost.open(tmp_path / "bot.db") as post:
        post.add_bot("ada")
        yield post


def connect(post, server, **options):
    lark = server.provider(**options)
    post.connect(lark, bot="ada", conversations="*")
    return lark


def shown(post, kind="cut-off"):
    return " ".join(repr(end) for end in post.status().dead_ends if end.kind == kind)


@pytest.mark.parametrize(
    ("code", "remedy"),
    [(1000040351, "https://open.feishu.cn"), (1000040345, "App Secret"), (1000040999, "published")],
)
def test_a_final_refusal_of_the_long_connection(server, post, code, remedy):
    server.is_other_brand = True
    if code != 1000040351:
        server.fail("ws/endpoint", refusal(code, 200))
    connect(post, server)
    with post.serving(lambda turn: None) as serving:
        eventually(lambda: serving.failures and remedy in shown(post))
        assert post.status().accounts[0].connection == "cut-off"
    assert len(server.seen("ws/endpoint")) == 1


@pytest.mark.parametrize(
    ("code", "words"), [(1000040350, "50 long connections"), (1, "(1)"), (None, "http-403")]
)
def test_a_passing_refusal_is_shown_while_it_lasts(server, post, code, words):
    server.refuses_handshakes = True
    if code:
        server._endpoint = lambda body: refusal(code, 200)
    connect(post, server)
    with post.serving(lambda turn: None):
        eventually(lambda: words in shown(post))
        server.refuses_handshakes = False
        vars(server).pop("_endpoint", None)
        eventually(lambda: not shown(post))


@pytest.mark.parametrize("secrets", [{"encrypt_key": None}, {"encrypt_key": "the old key"}])
def test_a_webhook_with_other_secrets_than_the_consoles(server, post, secrets):
    lark = connect(post, server, webhook=True, **secrets)
    assert (lark.webhook({}, b"{}").status, shown(post)) == (401, "")
    server.say("hello", mention=True)
    assert server.deliver(lark.webhook) == [401]
    assert "LARK_ENCRYPT_KEY" in shown(post)
    assert server.deliver(connect(post, server, webhook=True).webhook) == [200]
    assert not shown(post)


def test_removal_from_a_group(server, post):
    lark = connect(post, server, webhook=True)
    server.membership("deleted")
    server.deliver(lark.webhook)
    assert "Add it again" in shown(post)
    assert GROUP in shown(post)
    assert "Private plans" not in shown(post)
    server.membership("added")
    server.deliver(lark.webhook)
    assert not shown(post)


@pytest.mark.parametrize(("chat", "mention"), [(GROUP, True), (DM, False), (GROUP, False)])
def test_an_unreadable_message_is_shown_if_it_addressed_the_bot(server, post, chat, mention):
    lark = connect(post, server, webhook=True)
    event = server.say("x", chat=chat, mention=mention).event()
    event["event"]["message"]["content"] = json.dumps({"text": 7})
    assert lark.webhook(*seal(event)).status == 200
    assert bool(shown(post, "unreadable")) is (mention or chat == DM)


def reply(post):
    turn = post.claim()
    turn.reply("ok")
    turn.finish()
    return post.dispatch()


def test_without_the_group_scope_a_reply_waits_and_names_it(server, post):
    server.reads_groups = False
    server.say("hi", mention=True)
    server.deliver(connect(post, server, webhook=True).webhook)
    reply(post)
    assert server.sent == []
    assert "im:message.group_msg" in shown(post, "fetch-failing")


def test_a_host_that_does_without_the_group_scope_can_reply(server, post):
    server.reads_groups = False
    asked = server.say("one", mention=True)
    server.edit(asked, "two", announce=True)
    server.deliver(connect(post, server, webhook=True, history=False).webhook)
    turn = post.claim()
    assert turn.messages[0].text.endswith("two")
    turn.reply("ok")
    assert post.dispatch().state == "accepted"


@pytest.mark.parametrize(("chat", "reads_groups"), [(DM, False), (GROUP, True)])
def test_such_a_host_still_checks_the_sources_that_it_can(server, post, chat, reads_groups):
    server.reads_groups = reads_groups
    asked = server.say("one", mention=True, chat=chat)
    server.deliver(connect(post, server, webhook=True, history=False).webhook)
    turn = post.claim()
    server.edit(asked, "two")
    with pytest.raises(botpost.Refused, match="source-revised"):
        turn.reply("ok")
