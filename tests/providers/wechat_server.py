"""WeChat's iLink on loopback: QR pairing, the long poll and sends.

with WeChatServer() as wechat:
    provider = wechat.provider(tmp_path)    # pairs first, if the directory holds no pairing
    asked = wechat.say("hello")
    eventually(lambda: wechat.sent)
"""

import itertools
import threading
import time
from base64 import b64decode
from dataclasses import dataclass

from tests.providers.loopback import Answer, LoopbackServer

from botpost.providers.wechat import WeChat, pair
from botpost.providers.wechat.state import State

BOT, OWNER = "b1@im.bot", "owner1@im.wechat"
FIRST_ID = 18_446_744_073_000_000_001  # beyond both a double and a signed 64-bit integer


def wire_message(id, text="hello", **fields):
    return {
        "message_id": id,
        "from_user_id": OWNER,
        "to_user_id": BOT,
        "create_time_ms": int(time.time() * 1000),
        "message_type": 1,
        "message_state": 2,
        "context_token": f"context-secret-{id}",
        "item_list": [{"type": 1, "text_item": {"text": text}}],
    } | fields


@dataclass
class Sent:
    text: str
    to: str
    answers: str  # the id of the message whose continuation was used
    client_id: str


class WeChatServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.log = []  # a cursor is a position in it, so an old cursor replays
        self.sent = []
        self.token = None
        self.scans = []  # QR statuses to give before `confirmed`
        self.gives_ids = True
        self.lapsed = False  # an idle session answers -14 until it is announced again
        self.hold_seconds = 1
        self._ids = itertools.count(FIRST_ID)
        self._pairings = itertools.count(1)
        self._arrived = threading.Condition()

    def pair(self, directory):
        return pair(directory, show=lambda code: None, ask=lambda: "1234", base_url=self.url)

    def provider(self, directory, **options):
        if State(directory).pairing() is None:
            self.pair(directory)
        return self.client(WeChat(directory, **options))

    def say(self, text, **fields):
        """The owner writes. Returns the message's id, as botpost spells it."""
        return self.push(wire_message(next(self._ids), text, **fields))

    def push(self, message):
        with self._arrived:
            self.log.append(message)
            self._arrived.notify_all()
        return str(message.get("message_id"))

    def handle(self, request):
        name = request.path.removeprefix("/ilink/bot/")
        if request.headers.get("ilink-app-id") != "bot":
            return Answer({"ret": -1}, 400)
        if name == "get_bot_qrcode" and request.query == {"bot_type": "3"}:
            return Answer({"qrcode": "handle", "qrcode_img_content": "https://qr.example/c0de"})
        if name == "get_qrcode_status" and request.query.get("qrcode") == "handle":
            return Answer(self.scans.pop(0) if self.scans else self.confirmation())
        self.lapsed = self.lapsed and name != "msg/notifystart"
        credential = request.token, request.headers["authorizationtype"]
        if self.lapsed or credential != (self.token, "ilink_bot_token"):
            return Answer({"errcode": -14, "errmsg": "session timeout"})
        if not (b64decode(request.headers["x-wechat-uin"]).isdigit() and request.json["base_info"]):
            return Answer({"ret": -1}, 400)
        if name == "getupdates":
            return self._updates(int(request.json["get_updates_buf"].removeprefix("at-") or 0))
        if name == "sendmessage":
            return self._send(request.json["msg"])
        return Answer({"ret": 0}) if name.startswith("msg/notify") else Answer(b"", 404)

    def confirmation(self):
        self.token = f"bot-token-secret-{next(self._pairings)}"
        ids = {"ilink_bot_id": BOT, "ilink_user_id": OWNER}
        return {"status": "confirmed", "bot_token": self.token, "baseurl": self.url} | ids

    def _updates(self, start):
        with self._arrived:
            self._arrived.wait_for(lambda: len(self.log) > start, self.hold_seconds)
            batch = self.log[start:]
        cursor = f"at-{start + len(batch)}" if batch else ""
        return Answer({"ret": 0, "msgs": batch, "get_updates_buf": cursor})

    def _send(self, message):
        source = next(
            (m for m in self.log if m.get("context_token") == message["context_token"]), None
        )
        if source is None or source["from_user_id"] != message["to_user_id"]:
            return Answer({"ret": -2, "errmsg": "prepare failed"})
        (item,) = message["item_list"]
        answers, text = str(source["message_id"]), item["text_item"]["text"]
        self.sent.append(Sent(text, message["to_user_id"], answers, message["client_id"]))
        return Answer({"message_id": next(self._ids)} if self.gives_ids else {})
