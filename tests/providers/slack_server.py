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
SCOPES = "chat:write,channels:history,im:history,files:read,files:write,users:read"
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
        self.people = set()  # any other user who posts through an app is its bot
        self.teams = None  # for an organization's token: workspace -> its channels
        self.refused = {}  # a channel, or a thread's root -> the error that reading it gives
        self.cursors_expire = False
        self.sockets = []
        self.other_sockets = 0  # those that other programs hold for the same app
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
        """A root that has replies leaves a tombstone."""
        messages = self.channels[channel]
        for message in [m for m in messages if m["ts"] == ts]:
            if any(m.get("thread_ts") == ts != m["ts"] for m in messages):
                message.pop("files", None)
                message |= {"subtype": "tombstone", "user": "USLACKBOT", "text": "Deleted."}
            else:
                messages.remove(message)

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
        if area == "sign":
            return Answer(b"<html>Sign in</html>", headers={"Content-Type": "text/html"})
        if area == "files":
            if request.token != TOKEN:
                return Answer(status=302, headers={"Location": f"{self.url}/sign/in"})
            return Answer(self.files[name][1], headers={"Content-Type": "text/plain"})
        if request.token != (APP_TOKEN if name == "apps.connections.open" else TOKEN):
            return error("invalid_auth")
        method, given = getattr(self, "_" + name.replace(".", "_"), None), arguments(request)
        if method is None:
            return error("unknown_method")
        if given.get("cursor") and self.cursors_expire:
            return error("invalid_cursor")
        if name.startswith("conversations."):
            if given["channel"] not in self.channels:
                return error("channel_not_found")
            if code := self.refused.get(given["channel"]) or self.refused.get(given.get("ts")):
                return error(code)
        result = method(given)
        if isinstance(result, Answer):
            return result
        return Answer({"ok": True, **result}, headers={"X-OAuth-Scopes": self.scopes})

    def _auth_test(self, _):
        organization = {"team_id": "E1", "enterprise_id": "E1", "is_enterprise_install": True}
        where = organization if self.teams else {"team_id": TEAM}
        return where | {"user_id": SELF, "bot_id": BOT_ID}

    def _auth_teams_list(self, given):
        return self._page([{"id": team} for team in self.teams or [TEAM]], given, "teams")

    def _users_info(self, given):
        if "users:read" not in self.scopes:
            return error("missing_scope")
        return {"user": {"id": given["user"], "is_bot": given["user"] not in self.people}}

    def _conversations_info(self, given):
        if "channels:read" not in self.scopes:
            return error("missing_scope")
        return {"channel": {"id": given["channel"], "is_member": True}}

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
        if self.teams and "team_id" not in given:
            return error("missing_argument")
        joined = self.teams[given["team_id"]] if self.teams else self.channels
        return self._page([{"id": id} for id in joined if id[0] in dict(asked)], given, "channels")

    def _conversations_history(self, given):
        top = [
            m
            for m in self.channels[given["channel"]]
            if m.get("thread_ts", m["ts"]) == m["ts"] or m.get("subtype") == "thread_broadcast"
        ]
        return self._page(_within(top, given)[::-1], given)

    def _conversations_replies(self, given):
        """A root's `ts` gives its thread, and a reply's gives that reply."""
        messages = self.channels[given["channel"]]
        thread = [m for m in messages if given["ts"] in (m["ts"], m.get("thread_ts"))]
        if not thread:
            return error("thread_not_found")
        return self._page(thread[:1] + _within(thread[1:], given), given)

    def _page(self, messages, given, field="messages"):
        start = int(given.get("cursor", 0))
        end = start + min(int(given.get("limit", 100)), self.page_size)
        hidden = () if given.get("include_all_metadata") == "true" else ("metadata",)
        page = [{k: v for k, v in m.items() if k not in hidden} for m in messages[start:end]]
        cursor = str(end) if end < len(messages) else ""
        return {field: page, "response_metadata": {"next_cursor": cursor}}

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
            socket.send(json.dumps({"type": "hello", "num_connections": 1 + self.other_sockets}))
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
