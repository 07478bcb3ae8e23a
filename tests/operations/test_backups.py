import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

import botpost
from botpost.conformance.invariants import check_store
from botpost.store import migrate
from botpost.store.engines import sqlite_files

NEXT = """
from alembic import op
revision, down_revision = "9999", "{}"
def upgrade():
    op.execute("CREATE TABLE novelty (id INTEGER)")
    op.execute("UPDATE event SET text = 'migrated'")
    {}
"""


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as raw:
        return raw.execute(statement).fetchall()


def contents(folder):
    """The index of a WAL is scratch space, which any reader rebuilds."""
    return {p.name: p.read_bytes() for p in folder.iterdir() if not p.name.endswith("-shm")}


def assert_restored(path):
    with botpost.open(path, create=False) as post:
        status = post.status()
        assert status.paused
        assert {health.connection for health in status.accounts} == {"suspended"}
        assert not any(health.pending or health.waiting for health in status.accounts)
        states = {send.conversation: send.state for send in post.outbox()}
        assert states["held"] == states["in-flight"] == "unknown"
        parked = {end.conversation for end in status.dead_ends if end.kind == "parked"}
        assert parked == {"waiting", "running", "retrying", "conflict", "parked", "stopped"}
        assert check_store(post) == []
        post.resume()
    with botpost.open(path) as post:
        assert not post.status().paused


@pytest.mark.parametrize("way", ["command", "call", "cp"])
def test_a_backup_opens_paused_however_it_is_put_back(busy, db, tmp_path, cli, way):
    backup, new = tmp_path / "backup.db", tmp_path / "new.db"
    cli("backup", backup, "--db", db)
    before = backup.read_bytes()
    if way == "command":
        cli("restore-backup", backup, "--db", new)
    else:
        (botpost.restore_backup if way == "call" else shutil.copy)(backup, new)
    assert_restored(new)
    assert backup.read_bytes() == before
    assert not busy.status().paused


def test_a_copy_that_other_tools_made_is_restored_in_place(db, cli):
    cli("restore-backup", "--in-place", "--db", db)
    assert_restored(db)


def test_what_was_sent_after_the_backup_is_not_sent_again(do):
    do("message", id="m1", text="hi", direct=True)
    do("turn")
    do("reply", text="hello")
    do("backup")
    assert do("dispatch")["sent"] == "hello"
    do("restore_backup")
    do("restore")
    do("pause", on=False)
    assert (do("dispatch")["sent"], do("outbox")["states"]) == (None, ["unknown"])


def test_a_backup_is_one_snapshot_of_a_store_that_is_being_written(
    post, acme, tmp_path, monkeypatch
):
    monkeypatch.setattr(sqlite_files, "_PAGES_A_STEP", 8)
    steps = []

    def meanwhile(done, total):
        steps.append(done / total)
        acme.ingest(botpost.Message(conversation="c", id=len(steps), sender="u"))

    acme.ingest(botpost.Message(conversation="c", id="before", sender="u"))
    post.backup(tmp_path / "backup.db", progress=meanwhile)
    assert steps == sorted(set(steps))
    assert len(steps) > 2
    assert sql(tmp_path / "backup.db", "SELECT native_id FROM event") == [("before",)]


@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_neither_backup_nor_restore_replaces_anything(busy, tmp_path, suffix):
    busy.backup(tmp_path / "backup.db")
    (tmp_path / f"taken{suffix}").write_text("precious")
    with pytest.raises(botpost.Refused, match="file-exists"):
        busy.backup(tmp_path / "taken")
    with pytest.raises(botpost.Refused, match="file-exists"):
        botpost.restore_backup(tmp_path / "backup.db", tmp_path / "taken")
    assert [path.read_text() for path in tmp_path.glob("taken*")] == ["precious"]


def test_files_are_for_their_owner_only(post, tmp_path):
    post.backup(tmp_path / "backup.db")
    botpost.restore_backup(tmp_path / "backup.db", tmp_path / "new.db")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    names = "bot.db", "bot.db-wal", "bot.db-shm", "backup.db", "new.db"
    assert modes == dict.fromkeys(names, 0o600)


@pytest.fixture
def next_release(tmp_path_factory, monkeypatch):
    folder = shutil.copytree(migrate.FOLDER, tmp_path_factory.mktemp("next") / "migrations")
    current = migrate.revisions()[-1]

    def release(ending):
        (folder / "versions" / "9999_next.py").write_text(NEXT.format(current, ending))
        monkeypatch.setattr(migrate, "FOLDER", folder)
        return f"format-{current}.backup"

    return release


def test_a_migration_takes_a_backup_that_the_old_release_can_open(db, next_release, monkeypatch):
    backup = db.with_name(f"{db.name}.{next_release('pass')}")
    with botpost.open(db) as post:
        assert post.show(1).text == "migrated"
        assert not post.status().paused
        assert post.purge(1, dry_run=True).backups == (backup,)
    monkeypatch.undo()
    assert sql(backup, "SELECT text FROM event WHERE id = 1") == [("secret expired",)]
    assert_restored(backup)


def test_a_migration_that_fails_changes_nothing(db, next_release):
    before = db.read_bytes()
    next_release("raise RuntimeError('halfway')")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="halfway"):
            botpost.open(db)
    assert db.read_bytes() == before


def newer(path):
    sql(path, "UPDATE alembic_version SET version_num = '9999'")


def foreign(path):
    path.unlink()
    sql(path, "CREATE TABLE invoices (id)")


def foreign_in_wal_mode(path):
    foreign(path)
    sql(path, "PRAGMA journal_mode=WAL")


def newer_after_a_crash(path):
    live = path.rename(path.with_name("live"))
    with closing(sqlite3.connect(live, isolation_level=None)) as raw:
        raw.execute("UPDATE alembic_version SET version_num = '9999'")
        for suffix in ("", "-wal"):
            shutil.copy(f"{live}{suffix}", f"{path}{suffix}")


def text(path):
    path.write_text("These are my notes.\n" * 100)


def truncated(path):
    path.write_bytes(path.read_bytes()[: 2**15])


def unversioned(path):
    sql(path, "DROP TABLE alembic_version")


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (newer, "store-newer"),
        (newer_after_a_crash, "store-newer"),
        (foreign, "store-foreign"),
        (foreign_in_wal_mode, "store-foreign"),
        (text, "store-foreign"),
        (truncated, "store-corrupt"),
        (unversioned, "store-corrupt"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_untouched(db, spoil, code):
    spoil(db)
    before = contents(db.parent)
    for use in (botpost.open, lambda path: botpost.restore_backup(path, db.parent / "new.db")):
        with pytest.raises(botpost.Refused) as refusal:
            use(db)
        assert refusal.value.code == code
    assert contents(db.parent) == before


def test_a_path_that_can_hold_no_store_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "bot.db", tmp_path / ("x" * 300)):
        with pytest.raises(botpost.Refused, match="store-unavailable"):
            botpost.open(path)
    assert list(tmp_path.iterdir()) == []


def test_verify_finds_a_broken_invariant_a_broken_key_and_a_broken_page(db, cli):
    assert cli("verify", "--db", db) == "The store is sound.\n"
    sql(db, "DELETE FROM wakeup")
    assert cli("verify", "--json", "--db", db, status=1)["violations"]
    sql(db, "DELETE FROM turn WHERE id = 1")
    assert "a row of turn that is not there" in cli("verify", "--db", db, status=1)
    ((page,),) = sql(db, "SELECT rootpage FROM sqlite_master WHERE name = 'event_log'")
    with db.open("r+b") as file:
        file.seek((page - 1) * 4_096)
        file.write(bytes(4_096))
    assert cli("verify", "--json", "--db", db, status=1)["damage"]
    with pytest.raises(botpost.Refused, match="store-corrupt"):
        botpost.restore_backup(db, db.with_name("new.db"))
