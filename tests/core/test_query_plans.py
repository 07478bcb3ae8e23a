"""No timed operation, and no writing call, may scan a table that grows with traffic."""

import re
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from itertools import count, islice

import pytest
from benchmarks import operations, stores
from tests.core.calls import CALLS, World
from tests.core.kit import ask, chatter, drain, edit

import botpost

SMALL, LARGE = 500, 5_000

SET_UP_TABLES = {
    *("store", "actor", "account", "binding", "binding_grant"),
    *("inbox_trigger", "member", "sender_map", "rule"),
}
WORK_IN_HAND = {"turn_live", "turn_running", "intent_due"}
"""Partial indexes that a row leaves when its turn or its send ends."""


def new_messages(host, count):
    yield [partial(host.ingest, botpost.Message, **f) for f in islice(host.traffic, count)]


def old_duplicates(host, count):
    yield [partial(host.ingest, botpost.Message, **f) for f in islice(host.backlog, count)]


OPERATIONS = {
    operation.__name__: operation
    for operation in (new_messages, old_duplicates, *operations.OPERATIONS)
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    for size in SMALL, LARGE:
        stores.build(size, folder / str(size))
    return folder


def watch(driver, call):
    """The statements of a call, and how many instructions SQLite ran for them."""
    statements, instructions = {}, count()
    driver.before = lambda sql, rows: statements.update({sql: rows[0]})
    for connection in driver.connections:
        connection.set_progress_handler(lambda: next(instructions) < 0, 1)
    call()
    for connection in driver.connections:
        connection.set_progress_handler(None, 1)
    driver.before, driver.connections = None, []
    return statements, next(instructions)


def observe(driver, operation, source, path):
    with operations.entrant(operation, shutil.copy(source, path), int(source.name)) as prepare:
        return watch(driver, prepare(1))


def scans(path, statements):
    with closing(sqlite3.connect(path)) as connection:
        for sql, parameters in statements.items():
            for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {sql}", parameters):
                # A subquery, `anon_N`, has steps of its own in the plan.
                scan = re.match(r"SCAN (?!CONSTANT|anon_)(\w+)(?: USING .*INDEX (\w+))?", step)
                growing = scan and scan[1] not in SET_UP_TABLES and scan[2] not in WORK_IN_HAND
                if growing or "AUTOMATIC" in step:
                    yield step, sql


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_growing_table_is_scanned(driver, built, tmp_path, name):
    _, small = observe(driver, OPERATIONS[name], built / str(SMALL), tmp_path / "small.db")
    statements, large = observe(driver, OPERATIONS[name], built / str(LARGE), tmp_path / "large.db")
    assert statements and list(scans(tmp_path / "large.db", statements)) == []
    # A plan hides some scans: a search on too short a key, or the check of a foreign key.
    assert 0 < large <= small * 1.1


def test_an_edit_costs_the_same_however_long_its_chain(driver, built, tmp_path):
    short, long = (
        observe(driver, partial(operations.later_edit, revisions=n), built / str(SMALL), path)[1]
        for n, path in [(3, tmp_path / "short.db"), (300, tmp_path / "long.db")]
    )
    assert 0 < long <= short * 1.1


def test_the_check_notices_a_scan(path):
    assert list(scans(path, {"SELECT id FROM event WHERE text = ?": ("hi",)}))


@pytest.fixture(scope="module")
def lived_in(blank_store, tmp_path_factory):
    """A store after a little finished work of every kind, and after twenty times as much."""
    folder = tmp_path_factory.mktemp("lived-in")
    with closing(World(shutil.copy(blank_store, folder / "more.db"))) as world:
        for number in range(40):
            if number == 2:
                with closing(sqlite3.connect(world.path)) as connection:
                    connection.execute("VACUUM INTO ?", (str(folder / "less.db"),))
            old = {"conversation": f"old-{number}"}
            events = chatter("n1", **old), ask("m1", **old), edit("m1", "new", **old)
            world.acme.ingest_many([*events, ask("x" * 513, **old)])
            turn = world.post.claim("ada")
            turn.assign()
            turn.reply("done")
            turn.finish()
            drain(world.post)
            world.post.claim("bob").finish()
    return folder


@pytest.mark.parametrize("name", CALLS)
def test_no_writing_call_slows_down_as_finished_work_piles_up(driver, lived_in, tmp_path, name):
    def instructions(store):
        with closing(World(shutil.copy(lived_in / store, tmp_path / store))) as world:
            return watch(driver, CALLS[name](world))[1]

    assert 0 < instructions("more.db") <= instructions("less.db") + 30
