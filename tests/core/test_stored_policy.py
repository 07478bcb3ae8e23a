"""Ruling 38: the Policy is the store's, and a lease keeps the length that it was given."""

from tests.core.kit import answer, ask, connect, dump, refused, turn_on

from botpost import Policy
from botpost.provider import Accepted

LONG = Policy(turn_lease_seconds=600, attempt_seconds=600, consumer_lease_seconds=600)
SHORT = Policy(turn_lease_seconds=1, attempt_seconds=1, consumer_lease_seconds=1)


def test_a_process_that_is_already_open_follows_a_new_policy(post, reopen, acme):
    assert acme.ingest(ask("m1", "x" * 20)).outcome == "accepted"
    reopen(policy=Policy(max_text_bytes=16))
    assert acme.ingest(ask("m2", "x" * 20)).outcome == "rejected"
    assert reopen().account("acme").ingest(ask("m3", "x" * 20)).outcome == "rejected"
    reopen(policy=Policy())
    assert acme.ingest(ask("m4", "x" * 20)).outcome == "accepted"


def test_opening_with_the_stored_policy_writes_nothing(reopen, path):
    reopen(policy=LONG)
    before = dump(path)
    reopen(policy=LONG)
    assert dump(path) == before


def test_every_lease_keeps_its_length_through_renewals(reopen, clock):
    host = reopen(policy=LONG)
    consumer = connect(host, exclusive=True)[0].consume()
    first = turn_on(host, consumer, ask("m1"))
    first.reply("done")
    attempt = consumer.next_attempt()

    other = reopen(policy=SHORT)
    for _ in range(2):
        clock.advance(250)
        other.sweep()
        with refused("consumer-unavailable"):
            other.account("acme").consume()
        first.renew()
        consumer.renew()
    assert other.health()[0].connection == "ready"
    assert consumer.record(attempt, Accepted("o1")) == "accepted"
    assert [entry.rule for entry in other.explain("m1")[0].entries if "timeout" in str(entry)] == []

    first.finish()
    second = turn_on(host, consumer, ask("m2"))
    clock.advance(1)
    with refused("turn-expired"):
        answer(host, second)
