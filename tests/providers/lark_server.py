"""Lark on loopback: the REST API, the long connection and signed webhook deliveries.

    with LarkServer() as lark:
        provider = lark.provider()              # or lark.provider(webhook=True)
        asked = lark.say("hello", mention=True)
        eventually(lambda: lark.sent)

`say`, `share_file`, `forward`, `edit` and `recall` play the other user. Events wait for a long
connection and are repeated until acknowledged; for a webhook, `deliver(provider.webhook)` hands
them over.
"""

import email
import itertools
import json
import logging
import os
import threading
import time
from base64 import b64encode
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from urllib.parse import unquote

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from tests.providers.lark_messages import (
    ANN,
    APP_ID,
    APPS,
    BOT,
    DM,
    GROUP,
    OTHER_BOT,
    TOPICS,
    VERIFICATION_TOKEN,
    Posted,
    envelope,
)
from tests.providers.loopback import Answer, LoopbackServer
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from botpost.providers.lark import Lark
from botpost.providers.lark.frames import Frame, headers

__all__ = ["ANN", "APPS", "APP_ID", "BOT", "DM", "GROUP", "OTHER_BOT", "TOPICS", "Posted"]

APP_SECRET, ENCRYPT_KEY = "app-secret-4f1c", "encrypt-key-9b2e"


def refusal(code, status=400, **headers):
    return Answer({"code": code, "msg": "refused"}, status, headers)


def seal(envelope, key=ENCRYPT_KEY, *, at=None):
    """The headers and body of an encrypted, signed delivery."""
    plain, iv = json.dumps(envelope).encode(), os.urandom(16)
    padding = 16 - len(plain) % 16
    cipher = Cipher(algorithms.AES(sha256(key.encode()).digest()), modes.CBC(iv)).encryptor()
    encrypted = iv + cipher.update(plain + bytes([padding]) * padding)
    body = json.dumps({"encrypt": b64encode(encrypted).decode()}).encode()
    timestamp, nonce = str(int(at or time.time())), os.urandom(4).hex()
    return {
        "X-Lark-Request-Timestamp": timestamp,
        "X-Lark-Request-Nonce": nonce,
        "X-Lark-Signature": sha256((timestamp + nonce + key).encode() + body).hexdigest(),
    }, body


class LarkServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.messages = {}
        self.files = {}  # key: (name, bytes)
        self.pending = []  # envelopes, or raw frames, that nobody has acknowledged
        self.acks = []  # the status of each answered frame, in order
        self.pings = []
        self.sockets = []
        self.tokens = set()  # clear it to expire them
        self.reads_groups = True  # whether the app has the scope im:message.group_msg
        self.is_other_brand = False  # a Feishu app on Lark's domain, or the reverse
        self.refuses_handshakes = False
        self.part_bytes = 2**20
        self.ping_seconds = 120
        self._uuids = {}
        self._count = itertools.count(1)
        self._now = 0
        self._lock = threading.RLock()
        self._sockets = None

    def provider(self, *, webhook=False, **options):
        secrets = {"encrypt_key": ENCRYPT_KEY, "verification_token": VERIFICATION_TOKEN}
        options = (secrets if webhook else {}) | options
        return self.client(Lark(APP_ID, APP_SECRET, base_url=self.url, **options))

    @property
    def sent(self):
        return [message for message in list(self.messages.values()) if message.sender == BOT]

    # The other user

    def say(self, text, *, mention=False, mentions=(), **where):
        mentions = [BOT] * mention + list(mentions)
        return self.post("text", _text(text, mentions), mentions=mentions, **where)

    def share_file(self, name, data, **where):
        key = f"file_{next(self._count)}"
        self.files[key] = (name, data)
        return self.post("file", {"file_key": key, "file_name": name}, **where)

    def forward(self, *messages, **where):
        """A merged forward, which holds copies of `messages` as they are now."""
        with self._lock:
            container = self.post("merge_forward", {}, **where)
            container.forwarded = [replace(message) for message in messages]
        return container

    def post(
        self, kind, content, *, chat=GROUP, sender=ANN, mentions=(), reply_to=None, topic=False
    ):
        """`reply_to` is a `Posted`. With `topic`, the reply starts a topic on it."""
        with self._lock:
            number = next(self._count)
            message = Posted(f"om_{number}", chat, sender, kind, content, self._tick(), [*mentions])
            if reply_to:
                if topic and not reply_to.thread:
                    reply_to.thread = f"omt_{number}"
                message.chat, message.thread = reply_to.chat, reply_to.thread
                message.root = reply_to.root or reply_to.id
                message.parent = message.root if message.thread else reply_to.id
            elif chat == TOPICS:
                message.thread = f"omt_{number}"
            self.messages[message.id] = message
            if sender != BOT:  # an app's own sends produce no event
                self.pending.append(message.event())
        return message

    def edit(self, message, text, *, announce=False):
        message.content, message.edited = _text(text, message.mentions), self._tick()
        if announce:
            self.pending.append(message.event("im.message.updated_v1"))

    def recall(self, message, *, announce=True):
        message.deleted, message.edited = True, self._tick()
        if announce:
            ids = {"message_id": message.id, "chat_id": message.chat}
            when = {"recall_time": str(message.edited), "recall_type": "message_owner"}
            self.pending.append(envelope("im.message.recalled_v1", ids | when))

    def membership(self, change, chat=GROUP):
        """The bot is `added` to a group, or `deleted` from it."""
        event = {"chat_id": chat, "operator_id": {"open_id": ANN}, "name": "Private plans"}
        self.pending.append(envelope(f"im.chat.member.bot.{change}_v1", event))

    def deliver(self, webhook):
        """Offer each waiting event once, and return the statuses. A refused one keeps waiting."""
        statuses = []
        for event in list(self.pending):
            statuses.append(webhook(*seal(event)).status)
            if statuses[-1] == 200:
                self.pending.remove(event)
        return statuses

    def disconnect(self):
        for socket in list(self.sockets):
            socket.close()

    def _tick(self):
        self._now = max(self._now + 1, int(time.time() * 1000))
        return self._now

    # REST

    def handle(self, request):
        with self._lock:
            parts = [unquote(part) for part in request.path.split("/")[1:]]
            if parts == ["callback", "ws", "endpoint"]:
                return self._endpoint(request.json)
            if parts == ["open-apis", "auth", "v3", "tenant_access_token", "internal"]:
                return self._token(request.json)
            if request.token not in self.tokens:
                return refusal(99991663)
            return self._route(request, parts[1:])

    def _route(self, request, parts):
        match request.method, parts:
            case "GET", ["bot", "v3", "info"]:
                return Answer({"code": 0, "bot": {"open_id": BOT, "app_name": "Ada"}})
            case "GET", ["im", "v1", "chats", chat]:
                return _ok(chat_mode={TOPICS: "topic", DM: "p2p"}.get(chat, "group"))
            case "GET", ["im", "v1", "messages"]:
                return self._list(request.query)
            case "POST", ["im", "v1", "messages"] if request.query == {
                "receive_id_type": "chat_id"
            }:
                return self._send(request, chat=request.json["receive_id"])
            case "POST", ["im", "v1", "files"]:
                return self._upload(request)
            case _, ["im", "v1", "messages", id, *_] if id not in self.messages:
                return refusal(230001)
            case "GET", ["im", "v1", "messages", id]:
                if not (self.reads_groups or self.messages[id].chat == DM):
                    return refusal(230027)
                return _ok(items=self.messages[id].items(request.query))
            case "POST", ["im", "v1", "messages", id, "reply"]:
                topic = request.json.get("reply_in_thread")
                return self._send(request, reply_to=self.messages[id], topic=topic)
            case "GET", ["im", "v1", "messages", id, "resources", key]:
                return self._download(self.messages[id], key, request.query.get("type"))
        return Answer(b"404 page not found", 404)

    def _token(self, body):
        if body != {"app_id": APP_ID, "app_secret": APP_SECRET}:
            return refusal(10014, 200)
        self.tokens.add(token := f"t-tenant-{next(self._count)}")
        return Answer({"code": 0, "tenant_access_token": token, "expire": 7200})

    def _send(self, request, **where):
        body = request.json
        if len(request.body) > (30_000 if body["msg_type"] == "post" else 150_000):
            return refusal(230025)
        if len(body["uuid"]) > 50:
            return refusal(230001)
        if body["uuid"] not in self._uuids:
            if "reply_to" in where and where["reply_to"].deleted:
                return refusal(230011)
            content = json.loads(body["content"])
            self._uuids[body["uuid"]] = self.post(body["msg_type"], content, sender=BOT, **where)
        return _ok(**self._uuids[body["uuid"]].item())

    def _list(self, query):
        container, size = query["container_id"], int(query.get("page_size", 20))
        in_thread = query["container_id_type"] == "thread"
        if not 0 < size <= 50 or (in_thread and "start_time" in query):
            return refusal(230001)
        if not (self.reads_groups or container == DM):
            return refusal(230027)
        found = [
            message
            for message in self.messages.values()
            if (message.thread if in_thread else message.chat) == container
            and (in_thread or container == TOPICS or not (message.thread and message.root))
            and message.created >= int(query.get("start_time", 0)) * 1000
        ]
        if query.get("sort_type") == "ByCreateTimeDesc":
            found.reverse()
        start = int(query.get("page_token", 0))
        return _ok(
            items=[m.item(query) for m in found[start : start + size]],
            has_more=start + size < len(found),
            page_token=str(start + size),
        )

    def _upload(self, request):
        head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
        form = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in email.message_from_bytes(head + request.body).get_payload()
        }
        if not form["file"]:
            return refusal(234010)
        if len(form["file"]) > 30 * 2**20 or form["file_type"] != b"stream":
            return refusal(234006)
        key = f"file_{next(self._count)}"
        self.files[key] = (form["file_name"].decode(), form["file"])
        return _ok(file_key=key)

    def _download(self, message, key, kind):
        if message.deleted:
            return refusal(230110)
        if not message.holds(key):
            return refusal(234003)
        if kind != ("image" if key.startswith("img_") else "file"):
            return refusal(234001)
        return Answer(self.files[key][1], headers={"Content-Disposition": "attachment"})

    # The long connection

    def _endpoint(self, body):
        if body != {"AppID": APP_ID, "AppSecret": APP_SECRET}:
            return refusal(1000040345, 200)
        if self.is_other_brand:  # the rest of the API serves both brands
            return refusal(1000040351, 200)
        if self._sockets is None:
            quiet = logging.Logger("lark-server", logging.CRITICAL)
            self._sockets = serve(
                self._hold,
                "127.0.0.1",
                0,
                process_request=self._admit,
                close_timeout=0.1,
                logger=quiet,
            )
            threading.Thread(target=self._sockets.serve_forever, daemon=True).start()
        port = self._sockets.socket.getsockname()[1]
        url = f"ws://127.0.0.1:{port}/ws/v2?device_id=1&service_id=33&ticket=socket-ticket-5a"
        return _ok(URL=url, ClientConfig={"PingInterval": self.ping_seconds})

    def _admit(self, socket, request):
        return socket.respond(403, "") if self.refuses_handshakes else None

    def _hold(self, socket):
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            while not self.closing.is_set():
                event = self.pending[0] if self.pending else None
                if isinstance(event, bytes | str):
                    socket.send(self.pending.pop(0))
                elif event is None:
                    self._hear(socket, 0.005)
                elif self._push(socket, event) == 200:
                    self.pending.remove(event)
                else:
                    time.sleep(0.01)
        self.sockets.remove(socket)

    def frames(self, event, number):
        """An event as raw frames. Put in `pending`, they are sent once, with no wait between."""
        payload = json.dumps(event).encode()
        starts = range(0, len(payload), self.part_bytes)
        for index, start in reversed(list(enumerate(starts))):  # parts may come in any order
            frame = Frame(seq_id=number, log_id=2**63, service=33, method=1)
            named = {"type": "event", "message_id": number, "sum": len(starts), "seq": index}
            for key, value in named.items():
                frame.headers.add(key=key, value=str(value))
            frame.payload = payload[start : start + self.part_bytes]
            yield frame.SerializeToString()

    def _push(self, socket, event):
        number = next(self._count)
        for frame in self.frames(event, number):
            socket.send(frame)
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            if (answer := self._hear(socket, 0.05)) and answer.seq_id == number:
                return self.acks[-1]
        return None

    def _hear(self, socket, seconds):
        with suppress(TimeoutError):
            frame = Frame.FromString(socket.recv(seconds))
            if headers(frame)["type"] != "ping":
                self.acks.append(json.loads(frame.payload)["code"])
                return frame
            self.pings.append(frame.service)
            frame.headers[0].value = "pong"
            frame.payload = json.dumps({"PingInterval": self.ping_seconds}).encode()
            socket.send(frame.SerializeToString())
        return None

    def __exit__(self, *error):
        super().__exit__(*error)
        if self._sockets:
            self._sockets.shutdown()


def _ok(**data):
    return Answer({"code": 0, "msg": "success", "data": data})


def _text(text, mentions):
    return {"text": "".join(f"@_user_{n + 1} " for n in range(len(mentions))) + text}
