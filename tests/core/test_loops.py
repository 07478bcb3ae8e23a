"""Rulings 27 and 29: whatever bots do to keep each other going, it ends before an operator."""

from itertools import count

import pytest
from tests.core.kit import answer, ask, chatter, connect, edit, turn_on

import botpost
from botpost.provider import Accepted, Unknown

ENDLESS = 100


def ends(post):
    return [end.kind for end in post.status().dead_ends]


def from_bot(id, **fields):
    return chatter(id, sender="B7", from_bot=True, mentions=["U_ADA"], **fields)


def exchange(post, acme, provider, respond):
    """Ada answers everything. `respond` gets the round and her reply's native id."""
    acme.ingest(chatter("start", mentions=["U_ADA"], thread="root", reply_to="root"))
    for number in range(ENDLESS):
        if not (turn := post.claim()):
            return number
        provider.answers.append(Accepted(f"o{number}"))
        answer(post, turn)
        respond(number, f"o{number}")
    return ENDLESS


@pytest.mark.parametrize(
    ("delay", "fields", "turns"),
    [
        (599, lambda ours: {}, 5),
        (86_400, lambda ours: {"reply_to": ours}, 5),
        (5, lambda ours: {"reply_to": "o0"}, 5),
        (86_400, lambda ours: {"reply_to": "o0"}, 33),
        (86_400, lambda ours: {"reply_to": "root", "thread": "root"}, 6),
    ],
    ids=["follows", "replies late", "replies to the first", "to the first, late", "in a thread"],
)
def test_a_foreign_bot_amid_other_talk(post, clock, acme, provider, delay, fields, turns):
    def respond(number, ours):
        clock.advance(delay)
        acme.ingest_many([chatter(f"h{number}", mentions=["u9"]), from_bot(number, **fields(ours))])

    assert exchange(post, acme, provider, respond) == turns
    assert ends(post) == ["hop-limit"]


def test_our_other_output_in_between_resets_nothing(post, acme, provider):
    post.add_trigger("ada", botpost.Trigger(name="outage", contains="down"))
    rounds = 0
    acme.ingest(ask("start"))
    while rounds < ENDLESS and (turn := post.claim()):
        rounds += 1
        answer(post, turn)
        answer(post, turn_on(post, acme, chatter(f"h{rounds}", "it is down", sender="u9")))
        acme.ingest(from_bot(rounds))
    assert rounds == 5


@pytest.mark.parametrize(
    "words",
    [{"mentions": ["U_ADA"]}, {"mentions": ["B7"]}, {"reply_to": "b0"}],
    ids=["to ours", "to theirs", "reply to theirs"],
)
def test_a_human_who_addresses_either_bot_begins_afresh(post, acme, words):
    answer(post, turn_on(post, acme, from_bot("b0")))
    acme.ingest(chatter("h", **words))
    acme.ingest(from_bot("b1"))
    assert acme.show("c1", "b1").message.hop == 0


def test_a_late_receipt_links_a_reply_that_came_first(post, clock, acme):
    turn_on(post, acme, ask("m1")).reply("done")
    attempt = acme.next_attempt()
    acme.record(attempt, Unknown("timeout"))
    clock.advance(3_600)
    acme.ingest(from_bot("b1", reply_to="o1"))
    acme.ingest(chatter("o1", sender="U_ADA", key=attempt.outgoing.key))
    assert acme.show("c1", "b1").message.hop == 2


def test_the_dead_end_says_how_to_exempt_a_ticket_bot(post, acme, provider):
    exchange(post, acme, provider, lambda number, _: acme.ingest(from_bot(number)))
    (end,) = post.status().dead_ends
    commands = [remedy.command for remedy in end.remedies]
    assert ("map-sender", "--account=acme", "--sender=B7", "--system=B7") in commands

    post.map_sender("acme", "B7", system="tickets")
    turn = turn_on(post, acme, from_bot("ticket", reply_to="o4"))
    assert [(source.hop, source.author) for source in turn.messages] == [(0, "tickets")]


@pytest.mark.parametrize("rooms", [("team", "team"), ("team", "lab")], ids=["one", "two"])
def test_local_bots_that_speak_after_their_turns(post, team, clock, rooms):
    post.add_channel("lab", bots=["ada", "bob"])
    team.send("team", "go", mentions=["ada"])
    turns = 0
    while turns < ENDLESS and (turn := post.claim()):
        turns += 1
        turn.finish()
        clock.advance(599)
        room, other = (rooms[0], "bob") if turn.bot == "ada" else (rooms[1], "ada")
        post.orchestrator(turn.bot).send(room, "over to you", mentions=[other])
    assert (turns, ends(post)) == (9, ["hop-limit"])


def test_announcements_after_a_turn_each_wake_their_reader(post, team):
    team.send("team", "go", mentions=["ada"])
    post.claim().finish()
    for _ in range(3):
        assert post.orchestrator("ada").send("team", "news", mentions=["bob"]).woke == ("bob",)
        post.claim("bob").finish()


@pytest.mark.parametrize("reports", [1, 3])
def test_a_bot_that_assigns_work_in_every_turn(post, acme, reports):
    acme.ingest(ask("m1"))
    turns = 0
    while turns < ENDLESS and (turn := post.claim()):
        turns += 1
        assignments = [turn.assign() for _ in range(reports)]
        turn.finish()
        told = [assignment.report("again") for assignment in assignments]
    assert (turns, ends(post)) == (33, ["hop-limit"] * reports)
    assert told[0].suppressed == {"ada": "wake-limit"}
    assert post.new_root(told[0].id) == ("ada",)


def test_reports_that_gather_for_one_turn_are_one_wake(post, acme):
    turn = turn_on(post, acme, ask("m1"))
    assignments = [turn.assign() for _ in range(50)]
    turn.finish()
    for assignment in assignments:
        assignment.report("found")
    assert (len(post.claim().messages), ends(post)) == (50, [])


def test_a_foreign_bot_that_edits_for_ever(post, acme):
    message = acme.ingest(from_bot("b1")).id
    for version in count(1):
        if version > ENDLESS or not (turn := post.claim()):
            break
        turn.finish()
        acme.ingest(edit("b1", f"take {version}", version, sender="B7"))
    assert (version - 1, ends(post)) == (33, ["parked"])
    post.requeue(message)
    assert post.claim().text == "take 33"


def test_a_loop_through_two_accounts_and_a_channel(post, team):
    """Ada never speaks where the foreign bot does, and Bob's output is what it follows."""
    adas, _ = connect(post)
    bobs = post.add_account(
        "bobs",
        bot="bob",
        self_id="U_BOB",
        capabilities=adas.capabilities.model_copy(update={"post": "supported"}),
    )
    post.grant_service("bobs", conversations="*")
    adas.ingest(ask("m1"))
    turns = 0
    while turns < ENDLESS and (turn := post.claim()):
        turns += 1
        if turn.bot == "ada":
            turn.send("team", "tell them", mentions=["bob"])
        else:
            turn.post("bobs", "c1", "hello")
            bobs.record(bobs.next_attempt(), Accepted(f"o{turns}"))
            adas.ingest_many([chatter(f"o{turns}", sender="U_BOB"), from_bot(turns)])
        turn.finish()
    assert turns == 3
