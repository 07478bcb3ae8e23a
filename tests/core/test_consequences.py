"""The eight tests that ADR-0036 names in its Consequences."""

import pytest
from tests.core.kit import (
    answer,
    ask,
    chatter,
    connect,
    outcomes,
    refused,
    texts,
    turn_on,
    writes_nothing,
)

import botpost
from botpost.provider import Accepted

FORGED = {"actor": "hal", "author": "hal", "hop": 0, "root": 1, "parent": 1, "route": "c2"}


def test_a_turn_that_does_not_send_says_nothing(post, team):
    team.send("team", "anyone?", mentions=["ada"])
    post.claim("ada").finish()
    assert texts(team.read("team").messages) == ["anyone?"]
    assert (post.outbox(), post.claim()) == ([], None)


def test_one_explicit_send_is_one_message_however_often_the_turn_is_tried(post, team, clock):
    team.send("team", "anyone?", mentions=["ada"])
    turn = post.claim("ada")
    first = turn.send("team", "here")
    turn.fail()
    clock.advance(60)
    again = post.claim("ada")
    second = again.send("team", "here, in other words")
    again.finish()
    assert (first.outcome, second.outcome, second.id) == ("accepted", "duplicate", first.id)
    said = [(message.author, message.text) for message in team.read("team").messages]
    assert said == [("hal", "anyone?"), ("ada", "here")]


@pytest.mark.parametrize("channel", ["private", "nowhere"])
@pytest.mark.parametrize("who", ["turn", "orchestrator", "human", "system"])
def test_reading_or_sending_outside_ones_channels_is_refused(post, path, team, who, channel):
    team.send("team", "hello", mentions=["ada"])
    handle = {
        "turn": post.claim("ada"),
        "orchestrator": post.orchestrator("ada"),
        "human": post.human("eve"),
        "system": post.system("cron"),
    }[who]
    with writes_nothing(path):
        with refused("not-a-member"):
            handle.read(channel)
        with refused("not-a-member"):
            handle.send(channel, "let me in")


@pytest.mark.parametrize("field", FORGED)
def test_forged_actor_and_causal_fields_are_refused(post, path, team, field):
    team.send("team", "hello", mentions=["ada"])
    turn, forged = post.claim("ada"), {field: FORGED[field]}
    calls = [
        lambda: chatter("m1", **forged),
        lambda: botpost.Edit(conversation="c1", id="m1", sender="u1", **forged),
        lambda: botpost.Retraction(conversation="c1", id="m1", **forged),
        lambda: team.send("team", "hi", **forged),
        lambda: turn.send("team", "hi", **forged),
        lambda: turn.reply("hi", **forged),
    ]
    for call in calls:
        with writes_nothing(path), refused("invalid-input", field=field):
            call()


def test_a_sender_who_shares_a_local_name_is_not_that_actor(post, team, acme):
    (source,) = turn_on(post, acme, ask("m1", sender="hal")).messages
    assert (source.sender, source.author) == ("hal", None)
    with refused("name-taken"):
        post.human("ada")


def test_duplicate_ingress_returns_the_existing_event(post, path, reopen, acme):
    first = acme.ingest(ask("m1"))
    with writes_nothing(path):
        repeats = [
            acme.ingest(ask("m1")),
            *acme.ingest_many([ask("m1")]),
            reopen().account("acme").ingest(ask("m1")),
        ]
    assert {(r.outcome, r.id, r.woke) for r in repeats} == {("duplicate", first.id, ())}
    assert texts(post.claim().messages) == ["m1"]


@pytest.mark.parametrize("echo_first", [False, True])
def test_a_send_and_its_echo_are_one_channel_message(post, team, echo_first):
    acme, _ = connect(post, channel="team")
    turn = turn_on(post, acme, ask("m1"))
    turn.reply("done")
    turn.finish()
    attempt, echo = acme.next_attempt(), chatter("o1", "done", sender="U_ADA")
    results = [acme.ingest(echo)] if echo_first else []
    acme.record(attempt, Accepted("o1"))
    results.append(acme.ingest(echo))
    assert outcomes(results) == (["unresolved", "duplicate"] if echo_first else ["echo"])
    assert [m.text for m in team.read("team").messages] == ["m1", "done"]
    assert team.read("team").messages[1].author == "ada"
    assert acme.show("c1", "o1").id == attempt.send
    assert post.claim() is None


def test_causal_fields_are_derived(post, team):
    hops = [team.send("team", "go", mentions=["ada"]).hop]
    for speaker, listener in [("ada", "bob"), ("bob", "ada"), ("ada", "bob")]:
        turn = post.claim(speaker)
        said = turn.send("team", "over to you", mentions=[listener])
        turn.finish()
        hops.append(said.hop)
    assert hops == [m.hop for m in team.read("team").messages] == [0, 1, 2, 3]
    assert (said.woke, said.suppressed) == ((), {"bob": "already-delivered"})
    assert team.send("team", "again", mentions=["bob"]).hop == 0


def test_the_parent_is_the_deepest_source_of_the_turn(post, team):
    team.send("team", "go", mentions=["bob"])
    post.claim("bob").send("team", "deep", mentions=["ada"])
    team.send("team", "shallow", mentions=["ada"])
    turn = post.claim("ada")
    assert [source.hop for source in turn.messages] == [1, 0]
    assert turn.send("team", "both").hop == 2


def test_an_assignment_reads_what_it_was_granted_and_only_reports(post, team, acme, provider):
    post.add_channel("other", humans=["hal"], bots=["ada"])
    team.send("team", "background")
    turn = turn_on(post, acme, ask("m1"))
    with refused("not-a-member"):
        turn.assign(reads=["private"])
    assignment = post.session(turn.assign(reads=["team"]).name)
    turn.finish()
    assert isinstance(assignment, botpost.Assignment)
    assert {name for name in dir(assignment) if name[0] != "_"} == {"name", "read", "report"}
    assert texts(assignment.read("team").messages) == ["background"]
    with refused("not-a-member"):
        assignment.read("other")

    report = assignment.report("found it")
    assert (report.hop, report.woke) == (0, ("ada",))
    assert (texts(team.read("team").messages), post.outbox()) == (["background"], [])
    answer(post, post.claim("ada"), "here it is")
    assert [(sent.text, sent.route.message) for sent in provider.sent] == [("here it is", "m1")]
