"""Triggers, and what the scenarios of Wake Policy cannot show."""

import pytest
from tests.core.kit import ask, chatter, connect, texts

from botpost import Trigger, WakePolicy


@pytest.mark.parametrize(
    ("conditions", "admitted"),
    [
        ({}, ["Deploy now", "lunch", "deploy here"]),
        ({"contains": "DEPLOY"}, ["Deploy now", "deploy here"]),
        ({"contains": "d.ploy"}, []),
        ({"account": "acme"}, ["Deploy now", "lunch"]),
        ({"conversation": "c2"}, ["lunch"]),
        ({"channel": "team"}, ["deploy here"]),
        ({"sender": "u2", "contains": "deploy"}, []),
    ],
    ids=str,
)
def test_a_trigger_admits_what_meets_all_its_conditions(post, team, acme, conditions, admitted):
    post.add_trigger("ada", Trigger(name="watch", **conditions))
    acme.ingest(chatter("m1", "Deploy now"))
    acme.ingest(chatter("m2", "lunch", conversation="c2", sender="u2"))
    team.send("team", "deploy here")
    assert [m.text for turn in iter(post.claim, None) for m in turn.messages] == admitted


def test_matching_triggers_merge_into_one_admission_with_its_reasons(post, acme):
    post.add_trigger("ada", Trigger(name="quiet", wake="never"))
    post.add_trigger("ada", Trigger(name="slow", wake="digest"))
    assert acme.ingest(chatter("m1", mentions=["U_ADA"])).woke == ("ada",)
    (source,) = post.claim().messages
    assert sorted(source.reasons) == ["mention", "trigger:quiet", "trigger:slow"]


def test_a_trigger_reaches_nothing_that_the_bot_cannot_see_and_no_history(post, team):
    acme, _ = connect(post, conversations=["c1"])
    post.add_trigger("ada", Trigger(name="everything"))
    acme.ingest(chatter("ungranted", conversation="c2"))
    acme.ingest(chatter("old"), history=True)
    acme.ingest(chatter("own", sender="U_ADA"))
    team.send("private", "not a member")
    assert post.claim("ada") is None


def test_a_trigger_applies_from_when_it_is_added_until_it_is_removed(post, acme):
    acme.ingest(chatter("before"))
    post.add_trigger("ada", Trigger(name="everything"))
    acme.ingest_many([chatter("before"), chatter("during")])
    post.remove_trigger("ada", "everything")
    acme.ingest(chatter("after"))
    assert texts(post.claim().messages) == ["during"]


def test_wake_policy_is_one_bots_own(post, team):
    post.set_wake_policy("ada", WakePolicy(mention="never"))
    assert team.send("team", "both", mentions=["ada", "bob"]).woke == ("bob",)


def test_a_change_of_policy_leaves_waiting_attention_as_it_was(post, acme):
    acme.ingest(ask("before"))
    post.set_wake_policy("ada", WakePolicy(direct="never"))
    acme.ingest(ask("after"))
    assert texts(post.claim().messages) == ["before"]


def test_a_turn_is_one_thread_and_a_bot_has_one_turn_in_a_conversation(post, acme):
    acme.ingest_many([ask("a1", thread="a"), ask("b1", thread="b"), ask("a2", thread="a")])
    acme.ingest(ask("elsewhere", conversation="c2"))
    first = post.claim()
    assert (first.thread, texts(first.messages)) == ("a", ["a1", "a2"])
    assert texts(post.claim().messages) == ["elsewhere"]
    assert post.claim() is None
    first.finish()
    assert texts(post.claim().messages) == ["b1"]
