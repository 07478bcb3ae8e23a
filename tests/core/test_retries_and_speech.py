"""What a turn's next try repeats, and what a bot may say beside its own conversation."""

import pytest
from tests.core.kit import answer, ask, chatter, connect, drain, edit, refused, texts, turn_on

import botpost
from botpost.testing import ScriptedProvider


@pytest.mark.parametrize("ending", ["fail", "release"])
def test_a_try_after_a_partial_answer_repeats_no_post_message_or_note(post, clock, ending):
    acme, provider = connect(post, post="supported")
    post.grant_service("acme", conversations="*")
    post.add_channel("lab", bots=["ada"])

    def begin(turn):
        said = turn.post("acme", "ops", "paging"), turn.send("lab", "on it")
        return [one.outcome for one in (*said, turn.reply("wait", slot="note"))]

    first = turn_on(post, acme, ask("m1"), ask("m2"))
    begin(first)
    first.reply("one", to=first.messages[0])
    getattr(first, ending)()
    clock.advance(5)
    second = post.claim()

    assert (second.id, texts(second.messages)) == (first.id, ["m2"])
    assert begin(second) == ["duplicate"] * 3
    second.reply("two")
    drain(post)
    assert texts(provider.sent) == ["paging", "wait", "one", "two"]


def test_a_retry_gives_each_asker_a_turn_once_edits_have_made_them_askers(post, acme, provider):
    post.add_trigger("ada", botpost.Trigger(name="outages", contains="outage"))
    turn_on(post, acme, *(chatter(who, "outage", sender=who) for who in ("kim", "lee"))).release()
    acme.ingest_many(edit(who, "outage?", sender=who, mentions=["U_ADA"]) for who in ("kim", "lee"))

    for turn in iter(post.claim, None):
        answer(post, turn)

    assert [sent.route.message for sent in provider.sent] == ["kim", "lee"]


def test_a_turn_that_has_answered_cannot_be_deferred(post, acme):
    turn = turn_on(post, acme, ask("m1"))
    turn.reply("later")

    with refused("already-answered"):
        turn.defer(30)


@pytest.mark.parametrize("switch", ["revoke", "disable_account"])
def test_a_turn_says_nothing_elsewhere_once_its_own_account_is_off(post, acme, switch):
    post.add_channel("lab", bots=["ada"])
    able = botpost.Capabilities(post="supported")
    post.connect(other := ScriptedProvider("other", capabilities=able), bot="ada")
    post.grant_service("other", conversations="*")
    turn = turn_on(post, acme, ask("m1", "secret"))
    turn.post("other", "ops", turn.text)

    getattr(post, switch)("acme")

    with refused("grant-revoked"):
        turn.send("lab", turn.text)
    with refused("grant-revoked"):
        turn.post("other", "ops", turn.text)
    assert (drain(post), other.sent) == ([], [])
    (stuck,) = post.status().dead_ends
    assert "--account=acme" in stuck.remedies[0].command


@pytest.fixture
def nightly(post):
    post.add_bot("bob")
    post.add_channel("nightly", bots=["ada", "bob"])
    return lambda: post.orchestrator("ada").send("nightly", "back up", mentions=["bob"])


def test_a_deferred_turn_mutes_no_scheduled_message(post, acme, clock, nightly):
    turn_on(post, acme, ask("m1")).defer(80_000)
    for _ in range(3):
        clock.advance(3_600)
        assert nightly().woke == ("bob",)
        post.claim("bob").finish()


def test_a_foreign_bots_loop_mutes_no_message_elsewhere(post, acme, nightly):
    acme.ingest(ask("m1"))
    for number, turn in enumerate(iter(post.claim, None)):
        answer(post, turn)
        acme.ingest(ask(f"b{number}", sender="other", from_bot=True))

    said = nightly()
    assert (said.hop, said.woke) == (1, ("bob",))


@pytest.mark.parametrize("ring", [["ada", "bob"], ["ada", "bob", "cy"]])
def test_bots_that_speak_after_their_turns_stop_though_alerts_come_between(post, clock, ring):
    accounts = {}
    for bot in ring:
        post.add_bot(bot)
        accounts[bot] = post.connect(ScriptedProvider(bot, self_id=bot), bot=bot, conversations="*")
    for bot, before in zip(ring, [ring[-1], *ring], strict=False):
        post.add_channel(f"to-{bot}", humans=["owner"], bots=[bot, before])
    post.human("owner").send("to-ada", "go", mentions=["ada"])

    turns = 0
    while turns < 50 and (turn := post.claim(me := ring[turns % len(ring)])):
        turn.finish()
        turns += 1
        clock.advance(1)
        accounts[me].ingest(ask(turns, conversation=me, sender="monitor", from_bot=True))
        post.claim(me).finish()
        you = ring[turns % len(ring)]
        post.orchestrator(me).send(f"to-{you}", "thanks", mentions=[you])

    assert turns == 9


def test_context_that_comes_late_is_not_shown_after_newer_context(post, clock):
    (acme, _provider), start = connect(post, context=True), clock()
    clock.advance(100)
    answer(post, turn_on(post, acme, chatter("cancelled", at=start + 50), ask("m1")))

    late = chatter("at five", at=start + 10), chatter("since", at=start + 70)
    assert texts(turn_on(post, acme, *late, ask("m2")).context) == ["since"]


def test_live_messages_that_a_clock_makes_history_are_shown_once(post, acme, clock):
    acme.ingest(chatter("m0", at=clock() - 3_600))
    assert post.status().dead_ends == ()

    assert [acme.ingest(ask(id, at=clock() - 3_600)).woke for id in ("m1", "m2")] == [(), ()]
    (shown,) = post.status().dead_ends
    assert "clock is ahead" in shown.reason


def test_an_unreadable_reply_to_the_bot_is_shown(post, acme, provider):
    answer(post, turn_on(post, acme, ask("m1")))
    (receipt,) = post.outbox()[0].receipts

    acme.ingest(botpost.Unreadable(reason="odd", conversation="c1", id="m2", reply_to=receipt.id))

    assert [end.kind for end in post.status().dead_ends] == ["unreadable"]


def test_a_side_effects_result_is_measured_in_utf8(post, acme):
    turn = turn_on(post, acme, ask("m1"))

    assert turn.once("read", lambda: "語" * 200_000) == "語" * 200_000


def test_an_account_that_needs_no_lease_sends_after_one_is_released(post, acme):
    acme.consume().release()

    assert answer(post, turn_on(post, acme, ask("m1"))).state == "accepted"


class Decoding(ScriptedProvider):
    decoder = 1

    def identify(self):
        return super().identify().model_copy(update={"decoder": self.decoder})


@pytest.mark.parametrize(("order", "early"), [("version", True), ("none", False), ("none", True)])
def test_an_edit_that_an_earlier_decoder_read_is_a_duplicate(post, order, early):
    acme = post.connect(provider := Decoding(order=order), bot="ada", conversations="*")
    acme.ingest_many([*[ask("m1")] * (not early), edit("m1", "old reading", revision_id="e1")])
    provider.decoder = 2
    acme = post.connect(provider, bot="ada", conversations="*")
    acme.ingest(ask("m1"))

    assert acme.ingest(edit("m1", "new reading", revision_id="e1")).outcome == "duplicate"
