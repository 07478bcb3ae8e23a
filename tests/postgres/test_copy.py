import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing

import pytest
from tests.core.kit import refused
from tests.files.rig import DATA, FileProvider, ask
from tests.postgres.hosts import connect, message
from tests.postgres.server import PASSWORD, sql
from tests.test_scenarios import SCENARIOS, check

import botpost
from botpost.conformance.invariants import check_store
from botpost.store.copying import TABLES, copy_store

pytestmark = pytest.mark.postgres


def run(*args):
    command = [sys.executable, "-m", "botpost", "copy", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True)


def rows(path, table):
    with closing(sqlite3.connect(path)) as driver:
        return driver.execute(f'SELECT * FROM "{table}"').fetchall()


@pytest.fixture
def path(tmp_path):
    """A store with one reply pending, and one message waiting."""
    with botpost.open(tmp_path / "bot.db") as post:
        acme = connect(post)
        acme.ingest(message("m1", text="tab\t, line\n, \\N, 你好 🙂"))
        turn = post.claim()
        turn.reply("an answer")
        turn.finish()
        acme.ingest(message("m2"))
    return tmp_path / "bot.db"


def test_a_host_goes_on_where_the_old_store_stopped(path, server, host):
    url = server.database()
    done = run(path, url)
    assert (done.returncode, "3 events" in done.stdout, "100%" in done.stderr) == (0, True, True)
    assert PASSWORD not in done.stdout + done.stderr
    post = host(url)
    acme = connect(post)
    assert acme.show("C1", "m1").text == "tab\t, line\n, \\N, 你好 🙂"
    assert acme.ingest(message("m2")).outcome == "duplicate"
    assert acme.ingest(message("m3", "C2")).id > 3
    assert post.dispatch().state == "accepted"
    assert post.claim().messages[0].native_id == "m2"
    post.add_channel("lab", humans=["h"])
    post.human("h").send("lab", "hello")
    assert check_store(post) == []
    with botpost.open(path) as old:
        assert old.account("acme").show("C1", "m2").state == "current"
        with refused("store-retired"):
            old.account("acme").ingest(message("m3"))


def test_a_host_on_the_old_file_is_refused_until_an_operator_goes_back(path, url):
    with botpost.open(path) as old:
        acme = connect(old)
        acme.ingest(message("m3"))
        assert run(path, url).returncode == 0
        for id in ("m3", "m4", "m3", "m1"):
            with refused("store-retired") as caught:
                acme.ingest(message(id))
        assert PASSWORD not in str(caught.value)
        old.assume_restored()
        old.restore_suspended("acme")
        assert old.status().paused
        assert acme.ingest(message("m4")).outcome == "accepted"


@pytest.mark.parametrize("scenario", SCENARIOS[::6], ids=lambda path: path.stem)
def test_every_row_arrives(scenario, tmp_path, url):
    path = tmp_path / "bot.db"
    check(scenario, path)
    before = {table.name: set(rows(path, table.name)) for table in TABLES if table.name != "store"}
    with botpost.open(path) as post:
        copy_store(post._db, url, "me")
    assert {name: set(sql(url, f'SELECT * FROM "{name}"')) for name in before} == before


def test_a_target_in_use_is_refused_and_neither_side_changes(path, url, post):
    done = run(path, url)
    assert (done.returncode, "store-not-empty" in done.stderr) == (1, True)
    assert (post.actors(), sql(url, "SELECT * FROM event")) == ({"ada": "bot"}, [])
    with botpost.open(path) as old:
        assert old.claim()


def test_a_copy_that_reads_back_differently_keeps_nothing(path, url):
    sql(
        url,
        "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN NEW.text = upper(NEW.text); RETURN NEW; END';"
        "CREATE TRIGGER spoil BEFORE INSERT ON event FOR EACH ROW EXECUTE FUNCTION spoil()",
    )
    done = run(path, url)
    assert (done.returncode, "copy-differs" in done.stderr) == (1, True)
    assert sql(url, "SELECT * FROM actor") == []


def test_a_damaged_source_is_named_without_its_text(path, url):
    with closing(sqlite3.connect(path)) as driver, driver:
        driver.execute("DELETE FROM conversation")
    done = run(path, url)
    assert (done.returncode, "store-corrupt" in done.stderr) == (1, True)
    assert "Traceback" not in done.stderr


def test_bad_arguments_are_named(path, url, tmp_path):
    assert "no-store" in run(tmp_path / "typo.db", url).stderr
    swapped = run(url, path)
    assert "invalid-input" in swapped.stderr and PASSWORD not in swapped.stderr


def test_memory_does_not_grow_with_the_store(tmp_path, url):
    with botpost.open(tmp_path / "bot.db") as post:
        connect(post).ingest_many(message(f"m{n}", text="x" * 10_000) for n in range(4_000))
        told = []
        tracemalloc.start()
        copy_store(post._db, url, "me", lambda done, total: told.append(done / total))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4_000_000  # a tenth of the text
    assert told == sorted(told) and told[-1] == 1


def test_files_that_were_beside_the_old_store_are_still_found(tmp_path, url, host):
    with botpost.open(tmp_path / "bot.db") as old:
        connect(old, FileProvider())
        _, file_id = ask(old)
        old.download(file_id, tmp_path / "before")
        copy_store(old._db, url, "me")
    post, provider = host(), FileProvider()
    connect(post, provider)
    saved = post.download(file_id, tmp_path / "after")
    assert (saved.path.read_bytes(), provider.downloads) == (DATA, 0)
