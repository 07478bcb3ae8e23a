"""The Lark decoder: known shapes, and any JSON at all."""

import json
import subprocess
import sys
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.providers.damage import damaged, every_damage, seeded
from tests.providers.lark_bodies import BODIES
from tests.providers.lark_server import ANN, APP_ID, BOT, DM, GROUP, OTHER_BOT, Posted, envelope

from botpost.events import Edit, Event, Message, Retraction, Unreadable
from botpost.providers.lark import decode as lark

any_text = st.text(st.characters() | st.sampled_from("\0\ud800"), max_size=6)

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


def test_mention_in_a_topic():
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


def test_placeholders_do_not_run_together_and_at_all_names_nobody():
    people = [f"ou_{n}x" for n in range(1, 11)]
    event = decoded({"text": "@_user_10 @_user_1 @_user_11 @_all"}, mentions=people)
    assert event.text == "@ou_10x @ou_1x @_user_11 @_all"
    assert event.mentions == tuple(people)


@pytest.mark.parametrize("content", [RICH, {"en_us": RICH}])
def test_rich_text(content):
    event = decoded(content, "post", mentions=[BOT])
    assert event.text == (
        f"Plan\n@{BOT} see \n[this](https://a.example)\n[unreadable: novel]\n"
        "```python\n1 < 2\n```\n[image]:OK:"
    )
    assert [(file.key, file.name) for file in event.files] == [("img_1", "image")]


def test_other_kinds_still_arrive():
    event = decoded({"file_key": "x"}, "sticker", chat=DM)
    assert (event.text, event.direct, event.files) == ("[unreadable: sticker]", True, ())


def test_recall_edit_and_unfamiliar_events():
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
def test_malformed_message_keeps_ids_and_no_text(content):
    event = posted({}).event()
    event["event"]["message"]["content"] = content
    assert lark.decode(event, BOT) == [
        Unreadable(reason="malformed-message", conversation=GROUP, id="om_2", sender=ANN)
    ]
    event["event"]["message"]["parent_id"] = "om_1"
    assert lark.decode(event, BOT)[0].reply_to == "om_1"


@seeded
@given(
    text=any_text,
    sender=st.sampled_from([ANN, BOT, OTHER_BOT]),
    mentions=st.lists(st.sampled_from([ANN, BOT, OTHER_BOT]), max_size=3),
    rich=st.booleans(),
)
def test_event_and_rest_item_decode_alike(text, sender, mentions, rich):
    body = (RICH | {"title": text}, "post") if rich else ({"text": f"@_user_2 {text}"}, "text")
    message = posted(*body, sender=sender, mentions=mentions, parent="om_1")
    item = message.item({"with_sender_name": "true"})
    for mention in item["mentions"]:
        if mention["id"] == ANN:
            mention["name"] = "Renamed"
    (event,) = lark.decode(message.event(), BOT)
    assert isinstance(event, Message)
    assert event == lark.decode_item(item, BOT, app_id=APP_ID)


def as_body(kind, body, me):
    event = posted({}, kind).event()
    event["event"]["message"]["content"] = json.dumps(body)
    return lark.decode(event, me)


def forwarding(listed, me):
    inside = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    return [lark.decode_item(FORWARD.item(), me, app_id=APP_ID, forwarded=inside)]


def test_a_forward_that_contains_itself_ends():
    (event,) = forwarding([FORWARD.item() | {"upper_message_id": "om_2"}], BOT)
    assert event.text.endswith(">   [unreadable: merge_forward]")


def test_an_id_shown_as_text_or_code_is_no_mention():
    nodes = [{"tag": "code_block", "text": f'<at user_id="{BOT}"></at> @_user_1'}]
    event = decoded(
        {"content": [nodes, [{"tag": "text", "text": f"@{BOT}"}]]}, "post", mentions=[ANN]
    )
    assert event.mentions == (ANN,)
    assert "@_user_1" in event.text


FORWARD = posted({}, "merge_forward")
INSIDE = [posted({"text": "@_user_1"}, mentions=[BOT])]
RECALL = {"message_id": "om_2", "chat_id": GROUP, "recall_time": "1800000009000"}
SAMPLES = [
    (lark.decode, posted({"text": "@_user_1"}, mentions=[BOT], parent="om_1").event()),
    (lark.decode, posted({"text": "x"}, edited=5).event("im.message.updated_v1")),
    (lark.decode, envelope("im.message.recalled_v1", RECALL)),
    (lambda item, me: [lark.decode_item(item, me, app_id=APP_ID)], posted(RICH, "post").item()),
    (lambda body, me: lark.decode(posted(body, "post").event(), me), RICH),
    (lambda body, me: lark.decode(posted(body, "file").event(), me), {"file_key": "k"}),
    (lark.decode, envelope("im.chat.member.bot.deleted_v1", {"chat_id": GROUP})),
    (forwarding, [FORWARD.item(), *(m.item() | {"upper_message_id": "om_2"} for m in INSIDE)]),
    *((partial(as_body, kind), body) for kind, body, _, _ in BODIES.values()),
]


@pytest.mark.parametrize(("decode", "sample"), SAMPLES)
def test_an_odd_value_in_any_place_decodes_without_raising(decode, sample):
    for payload in every_damage(sample):
        assert all(isinstance(event, Event) for event in decode(payload, BOT))


@seeded
@given(st.data())
def test_any_damage_decodes_without_raising(data):
    decode, sample = data.draw(st.sampled_from(SAMPLES))
    assert all(isinstance(event, Event) for event in decode(data.draw(damaged([sample])), BOT))


def test_the_decoder_needs_no_extra_and_the_adapter_names_its_own():
    program = """
import sys
for module in ("httpx", "websockets", "cryptography", "google"):
    sys.modules[module] = None
import botpost.providers.lark.decode
try:
    botpost.providers.lark.Lark
except ImportError as error:
    print(error)
"""
    assert b"botpost[lark]" in subprocess.check_output([sys.executable, "-c", program])
