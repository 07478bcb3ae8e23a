"""The committed stores open whole, and the migrations build what the schema describes."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from tests.operations.every_state import FIXTURES

import botpost
from botpost.conformance.invariants import check_store
from botpost.statemachines.compiler import default_spec
from botpost.store import migrate, schema

MACHINES = {
    "revision": schema.chain,
    "attention": schema.attention,
    "outbox": schema.intent,
    "turn": schema.turn,
    "echo": schema.echo,
    "causation": schema.delivery,
    "grant": schema.grant,
    "attachment": schema.attachment,
    "workspace": schema.workspace,
}


def fixture(revision, folder):
    return shutil.copy(FIXTURES / f"format-{revision}.sqlite", folder / "fixture.db")


def definitions(path):
    """Each table's and index's clauses, in no order."""
    with closing(sqlite3.connect(path)) as raw:
        rows = raw.execute(
            "SELECT name, sql FROM sqlite_master WHERE tbl_name != 'alembic_version'"
        )
        return {name: sorted(re.split(r",? ?\n\t?|, ", sql or "")) for name, sql in rows}


def test_the_migrations_build_the_schema(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path / 'schema.db'}", poolclass=sa.NullPool)
    schema.metadata.create_all(engine)
    botpost.open(tmp_path / "migrated.db").close()
    assert definitions(tmp_path / "migrated.db") == definitions(tmp_path / "schema.db")


@pytest.mark.parametrize("revision", migrate.revisions())
def test_a_store_of_each_format_opens_whole(revision, tmp_path):
    botpost.open(tmp_path / "new.db").close()
    with botpost.open(path := fixture(revision, tmp_path), create=False) as post:
        assert definitions(path) == definitions(tmp_path / "new.db"), "see every_state.py"
        assert post.damage() == check_store(post) == []
        for id in range(1, post.find("waiting") + 1):
            assert post.explain(id)[0].entries
        texts = [line.text for line in post.log("accepted").lines]
        assert texts == ["secret accepted", "secret accepted", "secret reply to accepted"]
        assert len(post.status().dead_ends) == 12

        again = {"conversation": "filed", "id": "filed", "sender": "u1", "text": "secret filed"}
        assert post.account("acme").ingest(botpost.Message(**again)).outcome == "duplicate"
        assert post.claim("ada").messages[0].text == "secret retrying"


def test_the_current_fixture_has_a_row_in_every_state(tmp_path):
    tables = default_spec().tables
    stateful = {table for table in schema.metadata.tables.values() if "state" in table.c}
    assert stateful == set(MACHINES.values())
    with closing(sqlite3.connect(fixture(migrate.revisions()[-1], tmp_path))) as raw:
        for machine, table in MACHINES.items():
            stored = {state for (state,) in raw.execute(f"SELECT state FROM {table.name}")}
            assert set(tables[machine].states) - stored <= {tables[machine].initial}, machine


def as_released(folder):
    """The first format's fixture, where a turn that will be retried has sent to several targets."""
    path = fixture("0001", folder)
    with closing(sqlite3.connect(path)) as raw, raw:
        (turn,) = raw.execute("SELECT id FROM turn WHERE state = 'retrying'").fetchone()
        sends = "SELECT intent.id FROM intent JOIN conversation c ON c.id = conversation"
        (accepted,), (failed,) = (
            raw.execute(f"{sends} WHERE name = ?", [name]).fetchone()
            for name in ("accepted", "failed")
        )
        for step, send in enumerate((accepted, failed)):
            raw.execute("UPDATE intent SET request = ? WHERE id = ?", [f"turn:{turn}:{step}", send])
        (said,) = raw.execute("SELECT id FROM event WHERE text = 'secret for bob'").fetchone()
        raw.execute("UPDATE event SET native_id = ? WHERE id = ?", [f"turn:{turn}:2", said])
        raw.execute("UPDATE chain SET native_id = ? WHERE message = ?", [f"turn:{turn}:2", said])
        file = '{"id": "r1-0", "name": "payroll.csv", "size": 3}'
        raw.execute("UPDATE intent SET digest = '', file = ? WHERE state = 'abandoned'", [file])
    return path


def check_upgraded(post):
    assert check_store(post) == []
    assert len(post.status().dead_ends) == 12
    assert post.health()[0].attempted_at is not None
    turn = post.claim("ada")
    assert turn.text == "secret retrying"
    again = [turn.post("acme", name, "again") for name in ("failed", "accepted")]
    assert [step.outcome for step in (*again, turn.send("team", "again"))] == ["duplicate"] * 3


def test_an_upgrade_repeats_no_send_and_finishes_old_purges(tmp_path):
    with botpost.open(path := as_released(tmp_path)) as post:
        check_upgraded(post)
    with closing(sqlite3.connect(path)) as raw:
        assert "payroll" not in "".join(raw.iterdump())


def test_an_upgrade_repeats_no_report_of_a_turn_that_is_tried_again(tmp_path):
    with closing(sqlite3.connect(path := fixture("0001", tmp_path))) as raw, raw:
        retrying = "SELECT id, conversation FROM turn WHERE state = 'retrying'"
        turn, conversation = raw.execute(retrying).fetchone()
        name = f"assignment:{turn}:5"
        (source,) = raw.execute("SELECT id FROM event WHERE text = 'secret retrying'").fetchone()
        session = name, turn, source
        raw.execute("INSERT INTO session VALUES (?, 1, 'assignment', '[]', ?, ?)", session)
        (said,) = raw.execute("SELECT id FROM event WHERE text = 'secret for bob'").fetchone()
        moved, key = "conversation = ?, native_id = ?", [conversation, f"{name}:k1", said]
        raw.execute(f"UPDATE chain SET {moved} WHERE message = ?", key)
        report = "kind = 'report', actor = 1, sender = 'ada', mentions = NULL"
        raw.execute(f"UPDATE event SET {report}, {moved} WHERE id = ?", key)

    with botpost.open(path) as post:
        again = post.claim("ada").assign().report("secret for bob", key="k1")

    assert (again.outcome, again.id) == ("duplicate", said)


@pytest.mark.parametrize(("grants", "replaying"), [("suspended", 1), ("active", 0)])
def test_an_upgrade_knows_whether_a_restore_is_still_being_replayed(tmp_path, grants, replaying):
    with closing(sqlite3.connect(path := fixture("0001", tmp_path))) as raw, raw:
        raw.execute("UPDATE store SET restored_at = 1700000000")
        raw.execute("UPDATE binding_grant SET state = ? WHERE state = 'suspended'", [grants])

    botpost.open(path).close()

    with closing(sqlite3.connect(path)) as raw:
        assert raw.execute("SELECT replaying FROM store").fetchall() == [(replaying,)]
