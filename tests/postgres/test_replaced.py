"""A store that is dropped, replaced or upgraded while a host has it open."""

import subprocess
from contextlib import suppress

import pytest
from tests.postgres.hosts import connect, eventually, message, refusal_of
from tests.postgres.server import empty, name_of, programs, sql

import botpost

pytestmark = pytest.mark.postgres


def fill(url):
    """The same set-up gives the same epoch and the same ids."""
    with botpost.open(url) as post:
        connect(post).ingest_many([message("m1"), message("m2")])


def drop_schema(server, url):
    sql(url, "DROP SCHEMA botpost CASCADE")


def new_schema(server, url):
    drop_schema(server, url)
    fill(url)


def foreign_schema(server, url):
    drop_schema(server, url)
    sql(url, "CREATE SCHEMA botpost; CREATE TABLE botpost.store (shelf int)")


def renamed_schema(server, url):
    sql(url, "ALTER SCHEMA botpost RENAME TO aside")
    fill(url)


def empty_database(server, url):
    server.drop(url)
    sql(server.url(), f"CREATE DATABASE {name_of(url)}")


def new_database(server, url):
    empty_database(server, url)
    fill(url)


def refilled_tables(server, url):
    empty(url)
    fill(url)


def restored_dump(server, url):
    dump = subprocess.check_output([programs() / "pg_dump", "--format=custom", url])
    subprocess.run([programs() / "pg_restore", "--clean", "-d", url], input=dump, check=True)


def newer(server, url):
    sql(url, "UPDATE alembic_version SET version_num = '9999'")


def newer_and_reshaped(server, url):
    newer(server, url)
    sql(url, "ALTER TABLE store DROP epoch; ALTER TABLE chain RENAME TO revision")


REPLACED = [
    drop_schema,
    new_schema,
    foreign_schema,
    renamed_schema,
    empty_database,
    new_database,
    refilled_tables,
    restored_dump,
]
CODES = dict.fromkeys(REPLACED, "store-replaced")
CODES |= dict.fromkeys([newer, newer_and_reshaped], "store-newer")


@pytest.mark.parametrize("change", CODES)
def test_nothing_is_acknowledged_or_read(server, url, host, change):
    fill(url)
    posts = [host() for _ in range(3)]
    writing, looking, remembering = (post.account("acme") for post in posts)
    writing.ingest(message("m3"))
    assert looking.ingest(message("m1")).outcome == "duplicate"  # so its next call looks up first
    remembering.ingest(message("m4"))
    turn = posts[0].claim()
    change(server, url)
    refusals = [
        refusal_of(writing.ingest, message("m5")),
        refusal_of(writing.ingest, message("m3")),
        refusal_of(turn.reply, "an answer"),
        refusal_of(looking.ingest, message("m2")),
        refusal_of(posts[1].status),
    ]

    def forgotten():
        with suppress(botpost.Refused):
            return not remembering.ingest(message("m4"))
        return True

    eventually(forgotten)
    assert {refusal.code for refusal in refusals} == {CODES[change]}


def test_the_runtime_stops_with_the_refusal(server, url, post):
    connect(post)
    serving = post.serving(lambda turn: None)
    sql(url, "ALTER SCHEMA botpost RENAME TO aside")
    assert serving.done.exception(timeout=10).code == "store-replaced"
