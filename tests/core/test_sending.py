"""Receipts, retries, splitting and Service Actions: rulings 16 and 20 to 26."""

import pytest
from tests.core.kit import (
    answer,
    ask,
    chatter,
    connect,
    drain,
    dump,
    edit,
    recall,
    refused,
    states,
    texts,
    turn_on,
    writes_nothing,
)

from botpost import Policy
from botpost.provider import Accepted, NotSent, Rejected, Route, TextLimit, Unknown
from botpost.results import Receipt

PARTS = ["a" * 16, "b" * 16, "c" * 16]


def test_a_reply_takes_the_route_of_its_last_source_and_pings_nobody(post, acme, provider):
    sources = ask("m1", thread="t"), ask("m2", thread="t", mentions=["u3"])
    answer(post, turn_on(post, acme, *sources), "@u3 done")
    (sent,) = provider.sent
    assert (sent.route, sent.mentions) == (Route("c1", "m2", "u1", "t", True), ())


def test_a_reply_cannot_name_a_source_of_another_turn(post, path, acme):
    turn = turn_on(post, acme, ask("m1"))
    stranger = acme.ingest(ask("m2", conversation="c2")).id
    with writes_nothing(path), refused("not-a-source"):
        turn.reply("done", to=stranger)


def test_a_stale_reply_is_refused_with_the_new_head(post, acme):
    turn = turn_on(post, acme, ask("m1"))
    acme.ingest(edit("m1", "changed"))
    for _ in range(2):  # a refusal observes nothing
        with refused("source-revised") as caught:
            turn.reply("done")
    assert texts(caught.value.details["heads"]) == texts(turn.observe()) == ["changed"]
    assert answer(post, turn).state == "accepted"
    assert post.claim() is None


def test_a_native_receipt_matches_its_echo_in_that_conversation_only(post, acme, provider):
    provider.answers.append(Accepted("o1"))
    answer(post, turn_on(post, acme, ask("m1")))
    assert post.outbox()[0].receipts == (Receipt("native", "o1"),)
    elsewhere = chatter("o1", "done", sender="U_ADA", conversation="c2")
    assert acme.ingest(elsewhere).outcome == "unresolved"
    assert acme.ingest(chatter("o1", "reformatted", sender="U_ADA")).outcome == "echo"


def test_a_client_acknowledgement_is_no_native_id(post, acme, provider):
    provider.answers.append(Accepted(acknowledgement="ack", server_id="s1"))
    assert answer(post, turn_on(post, acme, ask("m1"))).state == "accepted"
    assert post.outbox()[0].receipts == (Receipt("client-acknowledgement", "ack", "s1"),)
    for id in "ack", "s1":
        assert acme.ingest(chatter(id, "done", sender="U_ADA")).outcome == "unresolved"


def test_the_attempt_is_committed_before_the_provider_is_called(post, reopen, acme, provider):
    other, seen = reopen(busy_seconds=0), []

    def send(outgoing, prepared=None):
        other.add_bot("bob")  # refused as `busy` if a transaction were open
        seen.extend((each.state, each.attempts) for each in other.outbox())
        return Accepted("o1")

    provider.send = send
    answer(post, turn_on(post, acme, ask("m1")))
    assert seen == [("in-flight", 1)]


def test_an_adapters_exception_is_unknown_and_its_words_are_not_stored(post, path, acme, provider):
    provider.answers.append(RuntimeError("token=swordfish"))
    assert answer(post, turn_on(post, acme, ask("m1"))).state == "unknown"
    assert "swordfish" not in str(dump(path))


def test_a_send_outlasts_an_outage_until_it_expires(post, clock, acme, provider):
    provider.answers.extend([NotSent("down")] * 30)
    answer(post, turn_on(post, acme, ask("m1")))
    for _ in range(30):
        clock.advance(60)
        post.dispatch()
    assert (states(post), len(provider.sent)) == (["accepted"], 31)

    provider.answers.extend([NotSent("down")] * 30)
    answer(post, turn_on(post, acme, ask("m2")))
    clock.advance(86_399)
    assert post.dispatch().state == "pending"
    clock.advance(1)
    assert (post.dispatch(), states(post)[1]) == (None, "expired")


def test_policy_can_cap_the_tries_of_a_send(post, reopen, clock, acme, provider):
    reopen(policy=Policy(send_tries=8))
    provider.answers.extend([NotSent("down")] * 9)
    answer(post, turn_on(post, acme, ask("m1")))
    for wait in 1, 2, 4, 8, 16, 32, 60:
        clock.advance(wait - 0.5)
        assert post.dispatch() is None
        clock.advance(0.5)
        assert post.dispatch() is not None
    assert (states(post), len(provider.sent)) == (["failed"], 8)
    assert len({sent.key for sent in provider.sent}) == 1


@pytest.mark.parametrize(("wait", "sends"), [(5, 2), (3_601, 1)])
def test_unknown_is_repeated_only_inside_the_idempotency_window(post, clock, wait, sends):
    acme, provider = connect(post, idempotency_seconds=3_600)
    provider.answers.extend([Unknown("timeout"), Rejected("no")])
    answer(post, turn_on(post, acme, ask("m1")))
    clock.advance(wait)
    drain(post)
    assert [sent.key for sent in provider.sent] == [provider.sent[0].key] * sends
    assert states(post) == ["unknown"]


@pytest.fixture
def long_reply(post):
    acme, provider = connect(post, text=TextLimit(size=16))
    turn = turn_on(post, acme, ask("m1"))
    turn.reply("".join(PARTS), mentions=["u1"])
    turn.finish()
    return acme, provider


def test_long_text_leaves_in_order_with_a_receipt_for_each_part(post, long_reply):
    _, provider = long_reply
    assert drain(post) == ["pending", "pending", "accepted"]
    assert texts(provider.sent) == PARTS
    assert [sent.mentions for sent in provider.sent] == [("u1",), (), ()]
    (send,) = post.outbox()
    assert [receipt.id for receipt in send.receipts] == ["sent-1", "sent-2", "sent-3"]
    assert (send.text, len(set(send.keys))) == ("".join(PARTS), 3)


@pytest.mark.parametrize(
    ("change", "sent", "state"),
    [
        (lambda post, acme: acme.ingest(edit("m1", "changed")), 3, "accepted"),
        (lambda post, acme: acme.ingest(recall("m1")), 1, "source-revised"),
        (lambda post, acme: post.revoke("acme"), 1, "grant-revoked"),
    ],
    ids=["edit", "retraction", "revocation"],
)
def test_after_part_one_only_retraction_or_revocation_stops_the_rest(
    post, long_reply, change, sent, state
):
    acme, provider = long_reply
    post.dispatch()
    change(post, acme)
    drain(post)
    assert (texts(provider.sent), states(post), post.claim()) == (PARTS[:sent], [state], None)


def test_an_unknown_part_holds_the_later_ones(post, clock, long_reply):
    _, provider = long_reply
    provider.answers.extend([Accepted("o1"), Unknown("timeout")])
    assert drain(post) == ["pending", "unknown"]
    clock.advance(3_600)
    assert drain(post) == []
    post.confirm(post.outbox()[0].id)
    assert (drain(post), texts(provider.sent)) == (["accepted"], PARTS)


def test_a_provider_of_single_sends_refuses_long_text_when_it_is_queued(post, path):
    acme, _ = connect(post, text=TextLimit(size=16, unit="utf-8", split=False))
    turn = turn_on(post, acme, ask("m1"))
    with writes_nothing(path), refused("too-long", limit=16):
        turn.reply("é" * 9)
    assert turn.reply("é" * 8).outcome == "queued"


@pytest.fixture
def poster(post):
    acme, provider = connect(post, post="supported")
    post.grant_service("acme", conversations=["news"])
    return acme, provider


def test_a_post_needs_a_service_grant_for_its_target(post, poster):
    ada = post.orchestrator("ada")
    with refused("grant-revoked"):
        ada.post("acme", "c1", "hear this")
    ada.post("acme", "news", "hear this", thread="t")
    assert drain(post) == ["accepted"]
    assert [sent.route for sent in poster[1].sent] == [Route("news", thread="t")]


@pytest.mark.parametrize("support", ["unsupported", "permission-missing"])
def test_a_service_grant_is_no_capability(post, support):
    connect(post, post=support)
    post.grant_service("acme", conversations="*")
    with refused("capability-unavailable"):
        post.orchestrator("ada").post("acme", "news", "hear this")
    assert post.outbox() == []


def test_a_bot_cannot_post_through_another_bots_account(post, team, poster):
    with refused("stale-route"):
        post.orchestrator("bob").post("acme", "news", "hear this")
    assert post.outbox() == []


def test_a_posts_target_is_authorized_again_at_execution(post, poster):
    acme, provider = poster
    post.orchestrator("ada").post("acme", "news", "hear this")
    turn_on(post, acme, ask("m1", conversation="news")).reply("done")
    post.revoke("acme", conversations="news", service_only=True)
    drain(post)
    assert (states(post), texts(provider.sent)) == (["grant-revoked", "accepted"], ["done"])


def test_a_key_makes_a_post_safe_to_repeat(post, poster):
    ada = post.orchestrator("ada")
    first, again = (ada.post("acme", "news", "hear this", key="k") for _ in range(2))
    assert (again.outcome, again.id) == ("duplicate", first.id)
    with refused("request-conflict"):
        ada.post("acme", "news", "something else", key="k")


def test_a_turns_post_is_fenced_on_its_sources(post, poster):
    acme, provider = poster
    turn = turn_on(post, acme, ask("m1"))
    turn.post("acme", "news", "as asked")
    acme.ingest(edit("m1", "do not"))
    with refused("source-revised"):
        turn.post("acme", "news", "and this")
    assert (drain(post), states(post), provider.sent) == ([], ["source-revised"], [])
