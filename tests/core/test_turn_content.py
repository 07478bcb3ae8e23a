"""Rulings 23, 24, 30 and 31: who shares a turn, what its id stands for, and what it may do."""

import pytest
from tests.core.kit import (
    answer,
    ask,
    chatter,
    connect,
    drain,
    edit,
    recall,
    refused,
    texts,
    turn_on,
)

import botpost


def mention(id, sender, **fields):
    return chatter(id, sender=sender, mentions=["U_ADA"], **fields)


def every_turn(post):
    found = []
    while turn := post.claim("ada"):
        found.append(texts(turn.messages))
        answer(post, turn)
    return found


@pytest.fixture
def poster(post):
    acme, provider = connect(post, post="supported")
    post.grant_service("acme", conversations="*")
    return acme, provider


def retry(post, clock, turn):
    turn.fail()
    clock.advance(50)
    return post.claim("ada")


def test_each_asker_is_answered_on_their_own_route(post, acme, provider):
    acme.ingest_many([mention("k1", "kim"), mention("l1", "lee"), mention("k2", "kim")])
    assert every_turn(post) == [["k1", "k2"], ["l1"]]
    assert [(sent.route.sender, sent.route.message) for sent in provider.sent] == [
        ("kim", "k2"),
        ("lee", "l1"),
    ]


def test_messages_that_ask_nothing_share_a_turn_but_not_an_askers(post, acme):
    post.add_trigger("ada", botpost.Trigger(name="all"))
    acme.ingest_many([chatter("a", sender="ann"), mention("k", "kim"), chatter("b", sender="bo")])
    assert every_turn(post) == [["a", "b"], ["k"]]


def test_a_report_is_answered_to_whoever_asked_for_the_work(post, acme, provider):
    turn = turn_on(post, acme, mention("k1", "kim"))
    assignment = turn.assign()
    turn.finish()
    assignment.report("for kim")
    acme.ingest(mention("l1", "lee"))
    assert every_turn(post) == [["for kim"], ["l1"]]
    assert [sent.route.sender for sent in provider.sent] == ["kim", "lee"]


def test_text_is_every_message(post, acme):
    turn = turn_on(post, acme, ask("m1", "one"), ask("m2", ""), ask("m3", "two"))
    assert turn.text == "one\ntwo"


def test_a_named_slot_takes_one_note_a_turn(post, clock, acme, provider):
    first = turn_on(post, acme, ask("m1"), ask("m2"))
    one, two = first.messages
    assert first.reply("On it", slot="progress", to=one).outcome == "queued"
    assert first.reply("Also", slot="progress", to=two).outcome == "duplicate"
    again = retry(post, clock, first)
    assert again.reply("Still on it", slot="progress").outcome == "duplicate"
    drain(post)
    acme.ingest_many([edit("m1", "changed"), ask("m3")])
    again.finish()
    last = post.claim()
    assert last.reply("On it", slot="progress").outcome == "queued"
    answer(post, last, "Noon.")
    drain(post)
    assert texts(provider.sent) == ["On it", "On it", "Noon."]


def test_a_retry_keys_each_send_by_its_target(post, team, clock, poster):
    acme, provider = poster
    first = turn_on(post, acme, ask("m1"))
    first.post("acme", "ops", "to ops")
    first.send("team", "to the team")
    again = retry(post, clock, first)
    assert again.id == first.id
    outcomes = [
        again.post("acme", "sales", "to sales").outcome,
        again.post("acme", "ops", "in a thread", thread="t").outcome,
        again.send("team", "in other words").outcome,
        again.post("acme", "ops", "in other words").outcome,
        again.post("acme", "ops", "and more").outcome,
    ]
    assert outcomes == ["queued", "queued", "duplicate", "duplicate", "queued"]
    drain(post)
    assert texts(provider.sent) == ["to ops", "to sales", "in a thread", "and more"]


@pytest.mark.parametrize("change", [edit("m1", "Tuesday"), recall("m2")], ids=["edit", "recall"])
def test_other_content_is_a_new_turn_with_the_tries_spent(post, clock, poster, change):
    acme, _ = poster
    first = turn_on(post, acme, ask("m1", "Monday"), ask("m2"))
    first.post("acme", "ops", "book it")
    drain(post)
    acme.ingest(change)
    second = retry(post, clock, first)
    assert (second.id != first.id, second.tries) == (True, 2)
    assert second.post("acme", "ops", "book it").outcome == "queued"
    third = retry(post, clock, second)
    assert (third.id, retry(post, clock, third)) == (second.id, None)


def test_an_edit_that_is_undone_keeps_the_id(post, clock, acme):
    first = turn_on(post, acme, ask("m1", "Monday"))
    acme.ingest_many([edit("m1", "Tuesday"), edit("m1", "Monday", 2)])
    assert retry(post, clock, first).id == first.id


def test_observing_an_edit_starts_the_keys_afresh_and_a_retry_keeps_them(post, clock, poster):
    acme, provider = poster
    first = turn_on(post, acme, ask("m1", "Monday"))
    first.post("acme", "ops", first.text)
    drain(post)
    second = retry(post, clock, first)
    acme.ingest(edit("m1", "Tuesday"))
    second.observe()
    second.post("acme", "ops", second.text)
    third = retry(post, clock, second)
    assert third.id != first.id
    assert third.post("acme", "ops", third.text).outcome == "duplicate"
    drain(post)
    assert texts(provider.sent) == ["Monday", "Tuesday"]


def test_an_edit_that_only_history_shows_makes_a_new_turn_too(post, clock):
    acme, provider = connect(post, context=True, history="supported")
    first = turn_on(post, acme, ask("m1", "Monday"))
    provider.past["c1"] = [ask("m1", "Tuesday", version=1)]
    second = retry(post, clock, first)
    assert (second.text, second.id != first.id, second.tries) == ("Tuesday", True, 2)


@pytest.mark.parametrize(
    ("change", "code"),
    [(recall("m1"), "source-retracted"), (edit("m1", "other"), "source-revised")],
)
def test_a_channel_send_is_fenced(post, team, acme, change, code):
    turn = turn_on(post, acme, ask("m1", "my password"))
    acme.ingest(change)
    with refused(code):
        turn.send("team", turn.text)
    assert team.read("team").messages == ()


def test_a_report_on_a_recalled_message_is_published_nowhere(post, team, poster):
    acme, _ = poster
    first = turn_on(post, acme, ask("m1", "my password"))
    assignment = first.assign()
    first.finish()
    acme.ingest(recall("m1"))
    assignment.report("it says: my password")
    turn = post.claim()
    for publish in (
        lambda: turn.send("team", turn.text),
        lambda: turn.post("acme", "x", turn.text),
    ):
        with refused("stale-route"):
            publish()


def test_a_channel_send_fetches_first_where_edits_are_silent(post, team):
    acme, provider = connect(post, fetch="supported", edits="unsupported")
    turn = turn_on(post, acme, ask("m1"))
    with refused("provider-unavailable"):
        turn.send("team", turn.text)
    provider.present["c1", "m1"] = [recall("m1")]
    with refused("source-retracted"):
        turn.send("team", turn.text)


def test_deferring_costs_no_try_and_keeps_the_order(post, clock, acme):
    turn = first = turn_on(post, acme, ask("m1"))
    acme.ingest(ask("m2"))
    for _ in range(20):
        turn.defer(30)
        turn.finish()
        clock.advance(29)
        assert post.claim() is None
        clock.advance(1)
        turn = post.claim()
    assert (turn.id, turn.tries, turn.text) == (first.id, 1, "m1")


def test_a_turn_that_is_deferred_for_a_day_is_shown_to_an_operator(post, clock, acme):
    turn_on(post, acme, ask("m1")).defer(86_000)
    clock.advance(86_000)
    post.claim().defer(1_000)
    (end,) = post.status().dead_ends
    assert (end.kind, "put it off" in end.reason) == ("parked", True)


def test_a_deferred_turn_survives_a_restart_and_ends_with_its_message(post, reopen, acme):
    turn_on(post, acme, ask("m1")).defer(3_600)
    restarted = reopen()
    restarted.sweep()
    assert restarted.claim() is None
    assert turn_on(post, acme, recall("m1"), ask("m2")).text == "m2"


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "soon"])
def test_a_bad_delay_is_refused_and_the_turn_goes_on(post, acme, seconds):
    turn = turn_on(post, acme, ask("m1"))
    with refused("invalid-input", field="seconds"):
        turn.defer(seconds)
    assert answer(post, turn).state == "accepted"
