"""Each decoder, and Slack's webhook path, on small and large payloads. No store is involved.

Every group has a yardstick from the same run: parsing the JSON, or Slack's SDK verifying it first.

    pytest benchmarks/test_providers.py
"""

import asyncio
import json
from contextlib import closing

import pytest
from slack_sdk.signature import SignatureVerifier
from tests.providers.slack_server import SELF, SIGNING_SECRET, SlackServer, envelope, signed

from botpost.providers.matrix.decode import decode as decode_matrix
from botpost.providers.slack.decode import decode as decode_slack

SENTENCE = "Could you compare Q3 &amp; Q4 for the café? "


def slack_body(sentences, files):
    text = f"<@{SELF}> " + SENTENCE * sentences
    section = {"type": "rich_text_section", "elements": [{"type": "text", "text": text}]}
    event = {"type": "message", "channel": "C1", "channel_type": "channel", "user": "U7"}
    event |= {"ts": "1800000000.000200", "text": text}
    event["blocks"] = [{"type": "rich_text", "elements": [section]}]
    event["files"] = [{"id": f"F{n}", "name": f"{n}.csv", "size": n} for n in range(files)]
    return json.dumps(envelope(event)).encode()


def matrix_body(rooms, messages):
    content = {"msgtype": "m.text", "body": SENTENCE, "m.mentions": {"user_ids": ["@bot:hs.test"]}}
    event = {"type": "m.room.message", "sender": "@ann:hs.test", "content": content}
    event |= {"origin_server_ts": 1_800_000_000_000, "unsigned": {"age": 9}}
    timeline = {"events": [event | {"event_id": f"${n:043}"} for n in range(messages)]}
    joined = {f"!{n}": {"timeline": timeline} for n in range(rooms)}
    return json.dumps({"next_batch": "s1", "rooms": {"join": joined}}).encode()


SLACK = {"small": slack_body(1, 0), "large": slack_body(900, 10)}
MATRIX = {"small": (matrix_body(1, 1), 1), "large": (matrix_body(200, 50), 10_000)}
sizes = pytest.mark.parametrize("size", ["small", "large"])


class CountingIntake:
    events = 0

    def ingest_many(self, events, **_):
        self.events += len(events)


@pytest.fixture
def intake():
    return CountingIntake()


@pytest.fixture
def slack(intake):
    with SlackServer() as server, closing(server.adapter()) as slack:
        slack.identify()
        slack.attach(intake)
        yield slack


@sizes
@pytest.mark.parametrize("provider", ["slack", "matrix"])
def test_parse_only(benchmark, provider, size):
    benchmark.group = f"{provider} {size}"
    assert benchmark(json.loads, SLACK[size] if provider == "slack" else MATRIX[size][0])


@sizes
def test_matrix_parse_and_decode(benchmark, size):
    benchmark.group = f"matrix {size}"
    body, count = MATRIX[size]
    assert len(benchmark(lambda: decode_matrix(json.loads(body), "@bot:hs.test"))) == count


@sizes
def test_slack_parse_and_decode(benchmark, size):
    benchmark.group = f"slack {size}"
    [message] = benchmark(lambda: decode_slack(json.loads(SLACK[size]), SELF))
    assert message.mentions == (SELF,)


@sizes
def test_slack_sdk_verify_and_parse(benchmark, size):
    benchmark.group = f"slack {size}"
    (headers, body), verifier = signed(SLACK[size]), SignatureVerifier(SIGNING_SECRET)
    assert benchmark(lambda: verifier.is_valid_request(body, headers) and json.loads(body))


@sizes
def test_slack_webhook(benchmark, slack, intake, size):
    benchmark.group = f"slack {size}"
    assert benchmark(slack.webhook, *signed(SLACK[size])).status == 200
    assert intake.events


@sizes
def test_slack_asgi(benchmark, slack, size):
    benchmark.group = f"slack {size}"
    headers, body = signed(SLACK[size])
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    scope, statuses = {"type": "http", "method": "POST", "headers": raw}, set()

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        if message["type"] == "http.response.start":
            statuses.add(message["status"])

    with asyncio.Runner() as runner:
        run = runner.get_loop().run_until_complete
        benchmark(lambda: run(slack.asgi(scope, receive, send)))
    assert statuses == {200}
