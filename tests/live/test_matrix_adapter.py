"""The Matrix adapter against Synapse. The room's own history is the judge."""

import os
from contextlib import closing
from threading import Event

import pytest
from tests.live.synapse import Synapse
from tests.providers.loopback import RecordingIntake, eventually, listening

from botpost.events import Edit, File, Message, Retraction, Unreadable
from botpost.provider import Accepted, NotSent, Outgoing, ProviderError, Rejected, Route, Upload
from botpost.providers.matrix import Matrix

pytestmark = pytest.mark.live


@pytest.fixture
def ann(synapse):
    return synapse.register("ann")


@pytest.fixture
def bot(synapse):
    return synapse.register("bot")


@pytest.fixture
def room(ann, bot):
    room = ann.create_room(bot)
    bot.join(room)
    return room


@pytest.fixture
def matrix(synapse, ann, bot):
    with closing(Matrix(synapse.url, bot.token, inviters=[ann.id])) as matrix:
        yield matrix


@pytest.fixture
def intake(matrix, room):
    """An intake that has had its first sync."""
    intake = RecordingIntake()
    with listening(matrix, intake):
        eventually(intake.cursor)
    return intake


def texts(events):
    return [event.text for event in events if isinstance(event, Message)]


def hear(matrix, intake, last_text):
    with listening(matrix, intake):
        eventually(lambda: last_text in texts(intake.live), 60)
    return intake.live


def open_cut_offs(intake):
    last = {(cut.conversation, cut.code): cut.over for cut in intake.cut_offs}
    return {key for key, over in last.items() if not over}


def deliver(matrix, outgoing):
    return matrix.send(outgoing, matrix.prepare(outgoing))


def test_identity_is_the_user_whatever_the_login(synapse, matrix, ann, bot):
    def identify(token):
        with closing(Matrix(synapse.url, token)) as other:
            return other.identify()

    assert matrix.identify().self_id == bot.id
    assert identify(bot.log_in_again().token) == matrix.identify()
    assert identify(ann.token).fingerprint != matrix.identify().fingerprint
    with pytest.raises(ProviderError, match="M_UNKNOWN_TOKEN") as refused:
        identify("wrong")
    assert refused.value.permanent


def test_the_first_sync_is_history_and_later_ones_are_live(matrix, ann, bot, room):
    ann.say(room, "old", mentions=[bot])
    intake = RecordingIntake()
    with listening(matrix, intake):
        eventually(intake.cursor)
        said = ann.say(room, "new", mentions=[bot])
        [message] = eventually(lambda: intake.live)
    assert texts(intake.history) == ["old"]
    assert (message.id, message.sender, message.mentions) == (said, ann.id, (bot.id,))
    assert not message.direct


def test_edits_and_redactions_arrive_and_can_be_fetched(matrix, intake, ann, room):
    said = ann.say(room, "one")
    edit = ann.edit(room, said, "two")
    ann.say(room, "heard")
    original, revision, _ = hear(matrix, intake, "heard")
    assert isinstance(revision, Edit)
    assert (revision.id, revision.text, revision.revision_id) == (said, "two", edit)
    assert matrix.fetch(Route(room, said)) == [original, revision]

    ann.redact(room, edit)
    assert matrix.fetch(Route(room, said)) == [original]
    ann.redact(room, said)
    ann.say(room, "done")
    gone = [event for event in hear(matrix, intake, "done") if isinstance(event, Retraction)]
    assert [event.id for event in gone] == [edit, said]
    assert matrix.fetch(Route(room, said)) == gone[1:]
    with pytest.raises(ProviderError, match="M_NOT_FOUND"):
        matrix.fetch(Route(room, "$never"))


def test_a_gap_is_filled_in_order_and_is_live(matrix, intake, ann, room):
    said = [f"n{n}" for n in range(170)]
    for text in said:
        ann.say(room, text)
    assert texts(hear(matrix, intake, said[-1])) == said


def test_a_new_display_name_replays_nothing(matrix, ann, bot, room):
    ann.say(room, "old")
    intake = RecordingIntake()
    with listening(matrix, intake):
        eventually(intake.cursor)
    renamed = {"membership": "join", "displayname": "Ada"}
    bot.call("PUT", "rooms", room, "state", "m.room.member", bot.id, json=renamed)
    ann.say(room, "new")
    assert texts(hear(matrix, intake, "new")) == ["new"]


@pytest.mark.parametrize("count", [2, 70])
def test_a_room_is_heard_from_its_invitation_on(synapse, matrix, intake, ann, bot, room, count):
    new = ann.create_room()
    ann.say(new, "before the invitation", mentions=[bot])
    ann.invite(new, bot)
    said = [f"n{n}" for n in range(count)]
    for text in said:
        ann.say(new, text)
    ann.say(room, "seen")
    with closing(Matrix(synapse.url, bot.token)) as wary:  # moves the cursor past all of that
        hear(wary, intake, "seen")
    assert ann.membership(new, bot) == "invite"
    assert texts(hear(matrix, intake, said[-1])) == ["seen", *said]


def visible_to(who):
    return [{"type": "m.room.history_visibility", "content": {"history_visibility": who}}]


@pytest.mark.parametrize("chat", [0, 60])
@pytest.mark.parametrize("history", ["shared", "joined"])
@pytest.mark.parametrize("steps", [["kick"], ["ban", "unban"]], ids=["kick", "ban"])
def test_a_rejoin_loses_nothing_and_replays_nothing(matrix, ann, bot, steps, history, chat):
    room = ann.create_room(bot, initial_state=visible_to(history))
    bot.join(room)
    ann.say(room, "old")
    with listening(matrix, intake := RecordingIntake()):
        eventually(intake.cursor)
    said = ["first stay", *(f"n{n}" for n in range(chat))]
    for text in said:
        ann.say(room, text)
    for step in steps:
        ann.call("POST", "rooms", room, step, json={"user_id": bot.id})
        ann.say(room, "while outside")
    ann.invite(room, bot)
    ann.say(room, "while invited")
    with listening(matrix, intake):
        eventually(lambda: ann.membership(room, bot) == "join")
        ann.say(room, "last")
        eventually(lambda: "last" in texts(intake.live), 60)
    assert texts(intake.live) == [*said, *["while invited"] * (history == "shared"), "last"]
    assert open_cut_offs(intake) == set()


def test_a_hidden_invitation_does_not_make_the_past_live(matrix, intake, ann, bot):
    new = ann.create_room()
    ann.say(new, "before the invitation", mentions=[bot])
    [joined] = visible_to("joined")
    ann.call("PUT", "rooms", new, "state", joined["type"], "", json=joined["content"])
    ann.invite(new, bot)
    bot.join(new)
    ann.say(new, "after")
    assert texts(hear(matrix, intake, "after")) == ["after"]


@pytest.mark.parametrize(
    ("how", "first", "codes"), [("kick", 0, []), ("ban", 11, ["messages-lost"])]
)
def test_removal_is_reported_with_what_came_before(
    matrix, intake, ann, bot, room, how, first, codes
):
    said = [f"n{n}" for n in range(60)]
    for text in said:
        ann.say(room, text)
    ann.call("POST", "rooms", room, how, json={"user_id": bot.id})
    ann.say(room, "while outside")
    assert texts(hear(matrix, intake, said[-1])) == said[first:]
    assert open_cut_offs(intake) == {(room, code) for code in ["not-in-room", *codes]}


@pytest.mark.parametrize("preset", ["public_chat", "private_chat"])
def test_an_upgrade_is_followed_or_reported(matrix, ann, bot, preset):
    room = ann.create_room(bot, preset=preset)
    bot.join(room)
    with listening(matrix, intake := RecordingIntake()):
        eventually(intake.cursor)
    upgraded = ann.call("POST", "rooms", room, "upgrade", json={"new_version": "12"})
    ann.say(new := upgraded["replacement_room"], "before the bot came")
    with listening(matrix, intake):
        if preset == "private_chat":
            assert eventually(lambda: open_cut_offs(intake)) == {(room, "room-upgraded")}
            ann.invite(new, bot)
        eventually(lambda: intake.live)
    assert (texts(intake.live), open_cut_offs(intake)) == (["before the bot came"], set())


def test_stickers_and_polls_arrive_and_reactions_leave_no_trace(matrix, intake, ann, room):
    stored = ann.request("POST", "/_matrix/media/v3/upload", content=b"picture").json()
    sticker = ann.send(
        room, {"body": "A cat", "url": stored["content_uri"], "info": {}}, "m.sticker"
    )
    liked = {"m.relates_to": {"rel_type": "m.annotation", "event_id": sticker, "key": "+"}}
    ann.redact(room, ann.send(room, liked, "m.reaction"))
    poll, text = "org.matrix.msc3381.poll.start", "org.matrix.msc1767.text"
    ann.send(room, {poll: {"question": {text: "Lunch?"}, "answers": [{text: "Yes"}]}}, poll)
    heard = hear(matrix, intake, "[poll] Lunch?\n- Yes")
    assert [event.text for event in heard] == ["[sticker] A cat", "[poll] Lunch?\n- Yes"]
    assert matrix.fetch(Route(room, sticker)) == heard[:1]
    assert matrix.history(Route(room), None, 2).events == heard
    assert b"".join(matrix.download(Route(room, sticker), heard[0].files[0])) == b"picture"


def test_a_locked_user_waits_and_a_suspended_one_is_refused(synapse, matrix, intake, bot, room):
    admin, outgoing = synapse.register("admin", admin=True), Outgoing("k1", Route(room), "hi")
    admin.request("PUT", f"/_synapse/admin/v2/users/{bot.id}", json={"locked": True})
    assert matrix.send(outgoing) == NotSent("M_USER_LOCKED")
    with listening(matrix, intake):
        assert eventually(lambda: open_cut_offs(intake)) == {(None, "listen-failing")}
    admin.request("PUT", f"/_synapse/admin/v2/users/{bot.id}", json={"locked": False})
    admin.request("PUT", f"/_synapse/admin/v1/suspend/{bot.id}", json={"suspend": True})
    assert matrix.send(outgoing) == Rejected("M_USER_SUSPENDED")


def test_only_trusted_invitations_to_plain_rooms_are_accepted(synapse, matrix, intake, ann, bot):
    eve = synapse.register("eve")
    encryption = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
    with listening(matrix, intake):
        strange = eve.create_room(bot)
        secret = ann.create_room(bot, initial_state=[encryption])
        plain = ann.create_room(bot)
        eventually(lambda: ann.membership(plain, bot) == "join")
        eventually(lambda: ann.membership(secret, bot) == "leave")
    assert eve.membership(strange, bot) == "invite"
    assert open_cut_offs(intake) == {(secret, "encrypted-room")}


@pytest.mark.parametrize("joined_elsewhere", [False, True])
def test_a_dm_is_direct_until_a_third_joins(synapse, matrix, intake, ann, bot, joined_elsewhere):
    dm = ann.create_room(bot, is_direct=True)
    if joined_elsewhere:
        bot.join(dm)
    ann.say(dm, "first")
    hear(matrix, intake, "first")
    with closing(Matrix(synapse.url, bot.token)) as restarted:
        ann.say(dm, "after a restart")
        hear(restarted, intake, "after a restart")
        cat = synapse.register("cat")
        ann.invite(dm, cat)
        cat.join(dm)
        ann.say(dm, "to the group")
        assert [m.direct for m in hear(restarted, intake, "to the group")] == [True, True, False]


def test_a_room_that_turns_encrypted_is_refused_both_ways(matrix, intake, ann, room):
    settings = {"algorithm": "m.megolm.v1.aes-sha2"}
    ann.call("PUT", "rooms", room, "state", "m.room.encryption", "", json=settings)
    sealed = ann.send(room, settings | {"ciphertext": "AAAA"}, "m.room.encrypted")
    with listening(matrix, intake):
        [event] = eventually(lambda: intake.live)
    assert event == Unreadable(
        reason="encrypted rooms are unsupported", conversation=room, id=sealed, sender=ann.id
    )
    assert open_cut_offs(intake) == {(room, "encrypted-room")}
    with pytest.raises(ProviderError, match="encrypted-room"):
        deliver(matrix, Outgoing("k1", Route(room), "in the clear"))
    assert ann.messages(room) == []


def test_a_reply_stays_in_its_thread_pings_nobody_and_echoes_its_key(matrix, intake, ann, room):
    root = ann.say(room, "root")
    asked = ann.say(room, "question", thread=root)
    text = f"@room {ann.id} <b>"
    receipt = deliver(matrix, Outgoing("k1", Route(room, asked, thread=root), text))
    echo = hear(matrix, intake, text)[-1]
    assert (echo.id, echo.key, echo.thread, echo.reply_to) == (receipt.id, "k1", root, asked)
    assert echo.from_bot
    content = ann.messages(room)[-1]["content"]
    assert content["m.mentions"] == {}
    assert "formatted_body" not in content


def test_refusals_are_rejected(matrix, ann, room):
    assert matrix.send(Outgoing("k1", Route(ann.create_room()), "hi")) == Rejected("M_FORBIDDEN")
    assert matrix.send(Outgoing("k2", Route(room), "x" * 66_000)) == Rejected("M_TOO_LARGE")
    lost_thread = Outgoing("k3", Route(room, "$never", thread="$never"), "hi")
    assert matrix.send(lost_thread) == Rejected("M_UNKNOWN-400")
    assert ann.messages(room) == []


@pytest.mark.parametrize("character", ["x", '"', "\x01", "漢", "😀"])
def test_the_longest_text_that_fits_the_limit_is_taken(matrix, ann, room, character):
    limit = matrix.identify().capabilities.text
    text = character * (limit.size // len(limit.escapes.get(character, character).encode()))
    root = ann.say(room, "root")
    outgoing = Outgoing("k" * 50, Route(room, root, thread=root), text, (ann.id,))
    assert isinstance(deliver(matrix, outgoing), Accepted)
    assert ann.messages(room)[-1]["content"]["body"] == text


def test_listening_and_keys_survive_a_server_restart(synapse, matrix, intake, ann, room):
    outgoing = Outgoing("k1", Route(room), "once")
    with listening(matrix, intake):
        receipt = deliver(matrix, outgoing)
        synapse.stop(kill=True)
        try:
            assert matrix.send(outgoing) == NotSent("connect-failed")
        finally:
            synapse.start()
        assert deliver(matrix, outgoing) == receipt
        ann.say(room, "back")
        eventually(lambda: "back" in texts(intake.live), 60)
    assert texts(intake.live) == ["once", "back"]
    assert len(ann.messages(room)) == 2


def test_a_new_login_sends_nothing_until_it_has_read_the_echoes(synapse, matrix, intake, bot, room):
    outgoing = Outgoing("k1", Route(room), "once")
    deliver(matrix, outgoing)
    with closing(Matrix(synapse.url, bot.log_in_again().token)) as relogged:
        relogged.attach(intake)
        with pytest.raises(ProviderError, match="catching-up") as held:
            relogged.prepare(outgoing)
        assert not held.value.permanent
        assert [echo.key for echo in hear(relogged, intake, "once")] == ["k1"]
        assert isinstance(deliver(relogged, Outgoing("k2", Route(room), "next")), Accepted)


def test_a_revoked_token_ends_listening(matrix, intake, bot):
    bot.call("POST", "logout", json={})
    with pytest.raises(ProviderError, match="M_UNKNOWN_TOKEN"):
        matrix.listen(intake, Event())


def test_history_is_the_newest_messages_after_the_cursor(matrix, ann, room):
    root = ann.say(room, "root")
    for n in range(60):
        last = ann.say(room, f"t{n}", thread=root)
    ann.say(room, "outside")
    ann.edit(room, last, "changed")
    thread = Route(room, thread=root)

    assert texts(matrix.history(Route(room), None, 2).events) == ["t59", "outside"]
    assert texts(matrix.history(thread, None, 99).events) == ["root", *(f"t{n}" for n in range(60))]
    page = matrix.history(thread, None, 2)
    assert [event.text for event in page.events] == ["t58", "t59", "changed"]
    assert matrix.history(thread, page.cursor, 9).events == []
    ann.say(room, "later", thread=root)
    assert texts(matrix.history(thread, page.cursor, 9).events) == ["later"]


def test_a_mention_gets_its_parents_file_until_that_is_redacted(matrix, intake, ann, bot, room):
    data = os.urandom(300_000)
    shared = ann.share(room, "data.csv", data)
    asked = ann.say(room, "sum this", mentions=[bot], reply_to=shared)
    ann.edit(room, asked, "sum that")
    other = ann.say(room, "not for the bot", reply_to=shared)
    upload, mention, edit, aside = hear(matrix, intake, "not for the bot")
    [file] = mention.files
    assert file == File(id=upload.files[0].id, name="data.csv", message=shared)
    assert (edit.files, aside.files) == ((file,), ())
    assert matrix.fetch(Route(room, asked)) == [mention, edit]
    assert b"".join(matrix.download(Route(room, asked), file)) == data
    assert b"".join(matrix.download(Route(room, shared), upload.files[0])) == data
    with pytest.raises(ProviderError, match="file-not-on-source"):
        next(matrix.download(Route(room, other), upload.files[0]))
    ann.redact(room, shared)
    with pytest.raises(ProviderError, match="source-retracted"):
        next(matrix.download(Route(room, asked), file))


def test_odd_events_do_not_stop_the_sync(matrix, intake, ann, bot, room):
    for parent in ["..", "../../account/whoami", "$never", "no sigil?#", "$" + "x" * 9_000, "$\0"]:
        ann.say(room, "odd", mentions=[bot], reply_to=parent)
    ann.send(room, {"msgtype": "m.file", "body": "x", "url": "mxc://../../config"})
    ann.send(room, {"msgtype": "m.text", "body": "x", "m.relates_to": {"rel_type": "m.replace"}})
    ann.say(room, "last")
    events = hear(matrix, intake, "last")
    assert [type(event) for event in events] == [Message] * 7 + [Unreadable, Message]
    assert not any(event.files for event in events[:7])


def test_a_file_shows_only_once_it_is_sent(matrix, ann, room, tmp_path):
    data = os.urandom(300_000)
    (tmp_path / "copy").write_bytes(data)
    asked = ann.say(room, "result?")
    upload = Upload("résumé 1.csv", len(data), tmp_path / "copy")
    outgoing = Outgoing("k1", Route(room, asked), file=upload)
    prepared = matrix.prepare(outgoing)
    assert len(ann.messages(room)) == 1
    receipt = matrix.send(outgoing, prepared)
    sent = ann.messages(room)[-1]
    assert (sent["event_id"], sent["content"]["filename"]) == (receipt.id, upload.name)
    assert ann.download(sent["content"]["url"]) == data
    ann.redact(room, asked)
    with pytest.raises(ProviderError, match="source-retracted"):
        matrix.prepare(outgoing)


def test_throttling_is_not_sent_and_says_how_long(tmp_path):
    with Synapse(tmp_path, rc_message={"per_second": 0.01, "burst_count": 3}) as server:
        bot = server.register("bot")
        room = bot.create_room()
        with closing(Matrix(server.url, bot.token)) as matrix:
            outcomes = [matrix.send(Outgoing(f"k{n}", Route(room), "hi")) for n in range(5)]
        assert outcomes[-1].reason == "M_LIMIT_EXCEEDED"
        assert isinstance(outcomes[-1], NotSent)
        assert 0 < outcomes[-1].retry_after <= 100
        assert len(bot.messages(room)) == sum(isinstance(o, Accepted) for o in outcomes)
