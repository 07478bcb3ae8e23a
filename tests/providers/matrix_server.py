"""A one-room homeserver on loopback, for the faults that Synapse cannot be made to show."""

import json
import threading
import time
from urllib.parse import unquote

from tests.providers.loopback import Answer, LoopbackServer

from botpost.providers.matrix import Matrix

TOKEN, SELF, ANN, ROOM = "syt_s3cret", "@bot:hs.test", "@ann:hs.test", "!room"


def error(status, code, **fields):
    return Answer({"errcode": code, "error": "free text", **fields}, status)


class MatrixServer(LoopbackServer):
    """A token is a position in `events`."""

    def __init__(self):
        super().__init__()
        self.events = []
        self.invitations = {}  # room -> inviter
        self.media = {}
        self._transactions = {}
        self._changed = threading.Condition()

    def adapter(self, **options):
        return Matrix(self.url, TOKEN, **options)

    def add(self, content, sender=ANN, kind="m.room.message", **fields):
        with self._changed:
            event_id = f"${len(self.events)}"
            event = {"type": kind, "event_id": event_id, "sender": sender, "content": content}
            self.events.append(event | {"origin_server_ts": int(time.time() * 1000), **fields})
            self._changed.notify_all()
        return event_id

    def say(self, text, **content):
        return self.add({"msgtype": "m.text", "body": text, **content})

    def handle(self, request):
        if request.token != TOKEN:
            return error(401, "M_UNKNOWN_TOKEN")
        match [unquote(part) for part in request.path.split("/")[4:]]:
            case ["account", "whoami"]:
                return Answer({"user_id": SELF, "device_id": "DEVICE"})
            case ["sync"]:
                return Answer(self._sync(request.query))
            case ["rooms", room, "join"]:
                del self.invitations[room]
                return Answer({"room_id": room})
            case ["rooms", room, *_] if room != ROOM:
                return error(403, "M_FORBIDDEN")
            case ["rooms", _, "messages"]:
                return Answer(self._messages(request.query))
            case ["rooms", _, "send", _, transaction]:
                return Answer({"event_id": self._send(transaction, request.json)})
            case ["rooms", _, "event", wanted]:
                found = [event for event in self.events if event["event_id"] == wanted]
                return Answer(found[0]) if found else error(404, "M_NOT_FOUND")
            case ["upload"]:
                self.media[media_id := f"m{len(self.media)}"] = request.body
                return Answer({"content_uri": f"mxc://hs.test/{media_id}"})
            case ["media", "download", _, media_id] if media_id in self.media:
                return Answer(self.media[media_id])
        return error(404, "M_NOT_FOUND")

    def _send(self, transaction, content):
        with self._changed:
            if transaction not in self._transactions:
                unsigned = {"transaction_id": transaction}
                self._transactions[transaction] = self.add(content, SELF, unsigned=unsigned)
            return self._transactions[transaction]

    def _sync(self, query):
        since = int(query.get("since", 0))
        with self._changed:
            self._changed.wait_for(lambda: len(self.events) > since, int(query["timeout"]) / 1000)
            events = list(self.events)
        start = max(since, len(events) - json.loads(query["filter"])["room"]["timeline"]["limit"])
        timeline = {"events": events[start:], "limited": start > since, "prev_batch": str(start)}
        member = {"type": "m.room.member", "state_key": SELF, "content": {"membership": "invite"}}
        invite = {
            room: {"invite_state": {"events": [member | {"sender": inviter}]}}
            for room, inviter in self.invitations.items()
            if "since" not in query
        }
        rooms = {"join": {ROOM: {"timeline": timeline}}, "invite": invite}
        return {"next_batch": str(len(events)), "rooms": rooms}

    def _messages(self, query):
        limit = int(query["limit"])
        if query["dir"] == "f":
            start = int(query["from"])
            chunk = self.events[start : int(query["to"])][:limit]
            end = start + len(chunk)
        else:
            start = int(query.get("from", len(self.events)))
            chunk = self.events[:start][::-1][:limit]
            end = start - len(chunk)
        return {"chunk": chunk, "start": str(start)} | ({"end": str(end)} if chunk else {})
