"""The WeChat decoder: known shapes, and any JSON at all."""

import copy
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.providers import wechat_server
from tests.providers.wechat_server import FIRST_ID, OWNER, wire_message

from botpost.events import Event, Message, Unreadable
from botpost.providers.wechat import decode as wechat

seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)
any_text = st.text(st.characters() | st.sampled_from("\0\ud800"), max_size=6)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(any_text, inner, max_size=2),
    max_leaves=3,
)


def from_wechat(*messages, **options):
    return wechat.decode({"msgs": list(messages)}, wechat_server.BOT, **options)


def test_wechat_text_keeps_its_exact_id_and_no_token():
    (event,) = from_wechat(wire_message(FIRST_ID, "hi", create_time_ms=1_800_000_000_000))
    assert event == Message(
        conversation=OWNER,
        id="18446744073000000001",
        sender=OWNER,
        text="hi",
        direct=True,
        at=1_800_000_000.0,
    )


def test_wechat_quote_and_item_id():
    item = {"type": 1, "msg_id": "9", "text_item": {"text": "x"}, "ref_msg": {"svr_id": FIRST_ID}}
    (event,) = from_wechat(wire_message(None, item_list=[item]))
    assert (event.id, event.reply_to) == ("9", str(FIRST_ID))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"from_user_id": "stranger@im.wechat"}, "not-owner"),
        ({"to_user_id": "b2@im.bot"}, "account-changed"),
        ({"group_id": "g1"}, "not-direct"),
        ({"item_list": [{"type": 3, "voice_item": {"text": ""}}]}, "not-text"),
        ({"item_list": [{"type": 2}, {"type": 4}]}, "not-text"),
        ({"item_list": [{"type": 1, "text_item": {"text": 7}}]}, "malformed-message"),
        ({"message_id": 7.4e18}, "an id is"),
    ],
)
def test_wechat_admits_only_the_owners_text(fields, reason):
    refused, admitted = from_wechat(wire_message(1, **fields), wire_message(2), owner=OWNER)
    assert isinstance(refused, Unreadable)
    assert reason in refused.reason
    assert refused.direct == ("item_list" in fields or "message_id" in fields)
    assert admitted.id == "2"


def typed(text, **fields):
    return {"type": 1, "text_item": {"text": text}, **fields}


def test_a_voice_messages_transcript_is_its_text():
    spoken = {"type": 3, "voice_item": {"text": "明天见", "media": {"aes_key": "secret"}}}
    (event,) = from_wechat(wire_message(1, item_list=[spoken]))
    assert (event.text, event.direct) == ("明天见", True)


@pytest.mark.parametrize(
    ("item", "line"),
    [
        ({"type": 2}, "[unreadable: image]"),
        ({"type": 3, "voice_item": {}}, "[unreadable: voice]"),
        ({"type": 4, "file_item": {"file_name": "a.pdf"}}, "[unreadable: file] a.pdf"),
        ({"type": 5}, "[unreadable: video]"),
        ({"type": 99}, "[unreadable: item]"),
        (typed(7), "[unreadable: text]"),
    ],
)
def test_what_comes_with_text_or_is_quoted_leaves_a_marker(item, line):
    quoting = typed("see", ref_msg={"message_item": item})
    beside, quoted = from_wechat(
        wire_message(1, item_list=[typed("see"), item]), wire_message(2, item_list=[quoting])
    )
    assert (beside.text, quoted.text) == (f"see\n{line}", f"see\n> {line}")


@pytest.mark.parametrize(
    ("reference", "quote"),
    [
        ({"title": "Kim", "message_item": typed("one\ntwo")}, "\n> Kim\n> one\n> two"),
        ({"title": "same", "message_item": typed("same")}, "\n> same"),
        ({"message_item": {"type": 3, "voice_item": {"text": "spoken"}}}, "\n> spoken"),
        ({"svr_id": 4, "partial_text": {"start": "from", "end": "to"}}, "\n> from … to"),
        ({"message_item": {"type": 0, "msg_id": "4"}}, ""),
    ],
)
def test_a_quote_follows_the_text(reference, quote):
    (event,) = from_wechat(wire_message(1, item_list=[typed("/translate", ref_msg=reference)]))
    assert event.text == "/translate" + quote


@pytest.mark.parametrize("kind", [0, None])
def test_a_message_with_no_type_is_the_owners(kind):
    assert [event.text for event in from_wechat(wire_message(1, message_type=kind))] == ["hello"]


def test_wechat_ignores_bot_and_unfinished_messages():
    assert from_wechat(wire_message(1, message_type=2), wire_message(2, message_state=1)) == []


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


REFERENCE = {"title": "t", "message_item": typed("y", msg_id="4"), "partial_text": {"start": "y"}}
ITEMS = [
    typed("x", ref_msg=REFERENCE),
    {"type": 3, "voice_item": {"text": "z"}},
    {"type": 4, "file_item": {"file_name": "a"}},
]
SAMPLE = {"msgs": [wire_message(1, item_list=ITEMS)]}


@settings(seeded, max_examples=40)
@given(any_json)
def test_any_value_in_any_place_decodes_without_raising(value):
    holder = [copy.deepcopy(SAMPLE)]
    for parent, key in list(places(holder)):
        kept, parent[key] = parent[key], value
        events = wechat.decode(holder[0], wechat_server.BOT)
        parent[key] = kept
        assert all(isinstance(event, Event) for event in events)
        assert "context-secret" not in repr(events)


def test_the_decoder_needs_no_extra_and_the_adapter_names_its_own():
    program = """
import sys
for module in ("httpx", "cryptography", "segno"):
    sys.modules[module] = None
import botpost.providers.wechat.decode
try:
    botpost.providers.wechat.WeChat
except ImportError as error:
    print(error)
"""
    assert b"botpost[wechat]" in subprocess.check_output([sys.executable, "-c", program])
