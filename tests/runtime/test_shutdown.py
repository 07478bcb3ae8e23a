"""Every way of stopping `serve` ends cleanly."""

import asyncio
import os
import signal
import sqlite3
import threading
import time

import pytest
from tests.providers.loopback import eventually
from tests.runtime.support import Polled, echo, edit, either_kind, message, states, texts

import botpost
from botpost.testing import ScriptedProvider


class Held(ScriptedProvider):
    def __init__(self):
        super().__init__()
        self.calling, self.gate, self.story = threading.Event(), threading.Event(), []

    def send(self, outgoing, prepared=None):
        self.calling.set()
        self.gate.wait(10)
        self.story.append("sent")
        return super().send(outgoing)

    def close(self):
        self.story.append("closed")


@either_kind
@pytest.mark.parametrize("how", ["event", signal.SIGINT, signal.SIGTERM])
def test_a_running_turn_finishes_and_its_reply_leaves(post, acme, provider, kind, how):
    stop, before = threading.Event(), [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)]
    if how == signal.SIGINT:  # a shell's background job starts with it ignored
        signal.signal(how, signal.default_int_handler)

    def answer(turn):
        if how == "event":
            stop.set()
        else:
            os.kill(os.getpid(), how)
        time.sleep(0.15)
        echo(turn)

    acme.ingest(message())
    post.serve(kind(answer), stop=stop)
    assert states(post) == ["accepted"]
    assert signal.getsignal(signal.SIGTERM) is before[1]
    signal.signal(signal.SIGINT, before[0])


def test_a_second_signal_ends_the_grace_period(post, acme):
    gate = threading.Event()

    def answer(turn):
        for _ in range(2):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1)
        gate.wait()

    acme.ingest(message())
    post.serve(answer, grace_seconds=3_600)
    gate.set()
    assert post.claim().tries == 1


def test_a_host_s_own_signal_handler_is_kept(post, acme):
    stop = threading.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
    try:
        acme.ingest(message())
        post.serve(lambda turn: os.kill(os.getpid(), signal.SIGTERM), stop=stop)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert stop.is_set()


def test_a_turn_past_its_grace_is_released_at_no_cost(post, acme):
    turns, gate = [], threading.Event()
    acme.ingest(message())
    for count in range(1, 5):
        with post.serving(lambda turn: (turns.append(turn), gate.wait(10)), grace_seconds=0):
            eventually(lambda: len(turns) == count)  # noqa: B023
    gate.set()
    assert [turn.tries for turn in turns] == [1] * 4
    with pytest.raises(botpost.Refused, match="turn-expired"):
        turns[-1].reply("too late")


def test_an_edit_during_the_grace_period_still_fences(post):
    post.connect(provider := Polled(), bot="ada", conversations="*")
    stop = threading.Event()

    def answer(turn):
        stop.set()
        time.sleep(0.2)
        provider.incoming.put(edit("changed"))
        eventually(lambda: post.show(turn.messages[0].id).text == "changed")
        echo(turn)

    provider.incoming.put(message())
    post.serve(answer, stop=stop)
    assert provider.sent == []
    assert post.claim().messages[0].text == "changed"


def test_close_lets_a_send_finish_before_its_provider_closes(post, path):
    post.connect(provider := Held(), bot="ada", conversations="*").ingest(message())
    server = threading.Thread(target=post.serve, args=(echo,), kwargs={"grace_seconds": 0})
    server.start()
    assert provider.calling.wait(10)
    threading.Timer(0.2, provider.gate.set).start()
    post.close()
    server.join()
    assert provider.story == ["sent", "closed"]
    with botpost.open(path) as again:
        assert states(again) == ["accepted"]
    with pytest.raises(botpost.Refused, match="closed"):
        post.serve(echo)


def test_a_send_that_is_cut_off_is_unknown(post):
    post.connect(provider := Held(), bot="ada", conversations="*").ingest(message())
    with post.serving(echo, grace_seconds=0, send_grace_seconds=0.05):
        assert provider.calling.wait(10)
    provider.gate.set()
    assert [(send.state, send.reason) for send in post.outbox()] == [
        ("unknown", "cut off by shutdown")
    ]


@either_kind
def test_no_thread_is_left(path, kind):
    before = set(threading.enumerate())
    with botpost.open(path) as post:
        post.add_bot("ada")
        post.connect(provider := Polled(), bot="ada", conversations="*")
        post.serving(kind(echo))
        provider.incoming.put(message())
        eventually(lambda: provider.sent)
    eventually(lambda: set(threading.enumerate()) <= before)


def run_awaited(path, provider, main):
    async def run():
        async with botpost.aio.open(path) as post:
            await post.add_bot("ada")
            account = await post.connect(provider, bot="ada", conversations="*")
            await account.ingest(message())
            await main(post)

    asyncio.run(run())


def test_cancelling_serve_cancels_its_handlers_on_the_caller_s_loop(path, provider):
    async def main(post):
        started, story = asyncio.Event(), []

        async def answer(turn):
            story.append(asyncio.get_running_loop())
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.05)
                story.append("unwound")

        server = asyncio.create_task(post.serve(answer, grace_seconds=0.05))
        await started.wait()
        server.cancel()
        with pytest.raises(asyncio.CancelledError):
            await server
        assert story == [asyncio.get_running_loop(), "unwound"]
        assert (await post.claim()).tries == 1

    run_awaited(path, provider, main)


def test_a_plain_handler_does_not_block_the_caller_s_loop(path, provider):
    async def main(post):
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def answer(turn):
            turn.reply(asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "free"), loop).result(10))
            loop.call_soon_threadsafe(stop.set)

        await post.serve(answer, stop=stop)

    run_awaited(path, provider, main)
    assert texts(provider) == ["free"]


def test_closing_an_awaited_post_waits_for_a_background_turn(path, provider):
    async def main(post):
        started = asyncio.Event()

        async def answer(turn):
            started.set()
            await asyncio.sleep(0.1)
            await turn.reply("in time")

        post.serving(answer)
        await started.wait()

    run_awaited(path, provider, main)
    assert texts(provider) == ["in time"]


def test_a_loop_that_ends_under_it_costs_no_try(path, provider):
    async def main():
        post, started = await botpost.aio.open(path), asyncio.Event()

        async def answer(turn):
            started.set()
            await asyncio.Event().wait()

        await post.add_bot("ada")
        await (await post.connect(provider, bot="ada", conversations="*")).ingest(message())
        serving = post.serving(answer, grace_seconds=0.2)
        await started.wait()
        return post.sync, serving.sync

    post, serving = asyncio.run(main())
    with post:
        serving.wait()
        assert post.claim().tries == 1


def test_a_turn_that_is_still_reading_history_is_released(post):
    reading, gate, called = threading.Event(), threading.Event(), []

    class Slow(Held):
        def history(self, route, cursor, limit):
            reading.set()
            gate.wait(10)
            return super().history(route, cursor, limit)

    provider = Slow()
    provider.capabilities = botpost.Capabilities(history="supported", post="supported")
    account = post.connect(provider, bot="ada", conversations="*", context=True)
    post.grant_service("scripted", conversations="C2")
    post.orchestrator("ada").post("scripted", "C2", "keeps the shutdown waiting")
    account.ingest(message(direct=False, mentions=["U_BOT"]))
    with post.serving(called.append, grace_seconds=0):
        assert reading.wait(10) and provider.calling.wait(10)
        threading.Timer(0.1, gate.set).start()
        threading.Timer(0.2, provider.gate.set).start()
    assert (called, post.claim().tries) == ([], 1)


@either_kind
def test_a_turn_is_not_handed_back_while_its_side_effect_runs(post, acme, kind):
    begun, may_end, runs = threading.Event(), threading.Event(), []

    def refund():
        runs.append("refund")
        begun.set()
        assert may_end.wait(10)
        return "refunded"

    def answer(turn):
        turn.reply(turn.once("refund", refund))

    acme.ingest(message())
    with post.serving(kind(answer), grace_seconds=0) as serving:
        assert begun.wait(10)
        serving.stop()
        time.sleep(0.3)  # a host that handed it back would have by now
        assert post.claim() is None
        may_end.set()
    for turn in iter(post.claim, None):
        answer(turn)

    assert (runs, [send.text for send in post.outbox()]) == (["refund"], ["refunded"])


def test_a_handlers_error_is_reported_though_the_store_stays_busy(tmp_path, caplog):
    told, raised = [], threading.Event()
    with botpost.open(path := tmp_path / "busy.db", busy_seconds=0.1) as post:
        post.add_bot("ada")
        post.connect(ScriptedProvider("acme"), bot="ada", conversations="*").ingest(message())
        other = sqlite3.connect(path, check_same_thread=False, isolation_level=None)

        def fail(turn):
            other.execute("BEGIN IMMEDIATE")
            raised.set()
            raise ZeroDivisionError

        options = {"on_error": lambda _, error: told.append(error), "send_grace_seconds": 0}
        with post.serving(fail, grace_seconds=0.3, **options):
            assert raised.wait(10)
            eventually(lambda: "busy" in caplog.text)
            threading.Thread(target=lambda: (eventually(lambda: told), other.close())).start()

    assert [type(error) for error in told] == [ZeroDivisionError]
    assert "the store has not recorded it" in caplog.text
