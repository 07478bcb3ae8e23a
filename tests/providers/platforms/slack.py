"""A Slack channel for the contract, by each transport."""

import re
import time
from contextlib import contextmanager, suppress
from html import unescape
from unittest.mock import patch

from tests.providers import slack_server
from tests.providers.loopback import STALL, Answer, eventually
from tests.providers.platforms.base import Loopback, fenced
from tests.providers.slack_server import SELF, error
from websockets.exceptions import ConnectionClosed

from botpost.providers.slack import gaps
from botpost.testing.contract import Posted, Sample

REFUSALS = (
    *("message_limit_exceeded", "accesslimited", "app_access_restricted", "org_login_required"),
    *("team_added_to_org", "request_timeout", "slack_connect_file_link_sharing_blocked"),
    *("is_archived", "msg_too_long", "restricted_action_thread_locked", "token_revoked"),
)


def rich_text(*elements, kind="rich_text_section"):
    return [{"type": "rich_text", "elements": [{"type": kind, "elements": list(elements)}]}]


class SlackByWebhook(Loopback):
    secrets = ("s3cret",)
    ping = "<!channel> <@U7>"
    send_path, refusal = "chat.postMessage", error("not_in_channel")
    download_path = "/files/"

    def __init__(self, server, **options):
        super().__init__(server, **options)
        server.scopes = slack_server.LISTING_SCOPES
        self.waiting, self.announced, self.losing = [], set(), False

    def documented(self):
        return {code: error(code) for code in REFUSALS}

    def provider(self):
        adapter = self.server.adapter(**self.options)
        attach = adapter.attach
        adapter.attach = lambda intake: (setattr(self, "intake", intake), attach(intake))
        return adapter

    def chat(self, text, prefix="", **fields):
        escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return self.server.say(prefix + escaped, **fields)["ts"]

    def say(self, text, **fields):
        return self.chat(text, f"<@{SELF}> ", **fields)

    def share(self, name, content):
        return self.say("see", subtype="file_share", files=[self.server.host(name, content)])

    def find(self, id):
        return next(message for message in self.server.channels["C1"] if message["ts"] == id)

    def repeat(self, id):
        self.waiting.append(self.server.event_of(self.find(id)) | {"type": "app_mention"})

    def edit(self, id, text):
        edited = {"ts": f"{time.time() + 1:.6f}"}
        self.find(id).update(text=f"<@{SELF}> {text}", edited=edited)
        self.change("message_changed", message=self.find(id))

    def retract(self, id):
        self.server.delete(id)
        self.change("message_deleted", deleted_ts=id)

    def change(self, subtype, **fields):
        change = {"type": "message", "subtype": subtype, "ts": f"{time.time() + 1:.6f}"}
        self.waiting.append(self.server.event_of(change | fields))

    def posted(self):
        own = [m for m in self.server.channels["C1"] if m["user"] == SELF]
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
                self.waiting += [] if self.losing else [self.server.event_of(message)]
        self.offer(provider)

    def offer(self, provider):
        def taken(event):
            payload = event if "team_id" in event else slack_server.envelope(event)
            return provider.webhook(*slack_server.signed(payload)).status == 200

        self.waiting = [event for event in self.waiting if not taken(event)]

    def say_in_thread(self, text):
        return self.say(text, thread_ts=self.chat("a root"))

    def ask_about_a_file(self):
        parent = self.chat("", files=[self.server.host("a.csv")])
        return parent, self.say("sum", thread_ts=parent)

    def hide(self, id):
        """As a free plan hides old messages."""
        self.server.fail(
            "conversations.history", *[Answer({"ok": True, "messages": [], "is_limited": True})] * 2
        )
        self.server.fail("conversations.replies", error("thread_not_found"))

    def say_rich(self):
        file = self.server.host("q3.pdf")
        forward = {"is_share": True, "is_msg_unfurl": True, "text": "the figures", "files": [file]}
        table = {"type": "table", "rows": [[{"type": "raw_text", "text": "Oslo"}]]}
        section = {"type": "section", "text": {"type": "mrkdwn", "text": "step 3"}}
        alert = {"title": "FIRING", "fields": [{"title": "host", "value": "db1"}]}
        return {
            "forward": Sample(self.say("", attachments=[forward]), ["the figures"], ["q3.pdf"]),
            "table": Sample(self.say("sum", attachments=[{"blocks": [table]}]), ["sum", "Oslo"]),
            "block": Sample(self.say_as_bot("Build", blocks=[section]), ["step 3"]),
            "alert": Sample(self.say_as_bot("", attachments=[alert]), ["FIRING", "db1"]),
        }

    def say_unreadable(self):
        return self.say("see", blocks=[{"type": "hologram"}])

    def unfurl(self, id):
        preview = {"from_url": "https://example.test/page", "title": "A page", "text": "Its words"}
        self.find(id)["attachments"] = [preview]
        self.change("message_changed", message=self.find(id))

    def say_through_app(self, text):
        self.server.people.add("U7")
        return self.say(text, bot_id="BFRONT", app_id="AFRONT")

    def say_as_bot(self, text, **fields):
        return self.say(text, user="UROBOT", bot_id="BROBOT", app_id="AROBOT", **fields)

    def mention_each_way(self):
        user = rich_text({"type": "user", "user_id": SELF})
        return {
            "tag": self.say("hi"),
            "tag with a name": self.chat("hi", f"<@{SELF}|ada> "),
            "rich text": self.say("", blocks=user),
        }

    def name_without_addressing(self):
        tag = {"type": "text", "text": f"<@{SELF}>"}
        code = rich_text(tag | {"style": {"code": True}})
        return {
            "escaped tag": self.chat(f"<@{SELF}>"),
            "code": self.chat("", f"`<@{SELF}>`", blocks=code),
            "code block": self.chat("", f"```<@{SELF}>```"),
            "forward": self.chat("fyi", attachments=[{"is_share": True, "text": f"<@{SELF}>"}]),
        }

    def notified(self):
        return re.findall(r"<@(\w+)>", self.server.seen(self.send_path)[-1].json["text"])

    def disruptions(self):
        eventually(self.intake.cursor)  # without one, nothing is known to be missed
        return {"another channel's error": self.missed_behind_a_refusal(), **self.by_transport()}

    def by_transport(self):
        return {"dropped events": self.rate_limited()}

    @contextmanager
    def missed_behind_a_refusal(self):
        self.server.channels = {"C0": []} | self.server.channels
        self.server.refused["C0"] = "channel_is_limited_access"
        with patch.object(self, "losing", True), patch.object(gaps, "RETRIED_SECONDS", -1):
            yield

    @contextmanager
    def rate_limited(self):
        notice = {"type": "app_rate_limited", "minute_rate_limited": int(time.time())}
        self.waiting.append(notice | {"team_id": slack_server.TEAM})
        with patch.object(self, "losing", True), patch.object(gaps, "RETRY_SECONDS", 0.05):
            yield

    def say_with_slow_lookup(self, text):
        self.server.fail("conversations.", STALL)
        return self.say_in_thread(text)

    def copy_code(self):
        return fenced(self.posted()[-1].text)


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

    def by_transport(self):
        codes = {"a revoked app token": "invalid_auth", "an unlisted error": "something_new"}
        return {
            name: self.server.failing("apps.connections.open", error(code))
            for name, code in codes.items()
        }
