"""A job that runs again keeps nothing of the run before."""

from queue import SimpleQueue

import pytest
from tests.postgres.hosts import Holder, connect, eventually, message

from botpost.statemachines import claims
from botpost.store.commands import work
from botpost.store.jobs import Job

pytestmark = pytest.mark.postgres


def needs_every_lock(tx):
    tx.reach()


def fails(tx):
    raise ValueError


@pytest.mark.parametrize("cause", [needs_every_lock, fails])
def test_a_claim_that_is_skipped_and_then_succeeds_is_not_skipped(host, url, cause):
    clock, post = Holder(url), host()
    acme, database, done = connect(host(clock=clock)), post._db, SimpleQueue()
    acme.ingest(message("m1"))
    (inbox,) = database.read(work.ready, None, 1)
    reached = SimpleQueue()

    def mate(tx):
        reached.put(claim.skipped)
        eventually(lambda: let_go)
        cause(tx)

    claim, let_go = Job(claims.claim, (inbox,), inbox.scope, skip_locked=True), False
    with clock.holding(acme.ingest, message("m2")):
        with database._writing:  # so that both share a group
            for job in claim, Job(mate, (), ("C2",)):
                job.report = done.put
                database.submit(job)
        assert reached.get(timeout=10)
    let_go = True
    done.get(timeout=10)
    assert not claim.skipped
    assert [source.native_id for source in claim.result().messages] == ["m1", "m2"]
