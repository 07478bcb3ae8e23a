"""Looking at a backup changes nothing in it, and its restore dates from its first write."""

import shutil

import pytest
from tests.operations.every_state import FIXTURES
from tests.soak.children import account, message

import botpost

LOOKS = ("verify",), ("status",), ("explain", "parked"), ("log",), ("log", "parked"), ("audit",)


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.parametrize("kind", ["current", "before a migration"])
def test_no_command_that_only_reads_changes_a_backup(busy, tmp_path, cli, kind):
    (folder := tmp_path / "backups").mkdir()
    if kind == "current":
        busy.backup(folder / "backup.db")
    else:
        botpost.open(shutil.copy(FIXTURES / "format-0001.sqlite", folder / "old.db")).close()
        (folder / "old.db").unlink()
    (backup,), before = folder.iterdir(), contents(folder)
    for look in (*LOOKS, ("rejections",), ("show", "parked"), ("purge", "parked", "--dry-run")):
        cli(*look, "--db", backup)
    cli("backup", tmp_path / "again.db", "--db", backup)
    with botpost.open(backup, policy=botpost.Policy(max_batch_events=7)) as post:
        assert post.status().paused
    assert contents(folder) == before
    with botpost.open(backup) as post:
        post.resume()
        assert {health.connection for health in post.status().accounts} == {"suspended"}


def test_what_came_between_a_look_and_the_first_write_may_be_a_replay(post, tmp_path, clock):
    account(post)
    post.backup(backup := tmp_path / "backup.db")
    with botpost.open(backup, clock=clock, policy=botpost.Policy(max_batch_events=1)) as restored:
        acme = restored.account("acme")
        answered = message("m1", at=clock() + 50)
        clock.now += 100
        restored.restore_suspended("acme")
        restored.resume()
        acme.ingest(answered)
        assert [end.kind for end in restored.status().dead_ends] == ["parked"]
        with pytest.raises(botpost.InvalidInput):
            acme.ingest_many([message("m2"), message("m3")])


def test_a_monitor_follows_once_a_host_has_put_the_backup_to_use(post, tmp_path):
    post.backup(backup := tmp_path / "backup.db")
    with botpost.open(backup) as monitor, botpost.open(backup) as host:
        assert monitor.status().paused
        host.resume()
        assert not monitor.status().paused
