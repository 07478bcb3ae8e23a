"""A provider is read on a refresh, before a reply, and to recover an item. It is never polled."""

import pytest
from tests.core.kit import (
    answer,
    ask,
    connect,
    drain,
    edit,
    recall,
    refused,
    states,
    texts,
    turn_on,
    writes_nothing,
)


@pytest.fixture
def silent(post):
    """An account that can fetch, and sends no edit events."""
    acme, provider = connect(post, fetch="supported", edits="unsupported")
    provider.present["c1", "m1"] = [ask("m1")]
    return acme, provider


def test_a_refresh_appends_what_changed(silent):
    acme, provider = silent
    first = acme.ingest(ask("m1"))
    assert acme.refresh("c1", "m1").outcome == "unchanged"
    provider.present["c1", "m1"] = [ask("m1", "changed", version=1)]
    assert acme.refresh("c1", "m1").outcome == "revised"
    assert (acme.show("c1", "m1").id, acme.show("c1", "m1").text) == (first.id, "changed")
    assert acme.ingest(ask("m1")).outcome == "duplicate"  # the original is as it was
    provider.present["c1", "m1"] = [recall("m1")]
    assert acme.refresh("c1", "m1").outcome == "retracted"


@pytest.mark.parametrize("support", ["unsupported", "permission-missing"])
def test_receiving_is_no_permission_to_fetch(post, clock, support):
    acme, provider = connect(post, fetch=support, edits="unsupported")
    assert answer(post, turn_on(post, acme, ask("m1"), edit("m2", "early"))).state == "accepted"
    with refused("capability-unavailable"):
        acme.refresh("c1", "m1")
    clock.advance(60)
    post.recover()
    assert provider.fetches == []


def test_a_fetch_needs_a_standing_grant(post, silent):
    acme, provider = silent
    acme.ingest(ask("m1"))
    post.revoke("acme")
    with refused("grant-revoked"):
        acme.refresh("c1", "m1")
    assert provider.fetches == []


def test_a_fetch_that_fails_or_returns_another_message_changes_nothing(path, silent):
    acme, provider = silent
    provider.present["c1", "m2"] = [ask("m2", conversation="c2"), ask("m3")]
    for id in "m2", "unreachable":
        with writes_nothing(path), refused("provider-unavailable"):
            acme.refresh("c1", id)


def test_a_revision_found_before_a_reply_commits_though_the_reply_is_refused(post, reopen, silent):
    acme, provider = silent
    turn = turn_on(post, acme, ask("m1"))
    provider.present["c1", "m1"] = [ask("m1", "changed", version=1)]
    with refused("source-revised"):
        turn.reply("done")
    assert (reopen().account("acme").show("c1", "m1").text, post.outbox()) == ("changed", [])
    turn.finish()
    assert texts(post.claim().messages) == ["changed"]


def test_a_queued_reply_is_checked_again_before_it_leaves(post, silent):
    acme, provider = silent
    turn_on(post, acme, ask("m1")).reply("done")
    provider.present["c1", "m1"] = [ask("m1", "changed", version=1)]
    assert (drain(post), states(post), provider.sent) == ([], ["source-revised"], [])


def test_a_reply_stays_pending_while_its_source_cannot_be_fetched(post, clock, silent):
    acme, provider = silent
    present, provider.present = provider.present, {}
    answer(post, turn_on(post, acme, ask("m1")))
    for _ in range(12):
        clock.advance(600)
        assert (drain(post), states(post)) == ([], ["pending"])
    provider.present = present
    clock.advance(3_600)
    assert drain(post) == ["accepted"]


def test_nothing_is_polled(post, clock):
    acme, provider = connect(post, fetch="supported")
    answer(post, turn_on(post, acme, ask("m1"), ask("m2", conversation="c2")))
    for _ in range(3):
        clock.advance(86_400)
        post.sweep()
        assert post.recover() is False
    assert provider.fetches == []


def test_an_early_edit_gets_one_fetch(post, clock, silent):
    acme, provider = silent
    acme.ingest_many([edit("m1", "changed"), edit("lost", "changed")])
    provider.present["c1", "m1"] = [ask("m1"), edit("m1", "changed")]
    for _ in range(5):
        clock.advance(3_600)
        post.recover()
    assert sorted(route.message for route in provider.fetches) == ["lost", "m1"]
    assert (acme.show("c1", "m1").text, acme.show("c1", "lost").state) == ("changed", "unresolved")


def test_a_fetch_clears_a_conflict(post, clock, silent):
    acme, provider = silent
    acme.ingest_many([ask("m1"), edit("m1", "left"), edit("m1", "right")])
    assert post.claim() is None
    provider.present["c1", "m1"] = [ask("m1", "left", version=1)]
    clock.advance(60)
    assert post.recover()
    assert texts(post.claim().messages) == ["left"]


def test_an_edit_that_lands_during_a_fetch_is_not_undone(silent):
    acme, provider = silent
    acme.ingest(ask("m1"))

    def fetch(route):
        acme.ingest(edit("m1", "newer", 2))
        return [ask("m1", "older", version=1)]

    provider.fetch = fetch
    acme.refresh("c1", "m1")
    assert acme.show("c1", "m1").text == "newer"
