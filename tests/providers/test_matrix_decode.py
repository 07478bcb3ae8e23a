import json
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.providers.damage import any_json, damaged, every_damage, seeded

from botpost.events import Edit, Event, File, Message, Retraction, Unreadable
from botpost.providers.matrix.decode import Decoder, decode

BOT = "@bot:hs.test"
THREAD = {"rel_type": "m.thread", "event_id": "$root", "m.in_reply_to": {"event_id": "$last"}}
M_DIRECT = {"account_data": {"events": [{"type": "m.direct", "content": {"@ann:hs": ["!r"]}}]}}


def recorded(name):
    return json.loads((files("botpost.providers.matrix") / f"recorded/{name}.json").read_bytes())


def event(content=None, **fields):
    head = {"type": "m.room.message", "event_id": "$1", "sender": "@ann:hs", "origin_server_ts": 1}
    return head | {"content": {"msgtype": "m.text", "body": "hi"} | (content or {})} | fields


def sync(*events):
    return {"rooms": {"join": {"!r": {"timeline": {"events": list(events)}}}}}


def one(content=None, **fields):
    [decoded] = decode(sync(event(content, **fields)), BOT)
    return decoded


RESPONSES = [
    *map(recorded, ["sync_message", "sync_edit", "sync_edit_redacted", "sync_echo", "sync_file"]),
    sync(event({"m.relates_to": THREAD, "formatted_body": "<b>"})) | M_DIRECT,
]


def test_a_recorded_message_its_edit_and_its_redaction():
    [message], [edit], [gone] = (
        decode(recorded(f"sync_{name}"), BOT) for name in ("message", "edit", "redaction")
    )
    assert [type(e) for e in (message, edit, gone)] == [Message, Edit, Retraction]
    assert (message.text, message.mentions, message.at) == ("hello", (BOT,), 1798882657.317)
    assert (edit.id, edit.text, gone.id) == (message.id, "hello v2", message.id)
    assert edit.revision_id == edit.tiebreak == "$qGHb0N8XTu8PoRfPlViOFrvhxBFUxo6s7mzGdsktUNY"

    fetched = Decoder(BOT, message.conversation)
    assert fetched.with_edit(recorded("event_with_edit")) == [message, edit]
    assert fetched.with_edit(recorded("event_redacted")) == [gone]


def test_an_event_redacted_before_it_was_seen_is_its_retraction():
    first, second = decode(recorded("sync_edit_redacted"), BOT)
    assert first == second
    assert (type(first), first.id) == (Retraction, "$kGHZVHatw9b4tn2hFRxShuC9YuQVa-R8b1BprCPvjZE")


def test_a_redaction_targets_what_the_server_checked():
    assert (
        one({"redacts": "$claimed"}, type="m.room.redaction", redacts="$checked").id == "$checked"
    )
    assert one({"redacts": "$new"}, type="m.room.redaction").id == "$new"


def test_a_key_is_believed_only_from_ourselves():
    assert decode(recorded("sync_echo"), BOT)[0].key == "t1"
    assert decode(recorded("sync_echo_other_device"), BOT)[0].key is None
    assert one({"botpost.key": "k1"}, sender=BOT).key == "k1"
    assert one({"botpost.key": "k1"}).key is None


def test_notices_and_other_botposts_are_from_bots():
    marks = [{}, {"msgtype": "m.notice"}, {"botpost.key": "k1"}]
    assert [one(mark).from_bot for mark in marks] == [False, True, True]


def test_a_threads_fallback_is_no_reply():
    falling = one({"m.relates_to": THREAD | {"is_falling_back": True}})
    assert (falling.thread, falling.reply_to) == ("$root", None)
    assert one({"m.relates_to": THREAD}).reply_to == "$last"


def test_an_older_clients_quote_is_neither_text_nor_mention():
    def link(user):
        return f'<a href="https://matrix.to/#/{user}">name</a>'

    reply = {
        "body": "> <@cat:hs> first\n> second\n\n> my own quote",
        "formatted_body": f"<mx-reply>{link('@cat:hs')}</mx-reply>{link('%40bot%3Ahs.test')}",
        "m.relates_to": {"m.in_reply_to": {"event_id": "$0"}},
    }
    assert (one(reply).text, one(reply).mentions) == ("> my own quote", (BOT,))
    assert one(reply | {"m.mentions": {"room": True}}).mentions == ()


def test_a_files_body_is_text_only_when_it_is_a_caption():
    [shared] = decode(recorded("sync_file"), BOT)
    file = File(id="hs.test/liYMuXHGxkoYHJVffVYDZxew", name="a.txt")
    assert (shared.text, shared.files) == ("", (file,))
    captioned = one({"msgtype": "m.image", "url": "mxc://hs/abc", "filename": "a.png"})
    assert (captioned.text, captioned.files[0].name) == ("hi", "a.png")


@pytest.mark.parametrize("url", ["https://chat.test/a", "mxc://../a", "mxc://hs/a/../b", None])
def test_only_a_content_uri_is_a_file(url):
    assert one({"msgtype": "m.file", "url": url}).files == ()


def test_direct_rooms_are_given_or_read_from_the_response():
    assert not one().direct
    assert decode(sync(event()) | M_DIRECT, BOT)[0].direct
    assert decode(sync(event()), BOT, direct={"!r"})[0].direct


def test_what_cannot_be_read_says_why():
    assert "encrypted" in one(type="m.room.encrypted").reason
    answer = {"m.relates_to": {"m.in_reply_to": {"event_id": "$ours"}}}
    assert one(answer, type="m.room.encrypted").reply_to == "$ours"
    assert "m.new_content" in one({"m.relates_to": {"rel_type": "m.replace"}}).reason
    assert (type(one({"body": 7})), one({"body": 7}).id) == (Unreadable, "$1")
    assert decode(sync(event(type="m.reaction"), event(state_key="")), BOT) == []


@seeded
@given(damaged([event({"m.relates_to": THREAD})]), any_json, st.text())
def test_a_bad_event_leaves_its_neighbour_alone(bad, age, text):
    good = event({"body": text}, event_id="$good", unsigned={"age": age})
    assert decode(sync(bad, good), BOT)[-1] == Message(
        conversation="!r", id="$good", sender="@ann:hs", text=text, at=0.001
    )


def check_decodes(response):
    assert all(isinstance(decoded, Event) for decoded in decode(response, BOT))


@seeded
@given(damaged(RESPONSES))
def test_no_json_value_makes_the_decoder_raise(response):
    check_decodes(response)


@pytest.mark.parametrize("response", RESPONSES)
def test_no_odd_field_makes_the_decoder_raise(response):
    for broken in every_damage(response):
        check_decodes(broken)
