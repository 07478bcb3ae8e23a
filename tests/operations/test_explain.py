import pytest

import botpost


def story(post, id, **where):
    (found,) = post.explain(id, **where)
    return found


def rules(found):
    return [entry.rule for entry in found.entries]


def test_an_answered_message_is_told_from_arrival_to_echo(busy):
    found = story(busy, "accepted")
    assert rules(found) == [
        "revision.original.first",
        "admission.consider.addressed",
        "attention.claim.observes",
        "turn.start.starts",
        "attention.answer.answers",
        "outbox.queue.queues",
        "turn.finish.succeeds",
        "outbox.begin.attempts",
        "echo.receipt.first",
        "outbox.delivered.accepts",
        "echo.echo.by_receipt",
    ]
    assert all(entry.clauses for entry in found.entries)
    texts = [entry.text for entry in found.entries if entry.text]
    assert texts == ["secret accepted", "secret reply to accepted"]
    assert story(busy, found.id) == story(busy, f"id:{found.id}") == found


@pytest.mark.parametrize(
    ("id", "state", "verdict"),
    [
        ("accepted", "current", "ada replied"),
        ("context", "current", "does not address the bot"),
        ("discarded", "current", "more than 7 days"),
        ("unknown", "current", "reply, which is unknown"),
        ("failed", "current", "Last reason: scripted"),
        ("held", "current", "fetch failed: unreachable"),
        ("conflict", "conflict", "in conflict"),
        ("unresolved", "unresolved", "the original has not"),
        ("tombstone", "tombstone", "A retraction has arrived"),
        ("spent", "retracted", "It was retracted"),
        ("purged", "purged", "It was purged"),
        ("parked", "current", "ran out of tries"),
        ("stopped", "current", "An operator stopped it"),
        ("running", "current", "A turn has observed it"),
        ("waiting", "current", "conversation is paused"),
        ("filed", "current", "wakes nobody"),
        ("rejected", "rejected", "switched off"),
        ("echo-unmatched", "unmatched", "No send accounts for"),
        ("sent-accepted", "accepted", "a send of ada"),
    ],
)
def test_the_verdict_says_why(busy, id, state, verdict):
    found = story(busy, id)
    assert found.state == state
    assert verdict in found.verdicts[0]


def test_every_event_leads_to_a_story_that_holds_it(busy):
    for id in range(1, story(busy, "waiting").id + 1):
        assert id in [entry.id for entry in story(busy, id).entries]


def test_each_bot_in_a_channel_has_its_verdict(busy):
    last = busy.log("team").lines[-1]
    ada, bob, cy = story(busy, last.id).verdicts
    assert "hop limit" in ada
    assert "does not address" in bob
    assert "its own output" in cy


def test_a_waiting_message_names_what_it_waits_for(do, stage):
    def verdict(id):
        return story(stage.post, id).verdicts[0]

    do("message", id="m1", text="one", direct=True)
    assert "no host has claimed it" in verdict("m1")
    do("turn")
    do("message", id="m2", text="two", direct=True)
    assert "behind turn 1" in verdict("m2")
    do("wake_policy", policy={"direct": "digest"})
    do("message", id="m3", conversation="c2", text="three", direct=True)
    assert "for 30 s more" in verdict("m3")


def test_a_turn_that_did_not_reply_is_in_the_story(do, stage):
    do("message", id="m1", text="one", direct=True)
    do("turn")
    do("finish")
    found = story(stage.post, "m1")
    assert found.verdicts == ("ada did not reply. The turn finished without replying.",)
    assert "turn.finish.succeeds" in rules(found)


def test_retracted_text_is_hidden(busy):
    assert not any(entry.text for entry in story(busy, "spent").entries)


def test_an_id_that_means_several_messages_tells_each(do, stage):
    post = stage.post
    do("message", id="first", text="ours is 1")
    do("message", id="1", conversation="c2", text="theirs is 1")
    do("message", id="1", conversation="c3", text="so is this")
    assert sorted(found.id for found in post.explain("1")) == [1, 2, 3]
    assert (post.find("id:1"), post.find("1", conversation="c3")) == (1, 3)
    with pytest.raises(botpost.Refused, match=r"ambiguous-id.*id:2"):
        post.find("1")


@pytest.mark.parametrize("id", ["nothing", "9" * 40, "²", 999, "' OR 1=1 --"])
def test_an_unknown_id_is_refused(busy, id):
    with pytest.raises(botpost.Refused, match="not-found"):
        busy.explain(id)


def test_looking_fires_no_rule(busy):
    heard = []
    busy.listen(heard.append)
    busy.status()
    busy.explain("unknown")
    assert heard == []


def test_a_log_pages_both_ways(do, stage):
    do("channel", channel="team", humans=["hana"])
    for number in range(7):
        do("message", id=f"m{number}", text=f"{number}")
        do("say", human="hana", channel="team", text=f"{number}")
    for name in ("c1", "team"):
        pages = [stage.post.log(name, limit=3)]
        while pages[0].before:
            pages.insert(0, stage.post.log(name, before=pages[0].before, limit=3))
        assert ["".join(line.text for line in page.lines) for page in pages] == ["0", "123", "456"]
        assert stage.post.log(name, after=pages[0].after, limit=3) == pages[1]
        assert stage.post.log(name, after=pages[2].after).lines == ()


def test_a_log_shows_what_became_of_each_line(busy):
    def lines(name):
        return [(line.state, line.text) for line in busy.log(name, "acme").lines]

    assert lines("amended")[0] == ("current", "secret too late")
    assert lines("source-revised") == [
        ("retracted", None),
        ("source-revised", "secret reply to source-revised"),
    ]
    assert lines("purged") == [("purged", None)]
