"""`serve` with each real adapter, against the loopback servers."""

from tests.providers.lark_server import LarkServer
from tests.providers.loopback import DROP, eventually
from tests.providers.slack_server import APP_TOKEN, SELF, SlackServer
from tests.providers.wechat_server import WeChatServer
from tests.runtime.support import echo, states


def test_slack_socket_mode(post):
    with SlackServer() as slack:
        post.connect(slack.adapter(app_token=APP_TOKEN), bot="ada", conversations="*")
        slack.fail("chat.postMessage", DROP)
        with post.serving(lambda turn: turn.reply("<!channel> hi")):
            asked = slack.say(f"<@{SELF}> hello")
            slack.push(asked, "e1")
            slack.push(asked | {"type": "app_mention"}, "e2")
            eventually(lambda: states(post) == ["unknown"])
            (reply,) = slack.channels["C1"][1:]
            slack.push(slack.event_of(reply), "e3")
            eventually(lambda: states(post) == ["accepted"] and len(slack.acknowledged) == 3)
        assert (reply["text"], reply["thread_ts"]) == ("&lt;!channel&gt; hi", asked["ts"])
        assert len(slack.seen("chat.postMessage")) == 1


def test_lark_long_connection(post):
    with LarkServer() as lark:
        post.connect(lark.provider(), bot="ada", conversations="*", context=True)
        lark.say("nearby")
        asked = lark.say("tea", mention=True)

        def answer(turn):
            if "tea" in turn.messages[0].text:
                lark.edit(asked, "coffee")  # no event tells of it
            turn.reply(f"{turn.messages[0].text.split()[-1]}, {turn.context[0].text}")

        lark.fail("/reply", DROP)
        with post.serving(answer):
            eventually(lambda: states(post) == ["accepted"])
        assert [(sent.text, sent.parent) for sent in lark.sent] == [("coffee, nearby", asked.id)]
        assert len(lark.seen("/reply")) == 2  # under one key


def test_wechat(post, tmp_path):
    with WeChatServer() as wechat:
        post.connect(wechat.provider(tmp_path / "pairing"), bot="ada", conversations="*")
        with post.serving(echo):
            first = wechat.say("one")
            eventually(lambda: states(post) == ["accepted"])
            wechat.fail("sendmessage", DROP)
            second = wechat.say("two")
            eventually(lambda: states(post) == ["accepted", "unknown"])
        assert [(sent.text, sent.answers) for sent in wechat.sent] == [
            ("one", first),
            ("two", second),
        ]
        assert post.outbox()[0].receipts[0].kind == "client-acknowledgement"
