"""A Lark group for the contract, by either transport."""

from unittest.mock import patch

from tests.providers import lark_server
from tests.providers.lark_bodies import CARD, IMAGE, WORDS, attached
from tests.providers.lark_server import BOT, OTHER_BOT, refusal
from tests.providers.loopback import STALL
from tests.providers.platforms.base import Loopback, fenced

from botpost.testing.contract import Posted, Sample

REFUSALS = (230017, 230038, 230054, 230072, 230075, 230111, 99991662, 230013, 230028, 99991400)


class LarkGroup(Loopback):
    secrets = (lark_server.APP_SECRET, lark_server.ENCRYPT_KEY, "t-tenant-", "socket-ticket")
    ping = '<at user_id="all"></at>'
    send_path, refusal = "/reply", refusal(230002)
    download_path = "/resources/"

    def documented(self):
        return {str(code): refusal(code) for code in REFUSALS}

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

    def say_in_thread(self, text):
        return self.server.say(text, mention=True, reply_to=self.server.say("root"), topic=True).id

    def ask_about_a_file(self):
        parent = self.server.share_file("a.csv", b"1,2")
        return parent.id, self.server.say("sum", mention=True, reply_to=parent).id

    def hide(self, id):
        self.server.reads_groups = False

    def say_rich(self):
        def post(kind, body, **where):
            return self.server.post(kind, body, mentions=[BOT], **where).id

        with_file = post("post", {"content": WORDS, "files": [attached("a.xlsx")]})
        picture = self.server.post("post", {"content": [[IMAGE]]})
        forward = self.server.forward(self.server.say("the figures"), mentions=[BOT])
        return {
            "file with text": Sample(with_file, ["fill it in"], ["a.xlsx"]),
            "quoted image": Sample(post("text", {"text": "this"}, reply_to=picture), [], ["image"]),
            "merged forward": Sample(forward.id, ["the figures"]),
            "card": Sample(post("interactive", CARD), ["Disk full", "/var"]),
        }

    def say_unreadable(self):
        return self.server.post("hologram", {}, mentions=[BOT]).id

    def say_as_bot(self, text):
        return self.server.say(text, mention=True, sender=OTHER_BOT).id

    def mention_each_way(self):
        node = {"content": [[{"tag": "at", "user_id": "@_user_1"}]]}
        return {
            "text": self.say("hi"),
            "rich text": self.server.post("post", node, mentions=[BOT]).id,
            "after another": self.server.say("hi", mentions=[OTHER_BOT, BOT]).id,
        }

    def name_without_addressing(self):
        code = {"content": [[{"tag": "code_block", "text": f'<at user_id="{BOT}"></at>'}]]}
        return {"id": self.chat(f"@{BOT}"), "code": self.server.post("post", code).id}

    def notified(self):
        return self.server.sent[-1].pings

    def disruptions(self):
        if self.options:  # a webhook that Lark does not reach cannot know of it
            return super().disruptions()
        return {
            "the other brand's domain": patch.object(self.server, "is_other_brand", True),
            "a refused handshake": patch.object(self.server, "refuses_handshakes", True),
        }

    def say_with_slow_lookup(self, text):
        parent = self.server.share_file("a.txt", b"a")
        self.server.pending.clear()  # so that the adapter has not seen it
        self.server.fail(f"messages/{parent.id}", STALL)
        return self.server.say(text, mention=True, reply_to=parent).id

    def copy_code(self):
        return fenced(self.server.sent[-1].shown)
