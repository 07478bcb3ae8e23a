"""Each writing call is failed at each of its SQL statements in turn, until it gets through.

After every failure the store must be as it was. In the end it must hold, row for row, what a twin
holds that met no failure, which shows that no buffer or cache kept a piece of a failed try.
"""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from itertools import count

import pytest
from tests.core.calls import CALLS, World
from tests.core.kit import disk_error, dump

import botpost


class Saboteur:
    """Fails the first statement of each try that it has not failed before."""

    def __init__(self):
        self.failed, self.seen, self.struck = set(), Counter(), False

    def next_try(self):
        self.seen, self.struck = Counter(), False

    def __call__(self, sql, rows):
        self.seen[sql] += 1
        if not self.struck and (sql, self.seen[sql]) not in self.failed:
            self.failed.add((sql, self.seen[sql]))
            self.struck = True
            raise disk_error()


def force_through(call, world, driver):
    """Try until the call has committed. Returns the statements that were failed."""
    saboteur, token = Saboteur(), next(world.tokens)
    with closing(sqlite3.connect(world.path)) as observer:
        version = observer.execute("PRAGMA data_version").fetchone()
        while observer.execute("PRAGMA data_version").fetchone() == version:
            saboteur.next_try()
            world.tokens, driver.before = count(token), saboteur
            try:
                call()
            except botpost.Refused as refusal:
                assert (refusal.code, saboteur.struck) == ("store-unavailable", True)
            else:
                assert not saboteur.struck, "a failure was swallowed"
                break
            finally:
                driver.before = None
    return {sql for sql, _ in saboteur.failed}


@pytest.mark.parametrize("name", CALLS)
def test_nothing_partial_remains(driver, path, name):
    twin_path = shutil.copy(path, path.with_name("twin.db"))
    with closing(World(path)) as world, closing(World(twin_path)) as twin:
        CALLS[name](twin)()
        call, before = CALLS[name](world), dump(path)
        assert "COMMIT" in force_through(call, world, driver)
        assert before != dump(path) == dump(twin_path)
