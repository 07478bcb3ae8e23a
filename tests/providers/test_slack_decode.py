import html

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.providers.damage import damaged, every_damage, seeded

from botpost.events import Edit, Event, File, Message, Retraction, Unreadable
from botpost.providers.slack.decode import decode

TS, LATER = "1800000000.000200", "1800000030.000900"
POST = {"type": "message", "channel": "C1", "user": "U7", "ts": TS, "text": "<@UADA> hi"}
EDITED = {"edited": {"user": "U7", "ts": "1800000030.000000"}}
METADATA = {"metadata": {"event_type": "botpost_send", "event_payload": {"key": "k1"}}}
LAYOUT = {
    "bot_id": "B9",
    "blocks": [
        {"type": "section", "text": {"type": "mrkdwn", "text": "cc <@U1>"}},
        {"type": "header", "text": {"type": "plain_text", "text": "<@U2>"}},
        {"type": "rich_text", "elements": [{"type": "user", "user_id": "U3"}]},
    ],
    "attachments": [{"text": "<@U4>"}, {"from_url": "https://chat.test", "text": "<@U5>"}],
}


def change(message):
    outer = {"type": "message", "subtype": "message_changed", "channel": "C1", "event_ts": LATER}
    return outer | {"ts": LATER, "message": message, "previous_message": []}


DELETION = POST | {"subtype": "message_deleted", "deleted_ts": TS, "ts": LATER}
ENVELOPES = [
    {"event": event}
    for event in (
        POST | {"thread_ts": "1.2", "channel_type": "im", "files": [{"id": "F1", "name": "a"}]},
        POST | {"user": "UADA", "subtype": "bot_message"} | METADATA | LAYOUT,
        POST | {"type": "app_mention"} | EDITED,
        change(POST | EDITED),
        DELETION,
        POST | {"subtype": "new", "channel_type": "im"},
        {"type": "channel_id_changed", "old_channel_id": "G1", "new_channel_id": "C1"},
        {"type": "member_left_channel", "channel": "C1", "user": "UADA"},
        {"type": "tokens_revoked", "tokens": {"bot": ["UADA"]}},
    )
]


def one(event, **options):
    [decoded] = decode({"type": "event_callback", "event": event}, "UADA", **options)
    return decoded


def test_a_thread_message():
    assert one(POST | {"thread_ts": "1.000100"}) == Message(
        conversation="C1",
        id=TS,
        sender="U7",
        text="<@UADA> hi",
        mentions=("UADA",),
        thread="1.000100",
        reply_to="1.000100",
        at=1800000000.0002,
    )


def test_twins_and_a_root_that_gained_replies_are_the_same_message():
    copies = [{"channel_type": "channel"}, {"type": "app_mention"}, {"thread_ts": TS}]
    assert {one(POST | fields) for fields in copies} == {one(POST)}


@pytest.mark.parametrize(
    ("fields", "direct"),
    [({"channel_type": "im"}, True), ({"channel": "D1"}, True), ({"channel_type": "mpim"}, False)],
)
def test_only_a_one_to_one_conversation_is_direct(fields, direct):
    assert one(POST | fields).direct is direct


@pytest.mark.parametrize("event", [change(POST | EDITED), POST | EDITED | {"type": "app_mention"}])
def test_an_edit_is_dated_by_its_marker(event):
    assert one(event | {"event_ts": LATER}) == Edit(
        conversation="C1",
        id=TS,
        sender="U7",
        text="<@UADA> hi",
        files=(),
        mentions=("UADA",),
        at=1800000030,
        tiebreak=LATER,
    )


def test_an_unfurl_has_the_messages_own_date_and_content():
    original, unfurl = one(POST), one(change(POST | {"attachments": [{"text": "<@U2>"}]}))
    assert (unfurl.at, unfurl.text, unfurl.mentions) == (original.at, original.text, ("UADA",))


def test_an_edit_in_the_second_of_posting_outranks_an_unfurl():
    edited = POST | {"edited": {"ts": "1800000000.000000"}}
    assert one(edited).edited_at == one(change(edited)).at > one(change(POST)).at


@pytest.mark.parametrize("event", [DELETION, change({"subtype": "tombstone", "ts": TS})])
def test_both_forms_of_deletion(event):
    assert one(event) == Retraction(conversation="C1", id=TS, at=1800000030.0009)


def test_a_key_is_believed_only_from_ourselves():
    assert one(POST | METADATA).key is None
    assert one(POST | METADATA | {"user": "UADA"}).key == "k1"
    echo = one(POST | METADATA | {"user": None, "bot_id": "BADA"}, bot_id="BADA")
    assert (echo.sender, echo.key, echo.from_bot) == ("UADA", "k1", True)


def test_an_app_mentions_through_its_layout():
    assert sorted(one(POST | LAYOUT | {"text": "fallback"}).mentions) == ["U1", "U3", "U4"]


def test_a_descriptor_has_no_address_and_a_deleted_file_has_none():
    hosted = {"id": "F1", "name": "a.csv", "url_private": "https://chat.test/a", "size": 3}
    shared = POST | {"subtype": "file_share", "files": [hosted, {"id": "F2", "mode": "tombstone"}]}
    assert one(shared).files == (File(id="F1", name="a.csv"),)


@pytest.mark.parametrize(
    "event", [{"type": "new_kind"}, POST | {"subtype": "channel_join"}, change({"subtype": "new"})]
)
def test_what_is_no_message_gives_no_event(event):
    assert decode({"event": event}, "UADA") == []


def test_an_unknown_subtype_is_reported_only_if_it_addresses_the_bot():
    novel = POST | {"subtype": "new"}
    mention, direct = one(novel), one(novel | {"channel": "D1", "text": "hi"})
    assert (type(mention), mention.id, mention.mentions) == (Unreadable, TS, ("UADA",))
    assert (type(direct), direct.sender, direct.direct) == (Unreadable, "U7", True)
    assert decode({"event": novel | {"text": "hi"}}, "UADA") == []
    assert one(novel | {"text": "hi", "thread_ts": "1.5"}).reply_to == "1.5"  # it may be ours


@pytest.mark.parametrize("fields", [{"ts": 1800000000.0002}, {"text": 7}, {"user": None}])
def test_a_malformed_message_is_unreadable(fields):
    event = one(POST | fields)
    assert (type(event), event.conversation) == (Unreadable, "C1")


@seeded
@given(
    st.lists(st.sampled_from(["<@UADA>", "&lt;", "&amp;", "&", "<", ">"]) | st.text()).map("".join)
)
def test_typed_text_comes_back_whole_and_mentions_nobody(typed):
    message = one(POST | {"text": html.escape(typed, quote=False)})
    assert (message.text, message.mentions) == (typed, ())


def check_decodes(envelope):
    events = decode(envelope, "UADA")
    assert len(events) <= 1
    assert all(isinstance(event, Event) for event in events)


@seeded
@given(damaged(ENVELOPES))
def test_no_json_value_makes_the_decoder_raise(envelope):
    check_decodes(envelope)


@pytest.mark.parametrize("envelope", ENVELOPES)
def test_no_odd_field_makes_the_decoder_raise(envelope):
    for broken in every_damage(envelope):
        check_decodes(broken)
