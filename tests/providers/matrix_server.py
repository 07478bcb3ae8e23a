"""A small homeserver on loopback, for faults and quick tests. tests/live/ has the real one."""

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
    """A token is a position in `events`, which holds every room's. The bot starts in ROOM."""

    def __init__(self):
        super().__init__()
        self.events = []
        self.invitations = {}  # room -> inviter
        self.public = set()
        self.direct = {}  # the bot's m.direct
        self.broken = {}  # room -> the answer to every request about it
        self.media = {}
        self._transactions = {}
        self._changed = threading.Condition()

    def adapter(self, **options):
        return Matrix(self.url, TOKEN, **options)

    def add(self, content, sender=ANN, kind="m.room.message", room=ROOM, **fields):
        with self._changed:
            event_id = f"${len(self.events)}"
            event = {"type": kind, "event_id": event_id, "sender": sender, "content": content}
            event |= {"room_id": room, "origin_server_ts": int(time.time() * 1000)}
            self.events.append(event | fields)
            self._changed.notify_all()
        return event_id

    def say(self, text, room=ROOM, **content):
        return self.add({"msgtype": "m.text", "body": text, **content}, room=room)

    def mention(self, text, room=ROOM, **content):
        return self.say(text, room, **{"m.mentions": {"user_ids": [SELF]}}, **content)

    def set_state(self, kind, content, sender=ANN, room=ROOM):
        return self.add(content, sender, kind, room, state_key="")

    def encrypt(self, room=ROOM):
        self.set_state("m.room.encryption", {"algorithm": "m.megolm.v1.aes-sha2"}, room=room)

    def upgrade(self, new, sender=ANN, room=ROOM):
        self.set_state(
            "m.room.tombstone", {"body": "Moved.", "replacement_room": new}, sender, room
        )

    def move(self, membership, sender=ANN, room=ROOM):
        """Change the bot's membership."""
        with self._changed:
            before = self.membership(room)
            unsigned = {"prev_content": {"membership": before}} if before else {}
            self.invitations.pop(room, None)
            self.invitations |= {room: sender} if membership == "invite" else {}
            content = {"membership": membership}
            self.add(content, sender, "m.room.member", room, state_key=SELF, unsigned=unsigned)

    def membership(self, room, position=None):
        own = self._state(room, "m.room.member", SELF, position)
        return own["membership"] if own else "join" if room == ROOM else None

    def handle(self, request):
        if request.token != TOKEN:
            return error(401, "M_UNKNOWN_TOKEN")
        match [unquote(part) for part in request.path.split("/")[4:]]:
            case ["account", "whoami"]:
                return Answer({"user_id": SELF, "device_id": "DEVICE"})
            case ["sync"]:
                return Answer(self._sync(request.query))
            case ["user", _, "account_data", "m.direct"]:
                self.direct = request.json if request.method == "PUT" else self.direct
                return Answer(self.direct) if self.direct else error(404, "M_NOT_FOUND")
            case ["rooms", room, *_] if room in self.broken:
                return self.broken[room]
            case ["rooms", room, "join"] | ["join", room]:
                if room not in {*self.invitations, *self.public}:
                    return error(403, "M_FORBIDDEN")
                self.move("join", SELF, room)
                return Answer({"room_id": room})
            case ["rooms", room, *rest]:
                return self._in_room(request, room, rest)
            case ["upload"]:
                self.media[media_id := f"m{len(self.media)}"] = request.body
                return Answer({"content_uri": f"mxc://hs.test/{media_id}"})
            case ["media", "download", _, media_id] if media_id in self.media:
                return Answer(self.media[media_id])
        return error(404, "M_NOT_FOUND")

    def _in_room(self, request, room, rest):
        """As on Synapse, a user who has left may read, and one who is banned or invited may not."""
        membership = self.membership(room)
        match rest:
            case _ if membership not in ("join", "leave"):
                return error(403, "M_FORBIDDEN")
            case ["messages"]:
                return Answer(self._messages(room, request.query))
            case ["event", wanted]:
                found = [event for event in self.events if event["event_id"] == wanted]
                return Answer(found[0]) if found else error(404, "M_NOT_FOUND")
            case ["state", kind, key] if (content := self._state(room, kind, key)) is not None:
                return Answer(content)
            case ["joined_members"] | ["send", *_] if membership == "leave":
                return error(403, "M_FORBIDDEN")
            case ["joined_members"]:
                return Answer({"joined": {SELF: {}, ANN: {}}})
            case ["send", _, transaction]:
                return Answer({"event_id": self._send(room, transaction, request.json)})
        return error(404, "M_NOT_FOUND")

    def _state(self, room, kind, key, position=None):
        found = [e for _, e in self._select(room, [kind], 0, position) if e.get("state_key") == key]
        return found[-1]["content"] if found else None

    def _select(self, room, types, start, end):
        """Events with their positions. One of a type that the filter leaves out is never shown."""
        numbered = list(enumerate(self.events))[start:end]
        return [(n, e) for n, e in numbered if e["room_id"] == room and e["type"] in types]

    def _send(self, room, transaction, content):
        with self._changed:
            if transaction not in self._transactions:
                unsigned = {"transaction_id": transaction}
                self._transactions[transaction] = self.add(
                    content, SELF, room=room, unsigned=unsigned
                )
            return self._transactions[transaction]

    def _sync(self, query):
        first, since = "since" not in query, int(query.get("since", 0))
        wanted, rooms = json.loads(query["filter"])["room"], {"join": {}, "leave": {}, "invite": {}}
        with self._changed:
            self._changed.wait_for(lambda: len(self.events) > since, int(query["timeout"]) / 1000)
            moved = set()
            for room in dict.fromkeys([ROOM, *(event["room_id"] for event in self.events)]):
                own = self._select(room, ["m.room.member"], since, None)
                own = [(n, e["content"]["membership"]) for n, e in own if e["state_key"] == SELF]
                moved |= {room} if own else set()
                if self.membership(room) == "join":  # a room just joined shows its past as well
                    rooms["join"][room] = self._update(room, wanted, 0 if own else since, None)
                    rooms["join"][room]["timeline"]["limited"] |= bool(own)
                elif not first and (ends := [n for n, now in own if now in ("leave", "ban")]):
                    rooms["leave"][room] = self._update(room, wanted, since, ends[-1] + 1)
            own = {"type": "m.room.member", "state_key": SELF, "content": {"membership": "invite"}}
            for room, inviter in self.invitations.items():
                if first or room in moved:
                    rooms["invite"][room] = {
                        "invite_state": {"events": [own | {"sender": inviter}]}
                    }
            return {"next_batch": str(len(self.events)), "rooms": rooms}

    def _update(self, room, wanted, start, end):
        events = self._select(room, wanted["timeline"]["types"], start, end)
        shown = events[-wanted["timeline"]["limit"] :]
        before = shown[0][0] if shown else start
        timeline = {"events": [event for _, event in shown], "limited": len(shown) < len(events)}
        skipped = self._select(room, wanted["state"]["types"], start, before)
        state = {(event["type"], event["state_key"]): event for _, event in skipped}
        return {
            "timeline": timeline | {"prev_batch": str(before)},
            "state": {"events": list(state.values())},
        }

    def _messages(self, room, query):
        types, limit = json.loads(query["filter"])["types"], int(query["limit"])
        start, forwards = int(query.get("from", len(self.events))), query["dir"] == "f"
        if forwards:
            chunk = self._select(room, types, start, int(query["to"]))[:limit]
        else:
            chunk = self._select(room, types, 0, start)[::-1][:limit]
        page = {"chunk": [event for _, event in chunk], "start": str(start)}
        return page | ({"end": str(chunk[-1][0] + forwards)} if chunk else {})
