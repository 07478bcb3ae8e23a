"""The Lark and WeChat decoders: known shapes, and any JSON at all."""

import copy
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.providers import wechat_server
from tests.providers.lark_server import ANN, APP_ID, BOT, DM, GROUP, OTHER_BOT, Posted, envelope
from tests.providers.wechat_server import FIRST_ID, OWNER, wire_message

from botpost.events import Edit, Event, Message, Retraction, Unreadable
from botpost.providers.lark import decode as lark
from botpost.providers.wechat import decode as wechat

seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)
any_text = st.text(st.characters() | st.sampled_from("\0\ud800"), max_size=6)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(any_text, inner, max_size=2),
    max_leaves=3,
)

RICH = {
    "title": "Plan",
    "content": [
        [{"tag": "at", "user_id": "@_user_1"}, {"tag": "text", "text": " see ", "style": ["bold"]}],
        [{"tag": "a", "text": "this", "href": "https://a.example"}, {"tag": "novel"}],
        [{"tag": "code_block", "language": "PYTHON", "text": "1 < 2\n"}],
        [{"tag": "img", "image_key": "img_1"}, {"tag": "emotion", "emoji_type": "OK"}],
    ],
}


def posted(content, kind="text", chat=GROUP, sender=ANN, **fields):
    return Posted("om_2", chat, sender, kind, content, 1_800_000_000_000, **fields)


def decoded(*args, **fields):
    (event,) = lark.decode(posted(*args, **fields).event(), BOT)
    return event


def from_wechat(*messages, **options):
    return wechat.decode({"msgs": list(messages)}, wechat_server.BOT, **options)


def test_lark_mention_in_a_topic():
    event = decoded({"text": "@_user_1 hi"}, mentions=[BOT], parent="om_1", thread="omt_1")
    assert event == Message(
        conversation=GROUP,
        id="om_2",
        sender=ANN,
        text=f"@{BOT} hi",
        mentions=(BOT,),
        reply_to="om_1",
        thread="omt_1",
        at=1_800_000_000.0,
    )


def test_lark_placeholders_do_not_run_together_and_at_all_names_nobody():
    people = [f"ou_{n}x" for n in range(1, 11)]
    event = decoded({"text": "@_user_10 @_user_1 @_user_11 @_all"}, mentions=people)
    assert event.text == "@ou_10x @ou_1x @_user_11 @_all"
    assert event.mentions == tuple(people)


@pytest.mark.parametrize("content", [RICH, {"en_us": RICH}])
def test_lark_rich_text(content):
    event = decoded(content, "post", mentions=[BOT])
    assert event.text == (
        f"Plan\n@{BOT} see \n[this](https://a.example)\n```python\n1 < 2\n```\n[image]:OK:"
    )
    assert [(file.key, file.name) for file in event.files] == [("img_1", "image")]


def test_lark_other_kinds_still_arrive():
    event = decoded({"file_key": "x"}, "sticker", chat=DM)
    assert (event.text, event.direct, event.files) == ("[sticker]", True, ())


def test_lark_recall_edit_and_unfamiliar_events():
    recall = {"message_id": "om_2", "chat_id": GROUP, "recall_time": "soon"}
    assert lark.decode(envelope("im.message.recalled_v1", recall), BOT) == [
        Retraction(conversation=GROUP, id="om_2")
    ]
    edited = posted({"text": "new"}, edited=1_800_000_005_000).event("im.message.updated_v1")
    assert lark.decode(edited, BOT) == [
        Edit(conversation=GROUP, id="om_2", sender=ANN, text="new", files=(), at=1_800_000_005.0)
    ]
    del edited["event"]["sender"]
    assert lark.decode(edited, BOT) == []
    assert lark.decode(envelope("im.chat.updated_v1", {}), BOT) == []


@pytest.mark.parametrize("content", ["private {", '{"text": ["private"]}', "[" * 100_000])
def test_lark_malformed_message_keeps_ids_and_no_text(content):
    event = posted({}).event()
    event["event"]["message"]["content"] = content
    assert lark.decode(event, BOT) == [
        Unreadable(reason="malformed-message", conversation=GROUP, id="om_2")
    ]


@seeded
@given(
    text=any_text,
    sender=st.sampled_from([ANN, BOT, OTHER_BOT]),
    mentions=st.lists(st.sampled_from([ANN, BOT, OTHER_BOT]), max_size=3),
    rich=st.booleans(),
)
def test_lark_event_and_rest_item_decode_alike(text, sender, mentions, rich):
    body = (RICH | {"title": text}, "post") if rich else ({"text": f"@_user_2 {text}"}, "text")
    message = posted(*body, sender=sender, mentions=mentions, parent="om_1")
    item = message.item()
    for mention in item["mentions"]:
        if mention["id"] == ANN:
            mention["name"] = "Renamed"
    (event,) = lark.decode(message.event(), BOT)
    assert isinstance(event, Message)
    assert event == lark.decode_item(item, BOT, app_id=APP_ID)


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
        ({"item_list": [{"type": 3, "voice_item": {"text": "hello"}}]}, "not-text"),
        ({"item_list": [{"type": 1, "text_item": {"text": 7}}]}, "malformed-message"),
        ({"message_id": 7.4e18}, "an id is"),
    ],
)
def test_wechat_admits_only_the_owners_text(fields, reason):
    refused, admitted = from_wechat(wire_message(1, **fields), wire_message(2), owner=OWNER)
    assert isinstance(refused, Unreadable)
    assert reason in refused.reason
    assert admitted.id == "2"


def test_wechat_ignores_bot_and_unfinished_messages():
    assert from_wechat(wire_message(1, message_type=2), wire_message(2, message_state=1)) == []


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


QUOTE = {"type": 1, "text_item": {"text": "x"}, "ref_msg": {"message_item": {"msg_id": "4"}}}
RECALL = {"message_id": "om_2", "chat_id": GROUP, "recall_time": "1800000009000"}
SAMPLES = [
    (lark.decode, posted({"text": "@_user_1"}, mentions=[BOT], parent="om_1").event()),
    (lark.decode, posted({"text": "x"}, edited=5).event("im.message.updated_v1")),
    (lark.decode, envelope("im.message.recalled_v1", RECALL)),
    (lambda item, me: [lark.decode_item(item, me, app_id=APP_ID)], posted(RICH, "post").item()),
    (lambda body, me: lark.decode(posted(body, "post").event(), me), RICH),
    (lambda body, me: lark.decode(posted(body, "file").event(), me), {"file_key": "k"}),
    (wechat.decode, {"msgs": [wire_message(1, to_user_id=BOT, item_list=[QUOTE])]}),
]


@settings(seeded, max_examples=40)
@given(any_json)
def test_any_value_in_any_place_decodes_without_raising(value):
    for decode, sample in SAMPLES:
        holder = [copy.deepcopy(sample)]
        for parent, key in list(places(holder)):
            kept, parent[key] = parent[key], value
            events = decode(holder[0], BOT)
            parent[key] = kept
            assert all(isinstance(event, Event) for event in events)
            assert "context-secret" not in repr(events)


def test_decoders_need_no_extra_and_adapters_name_theirs():
    program = """
import json, sys
for module in ("httpx", "websockets", "cryptography", "google", "segno"):
    sys.modules[module] = None
import botpost.providers.lark.decode, botpost.providers.wechat.decode
errors = []
for package, name in (("lark", "Lark"), ("wechat", "WeChat")):
    try:
        getattr(sys.modules["botpost.providers." + package], name)
    except ImportError as error:
        errors.append(str(error))
print(json.dumps(errors))
"""
    for_lark, for_wechat = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert "botpost[lark]" in for_lark
    assert "botpost[wechat]" in for_wechat
