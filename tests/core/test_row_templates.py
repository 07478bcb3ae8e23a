"""A copied decision must leave exactly what the commands leave."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

import botpost
from botpost.statemachines import gate
from botpost.store.commands import row_templates
from botpost.store.rows import SqlRows
from botpost.testing import VirtualClock


def traffic(rng, now):
    for _ in range(400):
        yield botpost.Message(
            conversation=rng.choice(["c1", "c2", "barred"]),
            id=rng.randrange(300),
            sender=rng.choice(["u1", "u1", "u2", "mapped", "U_ADA"]),
            text=rng.choice(["hi", "hi", "a\0b", "x" * 99]),
            direct=rng.random() < 0.5,
            mentions=rng.choice([(), (), ("U_ADA",), ("u9",)]),
            thread=rng.choice([None, None, "t"]),
            at=rng.choice([None, now, now, now - 9_999]),
            from_bot=rng.random() < 0.1,
        )


def play(store, seed, wake):
    rng, clock, fired = random.Random(seed), VirtualClock(), []
    with botpost.open(store, clock=clock, policy=botpost.Policy(max_text_bytes=50)) as post:
        post.add_bot("ada")
        post.set_wake_policy("ada", botpost.WakePolicy(direct=wake))
        acme = post.add_account("acme", bot="ada", self_id="U_ADA")
        post.grant("acme", conversations=["c1", "c2"])
        post.map_sender("acme", "mapped", human="owner")
        post.listen(lambda commit: fired.extend(step.rule for step in commit.steps))
        events, results = list(traffic(rng, clock())), []
        while events:
            size = rng.choice([1, 1, 20])
            results += acme.ingest_many(events[:size])
            del events[:size]
    with closing(sqlite3.connect(store)) as database:
        return results, fired, sorted(database.iterdump())


@pytest.mark.parametrize(("seed", "wake"), [(1, "now"), (2, "digest"), (3, "never")])
def test_row_templates_change_no_result_rule_or_row(new_store, monkeypatch, seed, wake):
    twin = shutil.copy(new_store, new_store.with_name("twin.db"))
    followed, buffer = [], SqlRows.buffer
    monkeypatch.setattr(SqlRows, "buffer", lambda *rows: followed.append(buffer(*rows)))
    copied = play(new_store, seed, wake)
    assert len(followed) > 20

    monkeypatch.setattr(row_templates, "_is_plain", lambda *_: False)
    assert play(twin, seed, wake) == copied


def test_a_column_that_a_template_does_not_know_is_never_copied(acme, path, monkeypatch):
    describe = gate._describe

    def with_another_column(tx, binding, message, row):
        describe(tx, binding, message, row)
        row.tiebreak = message.id

    monkeypatch.setattr(gate, "_describe", with_another_column)
    for id in "abcd":
        acme.ingest(botpost.Message(conversation="c1", id=id, sender="u1", text="hi", direct=True))

    with closing(sqlite3.connect(path)) as database:
        assert [*database.execute("SELECT tiebreak FROM event")] == [(id,) for id in "abcd"]
