"""Lark's webhook and long connection."""

import asyncio
import json
import logging
import threading
import time
from contextlib import closing

import httpx
import pytest
from tests.providers.lark_server import (
    APP_ID,
    APP_SECRET,
    BOT,
    ENCRYPT_KEY,
    GROUP,
    VERIFICATION_TOKEN,
    LarkServer,
    envelope,
    refusal,
    seal,
)
from tests.providers.loopback import HANG_UP, Answer, RecordingIntake, eventually, listening

from botpost.errors import InvalidInput, Refused
from botpost.events import Edit, Retraction
from botpost.provider import MAX_PAYLOAD_BYTES, ProviderError, Route
from botpost.providers.lark import Lark, frames

CHALLENGE = {"type": "url_verification", "challenge": 'c"1', "token": VERIFICATION_TOKEN}


@pytest.fixture
def server():
    with LarkServer() as server:
        yield server


@pytest.fixture
def intake():
    return RecordingIntake()


@pytest.fixture
def lark(server, intake):
    with closing(server.provider(webhook=True)) as lark:
        lark.attach(intake)
        yield lark


def test_identity_follows_the_app_and_not_the_transport(server, lark):
    by_webhook, by_socket = lark.identify(), server.provider(history=False).identify()
    assert (by_webhook.self_id, by_webhook.fingerprint) == (BOT, by_socket.fingerprint)
    assert (by_webhook.capabilities.exclusive, by_socket.capabilities.exclusive) == (False, True)
    assert by_socket.capabilities.history == "permission-missing"
    with pytest.raises(ProviderError, match="10014") as refused:
        server.client(Lark(APP_ID, "wrong", base_url=server.url)).identify()
    assert refused.value.permanent


def test_from_env(server, monkeypatch):
    monkeypatch.setenv("LARK_BASE_URL", server.url)
    monkeypatch.setenv("LARK_APP_ID", APP_ID)
    monkeypatch.delenv("LARK_APP_SECRET", raising=False)
    with pytest.raises(InvalidInput, match="LARK_APP_SECRET"):
        Lark.from_env()
    monkeypatch.setenv("LARK_APP_SECRET", APP_SECRET + "\n")
    monkeypatch.setenv("LARK_ENCRYPT_KEY", ENCRYPT_KEY)
    assert not server.client(Lark.from_env()).identify().capabilities.exclusive
    assert server.client(Lark.from_env(long_connection=True)).identify().capabilities.exclusive


def test_webhook_acknowledges_only_what_is_committed(server, lark, intake):
    server.recall(server.say("hello", mention=True))
    server.pending.append(envelope("contact.user.created_v3", {}))
    assert server.deliver(server.provider(webhook=True).webhook) == [503] * 3  # not attached
    intake.refusals = [Refused("busy", ""), Refused("store-unavailable", "")]
    assert server.deliver(lark.webhook) == [503, 503, 200]
    assert server.deliver(lark.webhook) == [200, 200]
    message, recall = intake.live
    assert (message.text, type(recall), recall.id) == (f"@{BOT} hello", Retraction, message.id)


def test_challenge_is_unsigned_but_checked(lark):
    assert json.loads(lark.webhook({}, seal(CHALLENGE)[1]).body) == {"challenge": 'c"1'}
    assert lark.webhook({}, seal(CHALLENGE | {"token": "other"})[1]).status == 401
    assert lark.webhook({}, json.dumps(CHALLENGE).encode()).status == 401


def test_bad_deliveries_store_nothing(server, lark, intake):
    event = server.say("hello").event()
    headers, body = seal(event)
    for_another_app = event | {"header": event["header"] | {"app_id": "cli_other"}}
    answers = [
        lark.webhook(*delivery)
        for delivery in [
            (headers, body + b" "),
            seal(event, "another key"),
            ({}, body),
            ({}, b'{"encrypt": "AAAA"}'),
            ({}, b'{"encrypt": 7}'),
            ({}, json.dumps(event).encode()),
            seal(event, at=time.time() - 9 * 3600),
            seal(for_another_app),
            seal([]),
            (headers, b" " * (MAX_PAYLOAD_BYTES + 1)),
        ]
    ]
    assert [(answer.status, answer.body) for answer in answers] == [
        *[(401, b"bad-signature")] * 6,
        (401, b"stale-timestamp"),
        (401, b"another-app"),
        (400, b"unreadable-body"),
        (413, b"too-large"),
    ]
    assert intake.batches == []


def test_the_last_retry_is_not_stale(server, lark, intake):
    first_try = time.time() - (15 + 5 * 60 + 3600 + 6 * 3600)
    assert lark.webhook(*seal(server.say("hello").event(), at=first_try)).status == 200
    assert len(intake.live) == 1


@pytest.mark.parametrize(
    ("token", "status"), [(VERIFICATION_TOKEN, 200), ("other", 401), (None, 401)]
)
def test_without_an_encrypt_key_the_token_decides(server, intake, token, status):
    lark = server.provider(verification_token=token)
    lark.attach(intake)
    assert lark.webhook({}, json.dumps(server.say("hi").event()).encode()).status == status
    assert len(intake.live) == (status == 200)


def test_asgi_app(server, lark, intake):
    headers, body = seal(server.say("hello").event())

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(lark.asgi)) as client:
            return await client.post("http://localhost/lark", headers=headers, content=body)

    assert asyncio.run(post()).status_code == 200
    assert intake.live[0].text == "hello"


@pytest.mark.parametrize(
    "fault", [HANG_UP, refusal(99991400, 429), refusal(230001, 500), Answer({"code": 0})]
)
def test_a_passing_lookup_failure_delays_a_message_and_never_changes_it(
    server, lark, intake, fault
):
    parent = server.share_file("a.csv", b"1,2")
    server.say("sum this", mention=True, reply_to=parent)
    server.fail(parent.id, fault)
    assert server.deliver(lark.webhook) == [200, 503]
    assert server.deliver(lark.webhook) == [200]
    assert [(file.name, file.message) for file in intake.live[1].files] == [("a.csv", parent.id)]


def test_a_refused_token_is_not_taken_for_a_missing_parent(server, lark, intake):
    lark.identify()
    server.say("sum this", mention=True, reply_to=server.share_file("a.csv", b"1,2"))
    server.tokens.clear()
    server.fail("tenant_access_token", refusal(10014, 200))
    assert server.deliver(lark.webhook) == [200, 503]


@pytest.mark.parametrize("code", [230050, 230110, 99991672, 230999])
def test_a_parent_out_of_reach_costs_only_its_file(server, lark, intake, code):
    parent = server.share_file("a.csv", b"1,2")
    server.say("sum this", mention=True, reply_to=parent)
    server.fail(parent.id, refusal(code))
    assert server.deliver(lark.webhook) == [200, 200]
    assert intake.live[1].files == ()


def test_only_an_addressed_reply_looks_up_its_parent(server, lark, intake):
    parent = server.share_file("a.csv", b"1,2")
    server.say("nice", reply_to=parent)
    assert server.deliver(lark.webhook) == [200, 200]
    assert server.seen(parent.id) == []


def test_an_edit_event_prompts_a_fetch(server, lark, intake):
    asked = server.say("one", mention=True, reply_to=server.share_file("a.csv", b"1"))
    server.edit(asked, "two", announce=True)
    del server.pending[-1]["event"]["sender"]
    server.edit(asked, "three")
    server.deliver(lark.webhook)
    _, original, edit = intake.live
    (fetched,) = lark.fetch(Route(GROUP, asked.id))
    assert isinstance(edit, Edit)
    assert (edit.text, edit.at, edit.files) == (f"@{BOT} three", fetched.edited_at, original.files)


@pytest.mark.parametrize("code", ["busy", "store-unavailable", "grant-suspended"])
def test_socket_joins_parts_and_acknowledges_after_commit(server, intake, code):
    server.part_bytes, server.ping_seconds = 100, 0.01
    intake.refusals = [Refused(code, "")]
    server.pending += [b"\xff\xff", "text", envelope("novel", {})]
    server.say("你好" * 100)
    with listening(server.provider(), intake):
        eventually(lambda: not server.pending and len(server.pings) > 1)
    assert server.acks == [200, 500, 200]
    assert [message.text for message in intake.live] == ["你好" * 100]
    assert set(server.pings) == {33}


def test_socket_reconnects_and_logs_no_secret(server, intake, caplog):
    caplog.set_level(logging.DEBUG, "botpost")
    lark = server.provider()
    server.fail("ws/endpoint", refusal(1000040350, 200))
    with listening(lark, intake) as thread:
        eventually(lambda: server.sockets)
        server.disconnect()
        server.say("private words")
        eventually(lambda: not server.pending)
        lark.close()
        eventually(lambda: not thread.is_alive())
    assert len(intake.live) == 1
    assert "1000040350" in caplog.text
    for secret in (APP_SECRET, "socket-ticket", "t-tenant", "private words"):
        assert secret not in caplog.text + repr(lark)


def test_a_lost_lease_ends_listening_unacknowledged(server, intake):
    intake.refusals = [Refused("consumer-unavailable", "")]
    server.say("hello")
    with pytest.raises(Refused, match="consumer-unavailable"):
        server.provider().listen(intake, threading.Event())
    assert (server.acks, len(server.pending)) == ([], 1)


def test_a_socket_address_elsewhere_is_refused(server, intake):
    server.fail("ws/endpoint", Answer({"code": 0, "data": {"URL": "wss://lark.invalid/ws"}}))
    with pytest.raises(ProviderError, match="foreign-host"):
        server.provider().listen(intake, threading.Event())


def test_unfinished_parts_take_bounded_memory():
    def part(event, index, size):
        named = {"message_id": event, "sum": "2", "seq": str(index)}
        entries = [{"key": key, "value": value} for key, value in named.items()]
        return frames.Frame(headers=entries, payload=b"x" * size)

    parts, over_half = frames.Parts(), MAX_PAYLOAD_BYTES // 2 + 1
    assert parts.add(part("old", 0, over_half)) is None
    assert parts.add(part("new", 0, over_half)) is None
    assert parts.add(part("old", 1, 1)) is None  # its first part was forgotten
    with pytest.raises(ValueError, match="too large"):
        parts.add(part("new", 1, over_half))
    with pytest.raises(ValueError, match="out of range"):
        parts.add(part("odd", 2, 1))


def test_wrong_credentials_end_listening(server, intake):
    with pytest.raises(ProviderError, match="1000040345"):
        server.client(Lark(APP_ID, "wrong", base_url=server.url)).listen(intake, threading.Event())


def test_a_parent_in_another_chat_gives_no_file(server, lark, intake):
    parent = server.share_file("a.csv", b"1,2")
    server.say("sum this", mention=True, reply_to=parent)
    parent.chat = "oc_elsewhere"
    assert server.deliver(lark.webhook) == [200, 200]
    assert intake.live[1].files == ()
