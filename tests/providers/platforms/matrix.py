"""A Matrix room for the contract. `MatrixContent` serves the real server's room too."""

from contextlib import contextmanager
from unittest.mock import patch

from tests.providers import matrix_server
from tests.providers.matrix_server import ROOM, SELF, error
from tests.providers.platforms.base import Loopback, fenced

from botpost.testing.contract import Platform, Posted, Sample

REFUSALS = {
    "M_USER_SUSPENDED": 403,
    "M_USER_LOCKED": 401,
    "M_CONSENT_NOT_GIVEN": 403,
    "M_RESOURCE_LIMIT_EXCEEDED": 403,
    "M_TOO_LARGE": 413,
    "M_BAD_JSON": 400,
    "M_UNKNOWN": 400,
}


class MatrixContent(Platform):
    """What people write, over a subclass's `bot`, `write`, `upload` and `own_contents`."""

    ping = "@room"

    def mention(self, content, kind="m.room.message"):
        return self.write(content | {"m.mentions": {"user_ids": [self.bot]}}, kind)

    def chat(self, text, **content):
        return self.write({"msgtype": "m.text", "body": text, **content})

    def say(self, text, **content):
        return self.mention({"msgtype": "m.text", "body": text, **content})

    def share(self, name, content):
        return self.say(name, msgtype="m.file", url=self.upload(content))

    def edit(self, id, text):
        new = {"msgtype": "m.text", "body": text, "m.mentions": {"user_ids": [self.bot]}}
        relation = {"rel_type": "m.replace", "event_id": id}
        self.chat(f"* {text}", **{"m.new_content": new, "m.relates_to": relation})

    def posted(self):
        return [
            Posted(
                content["body"],
                content["m.relates_to"]["m.in_reply_to"]["event_id"],
                content.get("m.mentions") != {},
                self.download(content["url"]) if "url" in content else None,
            )
            for content in self.own_contents()
        ]

    def say_in_thread(self, text):
        relation = {"rel_type": "m.thread", "event_id": self.chat("a root")}
        return self.say(text, **{"m.relates_to": relation})

    def ask_about_a_file(self):
        parent = self.chat("a.csv", msgtype="m.file", url=self.upload(b"1,2"))
        return parent, self.say("sum", **{"m.relates_to": {"m.in_reply_to": {"event_id": parent}}})

    def say_rich(self):
        sticker = self.mention({"body": "A cat", "url": self.upload(b"cat")}, "m.sticker")
        captioned = self.say("sum it", msgtype="m.file", filename="a.csv", url=self.upload(b"1"))
        place = self.say("Pier 3", msgtype="m.location", geo_uri="geo:52.4,4.9")
        return {
            "sticker": Sample(sticker, ["A cat"]),
            "caption": Sample(captioned, ["sum it"], ["a.csv"]),
            "location": Sample(place, ["Pier 3", "52.4"]),
        }

    def say_unreadable(self):
        return self.say("a.pdf", msgtype="m.file", file={"url": "mxc://hs.test/encrypted"})

    def say_as_bot(self, text):
        return self.say(text, msgtype="m.notice")

    def html(self, markup):
        return self.chat("bot: hi", format="org.matrix.custom.html", formatted_body=markup)

    def mention_each_way(self):
        return {
            "m.mentions": self.say("hi"),
            "matrix.to": self.html(f'<a href="https://matrix.to/#/{self.bot}">bot</a>: hi'),
            "matrix:u/": self.html(f'<a href="matrix:u/{self.bot[1:]}">bot</a>: hi'),
        }

    def name_without_addressing(self):
        link = f'<a href="https://matrix.to/#/{self.bot}">bot</a>'
        return {
            "id": self.chat(self.bot, **{"m.mentions": {}}),
            "code": self.html(f"<code>{link}</code>"),
            "notice": self.say_as_bot("My model is down."),
        }

    def notified(self):
        """By the default push rules, a notice notifies nobody."""
        last = self.own_contents()[-1]
        return [] if last["msgtype"] == "m.notice" else last["m.mentions"].get("user_ids", [])

    def copy_code(self):
        return fenced(self.posted()[-1].text)


class MatrixRoom(MatrixContent, Loopback):
    secrets = (matrix_server.TOKEN,)
    send_path, refusal = "/send/", error(403, "M_FORBIDDEN")
    download_path = "/download/"
    bot, room = SELF, ROOM

    def documented(self):
        return {code: error(status, code) for code, status in REFUSALS.items()}

    def provider(self):
        return self.server.adapter()

    def write(self, content, kind="m.room.message"):
        return self.server.add(content, kind=kind, room=self.room)

    def upload(self, content):
        self.server.media[name := f"shared{len(self.server.media)}"] = content
        return f"mxc://hs.test/{name}"

    def download(self, address):
        return self.server.media[address.rpartition("/")[2]]

    def own_contents(self):
        return [event["content"] for event in self.server.events if event["sender"] == SELF]

    def repeat(self, id):
        event = self.server.events[int(id[1:])]
        self.server.add(event["content"], event_id=id, origin_server_ts=event["origin_server_ts"])

    def retract(self, id):
        self.server.add({"redacts": id}, kind="m.room.redaction", redacts=id)
        [target] = [event for event in self.server.events if event["event_id"] == id]
        target |= {"content": {}, "unsigned": {"redacted_because": self.server.events[-1]}}

    def hide(self, id):
        self.server.fail("/event/", error(404, "M_NOT_FOUND"))

    def disruptions(self):
        return {
            "an upgrade": self.upgraded(),
            "an unlisted error": self.server.failing("/sync", error(400, "M_NEW")),
            "encryption": self.encrypted(),
        }

    @contextmanager
    def upgraded(self):
        self.server.upgrade("!new")
        with patch.object(self, "room", "!new"):
            yield

    @contextmanager
    def encrypted(self):
        """What the person then writes cannot arrive."""
        self.server.encrypt()
        with patch.object(self, "write", lambda content, kind: "$clear"):
            yield
