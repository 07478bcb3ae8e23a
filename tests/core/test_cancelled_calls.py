"""What an awaited call took is given back when its caller has left."""

import asyncio
import threading
import time
from concurrent.futures import wait

import pytest
from tests.core.kit import ask, connect, refused, texts, turn_on

import botpost
from botpost import Capabilities, Policy
from botpost.aio import bridge
from botpost.conformance.invariants import check_store
from botpost.provider import Accepted, NotSent


async def cancel(call, post, moment):
    """Cancel a call just before its commit is answered, or with the answer on its way."""
    committed, go = threading.Event(), threading.Event()

    def hold(commit):
        if threading.current_thread() is not threading.main_thread():
            committed.set()
            go.wait(10)

    stop = post.sync.listen(hold)
    task = asyncio.ensure_future(call)
    assert await asyncio.to_thread(committed.wait, 10)
    stop()
    if moment == "answered":
        go.set()
        time.sleep(0.05)  # the loop does not run, so the task has yet to hear
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    threading.Timer(0.05, go.set).start()  # by then the store is being closed


@pytest.fixture(params=["committing", "answered"])
def cancelled(request, path, clock):
    """Cancels the call that `prepare` gives, and closes the store at once."""

    def run(prepare, **options):
        async def main():
            async with botpost.aio.open(path, clock=clock, **options) as post:
                await cancel(await prepare(post), post, request.param)

        asyncio.run(main())

    return run


def test_a_turn_is_given_back_at_no_cost(post, acme, cancelled):
    acme.ingest(ask("m1"))

    async def claim(post):
        return post.claim()

    cancelled(claim)
    turn = post.claim()
    assert (texts(turn.messages), turn.tries) == (["m1"], 1)


def test_a_lease_is_given_back(post, cancelled):
    acme = post.add_account("a", bot="ada", self_id="B", capabilities=Capabilities(exclusive=True))

    async def consume(post):
        return (await post.account("a")).consume()

    cancelled(consume)
    with acme.consume(), refused("consumer-unavailable"):
        acme.consume()


def test_an_attempt_is_given_back_at_no_cost(reopen, clock, cancelled):
    policy = Policy(send_tries=2)
    post = reopen(policy=policy)
    acme, _ = connect(post)
    turn_on(post, acme, ask("m1")).reply("an answer")

    async def next_attempt(post):
        return (await post.account("acme")).next_attempt()

    cancelled(next_attempt, policy=policy)
    assert acme.record(acme.next_attempt(), NotSent("down")) == "pending"
    clock.advance(policy.backoff_seconds)
    assert acme.record(acme.next_attempt(), Accepted("out")) == "accepted"
    assert check_store(post) == []


def test_a_send_that_has_begun_is_recorded(post, acme, provider, cancelled):
    send = turn_on(post, acme, ask("m1")).reply("an answer").id

    async def dispatch(post):
        await post.connect(provider, bot="ada", conversations="*")
        return post.dispatch()

    cancelled(dispatch)
    assert post.show_send(send).state == "accepted"


def test_a_store_that_opens_too_late_is_closed(path, monkeypatch):
    go, closed, close = threading.Event(), threading.Event(), botpost.Post.close
    monkeypatch.setattr(botpost.Post, "close", lambda post: (close(post), closed.set()))

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(botpost.aio.open(path, clock=lambda: go.wait(10) * 1.0), 0.1)
        go.set()

    asyncio.run(main())
    assert closed.wait(10)


def test_with_no_thread_free_a_claim_is_dropped_and_an_ending_is_not(
    post, acme, path, clock, monkeypatch
):
    monkeypatch.setattr(bridge, "_THREADS", 1)
    acme.ingest_many([ask("m1"), ask("m2", conversation="c2")])

    async def main():
        other, go = await botpost.aio.open(path, clock=clock), threading.Event()
        turn = await other.claim()
        other._threads.submit(go.wait, 10)
        for call in other.claim(), turn.release(), other.close():
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call, 0.01)
        last = other._threads.submit(int)
        go.set()
        wait([last])
        with refused("closed"):
            await other.claim()

    asyncio.run(main())
    assert [post.claim().tries for _ in "12"] == [1, 1]
