"""A job's work grows no faster than its rows. It is counted, and not timed."""

import sqlite3
from contextlib import closing

import pytest
from tests.core.kit import ask, connect, edit, recall

import botpost
from botpost.provider import TextLimit
from botpost.statemachines.records import Record


def a_batch_after_a_restart(reopen, size):
    connect(reopen())[0].ingest_many([ask("1", conversation=f"c{n}") for n in range(size)])
    account = connect(reopen())[0]
    return lambda: account.ingest_many([ask("2", conversation=f"c{n}") for n in range(size)])


def an_edit_under_many_notes(reopen, size):
    account = connect(post := reopen())[0]
    account.ingest(ask("m"))
    turn = post.claim()
    for n in range(size):
        turn.reply("working", slot=f"note {n}")
    return lambda: account.ingest(edit("m", "other"))


def the_withdrawal_of_one_of_many_edits(reopen, size):
    account = connect(reopen())[0]
    account.ingest(ask("m"))
    account.ingest_many([edit("m", str(n), n + 1, revision_id=f"r{n}") for n in range(size)])
    return lambda: account.ingest(recall("r3"))


def a_reply_to_many_sources(reopen, size):
    account = connect(post := reopen(policy=botpost.Policy(turn_sources=size)))[0]
    account.ingest_many([ask(str(n)) for n in range(size)])
    turn = post.claim()
    return lambda: (turn.reply("done"), turn.finish())


def a_purge_of_many_parts(reopen, size):
    account = connect(post := reopen(), text=TextLimit(size=16))[0]
    account.ingest(ask("m"))
    send = post.claim().reply("x" * 16 * size)
    return lambda: post.operator("olga").purge(send.id, dry_run=False)


@pytest.mark.parametrize(
    "job",
    [
        a_batch_after_a_restart,
        an_edit_under_many_notes,
        the_withdrawal_of_one_of_many_edits,
        a_reply_to_many_sources,
        a_purge_of_many_parts,
    ],
)
def test_each_record_is_looked_at_a_few_times(job, reopen, monkeypatch):
    run, looks = job(reopen, size := 200), []
    monkeypatch.setattr(Record, "__bool__", lambda _: not looks.append(1), raising=False)

    run()

    assert size <= len(looks) < 100 * size


def test_a_restore_parks_a_backlog_of_many_pages(post, team, path):
    post.add_bot("cy")
    post.add_channel("all", humans=["hal"], bots=["ada", "bob", "cy"])
    for n in range(167):  # with three bots, a page ends within one message's rows
        team.send("all", str(n), mentions=["ada", "bob", "cy"])

    post.operator("olga").assume_restored()

    with closing(sqlite3.connect(path)) as raw:
        counted = raw.execute("SELECT state, count(*) FROM attention GROUP BY state").fetchall()
    assert counted == [("parked", 501)]
