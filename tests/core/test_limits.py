"""Ruling 4's limits. Bad input names its field and limit, and leaves nothing half-written."""

from itertools import repeat

import pytest
from tests.core.kit import (
    ask,
    connect,
    dump,
    edit,
    outcomes,
    recall,
    refused,
    texts,
    turn_on,
    writes_nothing,
)

import botpost
from botpost import File

MIB = 2**20


def files(count):
    return [File(id=f"f{n}", name="a.txt") for n in range(count)]


SIZED = {
    "text": ("text", MIB, lambda n: ask("m", "x" * n)),
    "wide text": ("text", MIB, lambda n: ask("m", "😀" * (n // 4) + "x" * (n % 4))),
    "replaced text": ("text", MIB, lambda n: ask("m", "\0" * (n // 3) + "x" * (n % 3))),
    "id": ("id", 512, lambda n: ask("é" * n, "hi")),
    "conversation": ("conversation", 512, lambda n: ask("m", conversation="c" * n)),
    "sender": ("sender", 512, lambda n: ask("m", sender="u" * n)),
    "thread": ("thread", 512, lambda n: ask("m", thread="t" * n)),
    "reply_to": ("reply_to", 512, lambda n: ask("m", reply_to="r" * n)),
    "mentions": ("mentions", 1_000, lambda n: ask("m", mentions=range(n))),
    "one mention": ("mentions", 512, lambda n: ask("m", mentions=["u" * n])),
    "files": ("files", 32, lambda n: ask("m", files=files(n))),
    "file id": ("files.id", 512, lambda n: ask("m", files=[File(id="f" * n, name="a")])),
    "edit": ("text", MIB, lambda n: edit("before", "x" * n)),
    "retraction": ("id", 512, lambda n: recall("m" * n)),
}


@pytest.mark.parametrize("case", SIZED)
def test_an_event_past_a_limit_is_rejected_and_its_batch_goes_on(path, acme, case):
    field, limit, build = SIZED[case]
    batch = [ask("before"), build(limit + 1), ask("after")]
    results = acme.ingest_many(batch, cursor="page-1")
    assert outcomes(results) == ["accepted", "rejected", "accepted"]
    assert results[1].code == "invalid-input"
    assert results[1].reason.startswith(f"{field}: ") and f"{limit:,}" in results[1].reason
    assert acme.cursor() == "page-1"
    assert (len(dump(path)["event"]), len(dump(path)["rejection"])) == (2, 1)
    assert acme.ingest(build(limit)).outcome in ("accepted", "revised", "unresolved")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("id", bad) for bad in (1.0, True, "", None, b"m1", "\ud800")],
        ("text", 7),
        ("text", b"hi"),
        ("mentions", "U_ADA"),
        ("at", float("nan")),
        ("at", "yesterday"),
        ("version", -1),
        ("version", 2**63),
    ],
    ids=ascii,
)
def test_a_misshapen_message_names_its_field(field, value):
    with refused("invalid-input", field=field) as caught:
        botpost.Message(**{"conversation": "c1", "id": "m1", "sender": "u1", field: value})
    assert isinstance(caught.value, ValueError)


def test_ids_are_exact_strings(acme):
    assert outcomes(map(acme.ingest, [ask(2**70), ask(str(2**70))])) == ["accepted", "duplicate"]
    lookalikes = ["1", "01", "1.0", " 1", "é", "e\u0301", "a", "A"]
    assert outcomes(acme.ingest_many(ask(id, "hi") for id in lookalikes)) == ["accepted"] * 8


def test_unstorable_characters_are_replaced_both_ways(post, acme, provider):
    turn = turn_on(post, acme, ask("m1", "a\0b\ud800c😀"))
    assert texts(turn.messages) == ["a\ufffdb\ufffdc😀"]
    assert acme.ingest(ask("m1", "a\ufffdb\0c😀")).outcome == "duplicate"
    turn.reply("\udfff\0")
    post.dispatch()
    assert texts(provider.sent) == ["\ufffd\ufffd"]


def test_an_endless_batch_is_refused_whole(path, acme):
    with writes_nothing(path), refused("invalid-input", field="events", limit=10_000):
        acme.ingest_many(repeat(ask("m1")), cursor="page-1")
    assert len(acme.ingest_many(repeat(ask("m1"), 10_000))) == 10_000


@pytest.mark.parametrize(
    "events", [[ask("m1"), {"id": "m2"}], [ask("m1"), None], ask("m1"), None, "m1"], ids=range(5)
)
def test_a_batch_of_the_wrong_shape_is_refused_whole(path, acme, events):
    with writes_nothing(path), refused("invalid-input", field="events"):
        acme.ingest_many(events)


def test_a_batch_whose_source_fails_midway_stores_nothing(path, acme):
    def events():
        yield ask("m1")
        raise ConnectionError

    with writes_nothing(path), pytest.raises(ConnectionError):
        acme.ingest_many(events(), cursor="page-1")


LONG, MANY = "x" * 513, [f"u{n}" for n in range(1_001)]
BAD_CALLS = [
    ("text", MIB, lambda post, turn: turn.reply("x" * (MIB + 1))),
    ("text", None, lambda post, turn: turn.reply(" \n")),
    ("text", None, lambda post, turn: turn.reply(None)),
    ("mentions", 1_000, lambda post, turn: turn.reply("hi", mentions=MANY)),
    ("mentions", None, lambda post, turn: turn.reply("hi", mentions="u1")),
    ("slot", 512, lambda post, turn: turn.reply("hi", slot=LONG)),
    ("to", None, lambda post, turn: turn.reply("hi", to=[])),
    ("text", MIB, lambda post, turn: turn.send("team", "x" * (MIB + 1))),
    ("text", MIB, lambda post, turn: turn.post("acme", "new", "x" * (MIB + 1))),
    ("conversation", 512, lambda post, turn: turn.post("acme", LONG, "hi")),
    ("thread", 512, lambda post, turn: turn.post("acme", "new", "hi", thread=LONG)),
    ("key", 512, lambda post, turn: post.human("hal").send("team", "hi", key=LONG)),
    ("limit", None, lambda post, turn: turn.read("team", limit=0)),
    ("bot", 512, lambda post, turn: post.add_bot(LONG)),
    ("name", None, lambda post, turn: post.add_bot("")),
    ("human", 512, lambda post, turn: post.add_channel("new", humans=["eve", LONG])),
    ("account", 512, lambda post, turn: post.add_account(LONG, bot="ada", self_id="U2")),
    ("order", None, lambda post, turn: post.add_account("b", bot="ada", self_id="U2", order="up")),
    ("conversations", 512, lambda post, turn: post.revoke("acme", conversations=["c1", LONG])),
    ("to", None, lambda post, turn: post.subscribe("team", "ada", "some")),
    ("cursor", None, lambda post, turn: post.account("acme").ingest_many([ask("m2")], cursor=7)),
    ("send", None, lambda post, turn: post.confirm(2**63)),
    ("to", None, lambda post, turn: turn.reply("hi", to="m1")),
    ("conversations", None, lambda post, turn: post.grant("acme", conversations=1.5)),
    ("conversation", 512, lambda post, turn: post.pause("acme", LONG)),
    (
        "contains",
        None,
        lambda post, turn: post.add_trigger("ada", botpost.Trigger(name="t", contains="\ud800")),
    ),
    ("hop_limit", None, lambda post, turn: botpost.Policy(hop_limit=-1)),
]


@pytest.mark.parametrize(("field", "limit", "call"), BAD_CALLS, ids=[row[0] for row in BAD_CALLS])
def test_a_bad_argument_is_refused_by_name(post, path, team, field, limit, call):
    acme, _ = connect(post)
    turn = turn_on(post, acme, ask("m1"))
    with writes_nothing(path), refused("invalid-input", field=field, limit=limit):
        call(post, turn)
    assert turn.reply("still usable").outcome == "queued"


@pytest.mark.parametrize(
    "call",
    [
        lambda post: post.add_channel("new", humans=["eve"], bots=["nobody"]),
        lambda post: post.add_account("b", bot="nobody", self_id="U2"),
        lambda post: post.add_account("b", bot="ada", self_id="U2", channel="nowhere"),
        lambda post: post.grant("nothing", conversations="*"),
        lambda post: post.claim("nobody"),
        lambda post: post.session("nobody"),
        lambda post: post.show(99),
        lambda post: post.resend(99),
        lambda post: post.stop_turn(99),
    ],
)
def test_naming_what_is_not_there_is_refused(post, path, call):
    with writes_nothing(path), refused("not-found"):
        call(post)


def test_a_refusal_never_repeats_the_text():
    with refused("invalid-input") as caught:
        ask("m1", ["the password is swordfish"])
    assert "swordfish" not in f"{caught.value} {caught.value.details}"
