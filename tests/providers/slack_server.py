"""A Slack workspace on loopback: the Web API, file hosting and Socket Mode, as documented."""

import itertools
import json
import logging
import threading
import time
from contextlib import suppress

from slack_sdk.signature import SignatureVerifier
from tests.providers.loopback import Answer, LoopbackServer, eventually
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from botpost.providers.slack import Slack

TOKEN, APP_TOKEN, SIGNING_SECRET = "xoxb-bot-s3cret", "xapp-app-s3cret", "signing-s3cret"
SELF, BOT_ID, TEAM = "UADA", "BADA", "T1"
SCOPES = "chat:write,channels:history,im:history,files:read,files:write"
LISTING_SCOPES = SCOPES + ",channels:read,im:read"


def envelope(event, team=TEAM):
    return {"type": "event_callback", "team_id": team, "api_app_id": "A1", "event": event}


def signed(payload, *, secret=SIGNING_SECRET, age=0):
    """The headers and body of an Events API request, signed by Slack's own SDK."""
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    timestamp = str(int(time.time() - age))
    signature = SignatureVerifier(secret).generate_signature(timestamp=timestamp, body=body)
    return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": signature}, body


def error(code):
    return Answer({"ok": False, "error": code})


class SlackServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.scopes = SCOPES
        self.page_size = 1000
        self.channels = {"C1": [], "D1": []}
        self.files = {}  # id -> (info, bytes)
        self.sockets = []
        self.acknowledged = []
        self._numbers = itertools.count(1)
        self._epoch = int(time.time())
        self._socket_server = None

    def adapter(self, **options):
        options = options or {"signing_secret": SIGNING_SECRET}
        return Slack(TOKEN, base_url=f"{self.url}/api", **options)

    def say(self, text, channel="C1", user="U7", **fields):
        """Add a message to the workspace, and return the `message` event that announces it."""
        ts = f"{self._epoch}.{next(self._numbers):06}"
        message = {"type": "message", "user": user, "text": text, "ts": ts, **fields}
        self.channels[channel].append(message)
        for root in self.channels[channel]:
            if root["ts"] == fields.get("thread_ts"):
                root |= {"thread_ts": root["ts"], "latest_reply": ts}
        return self.event_of(message, channel)

    def event_of(self, message, channel="C1"):
        kind = "im" if channel.startswith("D") else "channel"
        return message | {"channel": channel, "channel_type": kind, "event_ts": message["ts"]}

    def delete(self, ts, channel="C1"):
        self.channels[channel] = [m for m in self.channels[channel] if m["ts"] != ts]

    def host(self, name, data=b""):
        file_id = f"F{next(self._numbers)}"
        info = {"id": file_id, "name": name, "url_private_download": f"{self.url}/files/{file_id}"}
        self.files[file_id] = (info, data)
        return info

    def push(self, event, envelope_id, connection=1):
        """Send an event down the nth Socket Mode connection, once that is open."""
        frame = {"type": "events_api", "envelope_id": envelope_id, "payload": envelope(event)}
        self.socket(connection).send(json.dumps(frame))

    def socket(self, connection=1):
        return eventually(lambda: self.sockets[connection - 1 : connection])[0]

    def handle(self, request):
        _, area, name = request.path.split("/")
        if area == "upload":
            self.files[name] = (self.files[name][0], request.body)
            return Answer(b"OK - %d" % len(request.body))
        if area == "files":
            if request.token != TOKEN:
                return Answer(status=302, headers={"Location": f"{self.url}/sign/in"})
            return Answer(self.files[name][1], headers={"Content-Type": "text/plain"})
        if request.token != (APP_TOKEN if name == "apps.connections.open" else TOKEN):
            return error("invalid_auth")
        result = getattr(self, "_" + name.replace(".", "_"))(arguments(request))
        if isinstance(result, Answer):
            return result
        return Answer({"ok": True, **result}, headers={"X-OAuth-Scopes": self.scopes})

    def _auth_test(self, _):
        return {"team_id": TEAM, "user_id": SELF, "bot_id": BOT_ID}

    def _chat_postMessage(self, given):
        if given["channel"] not in self.channels:
            return error("channel_not_found")
        kept = {name: given[name] for name in ("thread_ts", "metadata") if name in given}
        message = self.say(given["text"], given["channel"], SELF, bot_id=BOT_ID, **kept)
        return {"channel": given["channel"], "ts": message["ts"], "message": message}

    def _users_conversations(self, given):
        kinds = {"public_channel": ("C", "channels:read"), "im": ("D", "im:read")}
        asked = [kinds.get(kind, ("", "none")) for kind in given["types"].split(",")]
        if any(scope not in self.scopes for _, scope in asked):
            return error("missing_scope")
        listed = [{"id": id} for id in self.channels if id[0] in dict(asked)]
        page = self._page(listed, given)
        return {"channels": page.pop("messages"), **page}

    def _conversations_history(self, given):
        top = [m for m in self.channels[given["channel"]] if m.get("thread_ts", m["ts"]) == m["ts"]]
        return self._page(_within(top, given)[::-1], given)

    def _conversations_replies(self, given):
        messages = self.channels[given["channel"]]
        thread = [m for m in messages if given["ts"] in (m["ts"], m.get("thread_ts"))]
        if not thread:
            return error("thread_not_found")
        return self._page(thread[:1] + _within(thread[1:], given), given)

    def _page(self, messages, given):
        start = int(given.get("cursor", 0))
        end = start + min(int(given.get("limit", 100)), self.page_size)
        hidden = () if given.get("include_all_metadata") == "true" else ("metadata",)
        page = [{k: v for k, v in m.items() if k not in hidden} for m in messages[start:end]]
        cursor = str(end) if end < len(messages) else ""
        return {"messages": page, "response_metadata": {"next_cursor": cursor}}

    def _files_info(self, given):
        known = self.files.get(given["file"])
        return {"file": known[0]} if known else error("file_not_found")

    def _files_getUploadURLExternal(self, given):
        file_id = self.host(given["filename"])["id"]
        return {"file_id": file_id, "upload_url": f"{self.url}/upload/{file_id}"}

    def _files_completeUploadExternal(self, given):
        files = [self.files[file["id"]][0] for file in json.loads(given["files"])]
        thread = {"thread_ts": given["thread_ts"]} if "thread_ts" in given else {}
        comment = given.get("initial_comment", "")
        self.say(comment, given["channel_id"], SELF, subtype="file_share", files=files, **thread)
        return {"files": files}

    def _apps_connections_open(self, _):
        if self._socket_server is None:
            quiet = logging.Logger("slack-server", logging.CRITICAL)
            self._socket_server = serve(self._converse, "127.0.0.1", 0, logger=quiet)
            threading.Thread(target=self._socket_server.serve_forever, daemon=True).start()
        port = self._socket_server.socket.getsockname()[1]
        return {"url": f"ws://127.0.0.1:{port}/link?ticket=ticket-s3cret"}

    def _converse(self, socket):
        with suppress(ConnectionClosed):
            socket.send(json.dumps({"type": "hello"}))
            self.sockets.append(socket)
            for frame in socket:
                self.acknowledged.append(json.loads(frame)["envelope_id"])

    def __exit__(self, *error):
        if self._socket_server is not None:
            self._socket_server.shutdown()
        super().__exit__(*error)


def arguments(request):
    is_json = request.headers.get("content-type", "").startswith("application/json")
    return request.query | (request.json if is_json else request.form)


def _within(messages, given):
    oldest, latest = given.get("oldest", "0"), given.get("latest", "9")
    edges = (oldest, latest) if given.get("inclusive") == "true" else ()
    return [m for m in messages if oldest < m["ts"] < latest or m["ts"] in edges]
