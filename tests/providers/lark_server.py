"""Lark on loopback: the REST API, the long connection and signed webhook deliveries.

    with LarkServer() as lark:
        provider = lark.provider()              # or lark.provider(webhook=True)
        asked = lark.say("hello", mention=True)
        eventually(lambda: lark.sent)

`say`, `share_file`, `edit` and `recall` play the other user. Events wait for a long connection
and are repeated until acknowledged; for a webhook, `deliver(provider.webhook)` hands them over.
"""

import email
import itertools
import json
import logging
import os
import re
import threading
import time
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from urllib.parse import unquote

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from tests.providers.loopback import Answer, LoopbackServer
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from botpost.providers.lark import Lark
from botpost.providers.lark.frames import Frame, headers

APP_ID, APP_SECRET, BOT = "cli_ada", "app-secret-4f1c", "ou_ada"
ENCRYPT_KEY, VERIFICATION_TOKEN = "encrypt-key-9b2e", "verification-token-77d0"
ANN, OTHER_BOT = "ou_ann", "ou_otherbot"
GROUP, DM, TOPICS = "oc_group", "oc_dm", "oc_topics"
APPS = {BOT: APP_ID, OTHER_BOT: "cli_other"}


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


def envelope(kind, event):
    header = {"event_id": os.urandom(8).hex(), "event_type": kind, "app_id": APP_ID}
    return {"schema": "2.0", "header": header | {"token": VERIFICATION_TOKEN}, "event": event}


@dataclass
class Posted:
    id: str
    chat: str
    sender: str
    kind: str
    content: dict
    created: int
    mentions: list = field(default_factory=list)
    parent: str | None = None
    root: str | None = None
    thread: str | None = None
    edited: int | None = None
    deleted: bool = False

    @property
    def text(self):
        return self.content.get("text")

    @property
    def pings(self):
        return re.findall(r'<at user_id="([^"]*)"', self.text or "")

    def _common(self):
        links = {"parent_id": self.parent, "root_id": self.root, "thread_id": self.thread}
        return {name: value for name, value in links.items() if value} | {
            "message_id": self.id,
            "chat_id": self.chat,
            "create_time": str(self.created),
            "update_time": str(self.edited or self.created),
        }

    def event(self, kind="im.message.receive_v1"):
        mentions = [
            {
                "key": f"@_user_{n}",
                "id": {"open_id": user},
                "name": user[3:].title(),
                "mentioned_type": "bot" if user in APPS else "user",
            }
            for n, user in enumerate(self.mentions, 1)
        ]
        message = self._common() | {
            "chat_type": "p2p" if self.chat == DM else "group",
            "message_type": self.kind,
            "content": json.dumps(self.content),
            "mentions": mentions,
        }
        sender_type = "bot" if self.sender in APPS else "user"
        sender = {"sender_id": {"open_id": self.sender}, "sender_type": sender_type}
        return envelope(kind, {"sender": sender, "message": message})

    def item(self, with_open_bot_id=True):
        def who(user):
            return {"id": APPS.get(user, user), "id_type": "app_id" if user in APPS else "open_id"}

        sender = who(self.sender) | {"sender_type": "app" if self.sender in APPS else "user"}
        if with_open_bot_id and self.sender in APPS:
            sender["open_bot_id"] = self.sender
        content = "This message was recalled" if self.deleted else json.dumps(self.content)
        return self._common() | {
            "msg_type": self.kind,
            "body": {"content": content},
            "sender": sender,
            "deleted": self.deleted,
            "updated": self.edited is not None,
            "mentions": [
                who(user) | {"key": f"@_user_{n}", "name": user[3:].title()}
                for n, user in enumerate(self.mentions, 1)
            ],
        }


class LarkServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.messages = {}
        self.files = {}  # key: (name, bytes)
        self.pending = []  # envelopes, or raw frames, that nobody has acknowledged
        self.acks = []
        self.pings = []
        self.sockets = []
        self.tokens = set()  # clear it to expire them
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
                return _ok(items=[self.messages[id].item("with_sender_name" in request.query)])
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
        if len(request.body) > 150_000:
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
            items=[m.item("with_sender_name" in query) for m in found[start : start + size]],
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
        if f'"{key}"' not in json.dumps(message.content):
            return refusal(234003)
        if kind != ("image" if key.startswith("img_") else "file"):
            return refusal(234001)
        return Answer(self.files[key][1], headers={"Content-Disposition": "attachment"})

    # The long connection

    def _endpoint(self, body):
        if body != {"AppID": APP_ID, "AppSecret": APP_SECRET}:
            return refusal(1000040345, 200)
        if self._sockets is None:
            quiet = logging.Logger("lark-server", logging.CRITICAL)
            self._sockets = serve(self._hold, "127.0.0.1", 0, close_timeout=0.1, logger=quiet)
            threading.Thread(target=self._sockets.serve_forever, daemon=True).start()
        port = self._sockets.socket.getsockname()[1]
        url = f"ws://127.0.0.1:{port}/ws/v2?device_id=1&service_id=33&ticket=socket-ticket-5a"
        return _ok(URL=url, ClientConfig={"PingInterval": self.ping_seconds})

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

    def _push(self, socket, event):
        payload, number = json.dumps(event).encode(), next(self._count)
        starts = range(0, len(payload), self.part_bytes)
        for index, start in reversed(list(enumerate(starts))):  # parts may come in any order
            frame = Frame(seq_id=number, log_id=2**63, service=33, method=1)
            named = {"type": "event", "message_id": number, "sum": len(starts), "seq": index}
            for key, value in named.items():
                frame.headers.add(key=key, value=str(value))
            frame.payload = payload[start : start + self.part_bytes]
            socket.send(frame.SerializeToString())
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            if (answer := self._hear(socket, 0.05)) and answer.seq_id == number:
                self.acks.append(json.loads(answer.payload)["code"])
                return self.acks[-1]
        return None

    def _hear(self, socket, seconds):
        with suppress(TimeoutError):
            frame = Frame.FromString(socket.recv(seconds))
            if headers(frame)["type"] != "ping":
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
