"""Cursors, fingerprints, leases, Grants and Bridges: rulings 1, 3 and 6 to 8."""

import pytest
from tests.core.kit import (
    answer,
    ask,
    chatter,
    connect,
    disk_error,
    drain,
    dump,
    outcomes,
    recall,
    refused,
    states,
    texts,
    turn_on,
    writes_nothing,
)

import botpost


def bind(post, fingerprint):
    account = post.add_account("acme", bot="ada", self_id="U_ADA", fingerprint=fingerprint)
    post.grant("acme", conversations="*")
    return account


def test_the_cursor_moves_only_when_given_and_survives_a_restart(reopen, acme):
    assert acme.cursor() is None
    acme.ingest_many([ask("m1")], cursor="one")
    acme.ingest_many([ask("m2")])
    assert reopen().account("acme").cursor() == "one"


@pytest.mark.parametrize(
    "events", [[], [ask("m1")], [botpost.Unreadable(reason="no id")]], ids=["empty", "seen", "bad"]
)
def test_the_cursor_moves_past_a_batch_that_stores_no_message(acme, events):
    acme.ingest(ask("m1"))
    acme.ingest_many(events, cursor="next")
    assert acme.cursor() == "next"


def test_a_passing_failure_holds_the_cursor_with_its_batch(driver, path, acme):
    def fail_commit(sql, rows):
        if sql == "COMMIT":
            raise disk_error()

    driver.before = fail_commit
    with writes_nothing(path), refused("store-unavailable") as caught:
        acme.ingest_many([ask("m1")], cursor="one")
    assert caught.value.retryable and acme.cursor() is None


def test_a_new_fingerprint_suspends_the_grant_and_has_its_own_ids_and_cursor(post):
    old = bind(post, "first")
    first = old.ingest_many([ask("m1")], cursor="old")[0]
    new = bind(post, "second")
    assert new.cursor() is None
    with refused("grant-suspended") as caught:
        new.ingest_many([ask("m1")], cursor="new")
    assert caught.value.retryable and new.cursor() is None
    with refused("account-changed"):
        old.ingest(ask("m2"))
    post.restore("acme")
    second = new.ingest(ask("m1"))
    assert second.outcome == "accepted" and second.id != first.id
    assert bind(post, "first").cursor() == "old"


def test_a_reply_is_never_retargeted_to_a_new_fingerprint(post):
    old = bind(post, "first")
    turn = turn_on(post, old, ask("m1"))
    turn.reply("wait", slot="note")
    new = bind(post, "second")
    post.restore("acme")
    with refused("stale-route"):
        turn.reply("done")
    assert new.next_attempt() is None
    assert states(post) == ["failed"]


def test_one_identity_has_one_enabled_binding(post, path):
    post.add_bot("bob")
    bind(post, "same").ingest(ask("m1"))
    rival = {"bot": "bob", "self_id": "U_ADA", "fingerprint": "same"}
    with writes_nothing(path), refused("binding-conflict"):
        post.add_account("twin", **rival)
    post.disable_account("acme")
    twin = post.add_account("twin", **rival)
    post.grant("twin", conversations="*")
    assert twin.ingest(ask("m1")).outcome == "duplicate"
    with refused("binding-conflict"):
        post.enable_account("acme")


@pytest.mark.parametrize(
    ("off", "on", "name"),
    [
        ("revoke", "restore", "acme"),
        ("disable_account", "enable_account", "acme"),
        ("deactivate_bot", "activate_bot", "ada"),
    ],
)
def test_set_up_never_undoes_a_switch_and_stopped_sends_stay_stopped(post, acme, off, on, name):
    turn_on(post, acme, ask("m1")).reply("done")
    getattr(post, off)(name)
    post.add_bot("ada")
    acme, provider = connect(post)
    assert acme.ingest(ask("m2")).code == "grant-revoked"
    getattr(post, on)(name)
    assert (drain(post), states(post), provider.sent) == ([], ["grant-revoked"], [])
    assert acme.ingest(ask("m2")).outcome == "accepted"


def test_repeated_set_up_writes_nothing(post, path, team):
    connect(post)
    with writes_nothing(path):
        post.add_bot("ada")
        post.add_channel("team", humans=["hal"], bots=["ada", "bob"])
        connect(post)


def test_an_out_of_scope_event_leaves_a_reason_and_no_content(post, path):
    acme, _ = connect(post, conversations=["c1"])
    result = acme.ingest(ask("m1", "swordfish", conversation="c2"))
    assert (result.outcome, result.code) == ("rejected", "no-grant")
    assert "swordfish" not in str(dump(path)) and len(dump(path)["rejection"]) == 1


def test_a_retraction_is_recorded_after_revocation(post, acme):
    acme.ingest(ask("m1"))
    post.revoke("acme")
    assert outcomes(acme.ingest_many([recall("m1"), recall("m2")])) == ["retracted", "rejected"]
    assert acme.show("c1", "m1").text is None


def test_old_dates_are_judged_from_the_first_connection(post, reopen, clock, acme):
    connected = clock()
    clock.advance(86_400)
    acme, _ = connect(reopen())
    dated = [ask("old", at=connected - 301), ask("recent", at=connected - 300)]
    assert [result.woke for result in acme.ingest_many(dated)] == [(), ("ada",)]


def test_one_consumer_at_a_time_holds_the_lease(post, path, reopen, clock):
    acme, _ = connect(post, exclusive=True)
    rival = reopen().account("acme")
    with refused("consumer-unavailable"):
        acme.ingest(ask("m1"))
    first = acme.consume()
    first.ingest_many([ask("m1")], cursor="one")
    with refused("consumer-unavailable"):
        rival.consume()
    clock.advance(botpost.Policy().consumer_lease_seconds + 1)
    with rival.consume() as second:
        with writes_nothing(path), refused("consumer-unavailable"):
            first.ingest_many([ask("m2")], cursor="two")
        first.release()
        assert second.ingest(ask("m2")).outcome == "accepted"
    assert acme.consume().cursor() == "one"


def test_a_bridge_forwards_the_mapped_human_into_its_channel(post, team):
    acme, _ = connect(post, channel="team")
    post.map_sender("acme", "u1", human="hal")
    post.subscribe("team", "bob", "all")
    results = acme.ingest_many([chatter("m1"), ask("m2", sender="u2"), chatter("m1")])
    assert [result.woke for result in results] == [("bob",), ("ada", "bob"), ()]
    placed = [(m.text, m.sender, m.author) for m in team.read("team").messages]
    assert placed == [("m1", "u1", "hal"), ("m2", "u2", None)]
    acme.ingest(recall("m1"))
    assert texts(team.read("team").messages) == ["m2"]


def test_a_bridge_does_not_bypass_attention_policy(post, team):
    acme, _ = connect(post, channel="team")
    post.subscribe("team", "ada", "none")
    assert acme.ingest(ask("m1", mentions=["U_ADA", "bob"])).woke == ()
    assert texts(team.read("team").messages) == ["m1"]


def test_a_bridge_to_an_inbox_places_nothing_in_a_channel(post, team, acme):
    answer(post, turn_on(post, acme, ask("m1", conversation="team")))
    assert team.read("team").messages == ()
    with refused("not-a-member"):
        connect(post, channel="private")


def test_an_inbox_only_account_cannot_be_bridged(post):
    post.add_channel("team", bots=["ada"])
    private = botpost.Capabilities(channels="unsupported")
    with refused("invalid-input"):
        post.add_account("dm", bot="ada", self_id="U", capabilities=private, channel="team")
