import asyncio
import threading

import httpx
import pytest

from botpost.provider import MAX_PAYLOAD_BYTES
from botpost.providers.webhook import AsgiApp, Response, respond

CHUNK = b"x" * 2**20


async def request(webhook, method="POST", **options):
    transport = httpx.ASGITransport(AsgiApp(webhook))
    async with httpx.AsyncClient(transport=transport, base_url="http://app.test") as client:
        return await client.request(method, "/any/path", **options)


def unreachable(headers, body):
    pytest.fail("the webhook was called")


def test_the_loop_runs_on_while_the_webhook_blocks():
    entered, released = threading.Event(), threading.Event()

    def webhook(headers, body):
        entered.set()
        return Response.json([released.wait(10), headers["x-sig"], body.decode()])

    async def main():
        pending = asyncio.create_task(request(webhook, content=b"hi", headers={"X-Sig": "s"}))
        await asyncio.to_thread(entered.wait, 10)
        released.set()
        return await pending

    assert asyncio.run(main()).json() == [True, "s", "hi"]


@pytest.mark.parametrize(("headers", "read"), [({}, 9), ({"Content-Length": "9" * 5000}, 0)])
def test_an_oversized_body_is_refused_while_it_is_read(headers, read):
    taken = []

    async def endless():
        while True:
            taken.append(CHUNK)
            yield CHUNK

    assert asyncio.run(request(unreachable, content=endless(), headers=headers)).status_code == 413
    assert len(taken) == read


def test_only_post_is_served():
    assert asyncio.run(request(unreachable, "GET")).status_code == 405


@pytest.mark.parametrize(
    ("scope", "received", "expected"),
    [
        (
            {"type": "lifespan"},
            [{"type": "lifespan.startup"}, {"type": "lifespan.shutdown"}],
            ["lifespan.startup.complete", "lifespan.shutdown.complete"],
        ),
        (
            {"type": "http", "method": "POST", "headers": []},
            [
                {"type": "http.request", "body": b"{", "more_body": True},
                {"type": "http.disconnect"},
            ],
            [],
        ),
    ],
)
def test_lifespan_is_answered_and_half_a_body_is_dropped(scope, received, expected):
    sent, messages = [], iter(received)

    async def receive():
        return next(messages)

    async def send(message):
        sent.append(message["type"])

    asyncio.run(AsgiApp(unreachable)(scope, receive, send))
    assert sent == expected


def test_the_plain_function_takes_raw_bytes_up_to_the_limit():
    assert respond(lambda *_: Response(), {}, bytes(MAX_PAYLOAD_BYTES)).status == 200
    assert respond(unreachable, {}, bytes(MAX_PAYLOAD_BYTES + 1)).status == 413
    with pytest.raises(TypeError, match="raw bytes"):
        respond(unreachable, {}, {"already": "parsed"})
