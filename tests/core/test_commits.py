"""What must stay true however fast ingress gets: shared commits, the cache, locks, notification."""

import asyncio
import gc
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from tests.core.kit import (
    ask,
    connect,
    disk_error,
    drain,
    dump,
    outcomes,
    refused,
    states,
    texts,
    turn_on,
    write_lock,
    writes_nothing,
)

import botpost


def committed(path, id):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT count(*) FROM event WHERE text = ?", (id,)).fetchone()[0]


def piled_up(path, *calls, meanwhile=lambda tasks: None):
    """Make awaited calls while the write lock is held, and return their results after it.

    The loop itself lets the lock go, so a call that blocked the loop would end as `busy`.
    """

    async def main():
        async with botpost.aio.open(path, busy_seconds=5) as post:
            acme, commits = await post.account("acme"), []
            post.listen(commits.append)
            with write_lock(path):
                tasks = [asyncio.ensure_future(call(post, acme)) for call in calls]
                await asyncio.sleep(0.05)
                assert not any(task.done() for task in tasks) and not commits
                meanwhile(tasks)
            return await asyncio.gather(*tasks, return_exceptions=True), commits

    return asyncio.run(main())


def ingests(*messages):
    return [lambda post, acme, message=message: acme.ingest(message) for message in messages]


def test_the_default_is_wal_with_a_full_sync(driver, acme):
    acme.ingest(ask("m1"))
    pragmas = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
    assert {each.execute(pragmas).fetchone() for each in driver.connections} == {("wal", 2)}


def test_waiting_callers_share_a_commit_and_each_gets_its_own_result(path, acme):
    results, commits = piled_up(path, *ingests(*(ask(n % 16) for n in range(32))))
    assert outcomes(results) == ["accepted"] * 16 + ["duplicate"] * 16
    assert [result.id for result in results] == [acme.show("c1", n % 16).id for n in range(32)]
    assert 1 <= len(commits) <= 2


def test_a_thread_hears_back_only_after_the_commit(path, acme):
    def deliver(number):
        result = acme.ingest(ask(str(number // 2)))
        assert committed(path, str(number // 2)) == 1
        return result.outcome

    with ThreadPoolExecutor(16) as pool:
        heard = list(pool.map(deliver, range(128)))
    assert sorted(heard) == ["accepted"] * 64 + ["duplicate"] * 64


def test_one_callers_bad_event_or_fault_fails_no_other(driver, post, path, acme):
    def poisoned(sql, rows):
        if "poison" in str(rows) and sql.startswith("INSERT"):
            raise sqlite3.DataError("poison")

    driver.before = poisoned
    messages = [ask("m0"), ask("m1"), ask("x" * 513), ask("poison"), ask("m2")]
    calls = [*ingests(*messages), lambda post, acme: post.add_channel("half", bots=["nobody"])]
    (*good, oversized, poison, last, refusal), _ = piled_up(path, *calls)
    assert outcomes([*good, oversized, last]) == ["accepted", "accepted", "rejected", "accepted"]
    assert (type(poison), refusal.code) == (sqlite3.DataError, "not-found")
    assert texts(post.claim().messages) == ["m0", "m1", "m2"]
    assert "half" not in str(dump(path))


def test_a_cancelled_caller_loses_nobody_elses_event(post, path, acme):
    def cancel(tasks):
        for task in tasks[::2]:
            task.cancel()

    results, _ = piled_up(path, *ingests(*map(ask, range(8))), meanwhile=cancel)
    assert all(isinstance(result, asyncio.CancelledError) for result in results[::2])
    assert outcomes(results[1::2]) == ["accepted"] * 4
    acme.ingest_many(map(ask, range(8)))
    assert sorted(texts(post.claim().messages)) == list("01234567")


def test_a_failed_shared_commit_fails_every_caller(driver, path, acme):
    def fail_commit(sql, rows):
        if sql == "COMMIT":
            raise disk_error()

    driver.before = fail_commit
    with writes_nothing(path):
        results, commits = piled_up(path, *ingests(ask("m0"), ask("m1"), ask("m1")))
    assert ([result.code for result in results], commits) == (["store-unavailable"] * 3, [])


def test_no_awaited_call_blocks_the_loop_while_the_lock_is_held(path, acme):
    acme.ingest(ask("m1"))
    results, _ = piled_up(
        path,
        lambda post, acme: acme.ingest(ask("m2", conversation="c2")),
        lambda post, acme: acme.ingest_many([ask("m3", conversation="c2")], cursor="one"),
        lambda post, acme: post.add_bot("bob"),
        lambda post, acme: post.claim(),
        lambda post, acme: post.revoke("acme", conversations="c9"),
    )
    assert [result for result in results if isinstance(result, BaseException)] == []


def test_a_lock_that_cannot_be_had_is_busy_and_reads_go_on(path, reopen, acme):
    acme.ingest(ask("m1"))
    hurried = reopen(busy_seconds=0.01).account("acme")

    async def awaited():
        async with botpost.aio.open(path, busy_seconds=0.01) as post:
            await (await post.account("acme")).ingest(ask("m2"))

    with write_lock(path):
        for call in lambda: hurried.ingest(ask("m2")), lambda: asyncio.run(awaited()):
            with refused("busy") as caught:
                call()
            assert caught.value.retryable
        assert hurried.show("c1", "m1").text == "m1"
    assert hurried.ingest(ask("m2")).outcome == "accepted"


def test_the_cache_holds_only_what_was_committed(driver, acme):
    def fail_commit(sql, rows):
        if sql == "COMMIT":
            raise disk_error()

    driver.before = fail_commit
    with refused("store-unavailable"):
        acme.ingest_many([ask("m1"), ask("m1")])
    driver.before = None
    assert acme.ingest(ask("m1")).outcome == "accepted"


CHANGES = {
    "text": "other",
    "sender": "u2",
    "thread": "t",
    "reply_to": "m0",
    "mentions": ["u3"],
    "files": [botpost.File(id="f1", name="a.txt")],
}


@pytest.mark.parametrize("field", CHANGES)
def test_changed_content_is_noticed_with_a_warm_cache_and_a_cold_one(reopen, acme, field):
    original, changed = ask("m1"), ask("m1", **{field: CHANGES[field]})
    acme.ingest(original)
    for account in acme, reopen().account("acme"):
        heard = outcomes(map(account.ingest, [original, changed, original, changed]))
        assert heard == ["duplicate", "conflicting-evidence"] * 2
        assert outcomes(account.ingest_many([changed])) == ["conflicting-evidence"]


def test_a_cached_history_copy_does_not_swallow_the_live_one(acme):
    for _ in range(2):
        assert acme.ingest(ask("m1"), history=True).woke == ()
    assert [acme.ingest(ask("m1")).woke for _ in range(2)] == [("ada",), ()]


@pytest.mark.slow
def test_the_caches_are_bounded(acme):
    def blocks_after(batches):
        for batch in batches:
            acme.ingest_many(ask(n, conversation=n) for n in range(batch, batch + 10_000))
        gc.collect()
        return sys.getallocatedblocks()

    full = max(blocks_after([batch]) for batch in range(0, 100_000, 10_000))
    assert blocks_after(range(100_000, 300_000, 10_000)) < full + 100_000


def test_no_write_rests_on_authority_that_another_process_revoked(post, path, team, acme, provider):
    turn_on(post, acme, ask("m1")).reply("done")
    turn = turn_on(post, acme, ask("m2", conversation="c2"))
    team.send("team", "before")
    revoke = "import sys, botpost; p = botpost.open(sys.argv[1]); p.revoke('acme')"
    subprocess.run([sys.executable, "-c", f"{revoke}; p.leave('team', 'hal')", path], check=True)
    assert acme.ingest(ask("m3")).code == "grant-revoked"
    with refused("grant-revoked"):
        turn.reply("done")
    with refused("not-a-member"):
        team.send("team", "after")
    assert (drain(post), states(post), provider.sent) == ([], ["grant-revoked"], [])


def test_two_hosts_on_one_file_accept_a_message_once(reopen, acme):
    hosts = [acme, reopen().account("acme")]
    with ThreadPoolExecutor(2) as pool:
        heard = pool.map(lambda host: [host.ingest(ask(n)) for n in range(40)], hosts)
    for one, other in zip(*heard, strict=True):
        assert (sorted(outcomes([one, other])), one.id) == (["accepted", "duplicate"], other.id)


def test_a_listener_is_told_after_the_commit_and_never_the_text(post, path, acme):
    told = []
    stop = post.listen(lambda commit: told.append((commit, committed(path, "swordfish"))))
    acme.ingest(ask("m1", "swordfish"))
    stop()
    acme.ingest(ask("m2"))
    ((commit, visible),) = told
    assert visible == 1 and "turn" in commit.signals and "swordfish" not in repr(commit)


def test_a_listener_that_raises_fails_nobody(post, acme):
    told = []
    post.listen(lambda commit: 1 / 0)
    post.listen(told.append)
    assert (acme.ingest(ask("m1")).outcome, len(told)) == ("accepted", 1)


def test_work_that_nobody_was_told_of_is_recovered_from_the_store(post, reopen, acme):
    turn_on(post, acme, ask("m1")).reply("done")
    acme.ingest(ask("m2", conversation="c2"))
    post.close()
    with refused("closed"):
        acme.ingest(ask("m2", conversation="c2"))
    post = reopen()
    connect(post)
    assert (drain(post), texts(post.claim().messages)) == (["accepted"], ["m2"])
