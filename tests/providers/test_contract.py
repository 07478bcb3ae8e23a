"""Each adapter, by each of its transports, through the real core."""

import time
from contextlib import suppress
from html import unescape

import pytest
from tests.providers import lark_server, matrix_server, slack_server, wechat_server
from tests.providers.loopback import DROP, Answer
from websockets.exceptions import ConnectionClosed

from botpost.testing.contract import Platform, Posted, ProviderContract


class Loopback(Platform):
    def __init__(self, server, **options):
        self.server, self.options = server, options

    def fail_next_send(self, fault):
        faults = {
            "throttle": Answer({}, 429),
            "refuse": self.refusal,
            "server-error": Answer(b"", 500),
            "lose-answer": DROP,
        }
        self.server.fail(self.send_path, faults[fault])


class SlackByWebhook(Loopback):
    secrets = ("s3cret",)
    ping = "<!channel> <@U7>"
    send_path, refusal = "chat.postMessage", slack_server.error("not_in_channel")

    def __init__(self, server, **options):
        super().__init__(server, **options)
        server.scopes = slack_server.LISTING_SCOPES
        self.waiting, self.announced = [], set()

    def provider(self):
        return self.server.adapter(**self.options)

    def chat(self, text, prefix="", **fields):
        escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return self.server.say(prefix + escaped, **fields)["ts"]

    def say(self, text, **fields):
        return self.chat(text, f"<@{slack_server.SELF}> ", **fields)

    def share(self, name, content):
        return self.say("see", subtype="file_share", files=[self.server.host(name, content)])

    def find(self, id):
        return next(message for message in self.server.channels["C1"] if message["ts"] == id)

    def repeat(self, id):
        self.waiting.append(self.server.event_of(self.find(id)) | {"type": "app_mention"})

    def edit(self, id, text):
        edited = {"ts": f"{time.time() + 1:.6f}"}
        self.find(id).update(text=f"<@{slack_server.SELF}> {text}", edited=edited)
        self.change("message_changed", message=self.find(id))

    def retract(self, id):
        self.server.delete(id)
        self.change("message_deleted", deleted_ts=id)

    def change(self, subtype, **fields):
        change = {"type": "message", "subtype": subtype, "ts": f"{time.time() + 1:.6f}"}
        self.waiting.append(self.server.event_of(change | fields))

    def posted(self):
        own = [m for m in self.server.channels["C1"] if m["user"] == slack_server.SELF]
        return [
            Posted(unescape(m["text"]), m.get("thread_ts"), "<" in m["text"], self.file_of(m))
            for m in own
        ]

    def file_of(self, message):
        return next((self.server.files[file["id"]][1] for file in message.get("files", ())), None)

    def deliver(self, provider):
        for message in self.server.channels["C1"]:
            if message["ts"] not in self.announced:
                self.announced.add(message["ts"])
                self.waiting.append(self.server.event_of(message))
        self.offer(provider)

    def offer(self, provider):
        def taken(event):
            return (
                provider.webhook(*slack_server.signed(slack_server.envelope(event))).status == 200
            )

        self.waiting = [event for event in self.waiting if not taken(event)]


class SlackBySocket(SlackByWebhook):
    def __init__(self, server):
        super().__init__(server, app_token=slack_server.APP_TOKEN)
        self.pushed = set()

    def offer(self, provider):
        connection = len(self.server.sockets)
        for number, event in enumerate(self.waiting if connection else ()):
            if f"e{number}" not in self.server.acknowledged:
                with suppress(ConnectionClosed):
                    if (number, connection) not in self.pushed:
                        self.pushed.add((number, connection))
                        self.server.push(event, f"e{number}", connection)


class MatrixRoom(Loopback):
    secrets = (matrix_server.TOKEN,)
    ping = "@room"
    send_path, refusal = "/send/", matrix_server.error(403, "M_FORBIDDEN")
    mention = (("m.mentions", {"user_ids": [matrix_server.SELF]}),)

    def provider(self):
        return self.server.adapter()

    def chat(self, text):
        return self.server.say(text)

    def say(self, text, **content):
        return self.server.say(text, **dict(self.mention), **content)

    def share(self, name, content):
        self.server.media["shared"] = content
        return self.say(name, msgtype="m.file", url="mxc://hs.test/shared")

    def repeat(self, id):
        event = self.server.events[int(id[1:])]
        self.server.add(event["content"], event_id=id, origin_server_ts=event["origin_server_ts"])

    def edit(self, id, text):
        new = {"msgtype": "m.text", "body": text, **dict(self.mention)}
        relation = {"rel_type": "m.replace", "event_id": id}
        self.server.say(f"* {text}", **{"m.new_content": new, "m.relates_to": relation})

    def retract(self, id):
        self.server.add({"redacts": id}, kind="m.room.redaction", redacts=id)

    def posted(self):
        own = [e["content"] for e in self.server.events if e["sender"] == matrix_server.SELF]
        return [
            Posted(
                content["body"],
                content["m.relates_to"]["m.in_reply_to"]["event_id"],
                content.get("m.mentions") != {},
                self.server.media.get(content.get("url", "").rpartition("/")[2]),
            )
            for content in own
        ]


class LarkGroup(Loopback):
    secrets = (lark_server.APP_SECRET, lark_server.ENCRYPT_KEY, "t-tenant-", "socket-ticket")
    ping = '<at user_id="all"></at>'
    send_path, refusal = "/reply", lark_server.refusal(230002)

    def provider(self):
        return self.server.provider(**self.options)

    def deliver(self, provider):
        if self.options:
            self.server.deliver(provider.webhook)

    def chat(self, text):
        return self.server.say(text).id

    def say(self, text):
        return self.server.say(text, mention=True).id

    def share(self, name, content):
        file = self.server.share_file(name, content)
        return self.server.say("see", mention=True, reply_to=file).id

    def repeat(self, id):
        self.server.pending.append(self.server.messages[id].event())

    def edit(self, id, text):
        self.server.edit(self.server.messages[id], text)

    def retract(self, id):
        self.server.recall(self.server.messages[id], announce=False)

    def posted(self):
        files = {key: content for key, (_, content) in self.server.files.items()}
        return [
            Posted(m.text, m.parent, bool(m.pings), files.get(m.content.get("file_key")))
            for m in self.server.sent
        ]


class WeChatOwner(Loopback):
    secrets = ("bot-token-secret", "context-secret")
    send_path, refusal = "sendmessage", Answer({}, 403)

    def provider(self):
        return self.server.provider(**self.options)

    def say(self, text):
        return self.server.say(text)

    def repeat(self, id):
        self.server.push(next(m for m in self.server.log if str(m["message_id"]) == id))

    def posted(self):
        return [Posted(sent.text, sent.answers) for sent in self.server.sent]


class TestSlack(ProviderContract):
    @pytest.fixture(params=[SlackByWebhook, SlackBySocket])
    def platform(self, request):
        with slack_server.SlackServer() as server:
            yield request.param(server)


class TestMatrix(ProviderContract):
    @pytest.fixture
    def platform(self):
        with matrix_server.MatrixServer() as server:
            yield MatrixRoom(server)


class TestLark(ProviderContract):
    @pytest.fixture(params=[{}, {"webhook": True}], ids=["socket", "webhook"])
    def platform(self, request):
        with lark_server.LarkServer() as server:
            yield LarkGroup(server, **request.param)


class TestWeChat(ProviderContract):
    @pytest.fixture
    def platform(self, tmp_path):
        with wechat_server.WeChatServer() as server:
            yield WeChatOwner(server, directory=tmp_path / "wechat")
