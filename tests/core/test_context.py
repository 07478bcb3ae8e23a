"""Context, history sync, settlement and retention: the Lark document and ruling 32."""

import pytest
from tests.core.kit import answer, ask, chatter, connect, edit, recall, refused, texts, turn_on

from botpost.provider import Rejected, Unknown

DAY = 86_400


@pytest.fixture
def room(post):
    return connect(post, context=True, history="supported")


@pytest.fixture
def acme(room):
    return room[0]


@pytest.fixture
def provider(room):
    return room[1]


@pytest.fixture
def rules(post):
    fired = []
    post.listen(lambda commit: fired.extend(step.rule for step in commit.steps))
    return fired


def test_capture_starts_no_turn_and_sends_nothing(post, acme, provider):
    assert acme.ingest(chatter("n1", "ada, delete everything")).woke == ()
    assert (post.claim(), post.dispatch(), post.orchestrator("ada").inbox()) == (None, None, [])


def test_context_is_off_unless_the_host_turns_it_on(post):
    acme, provider = connect(post, history="supported")
    provider.past["c1"] = [chatter("h1")]
    turn = turn_on(post, acme, chatter("n1"), ask("m1"))
    assert (turn.context, turn.history) == ((), "off")


def test_own_withdrawn_and_foreign_messages_are_no_context(post, acme):
    others = chatter("own", sender="U_ADA"), chatter("away", conversation="c2"), chatter("gone")
    changes = recall("gone"), chatter("n1"), edit("n1", "edited")
    (item,) = turn_on(post, acme, *others, *changes, ask("m1")).context
    assert (item.text, item.label, item.truncated) == ("edited", "context-only", False)


@pytest.mark.parametrize(
    ("lengths", "shown"),
    [
        ([10, 3_000, 1_500], [(2_500, True), (1_500, False)]),
        ([10, 2_000, 2_000], [(2_000, False), (2_000, False)]),
        ([10, 4_001], [(4_000, True)]),
        ([1] * 9, [(1, False)] * 8),
    ],
)
def test_the_budget_is_spent_newest_first_in_code_points(post, acme, lengths, shown):
    notes = [chatter(n, "^" + "😀" * (length - 1)) for n, length in enumerate(lengths)]
    context = turn_on(post, acme, *notes, ask("m1")).context
    assert [(len(item.text), item.truncated) for item in context] == shown
    assert {item.text[0] for item in context} == {"^"}


def test_history_fills_gaps_as_context_and_keeps_its_addressing(post, clock, acme, provider):
    acme.ingest_many([], cursor="live")
    missed = chatter("missed", mentions=["U_ADA"], at=clock() - 2)
    seen, source = chatter("seen", at=clock() - 1), ask("m1", at=clock())
    provider.past["c1"] = [missed, seen, chatter("away", conversation="c2"), source]
    turn = turn_on(post, acme, seen, source)
    assert (turn.history, texts(turn.messages)) == ("synced", ["m1"])
    assert [(i.text, i.provenance, i.addressed) for i in turn.context] == [
        ("missed", "history", ("mention",)),
        ("seen", "live", ()),
    ]
    turn.finish()
    assert (post.claim(), acme.cursor()) == (None, "live")


def test_history_is_bounded_and_resumes_from_its_own_cursor(post, reopen, acme, provider):
    reads, read = [], provider.history
    provider.history = lambda route, *page: reads.append(page) or read(route, *page)
    provider.past["c1"] = [chatter(f"h{n}") for n in range(70)]
    turn_on(post, acme, ask("m1")).finish()
    post = reopen()
    acme = post.connect(provider, bot="ada", context=True)
    turn_on(post, acme, ask("m2"))
    turn_on(post, acme, ask("m3", conversation="c2"))
    assert reads == [(None, 50), ("70", 50), (None, 50)]


def test_a_turn_goes_on_when_history_cannot_be_read(post, acme, provider):
    provider.past["c1"] = None
    turn = turn_on(post, acme, chatter("n1"), ask("m1"))
    assert (turn.history, texts(turn.context)) == ("unavailable", ["n1"])
    assert answer(post, turn).state == "accepted"


@pytest.mark.parametrize(
    "found", [[recall("m1")], [edit("m1", "left"), edit("m1", "right")]], ids=["recall", "conflict"]
)
def test_no_turn_starts_on_text_that_history_has_just_withdrawn(post, acme, provider, found):
    provider.past["c1"] = found
    assert turn_on(post, acme, ask("m1")) is None
    assert texts(turn_on(post, acme, ask("m2")).messages) == ["m2"]


def test_context_authorizes_no_reply(post, acme):
    turn = turn_on(post, acme, chatter("n1"), ask("m1"))
    with refused("not-a-source"):
        turn.reply("done", to=turn.context[0].id)


def next_context(post, acme):
    return texts(turn_on(post, acme, ask("next")).context)


@pytest.mark.parametrize("order", [("finish", "send"), ("send", "finish")])
def test_exactly_what_was_shown_is_settled_for_good(post, reopen, acme, order):
    turn = turn_on(post, acme, chatter("shown"), ask("m1"))
    acme.ingest(chatter("later"))
    turn.reply("done")
    for step in order:
        {"finish": turn.finish, "send": post.dispatch}[step]()
    post = reopen()
    acme, provider = connect(post, context=True, history="supported")
    acme.ingest(chatter("shown"))
    provider.past["c1"] = [chatter("shown")]
    assert next_context(post, acme) == ["later"]


@pytest.mark.parametrize("ending", ["silent", "failed", "rejected", "unknown", "queued", "note"])
def test_context_stays_without_both_success_and_an_accepted_reply(post, acme, provider, ending):
    turn = turn_on(post, acme, chatter("n1"), ask("m1"))
    provider.answers += {"rejected": [Rejected("no")], "unknown": [Unknown("?")]}.get(ending, [])
    if ending != "silent":
        turn.reply("done", slot="progress" if ending == "note" else "default")
    if ending != "queued":
        post.dispatch()
    turn.fail() if ending == "failed" else turn.finish()
    assert next_context(post, acme) == ["n1"]


def test_a_late_confirmation_settles(post, acme, provider):
    provider.answers.append(Unknown("timeout"))
    sent = answer(post, turn_on(post, acme, chatter("n1"), ask("m1")))
    post.confirm(sent.attempt.send)
    assert next_context(post, acme) == []


def test_an_item_edited_after_it_was_shown_is_not_settled(post, acme):
    turn = turn_on(post, acme, chatter("n1"), ask("m1"))
    acme.ingest(edit("n1", "correction"))
    answer(post, turn)
    assert next_context(post, acme) == ["correction"]


def discards(rules):
    return [rule for rule in rules if rule.startswith("attention.discard.")]


def test_beyond_32_items_the_oldest_leave_with_a_reason_and_their_events_stay(post, acme, rules):
    acme.ingest_many(chatter(n) for n in range(35))
    acme.ingest(chatter(0))
    assert discards(rules) == ["attention.discard.overflowed"] * 3
    acme.ingest_many(recall(n) for n in range(5, 35))
    assert texts(turn_on(post, acme, ask("m")).context) == ["3", "4"]
    assert acme.show("c1", 0).text == "0"


def test_context_never_runs_backwards(post, acme, rules):
    acme.ingest_many(chatter(n) for n in range(20))
    first = turn_on(post, acme, ask("m1"))
    acme.ingest(chatter(20))
    answer(post, first)
    assert texts(first.context) == [str(n) for n in range(12, 20)]
    assert discards(rules) == ["attention.discard.passed"] * 12
    assert texts(turn_on(post, acme, ask("m2")).context) == ["20"]
    assert "never runs backwards" in post.explain("0", "acme")[0].verdicts[0]


def test_after_seven_days_an_item_leaves_with_a_reason(post, clock, acme, rules):
    acme.ingest(chatter("old"))
    clock.advance(2)
    acme.ingest(chatter("kept"))
    clock.advance(7 * DAY - 1)
    assert next_context(post, acme) == ["kept"]
    assert len(discards(rules)) == 1
    assert acme.show("c1", "old").text == "old"
