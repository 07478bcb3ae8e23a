"""The disk fills, the file is read-only, the lock is held, the clock jumps."""

import os
import resource
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer

import pytest
from tests.soak import children
from tests.soak.children import account, in_child, message

import botpost
from botpost.conformance.invariants import check_store
from botpost.provider import Accepted, NotSent

DAY = 86_400


def refusal_of(call, *arguments):
    with pytest.raises(botpost.Refused) as caught:
        call(*arguments)
    return caught.value


def fill_the_disk(path):
    """Python ignores SIGXFSZ, so a write past the limit fails as it does on a full disk."""
    with botpost.open(path) as post:
        acme = account(post)
        children.set_limit(resource.RLIMIT_FSIZE, 2**20)
        for number in count():
            batch = [message(f"{number}{half}", text="x" * 30_000) for half in "ab"]
            try:
                acme.ingest_many(batch, cursor=str(number))
            except botpost.Refused as refusal:
                assert (refusal.code, refusal.retryable) == ("store-unavailable", True)
                break
        assert acme.cursor() == str(number - 1)
        assert refusal_of(acme.show, "c1", f"{number}a").code == "not-found"
        children.set_limit(resource.RLIMIT_FSIZE, 2**16)
        failed_backup = refusal_of(post.backup, path.with_name("backup.db"))
        assert failed_backup.code == "store-unavailable"
        assert not list(path.parent.glob("backup*"))
        children.set_limit(resource.RLIMIT_FSIZE, None)
        assert [result.outcome for result in acme.ingest_many(batch)] == ["accepted"] * 2
        return number + 1


def test_a_full_disk_refuses_whole_batches_and_loses_none_that_it_took(tmp_path):
    batches = in_child(fill_the_disk, tmp_path / "bot.db")
    with botpost.open(tmp_path / "bot.db") as post:
        assert len(post.log("c1", limit=1_000).lines) == 2 * batches > 10
        assert post.damage() == check_store(post) == []


def send_on_a_full_disk(path):
    with botpost.open(path) as post:
        acme = account(post)
        acme.ingest(message("m1"))
        post.claim().reply("hello")
        children.set_limit(resource.RLIMIT_FSIZE, 1)
        assert refusal_of(acme.next_attempt).code == "store-unavailable"
        children.set_limit(resource.RLIMIT_FSIZE, None)
        attempt = acme.next_attempt()
        children.set_limit(resource.RLIMIT_FSIZE, 1)
        assert refusal_of(acme.record, attempt, Accepted("s1")).code == "store-unavailable"
        children.set_limit(resource.RLIMIT_FSIZE, None)
        assert acme.next_attempt() is None
        return attempt.number, acme.record(attempt, Accepted("s1"))


def test_on_a_full_disk_no_send_begins_and_none_is_repeated(tmp_path):
    assert in_child(send_on_a_full_disk, tmp_path / "bot.db") == (1, "accepted")


def use_a_read_only_store(spoil):
    with TemporaryDirectory() as folder:  # once as ourselves, so that all is imported
        with botpost.open(Path(folder) / "warm.db") as post:
            account(post).ingest(message("m1"))
        migrated = (Path(folder) / "warm.db").read_bytes()
    children.become_unprivileged()
    with TemporaryDirectory() as folder:
        path = Path(folder) / "bot.db"
        path.write_bytes(migrated)
        target, mode = {"file": (path, 0o400), "folder": (folder, 0o500), "unreadable": (path, 0)}[
            spoil
        ]

        def ingest():
            with botpost.open(path) as post:
                return post.account("acme").ingest(message("m2")).outcome

        os.chmod(target, mode)
        refusal = refusal_of(ingest)
        os.chmod(target, 0o700)
        assert str(path) in refusal.advice
        return refusal.code, path.read_bytes() == migrated, ingest()


@pytest.mark.parametrize("spoil", ["file", "folder", "unreadable"])
def test_a_read_only_store_is_refused_untouched_and_works_once_mended(spoil):
    assert in_child(use_a_read_only_store, spoil) == ("store-unavailable", True, "accepted")


def test_a_lock_held_for_long_refuses_writes_and_lets_an_operator_look(tmp_path):
    path = tmp_path / "bot.db"
    with botpost.open(path, busy_seconds=0.05) as post:
        acme = account(post)
        acme.ingest(message("m1"))
        with closing(sqlite3.connect(path, check_same_thread=False)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            refusal = refusal_of(acme.ingest, message("m2"))
            assert (refusal.code, refusal.retryable) == ("busy", True)
            with botpost.open(path) as patient:
                assert patient.status().accounts[0].waiting == 1
                patient.backup(tmp_path / "backup.db")
                release = Timer(0.2, holder.rollback)
                release.start()
                assert patient.account("acme").ingest(message("m2")).outcome == "accepted"
                release.join()
        assert acme.ingest(message("m2")).outcome == "duplicate"


def create_with_others(path, barrier, number):
    barrier.wait()
    with botpost.open(path) as post:
        assert account(post).ingest(message(number)).outcome == "accepted"


@pytest.mark.parametrize(
    "round", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))]
)
def test_processes_that_create_one_store_at_once_share_it(tmp_path, round):
    context = children.context()
    path, barrier = tmp_path / "bot.db", context.Barrier(4)
    racers = [context.Process(target=create_with_others, args=(path, barrier, n)) for n in range(4)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0] * 4
    with botpost.open(path) as post:
        assert sorted(line.native_id for line in post.log("c1").lines) == list("0123")
    assert [file.name for file in tmp_path.iterdir()] == ["bot.db"]


def test_a_clock_that_jumps_forward_sends_nothing_twice_and_hides_nothing(post, clock):
    acme = account(post)
    for name in ("flying", "pending", "running"):
        acme.ingest(message(name, conversation=name))
        turn = post.claim()
        if name != "running":
            turn.reply("hello")
            turn.finish()
    attempt = acme.next_attempt()
    clock.advance(365 * DAY)
    assert acme.next_attempt() is None
    assert refusal_of(turn.reply, "late").code == "turn-expired"
    ends = [(end.kind, end.conversation) for end in post.status().dead_ends]
    assert ends == [("unknown", "flying"), ("expired", "pending")]
    assert acme.record(attempt, Accepted("s1")) == "accepted"
    assert post.claim().conversation == "running"
    assert check_store(post) == []


def after_a_while(post, clock, call):
    """What `call` gives within a few leases, on a host that sweeps."""
    for _ in range(30):
        post.sweep()
        if found := call():
            return found
        clock.advance(10)
    return None


def test_after_a_jump_back_new_messages_flow(post, clock):
    acme = account(post)
    acme.ingest(message("m1"))
    clock.advance(-DAY)
    acme.ingest(message("m2", at=clock() + DAY))
    turn = after_a_while(post, clock, post.claim)
    assert [source.native_id for source in turn.messages] == ["m1", "m2"]


def test_after_a_jump_back_a_dead_host_s_turn_is_offered_again(post, clock):
    account(post).ingest(message("m1"))
    post.claim()
    clock.advance(-DAY)
    assert after_a_while(post, clock, post.claim).tries == 2


def test_after_a_jump_back_a_dead_host_s_attempt_becomes_unknown(post, clock):
    acme = account(post)
    acme.ingest(message("m1"))
    post.claim().reply("hello")
    acme.next_attempt()
    clock.advance(-DAY)
    assert after_a_while(post, clock, lambda: post.status().dead_ends)[0].kind == "unknown"


def test_after_a_jump_back_a_retry_is_still_made(post, clock):
    acme = account(post)
    acme.ingest(message("m1"))
    post.claim().reply("hello")
    acme.record(acme.next_attempt(), NotSent("refused"))
    clock.advance(-DAY)
    assert after_a_while(post, clock, acme.next_attempt).number == 2


def test_after_a_jump_back_a_dead_consumer_s_lease_is_free(post, clock):
    polling = botpost.Capabilities(exclusive=True)
    acme = post.add_account("acme", bot="ada", self_id="U", capabilities=polling)
    acme.consume()
    clock.advance(-DAY)
    assert post.health()[0].connection == "no-grant"
    post.grant("acme", conversations="*")
    assert post.health()[0].connection == "no-consumer"
    assert acme.consume().ingest(message("m1")).outcome == "accepted"
