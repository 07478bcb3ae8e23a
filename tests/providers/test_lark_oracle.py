"""The Lark adapter against Lark's own SDK. Only this module imports it: that takes seconds."""

import io
import json
from contextlib import closing

import pytest
from tests.providers.lark_server import (
    APP_ID,
    APP_SECRET,
    BOT,
    ENCRYPT_KEY,
    GROUP,
    TOPICS,
    VERIFICATION_TOKEN,
    LarkServer,
    seal,
)
from tests.providers.loopback import RecordingIntake

from botpost.provider import Outgoing, Route, Upload
from botpost.providers.lark import crypto, frames

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def sdk():
    import lark_oapi  # here, so that collecting other tests does not pay for it

    return lark_oapi


@pytest.fixture
def server():
    with LarkServer() as server:
        yield server


@pytest.mark.parametrize("length", range(0, 34, 3))
def test_decryption_agrees(sdk, length):
    encrypted = json.loads(seal({"text": "x" * length})[1])["encrypt"]
    theirs = sdk.AESCipher(ENCRYPT_KEY).decrypt_str(encrypted)
    assert crypto.decrypt(encrypted, ENCRYPT_KEY).decode() == theirs


def test_the_sdk_accepts_and_refuses_the_same_deliveries(sdk, server):
    heard, intake = [], RecordingIntake()
    theirs = (
        sdk.EventDispatcherHandler.builder(ENCRYPT_KEY, VERIFICATION_TOKEN)
        .register_p2_im_message_receive_v1(lambda data: heard.append(data.event.message))
        .build()
    )
    ours = server.provider(webhook=True)
    ours.attach(intake)
    event = server.say("你好", mention=True, chat=TOPICS).event()
    headers, body = seal(event)
    challenge = {"type": "url_verification", "challenge": "c", "token": VERIFICATION_TOKEN}
    for delivery, is_good in [
        ((headers, body), True),
        (({}, seal(challenge)[1]), True),
        ((headers | {"X-Lark-Request-Nonce": "other"}, body), False),
        (seal(event | {"header": event["header"] | {"token": "other"}}), False),
    ]:
        request = sdk.RawRequest()
        request.uri, (request.headers, request.body) = "/", delivery
        assert (theirs.do(request).status_code == 200) is is_good
        assert (ours.webhook(*delivery).status == 200) is is_good
    assert [(m.message_id, m.thread_id, m.mentions[0].id.open_id) for m in heard] == [
        (m.id, m.thread, BOT) for m in intake.live
    ]


def test_frames_agree_byte_for_byte(sdk):
    from lark_oapi.ws.client import Frame, _new_ping_frame

    assert frames.ping(33) == _new_ping_frame(33).SerializeToString()
    theirs = Frame(SeqID=2**64 - 1, LogID=2**63, service=-1, method=1, payload=b"\xff{}")
    theirs.payload_encoding, theirs.payload_type, theirs.LogIDNew = "json", "event", "log"
    theirs.headers.add(key="type", value="event")
    ours = frames.Frame.FromString(theirs.SerializeToString())
    assert (ours.method, frames.headers(ours), ours.payload) == (1, {"type": "event"}, b"\xff{}")
    theirs.payload = b'{"code":200}'
    assert frames.answer(ours, 200) == theirs.SerializeToString()


def test_requests_have_the_sdks_shape(sdk, server, tmp_path):
    im = sdk.api.im.v1

    def build(kind, **fields):
        builder = kind.builder()
        for name, value in fields.items():
            builder = getattr(builder, name)(value)
        return builder.build()

    def shapes():
        requests = [r for r in server.requests if "/bot/" not in r.path]
        server.requests.clear()
        return {
            (r.method, r.path, str(sorted(r.query.items())), str(sorted(r.json.items())))
            if r.body.startswith(b"{")
            else (r.method, r.path, str(sorted((k, v.lower()) for k, v in r.query.items())))
            for r in requests
        }

    asked = server.share_file("a.csv", b"1", chat=TOPICS)
    route, key = Route(TOPICS, asked.id, asked.sender, asked.thread), asked.content["file_key"]
    (path := tmp_path / "r").write_bytes(b"3")
    with closing(server.provider()) as ours:
        ours.send(Outgoing("k-1", route, "done"))
        ours.send(Outgoing("k-2", Route(GROUP), "done"))
        ours.history(Route(GROUP), None, 20)
        list(ours.download(route, ours.fetch(route)[0].files[0]))
        ours.prepare(Outgoing("k-3", route, file=Upload("r.csv", 1, path)))
    our_shapes = shapes()

    client = build(sdk.Client, app_id=APP_ID, app_secret=APP_SECRET, domain=server.url).im.v1
    text = {"msg_type": "text", "content": '{"text":"done"}'}
    reply = build(im.ReplyMessageRequestBody, **text, uuid="k-1", reply_in_thread=True)
    post = build(im.CreateMessageRequestBody, **text, uuid="k-2", receive_id=GROUP)
    file = build(
        im.CreateFileRequestBody, file_type="stream", file_name="r.csv", file=io.BytesIO(b"3")
    )
    listing = {"container_id_type": "chat", "container_id": GROUP, "sort_type": "ByCreateTimeDesc"}
    whole = {"with_sender_name": True, "card_msg_content_type": "user_card_content"}
    answers = [
        client.message.reply(
            build(im.ReplyMessageRequest, message_id=asked.id, request_body=reply)
        ),
        client.message.create(
            build(im.CreateMessageRequest, receive_id_type="chat_id", request_body=post)
        ),
        client.message.list(build(im.ListMessageRequest, **listing, page_size=20, **whole)),
        client.message.get(build(im.GetMessageRequest, message_id=asked.id, **whole)),
        client.message_resource.get(
            build(im.GetMessageResourceRequest, message_id=asked.id, file_key=key, type="file")
        ),
        client.file.create(build(im.CreateFileRequest, request_body=file)),
    ]
    assert all(answer.success() for answer in answers)
    assert shapes() == our_shapes
    assert list(server.files.values())[1:] == [("r.csv", b"3")] * 2
