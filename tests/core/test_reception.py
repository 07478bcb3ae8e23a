"""Rulings 6, 8, 35 and 37: nothing meant for the bot is acknowledged and then forgotten."""

import pytest
from tests.core.kit import (
    answer,
    ask,
    chatter,
    connect,
    edit,
    outcomes,
    refused,
    turn_on,
    writes_nothing,
)

import botpost
from botpost import CutOff, Unreadable
from botpost.events import readable
from botpost.testing import ScriptedProvider

HUGE = "x" * (2**20 + 1)


def kinds(post):
    return [end.kind for end in post.status().dead_ends]


@pytest.mark.parametrize("restart", [False, True])
def test_a_first_connection_in_the_future_moves_back(post, reopen, clock, restart):
    clock.advance(8 * 3_600)
    acme, _ = connect(post)
    clock.advance(-8 * 3_600)
    acme = connect(reopen())[0] if restart else acme
    corrected = clock()
    assert acme.ingest(ask("m1", at=corrected)).woke == ("ada",)
    clock.advance(3_600)
    assert acme.ingest(ask("delayed", at=corrected + 1)).woke == ("ada",)
    assert acme.ingest(ask("old", at=corrected - 301)).woke == ()


def test_a_second_identity_needs_a_name_or_a_disconnect(post, acme, caplog):
    other = ScriptedProvider("acme", self_id="U_OTHER")
    with refused("binding-conflict", account="acme"):
        post.connect(other, bot="ada", conversations="*")
    with refused("binding-conflict"):
        post.add_account("acme", bot="ada", self_id="U_OTHER")
    assert (post.health()[0].connection, caplog.records) == ("ready", [])

    post.disconnect("acme")
    post.connect(other, bot="ada", conversations="*")
    (record,) = caplog.records
    assert (record.levelname, post.health()[0].connection) == ("ERROR", "suspended")
    assert "botpost restore --account=acme --suspended" in record.getMessage()


def test_a_new_identity_stores_nothing_and_loses_nothing(post, reopen, path, acme):
    restarted = reopen()
    other = ScriptedProvider("acme", self_id="U_OTHER")
    acme = restarted.connect(other, bot="ada", conversations=["*", "c2"])
    batch = [ask("m1"), ask("m2", conversation="c2"), ask("m3", HUGE)]
    restarted.assume_restored()  # which approves no identity
    with writes_nothing(path):
        for events, cursor in ((batch, "next"), (batch[1:], None), ([], "next")):
            with refused("grant-suspended"):
                acme.ingest_many(events, cursor=cursor)
    restarted.restore_suspended("acme")
    assert outcomes(acme.ingest_many(batch, cursor="next")) == ["accepted", "accepted", "rejected"]


def test_after_a_restore_what_may_be_a_replay_is_parked(post, clock, acme):
    turn_on(post, acme, ask("left", at=clock())).finish()
    clock.advance(10)
    post.assume_restored()
    clock.advance(10)
    acme.ingest(ask("while suspended", at=clock()))
    post.restore_suspended("acme")
    post.resume()
    replayed = [ask("undated"), ask("older", at=clock() - 15), edit("left", "answered since")]
    acme.ingest_many([*replayed, edit("undated", "again"), ask("new", at=clock())])
    assert kinds(post) == ["parked"] * 4
    assert post.status().dead_ends[0].remedies[-1].command == ("end-replay",)
    turn = post.claim()
    assert turn.text == "new"
    turn.finish()

    post.end_replay()
    assert turn_on(post, acme, ask("undated too"), edit("older", "still")).text == "undated too"


def test_a_channel_message_is_never_taken_for_a_replay(post, team):
    post.assume_restored()
    assert team.send("team", "hi", mentions=["ada"]).woke == ("ada",)


@pytest.mark.parametrize(
    ("event", "shown"),
    [
        (ask("m2", HUGE), True),
        (chatter("m2", HUGE, mentions=["U_ADA"]), True),
        (chatter("m2", HUGE, reply_to="o1"), True),
        (edit("m1", HUGE), True),
        (Unreadable(reason="no body", conversation="c1", id="m2", direct=True), True),
        (readable(botpost.Message, conversation="c1", id=1.5, mentions=["U_ADA", None]), True),
        (chatter("m2", HUGE), False),
        (ask("m2", HUGE, sender="U_ADA"), False),
        (ask("m2", HUGE, at=1), False),
        (ask("m2", HUGE, conversation="barred"), False),
    ],
    ids=lambda value: "" if not isinstance(value, bool) else str(value),
)
def test_a_message_to_the_bot_that_cannot_be_taken_is_shown(post, acme, provider, event, shown):
    provider.answers.append(botpost.provider.Accepted("o1"))
    answer(post, turn_on(post, acme, ask("m1")))
    post.revoke("acme", conversations="barred")
    assert outcomes(acme.ingest_many([event, event])) == ["rejected"] * 2
    assert kinds(post) == ["unreadable"] * shown


def test_a_redelivery_does_not_bring_back_what_was_cleared(post, acme):
    acme.ingest(ask("m1", HUGE))
    (end,) = post.status().dead_ends
    assert "1,048,576 bytes" in end.reason and end.remedies[0].command == ("clear", str(end.notice))
    post.clear(end.notice)
    acme.ingest(ask("m1", HUGE))
    assert kinds(post) == []
    with refused("not-found"):
        post.clear(99)


def test_a_cut_off_shows_until_it_is_over(post, acme):
    room = {"code": "encrypted", "conversation": "c1"}
    acme.ingest_many([CutOff(**room, advice="Use a plain room.")] * 2)
    (end,) = post.status().dead_ends
    assert (end.kind, end.conversation, end.reason) == (
        "cut-off",
        "c1",
        "Use a plain room. (encrypted)",
    )
    assert post.health()[0].connection == "ready"

    acme.ingest_many([CutOff(**room, over=True), CutOff(code="wrong-domain")])
    assert (post.health()[0].connection, len(kinds(post))) == ("cut-off", 1)
    post.clear(post.status().dead_ends[0].notice)
    assert post.health()[0].connection == "ready"
    acme.ingest(CutOff(code="wrong-domain"))
    assert kinds(post) == ["cut-off"]


class Upgraded(ScriptedProvider):
    def identify(self):
        return super().identify().model_copy(update={"decoder": 2})


def test_a_new_decoder_makes_no_stored_message_look_edited(post, reopen, clock):
    options = {
        "self_id": "U_ADA",
        "order": "time",
        "capabilities": botpost.Capabilities(fetch="supported"),
    }
    at, edited = clock(), clock() + 5
    old = post.connect(ScriptedProvider("acme", **options), bot="ada", conversations="*")
    old.ingest_many(
        [ask("m1", "see", at=at), ask("m2", "a", at=at), edit("m2", "b", None, at=edited)]
    )

    provider = Upgraded("acme", **options)
    new = reopen().connect(provider, bot="ada", conversations="*")
    richer = ask("m1", "see\n> forwarded", at=at, reply_to="m0")
    provider.present["c1", "m1"] = [richer]
    provider.present["c1", "m2"] = [ask("m2", "b\n> table", at=at, edited_at=edited)]
    again = [
        new.ingest(richer),
        new.refresh("c1", "m1"),
        new.ingest(edit("m1", richer.text, None, at=at, tiebreak="unfurl")),
        new.ingest(edit("m2", "b\n> table", None, at=edited)),
        new.refresh("c1", "m2"),
    ]
    assert outcomes(again) == ["duplicate", "unchanged", "unchanged", "duplicate", "unchanged"]
    assert new.ingest(edit("m1", "really changed", None, at=edited)).outcome == "revised"
    fresh = [ask("m3", "one"), ask("m3", "two")]
    assert outcomes(new.ingest_many(fresh)) == ["accepted", "conflicting-evidence"]
