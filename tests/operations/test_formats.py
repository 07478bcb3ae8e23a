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
        return {name: sorted(re.split(r",? ?\n\t?", sql or "")) for name, sql in rows}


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
