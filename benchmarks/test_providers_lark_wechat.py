"""The Lark and WeChat decoders, and Lark's webhook up to the store's door."""

import json

import pytest
from tests.providers import wechat_server
from tests.providers.lark_server import ANN, BOT, GROUP, LarkServer, Posted, seal

from botpost.providers.lark import decode as lark
from botpost.providers.lark import writing
from botpost.providers.wechat import decode as wechat
from botpost.providers.wechat.state import Continuation, Pairing, State

_ROW = [{"tag": "at", "user_id": "@_user_1"}, {"tag": "text", "text": "a line of rich text"}]
LARK_BODIES = {
    "short": ("text", {"text": "@_user_1 what changed since Monday?"}),
    "150kB": ("text", {"text": "@_user_1 " + "some words, " * 12_500}),
    "rich-300-rows": ("post", {"title": "Plan", "content": [_ROW] * 300}),
}


def lark_event(size):
    return Posted("om_1", GROUP, ANN, *LARK_BODIES[size], 1_800_000_000_000, [BOT]).event()


class LastBatch:
    def ingest_many(self, events, **options):
        self.events = events


@pytest.mark.parametrize("size", LARK_BODIES)
def test_lark_decode(benchmark, size):
    (message,) = benchmark(lark.decode, lark_event(size), BOT)
    assert message.mentions == (BOT,)


@pytest.mark.parametrize("size", LARK_BODIES)
def test_lark_webhook(benchmark, size):
    with LarkServer() as server:
        provider = server.provider(webhook=True)
        provider.identify()
    provider.attach(intake := LastBatch())
    assert benchmark(provider.webhook, *seal(lark_event(size))).status == 200
    assert intake.events[0].mentions == (BOT,)


@pytest.mark.parametrize(
    "text", ["some <b>words</b>, " * 6000, "<" + " " * 120_000], ids=["markup", "spaces"]
)
def test_lark_escaping(benchmark, text):
    _, content = benchmark(writing.write, text, ())
    assert json.loads(content)["text"].replace("\u200b", "") == text


@pytest.mark.parametrize("count", [1, 1000])
def test_wechat_decode(benchmark, count):
    poll = {"msgs": [wechat_server.wire_message(n + 1) for n in range(count)]}
    events = benchmark(wechat.decode, poll, wechat_server.BOT, owner=wechat_server.OWNER)
    assert [event.text for event in events] == ["hello"] * count


def test_wechat_saving_a_continuation_in_a_full_file(benchmark, tmp_path):
    state, pairing = State(tmp_path), Pairing("bot", "owner", "https://example", "token")
    state.pair(pairing)
    state.keep(pairing, [Continuation(str(n), "owner", "t" * 200) for n in range(1000)])
    newest = Continuation("new", "owner", "t" * 200)
    benchmark(state.keep, pairing, [newest])
    assert state.continuation(pairing, "new") == newest
