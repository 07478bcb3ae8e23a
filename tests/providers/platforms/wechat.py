"""The owner's WeChat conversation, for the contract."""

from unittest.mock import patch

from tests.providers.loopback import Answer
from tests.providers.platforms.base import Loopback, fenced

from botpost.testing.contract import Posted, Sample


class WeChatOwner(Loopback):
    secrets = ("bot-token-secret", "context-secret")
    send_path, refusal = "sendmessage", Answer({}, 403)

    def documented(self):
        return {"-2": Answer({"ret": -2}), "-14": Answer({"errcode": -14})}

    def provider(self):
        return self.server.provider(**self.options)

    def say(self, text):
        return self.server.say(text)

    def repeat(self, id):
        self.server.push(next(m for m in self.server.log if str(m["message_id"]) == id))

    def posted(self):
        return [Posted(sent.text, sent.answers) for sent in self.server.sent]

    def say_rich(self):
        voice = {"type": 3, "voice_item": {"text": "call me"}}
        quoted = {"message_item": {"type": 1, "text_item": {"text": "at noon"}}}
        quote = {"type": 1, "text_item": {"text": "why?"}, "ref_msg": quoted}
        return {
            "voice message": Sample(self.server.say("", item_list=[voice]), ["call me"]),
            "quote": Sample(self.server.say("", item_list=[quote]), ["why?", "at noon"]),
        }

    def say_unreadable(self):
        return self.server.say(
            "", item_list=[{"type": 1, "text_item": {"text": "see"}}, {"type": 99}]
        )

    def disruptions(self):
        return {
            "an unlisted error": self.server.failing("getupdates", Answer({"ret": -7})),
            "a stale pairing": patch.object(self.server, "token", "another"),
        }

    def copy_code(self):
        return fenced(self.server.sent[-1].text)
