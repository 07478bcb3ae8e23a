"""Ruling 40: a host's side effect runs at most once for a source, a name and its arguments."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from tests.core.kit import ask, dump, edit, recall, refused, turn_on

import botpost


class Ledger(list):
    def __call__(self, *args):
        self.append(args)
        return {"receipt": f"r{len(self)}", "for": args}


@pytest.fixture
def refund():
    return Ledger()


def test_a_retry_an_edit_and_a_restart_get_the_stored_result(post, reopen, clock, acme, refund):
    turn = turn_on(post, acme, ask("m1", "refnud 7"))
    first = turn.once("refund", refund, 7, {"a": 1, "b": 2})
    turn.fail()
    clock.advance(5)
    (turn := post.claim()).finish()
    acme.ingest(edit("m1", "refund 7"))
    acme.ingest(ask("m2", "please"))
    assert reopen().claim().once("refund", refund, 7, {"b": 2, "a": 1}) == first
    assert (first, len(refund)) == ({"receipt": "r1", "for": [7, {"a": 1, "b": 2}]}, 1)


def test_other_arguments_another_name_and_another_message_each_run(post, acme, refund):
    turn = turn_on(post, acme, ask("m1"))
    for name, day in (("book", "Monday"), ("book", "Tuesday"), ("cancel", "Monday")):
        turn.once(name, refund, day)
    turn.finish()
    turn_on(post, acme, ask("m2")).once("book", refund, "Monday")
    assert len(refund) == 4


def test_it_can_run_for_each_source(post, acme, refund):
    turn = turn_on(post, acme, ask("m1"), ask("m2"))
    for source in turn.messages * 2:
        turn.once("add", refund, "milk", to=source)
    assert len(refund) == 2


def test_a_result_of_none_is_a_result(post, acme):
    calls, turn = [], turn_on(post, acme, ask("m1"))
    assert [turn.once("ping", calls.append, 1) for _ in range(2)] == [None, None]
    assert calls == [1]


@pytest.mark.parametrize(
    ("trouble", "code"),
    [
        (lambda post, acme: acme.ingest(edit("m1", "no, wait")), "source-revised"),
        (lambda post, acme: acme.ingest(recall("m1")), "source-retracted"),
        (lambda post, acme: post.revoke("acme"), "grant-revoked"),
        (lambda post, acme: post.stop_turn(1), "turn-expired"),
    ],
)
def test_it_passes_the_fence_first(post, acme, refund, trouble, code):
    turn = turn_on(post, acme, ask("m1"))
    trouble(post, acme)
    with refused(code):
        turn.once("refund", refund)
    assert refund == []


def test_a_function_that_raises_may_run_again(post, acme, refund):
    turn = turn_on(post, acme, ask("m1"))
    with pytest.raises(ZeroDivisionError):
        turn.once("refund", lambda: 1 / 0)
    assert turn.once("refund", refund)["receipt"] == "r1"


def test_it_is_recorded_though_the_lease_lapsed_and_the_next_try_waits(post, clock, acme, refund):
    first, running, proceed = turn_on(post, acme, ask("m1")), Event(), Event()

    def slow():
        running.set()
        assert proceed.wait(10)
        return refund()

    with ThreadPoolExecutor() as pool:
        slowly = pool.submit(first.once, "refund", slow)
        assert running.wait(10)
        clock.advance(65)
        again = pool.submit(post.claim().once, "refund", refund)
        with pytest.raises(TimeoutError):
            again.result(0.1)
        proceed.set()
    assert (again.result(), len(refund)) == (slowly.result(), 1)


@pytest.mark.parametrize(
    "result", [object(), float("nan"), "x" * 2**20], ids=["object", "nan", "big"]
)
def test_a_result_that_cannot_be_stored_is_an_error_and_no_reason_to_run_again(post, acme, result):
    calls, turn = [], turn_on(post, acme, ask("m1"))
    with refused("invalid-input", field="result"):
        turn.once("refund", lambda: calls.append(1) or result)
    with refused("result-unavailable"):
        turn.once("refund", lambda: calls.append(2))
    assert calls == [1]


def test_bad_arguments_are_refused_before_anything_runs(post, acme, refund):
    async def later():
        refund()

    turn = turn_on(post, acme, ask("m1"))
    calls = {"args": ("x", refund, {1, 2}), "name": ("", refund), "function": ("x", later)}
    for field, call in calls.items():
        with refused("invalid-input", field=field):
            turn.once(*call)
    with refused("invalid-input", field="function"):
        turn.once("x", lambda: later())
    assert refund == []


def test_a_purge_erases_the_result_and_the_other_source_still_does_not_repeat_it(post, path, acme):
    turn = turn_on(post, acme, ask("m1"), ask("m2"))
    turn.once("look up", lambda: "swordfish")
    post.purge(turn.messages[0].id)
    assert "swordfish" not in str(dump(path))
    turn.observe()
    with refused("result-unavailable"):
        turn.once("look up", pytest.fail)


def test_a_purge_while_it_runs_leaves_no_result(post, path, acme):
    turn = turn_on(post, acme, ask("m1"))
    assert turn.once("look up", lambda: post.purge(turn.messages[0].id) and "swordfish")
    assert "swordfish" not in str(dump(path))


def test_an_async_effect_ends_and_is_recorded_though_its_caller_is_cancelled(acme, path, clock):
    acme.ingest(ask("m1"))
    calls = []

    async def main():
        running, proceed = asyncio.Event(), asyncio.Event()

        async def refund(amount):
            running.set()
            await proceed.wait()
            calls.append(amount)
            return "r1"

        async with botpost.aio.open(path, clock=clock) as post:
            turn = await post.claim()
            first = asyncio.create_task(turn.once("refund", refund, 7))
            await running.wait()
            first.cancel()
            proceed.set()
            return await asyncio.gather(turn.once("refund", refund, 7), turn.once("len", len, "ab"))

    assert (asyncio.run(main()), calls) == (["r1", 2], [7])


def test_closing_waits_to_record_an_effect_whose_caller_was_cancelled(post, acme, path, clock):
    acme.ingest(ask("m1"))
    calls = []

    async def main():
        running = asyncio.Event()

        async def refund(amount):
            running.set()
            calls.append(amount)
            return await asyncio.sleep(0.1, "r1")

        async with botpost.aio.open(path, clock=clock) as host:
            turn = await host.claim()
            call = asyncio.create_task(turn.once("refund", refund, 7))
            await running.wait()
            call.cancel()

    asyncio.run(main())
    for _ in range(2):
        clock.advance(100)
        post.sweep()
    assert (post.claim().once("refund", calls.append, 7), calls) == ("r1", [7])
