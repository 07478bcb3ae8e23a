import re
import sqlite3
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from random import Random

import pytest
from tests.operations.every_state import DAY, player, populate

import botpost
from botpost.conformance.invariants import check_store


def on_disk(store):
    """Read by another process: closing the file in this one would drop SQLite's locks."""
    files = sorted(path for path in store.parent.glob(f"{store.name}*") if path.is_file())
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def test_a_purge_of_everything_leaves_no_content_anywhere(stage):
    populate(stage)
    post = stage.post
    stage.clock.advance(120)
    assert b"secret" in on_disk(stage.store)
    counted = post.purge(older_than=0, dry_run=True)
    assert b"secret" in on_disk(stage.store)

    purged = post.purge(older_than=0)
    assert purged == replace(counted, scrubbed=True)
    assert b"secret" not in on_disk(stage.store)
    assert player(stage)("stored")["sizes"] == []
    with closing(sqlite3.connect(stage.store)) as raw:
        digests = "SELECT digest FROM event UNION SELECT digest FROM intent"
        left = raw.execute(f"{digests} UNION SELECT heads FROM chain").fetchall()
    assert set(left) == {(None,), ("",)}
    assert check_store(post) == post.damage() == []
    assert (post.claim(), post.dispatch()) == (None, None)
    assert {end.kind for end in post.status().dead_ends} == {"paused", "suspended"}
    again = post.purge(older_than=0)
    assert (again.messages, again.sends, again.fragments) == (0, 0, 0)


def test_purged_text_is_gone_whatever_pages_it_moved_through(stage, do):
    random, account = Random(1), stage.post.account("acme")

    def text(sender, number):
        return f"<{sender}:{number}>" * random.choice([1, 3, 30, 900])

    for start in range(0, 900, 100):
        events = []
        for number in range(start, start + 100):
            sender = random.choice("abc")
            fields = {"conversation": "c1", "id": random.randbytes(8).hex(), "sender": sender}
            events.append(botpost.Message(text=text(sender, number), **fields))
            events.append(botpost.Edit(text=text(sender, number), version=1, **fields))
        account.ingest_many(events)
    for gone, kept in (("a", "bc"), ("b", "c"), ("c", "")):
        assert stage.post.purge(sender=gone).scrubbed
        found = set(re.findall(rb"<(.):[0-9]+>", on_disk(stage.store)))
        assert found == {sender.encode() for sender in kept}


@pytest.mark.parametrize(
    ("conditions", "gone"),
    [
        ({"sender": "u2"}, {"m2", "m3"}),
        ({"conversation": "c1"}, {"m1", "m2"}),
        ({"account": "acme", "conversation": "c1", "sender": "u2"}, {"m2"}),
        ({"older_than": DAY}, {"m1"}),
        ({"sender": "nobody"}, set()),
    ],
)
def test_conditions_select_whole_messages_and_no_others(do, stage, conditions, gone):
    do("message", id="m1", text="old")
    do("edit", id="m3", conversation="c2", sender="u2", text="early", version=1)
    do("wait", seconds=2 * DAY)
    do("edit", id="m1", text="a new edit of the old", version=1)
    do("message", id="m2", sender="u2", text="new")
    do("message", id="m3", conversation="c2", sender="u2", text="late")
    assert stage.post.purge(**conditions).messages == len(gone)
    texts = {"m1": "a new edit of the old", "m2": "new", "m3": "early"}
    shown = {id: stage.post.show(stage.post.find(id)).text for id in texts}
    assert shown == texts | dict.fromkeys(gone)


def test_what_a_sender_attached_to_another_s_message_goes_alone(do, stage):
    do("edit", id="m1", sender="u2", text="forged edit", version=1)
    do("message", id="m1", text="genuine")
    do("message", id="m1", sender="u2", text="forged copy")
    purged = stage.post.purge(sender="u2")
    assert (purged.messages, purged.fragments) == (0, 2)
    assert b"forged" not in on_disk(stage.store)
    assert do("show", id="m1")["text"] == "genuine"


def test_a_redelivery_brings_nothing_back(do, stage):
    deliveries = [
        ("message", {"id": "m1"}),
        ("message", {"id": "m1", "sender": "u2"}),
        ("edit", {"id": "m1", "version": 1}),
        ("edit", {"id": "m2", "version": 1}),
        ("message", {"id": "m3", "sender": "U_ADA"}),
    ]
    for step, fields in deliveries:
        do(step, text="secret", **fields)
    stage.post.purge(conversation="c1")
    for step, fields in deliveries:
        assert do(step, text="secret", **fields)["outcome"] in ("duplicate", "superseded")
    assert b"secret" not in on_disk(stage.store)


def test_a_long_send_is_purged_whole_with_its_echoes_and_edits(do, stage):
    do("account", account="short", capabilities={"text": {"size": 16}}, self="U_S")
    do("message", account="short", id="m1", text="hi", direct=True)
    do("turn")
    do("reply", text="secret one two secret three secret four")
    do("message", account="short", id="s1", sender="U_S", text="secret one two")
    do("dispatch", id="s1")
    do("edit", account="short", id="s1", sender="U_S", text="secret edited", version=1)
    assert stage.post.purge(stage.post.find("s1")).sends == 1
    assert b"secret" not in on_disk(stage.store)
    assert do("dispatch")["sent"] is None
    assert check_store(stage.post) == []


def test_a_send_that_arrived_twice_is_purged_under_both_ids(do, stage):
    do("message", id="m1", text="hi", direct=True)
    do("turn")
    do("reply", text="secret")
    do("dispatch", id="s1")
    do("message", id="s2", sender="U_ADA", text="secret", key_of=1)
    do("edit", id="s2", sender="U_ADA", text="secret, with a preview", version=1)
    do("purge", intent=1)
    assert b"secret" not in on_disk(stage.store)
    assert check_store(stage.post) == []


def test_an_echo_does_not_revive_a_purged_send(do, stage):
    do("message", id="m1", text="hi", direct=True)
    do("turn")
    do("reply", text="secret")
    do("dispatch", provider="timeout")
    do("purge", intent=1)
    assert do("message", id="s1", sender="U_ADA", text="secret", key_of=1)["outcome"] == "echo"
    do("edit", id="s1", sender="U_ADA", text="secret, with a preview", version=1)
    assert (do("show", id="s1")["state"], do("outbox")["states"]) == ("purged", ["accepted"])
    assert b"secret" not in on_disk(stage.store)
    assert check_store(stage.post) == []


def test_a_channel_s_purge_takes_what_was_bridged_into_it(do, stage):
    do("channel", channel="team", humans=["hana"], bots=["ada"])
    do("account", account="bridge", channel="team", self="U_B")
    do("message", account="bridge", id="m1", text="secret bridged")
    do("say", human="hana", channel="team", text="secret local")
    do("message", id="m1", text="elsewhere")
    assert stage.post.purge(channel="team").messages == 2
    assert [line.state for line in stage.post.log("team").lines] == ["purged", "purged"]
    assert do("show", id="m1")["text"] == "elsewhere"


def test_batches_are_short_and_ingress_goes_on_between_them(do, stage):
    account, commits, told = stage.post.account("acme"), [], []
    fields = {"conversation": "c1", "sender": "u1", "text": "old"}
    account.ingest_many(botpost.Message(id=f"m{number}", **fields) for number in range(350))
    stage.post.listen(lambda commit: commits.append([step.rule for step in commit.steps]))

    def meanwhile(done, total):
        told.append((done, total))
        with botpost.open(stage.store, busy_seconds=0) as other:
            other.account("acme").ingest(botpost.Message(id=f"new{len(told)}", **fields))

    assert stage.post.purge(conversation="c1", progress=meanwhile).messages == 350
    assert [rules.count("revision.purge.erases") for rules in commits] == [100, 100, 100, 50]
    assert told[0] == (100, 350)
    assert told[-1] == (350, 350)
    assert do("show", id="new1")["text"] == "old"


def test_a_reader_that_keeps_the_wal_is_reported(tmp_path):
    with botpost.open(tmp_path / "bot.db", busy_seconds=0) as post:
        post.add_channel("team", humans=["hana"])
        message = post.human("hana").send("team", "secret").id
        with closing(sqlite3.connect(tmp_path / "bot.db")) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM event").fetchall()
            assert not post.purge(message).scrubbed
        assert post.purge(message).scrubbed
        assert b"secret" not in on_disk(tmp_path / "bot.db")


def test_nothing_is_purged_without_a_condition(busy):
    for arguments in ({}, {"message": 1, "sender": "u1"}, {"older_than": -1}, {"sender": ""}):
        with pytest.raises(botpost.InvalidInput):
            busy.purge(**arguments)


def test_the_command_names_automatic_backups_and_removes_them_when_asked(db, cli):
    backup = db.with_name(f"{db.name}.format-0000.backup")
    backup.write_text("secret")
    assert "Would purge 1 message" in cli("purge", "parked", "--dry-run", "--db", db)
    cli("purge", "parked", "--dry-run", "--remove-backups", "--db", db)
    assert f"{backup} may still hold" in cli("purge", "parked", "--db", db)
    assert cli("purge", "filed", "--remove-backups", "--json", "--db", db)["backups"] == []
    assert not backup.exists()
    cli("purge", "--older-than", "30", "--db", db, status=2)


def test_the_command_fails_while_a_send_in_flight_keeps_its_text(stage, do, cli):
    stage.clock.now = time.time() - 10
    do("message", id="m1", text="hi", direct=True)
    do("turn")
    do("reply", text="secret")
    do("begin")
    assert "in flight" in cli("purge", "--older-than", "1s", "--db", stage.store, status=1)
