import shutil
import sqlite3
from functools import partial
from types import SimpleNamespace

import pytest

import botpost


@pytest.fixture(scope="session")
def blank_store(tmp_path_factory):
    """Copying it is much quicker than migrating a new one."""
    path = tmp_path_factory.mktemp("blank") / "bot.db"
    with botpost.open(path) as post:
        post.add_bot("ada")
    return path


@pytest.fixture
def path(blank_store, tmp_path):
    return shutil.copy(blank_store, tmp_path / "bot.db")


@pytest.fixture
def reopen(path, clock):
    """Opens the test's store once more, as a restarted host or a second process would."""
    opened = []

    def open_store(**options):
        opened.append(botpost.open(path, clock=clock, **options))
        return opened[-1]

    yield open_store
    for post in opened:
        post.close()


@pytest.fixture
def post(reopen):
    return reopen()


@pytest.fixture
def team(post):
    """A Channel with a Human and two bots, and one that Ada is not in. Gives the Human."""
    post.add_bot("bob")
    post.add_channel("team", humans=["hal"], bots=["ada", "bob"])
    post.add_channel("private", humans=["hal"], bots=["bob"])
    return post.human("hal")


@pytest.fixture
def driver(monkeypatch):
    """Sits between botpost and sqlite3. Ask for it before any fixture that opens a store.

    `driver.before(sql, rows)` is called ahead of each statement, and may raise.
    """
    spy = SimpleNamespace(before=None, connections=[])

    class Cursor(sqlite3.Cursor):
        def execute(self, sql, parameters=()):
            if spy.before:
                spy.before(sql, [parameters])
            return super().execute(sql, parameters)

        def executemany(self, sql, rows):
            rows = list(rows)
            if spy.before:
                spy.before(sql, rows)
            return super().executemany(sql, rows)

    class Connection(sqlite3.Connection):
        def cursor(self):
            if self not in spy.connections:
                spy.connections.append(self)
            return super().cursor(Cursor)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Connection))
    return spy
