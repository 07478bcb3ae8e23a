"""Membership, subscription and Sessions."""

import pytest
from tests.core.kit import ask, refused, texts, turn_on

import botpost


@pytest.mark.parametrize(
    ("subscription", "woken_by"), [("all", ["chat", "call"]), ("mentions", ["call"]), ("none", [])]
)
def test_subscription_decides_waking_and_not_access(post, team, subscription, woken_by):
    post.subscribe("team", "ada", subscription)
    team.send("team", "chat")
    team.send("team", "call", mentions=["ada"])
    turn, ada = post.claim("ada"), post.orchestrator("ada")
    assert (texts(turn.messages) if turn else []) == woken_by
    assert ada.send("team", "me too", mentions=["ada"]).woke == ()
    assert texts(ada.read("team").messages) == ["chat", "call", "me too"]


def test_a_mention_does_not_reach_outside_the_channel(team):
    assert team.send("private", "psst", mentions=["ada", "bob"]).woke == ("bob",)


def test_leaving_ends_access_at_once_and_set_up_does_not_undo_it(post, team):
    team.send("team", "hello", mentions=["ada"])
    turn = post.claim("ada")
    assignment = turn.assign(reads=["team"])
    post.leave("team", "ada")
    post.add_channel("team", humans=["hal"], bots=["ada", "bob"])
    for reader in turn, assignment:
        with refused("not-a-member"):
            reader.read("team")
    with refused("grant-revoked"):
        turn.reply("hi")
    post.join("team", "ada")
    assert texts(assignment.read("team").messages) == ["hello"]


def test_a_key_belongs_to_its_speaker(post, team):
    post.add_channel("team", systems=["cron"])
    cron = post.system("cron")
    sent = [speaker.send("team", "tick", key="k") for speaker in (team, cron, cron)]
    assert [each.outcome for each in sent] == ["accepted", "accepted", "duplicate"]
    assert [(m.author, m.hop) for m in team.read("team").messages] == [("hal", 0), ("cron", 0)]


def test_paging_misses_and_repeats_nothing(team):
    cursor, pages = team.read("team").cursor, []
    for number in range(5):
        team.send("team", str(number))
        team.send("private", "elsewhere")
    while (page := team.read("team", after=cursor, limit=2)).messages:
        cursor = page.cursor
        pages.append(texts(page.messages))
    assert pages == [["0", "1"], ["2", "3"], ["4"]]
    assert texts(team.read("team", limit=2).messages) == ["3", "4"]


def test_an_inbox_is_its_own_bots_and_listing_it_observes_nothing(post, team, acme):
    acme.ingest(ask("m1"))
    team.send("team", "for bob", mentions=["bob"])
    (item,) = post.orchestrator("ada").inbox()
    assert (item.account, item.conversation, item.message.text) == ("acme", "c1", "m1")
    assert texts(post.claim("ada").messages) == ["m1"]
    assert post.orchestrator("ada").inbox() == []


def test_a_session_keeps_its_role_across_a_restart(post, reopen, acme):
    name = turn_on(post, acme, ask("m1")).assign().name
    first = post.session(name).report("done", key="k")
    post.close()
    again = reopen().session(name).report("done", key="k")
    assert (again.outcome, again.id) == ("duplicate", first.id)


def test_a_bot_cannot_shed_its_hops_by_speaking_through_its_session(post, team):
    team.send("team", "go", mentions=["bob"])
    post.claim("bob").send("team", "you", mentions=["ada"])
    post.claim("ada")
    assert post.orchestrator("ada").send("team", "fresh start").hop == 2


def test_a_message_past_the_hop_limit_is_kept_until_a_human_starts_a_new_root(reopen, team):
    post = reopen(policy=botpost.Policy(hop_limit=0))
    team.send("team", "go", mentions=["ada"])
    said = post.claim("ada").send("team", "too deep", mentions=["bob"])
    assert (said.woke, said.suppressed) == ((), {"bob": "hop-limit"})
    assert (post.show(said.id).text, post.claim("bob")) == ("too deep", None)
    assert post.operator("hal").new_root(said.id) == ("bob",)
    assert [(m.text, m.hop) for m in post.claim("bob").messages] == [("too deep", 0)]


def test_other_words_under_a_used_key_are_refused_and_not_dropped(team):
    team.send("team", "first", key="k")
    with refused("request-conflict"):
        team.send("team", "second", key="k")
