"""What a job's changes become, when it is refused or when its row has moved."""

import sqlite3

import pytest
from tests.core.kit import ask, connect

from botpost import Refused
from botpost.statemachines import attention, chains, outbox, turns
from botpost.statemachines.records import Intent
from botpost.store import schema
from botpost.store.jobs import Job


def test_a_refusal_drops_its_own_changes_and_runs_nobody_again(post, acme):
    acme.ingest(ask("m1"))
    turn, runs = post.claim(), []

    def changes_and_is_refused(tx):
        turns.finish(tx, turn._ticket)
        raise Refused("no", "No.")

    def renews(tx):
        runs.append(turns.renew(tx, turn._ticket))

    jobs = [Job(renews, ()), Job(changes_and_is_refused, ()), Job(renews, ())]
    post.listen(lambda _commit: None)
    (commit,) = post._db._commit(jobs)

    assert (len(runs), jobs[1].outcome.code) == (2, "no")
    assert "turn.finish.succeeds" not in [step.rule for step in commit.steps]
    assert turn.reply("still mine").outcome == "queued"


def test_a_row_is_written_only_from_the_state_that_was_read(post, acme):
    message = acme.ingest(ask("m1")).id

    def overtaken(tx):
        row = attention.load(tx, message, tx.directory.actor("ada", "bot").id)
        tx.connection.cursor.execute("UPDATE attention SET state = 'withdrawn'")
        attention.fire(tx, row, "claim", authority="granted")

    with pytest.raises(sqlite3.IntegrityError, match=r"attention\.state"):
        post._db.write(Job(overtaken, ()))
    assert post.claim().text


def test_a_send_has_its_kind_and_target(post):
    acme, _provider = connect(post, post="supported")
    asked = acme.ingest(ask("m1")).id
    post.grant_service("acme", conversations="*")
    turn = post.claim()
    work = turn.assign()
    turn.post("acme", "c2", "started")
    turn.finish()
    work.report("finished")
    post.claim().reply("it is done")

    rows = post._db.read(lambda tx: tx.rows(schema.intent))
    assert [(row.kind, row.target) for row in rows] == [("post", None), ("reply", asked)]
    assert post._db.read(chains.event, rows[1].source).kind == "report"


@pytest.mark.parametrize("behind_another", [False, True])
def test_no_attempt_begins_before_a_sends_earliest_time(
    post, acme, clock, monkeypatch, behind_another
):
    acme.ingest(ask("m1"))
    turn, keep = post.claim(), outbox.machine.effects["keep"]
    if behind_another:
        turn.reply("first", slot="note")

    def for_later(tx, send):
        keep(tx, send)
        tx.require(Intent, send.intent.id).not_before = tx.now + 30

    monkeypatch.setitem(outbox.machine.effects, "keep", for_later)
    turn.reply("later")

    assert [sent.attempt.outgoing.text for sent in iter(post.dispatch, None)] == (
        ["first"] * behind_another
    )
    clock.advance(30)
    assert post.dispatch().attempt.outgoing.text == "later"
