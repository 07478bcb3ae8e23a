"""What befalls Matrix rooms, through a real store: the bot hears on, or `status` says why not."""

import json
from contextlib import contextmanager

import pytest
from tests.providers.loopback import Answer, eventually
from tests.providers.matrix_server import ANN, ROOM, SELF, MatrixServer, error

import botpost
from botpost.providers.matrix import reading
from botpost.providers.matrix.cursor import Cursor

NEW, OTHER, EVE = "!new", "!other", "@eve:hs.test"


class Host:
    def __init__(self, server, post):
        self.server, self.post, self.woken = server, post, []
        self.conversations = "*"

    @contextmanager
    def running(self, inviters=(ANN,)):
        matrix = self.server.client(self.server.adapter(inviters=inviters))
        self.account = self.post.connect(matrix, bot="ada", conversations=self.conversations)
        with self.post.serving(lambda turn: self.woken.extend(m.text for m in turn.messages)):
            self.catch_up()
            yield
        matrix.close()

    def catch_up(self):
        """Wait until all is read, and the adapter has done what it does before its next poll."""

        def polling_at_the_end():
            last, end = self.server.requests[-1], str(len(self.server.events))
            waiting = last.query.get("since") == end and last.query["timeout"] != "0"
            return waiting and Cursor.load(self.account.cursor()).since == end

        eventually(polling_at_the_end)
        eventually(lambda: not any(health.waiting for health in self.post.health()))

    def cut_offs(self):
        """Each one's room, and its code, which ends the reason."""
        ends = [end for end in self.post.status().dead_ends if end.kind == "cut-off"]
        return sorted((end.conversation, end.reason.rpartition("(")[2][:-1]) for end in ends)


@pytest.fixture
def server():
    with MatrixServer() as server:
        yield server


@pytest.fixture
def host(server, tmp_path):
    with botpost.open(tmp_path / "bot.db", synchronous="NORMAL") as post:
        post.add_bot("ada")
        yield Host(server, post)


def test_an_upgrade_made_while_the_host_was_down_is_followed(server, host):
    server.add({"msgtype": "m.text", "body": "older", "m.mentions": {"user_ids": [SELF]}}, room=NEW)
    server.events[0]["origin_server_ts"] -= 1000
    with host.running():
        pass
    server.public.add(NEW)
    server.upgrade(NEW)
    server.mention("before the bot came", NEW)
    with host.running():
        server.mention("after", NEW)
        eventually(lambda: "after" in host.woken)
    assert (host.woken, host.cut_offs()) == (["before the bot came", "after"], [])
    assert server.seen("/join/")[0].query["via"] == "hs.test"


@pytest.mark.parametrize("why", ["unlisted", "private", "kicked"])
def test_an_upgrade_that_is_not_followed_shows_until_the_bot_is_invited(server, host, why):
    server.public |= set() if why == "private" else {NEW}
    if why == "kicked":
        server.move("join", SELF, NEW)
        server.move("leave", ANN, NEW)
    with host.running():
        server.upgrade(NEW, EVE if why == "unlisted" else ANN)
        host.catch_up()
        assert host.cut_offs() == [(ROOM, "room-upgraded")]
        assert NEW in host.post.status().dead_ends[0].reason
        assert len(server.seen("/join")) == (why == "private")
    server.move("invite", ANN, NEW)
    with host.running():
        assert (server.membership(NEW), host.cut_offs()) == ("join", [])


def test_following_an_upgrade_widens_no_grant(server, host):
    host.conversations, server.public = [ROOM], {NEW}
    with host.running():
        server.upgrade(NEW)
        eventually(lambda: server.membership(NEW))
        server.mention("anybody there?", NEW)
        host.catch_up()
    assert (host.woken, host.cut_offs()) == ([], [(ROOM, "room-upgraded")])


@pytest.mark.parametrize("replacement", [None, 7, "#alias:hs.test", "!a b", "!" + "x" * 300])
def test_a_tombstone_that_names_no_room_undoes_an_upgrade(server, host, replacement):
    with host.running():
        server.upgrade(NEW, EVE)
        eventually(host.cut_offs)
        server.upgrade(replacement)
        host.catch_up()
    assert (host.cut_offs(), server.seen("/join")) == ([], [])


@pytest.mark.parametrize("later", [0, 60], ids=["in the timeline", "in a gap"])
def test_encryption_shows_until_the_bot_leaves(server, host, later):
    with host.running():
        pass
    server.encrypt()
    for _ in range(later):
        server.say("chat")
    with host.running():
        assert host.cut_offs() == [(ROOM, "encrypted-room")]
        server.move("leave", SELF)
        eventually(lambda: not host.cut_offs())


def test_each_encrypted_message_of_a_dm_is_a_dead_end(server, host):
    server.direct = {ANN: [ROOM]}
    with host.running():
        server.add({"ciphertext": "AAAA"}, kind="m.room.encrypted")
        host.catch_up()
    assert sorted(end.kind for end in host.post.status().dead_ends) == ["cut-off", "unreadable"]


def test_what_the_first_release_passed_over_is_reported_once(server, host):
    server.encrypt()
    server.upgrade(NEW, EVE)
    account = host.post.connect(server.client(server.adapter()), bot="ada", conversations="*")
    with account.consume() as consumer:
        consumer.ingest_many([], cursor=json.dumps({"since": "2", "device": "DEVICE"}))
    with host.running():
        assert host.cut_offs() == [(ROOM, "encrypted-room"), (ROOM, "room-upgraded")]
    for end in host.post.status().dead_ends:
        host.post.clear(end.notice)
    with host.running():
        assert host.cut_offs() == []


@pytest.mark.parametrize("chat", [0, 60])
def test_a_rejoin_while_the_host_is_down_loses_no_mention(server, host, chat):
    with host.running():
        pass
    server.mention("first stay")
    edited, recalled = server.mention("draft"), server.mention("recalled")
    server.move("leave")
    server.mention("while outside")
    server.add({}, kind="m.room.redaction", redacts=recalled)
    change = {"msgtype": "m.text", "body": "edited"}
    relation = {"rel_type": "m.replace", "event_id": edited}
    server.say("* edited", **{"m.new_content": change, "m.relates_to": relation})
    server.move("invite")
    server.mention("second stay")
    for _ in range(chat):
        server.say("chat")
    with host.running():
        eventually(lambda: "second stay" in host.woken)
    assert (host.woken, host.cut_offs()) == (["first stay", "edited", "second stay"], [])


@pytest.mark.parametrize(
    ("how", "woken", "lost"),
    [("leave", ["early", "late"], []), ("ban", ["late"], [(ROOM, "messages-lost")])],
)
def test_removal_shows_and_what_came_before_it_is_read(server, host, how, woken, lost):
    server.direct = {ANN: [ROOM]}
    with host.running():
        pass
    server.say("early")
    for _ in range(60):
        server.add({"msgtype": "m.notice", "body": "chat"})
    server.say("late")
    server.move(how)
    with host.running():
        eventually(lambda: "late" in host.woken)
        assert (host.woken, host.cut_offs()) == (woken, [*lost, (ROOM, "not-in-room")])
        server.move("invite")
        eventually(lambda: host.cut_offs() == lost)


def test_a_stranger_cannot_fill_the_operators_list(server, host):
    with host.running():
        server.move("invite", EVE, NEW)
        server.move("ban", EVE, NEW)
        server.move("ban", EVE, OTHER)
        host.catch_up()
    assert not host.post.status().dead_ends


def test_an_invitation_that_cannot_be_taken_up_shows(server, host):
    server.broken[NEW] = error(400, "M_UNABLE_TO_AUTHORISE_JOIN")
    with host.running():
        server.move("invite", ANN, NEW)
        assert eventually(host.cut_offs) == [(NEW, "not-in-room")]


def test_one_rooms_error_stops_no_other_and_loses_nothing(server, host, monkeypatch):
    monkeypatch.setattr(reading, "_TRIES", 2)
    server.move("join", SELF, OTHER)
    with host.running():
        pass
    server.broken[ROOM] = error(500, "M_UNKNOWN")
    server.mention("in the gap")
    for _ in range(60):
        server.say("chat")
    server.mention("elsewhere", OTHER)
    with host.running():
        eventually(lambda: host.woken)
        assert (host.woken, host.cut_offs()) == (["elsewhere"], [(ROOM, "messages-unread")])
    server.broken.clear()
    with host.running():
        eventually(lambda: host.woken[1:])
    assert (host.woken, host.cut_offs()) == (["elsewhere", "in the gap"], [])


def test_a_dm_that_cannot_be_recorded_is_still_direct(server, host):
    server.fail("m.direct", Answer({}), Answer({}), error(413, "M_TOO_LARGE"))
    with host.running():
        invited = {"prev_content": {"membership": "invite", "is_direct": True}, "prev_sender": ANN}
        joined = {"membership": "join"}
        server.add(joined, SELF, "m.room.member", NEW, state_key=SELF, unsigned=invited)
        server.say("hello", NEW)
        assert eventually(lambda: host.woken) == ["hello"]
    assert (server.direct, server.seen("m.direct")[-1].method) == ({}, "PUT")


@pytest.mark.parametrize("code", ["M_USER_LOCKED", "M_RESOURCE_LIMIT_EXCEEDED"])
def test_a_locked_account_shows_and_comes_back(server, host, code):
    with host.running():
        server.fail("sync", error(401, code))
        server.say("ends the waiting poll")
        [end] = eventually(lambda: host.post.status().dead_ends)
        assert code in end.reason and "administrator" in end.reason
    server.mention("meanwhile")
    with host.running():
        assert (eventually(lambda: host.woken), host.cut_offs()) == (["meanwhile"], [])


def test_a_notice_wakes_nobody_and_a_ping_from_another_bot_does(server, host):
    server.direct = {ANN: [ROOM]}
    with host.running():
        for kind in ("m.notice", "m.text"):
            content = {"msgtype": kind, "body": kind, "m.mentions": {"user_ids": [SELF]}}
            server.add(content | {"botpost.key": "k"}, "@other:hs.test")
        assert eventually(lambda: host.woken) == ["m.text"]


FORWARDED = {"msgtype": "m.file", "body": "a.pdf", "file": {"url": "mxc://hs.test/m0"}}
LINKED = {"msgtype": "m.text", "body": "hi", "formatted_body": '<a href="matrix:u/bot:hs.test">'}
NOTICE = {"msgtype": "m.notice", "body": "done", "m.mentions": {"user_ids": [SELF]}}
REPLY = {"m.relates_to": {"m.in_reply_to": {"event_id": "$parent"}}}


@pytest.mark.parametrize(
    ("content", "stored"),
    [
        (FORWARDED, {"text": "a.pdf"}),
        (LINKED, {"text": "hi"}),
        (NOTICE | REPLY, {"text": "done", "mentions": [SELF], "reply_to": "$parent"}),
    ],
)
def test_what_the_first_decoder_stored_does_not_look_edited(server, host, content, stored):
    id, first = server.add(content), server.client(server.adapter())
    identity = first.identify().model_copy(update={"decoder": 1})
    first.identify = lambda: identity
    with host.post.connect(first, bot="ada", conversations="*").consume() as consumer:
        consumer.ingest(botpost.Message(conversation=ROOM, id=id, sender=ANN, **stored))
    matrix = server.client(server.adapter())
    account = host.post.connect(matrix, bot="ada", conversations="*")
    with account.consume() as consumer:
        [copy] = matrix.fetch(botpost.provider.Route(ROOM, id))
        assert consumer.ingest(copy).outcome == "duplicate"
        assert consumer.refresh(ROOM, id).outcome in ("duplicate", "unchanged")
