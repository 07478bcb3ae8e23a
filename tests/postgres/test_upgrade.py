"""A PostgreSQL store of the released format opens whole."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa
from alembic import command
from tests.operations.test_formats import as_released, check_upgraded

import botpost
from botpost.store import migrate

pytestmark = pytest.mark.postgres


def fill_as_released(url, path):
    with (
        psycopg.connect(url, options="-c search_path=botpost") as driver,
        closing(sqlite3.connect(path)) as raw,
    ):
        driver.execute("DROP SCHEMA botpost CASCADE; CREATE SCHEMA botpost")
        engine = sa.create_engine(
            "postgresql+psycopg://", creator=lambda: driver, poolclass=sa.StaticPool
        )
        driver.commit()
        with engine.begin() as connection:
            command.upgrade(migrate.config(connection), "0001")
        driver.execute("DELETE FROM store")
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'alembic_version'"
        for (table,) in raw.execute(tables).fetchall():
            rows = raw.execute(f'SELECT * FROM "{table}"')
            names = [column[0] for column in rows.description]
            columns = ", ".join(f'"{name}"' for name in names)
            with driver.cursor().copy(f'COPY "{table}" ({columns}) FROM STDIN') as copy:
                for row in rows:
                    copy.write_row(row)
            if table in (
                "actor",
                "account",
                "binding",
                "conversation",
                "event",
                "placement",
                "turn",
                "journal",
            ):
                sequence = f"pg_get_serial_sequence('{table}', 'id')"
                driver.execute(f"SELECT setval({sequence}, max(id)) FROM {table}")


def test_the_released_format_is_migrated(url, tmp_path):
    fill_as_released(url, as_released(tmp_path))
    with botpost.open(url, create=False) as post:
        check_upgraded(post)
