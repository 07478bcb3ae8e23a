import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.core.kit import dump
from tests.files.rig import DATA, ask, files_in, refused

from botpost.provider import ProviderError
from botpost.statemachines.files import safe_name

pytestmark = pytest.mark.usefixtures("acme", "workspace")


def test_any_name_lands_inside_the_workspace(post, workspace, tmp_path):
    names = {
        "../up.csv": "up.csv",
        f"{tmp_path}/absolute.csv": "absolute.csv",
        "C:\\Users\\ann\\q3.csv": "q3.csv",
        "..": "attachment",
        "folder/": "attachment-2",
        "": "attachment-3",
        "a\n\x1b[2J\u202evsc.exe": "a[2Jvsc.exe",
        "報告" * 100 + ".csv": "報告" * 32 + "報.csv",
        "Q3 résumé (final).csv": "Q3 résumé (final).csv",
    }
    for number, (name, expected) in enumerate(names.items()):
        turn, file_id = ask(post, name, id=f"m{number}")
        saved = turn.save(file_id)
        turn.finish()
        assert (saved.path.parent.parent, saved.name) == (workspace / "conversations", expected)
    assert len(files_in(workspace)) == len(names)


def test_a_safe_name_is_one_short_component():
    @settings(derandomize=True, max_examples=200, deadline=None, database=None)
    @given(st.text(st.sampled_from("./\\ \0\n\ud800aé報")) | st.text(), st.integers(1, 120))
    def check(piece, repeats):
        safe = safe_name(piece * repeats)
        assert 0 < len(safe.encode()) <= 200
        assert safe not in (".", "..")
        assert not {"/", "\\", "\0", "\n"} & set(safe)

    check()


def test_saving_neither_overwrites_nor_follows_a_link(post, workspace, tmp_path):
    (tmp_path / "outside").write_text("theirs")
    turn, file_id = ask(post)
    folder = turn.save(file_id).path.parent
    (folder / "a.csv").write_text("mine")
    (folder / "a-2.csv").symlink_to(tmp_path / "outside")
    (folder / "a-3.csv").symlink_to(tmp_path / "dangling")
    assert turn.save(file_id).path == folder / "a-4.csv"
    assert [(folder / name).read_text() for name in ("a.csv", "a-2.csv")] == ["mine", "theirs"]
    assert not (tmp_path / "dangling").exists()


def test_a_workspace_that_became_a_link_leads_nowhere(post, workspace, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("theirs")
    workspace.rmdir()
    workspace.symlink_to(tmp_path / "outside")
    turn, file_id = ask(post)
    with refused("disk-error"):
        turn.save(file_id)
    with refused("outside-workspace"):
        turn.import_file("secret")
    assert len(files_in(tmp_path / "outside")) == 1


def test_an_import_reads_only_regular_files_inside(post, workspace, tmp_path):
    (workspace / "out").mkdir()
    (workspace / "out/r.csv").write_bytes(DATA)
    (workspace / "latest.csv").symlink_to("out/r.csv")
    (workspace / "store").symlink_to(tmp_path / "bot.db")
    (workspace / "up").symlink_to(tmp_path)
    (workspace / "loop").symlink_to("loop")
    os.mkfifo(workspace / "pipe")
    turn, _ = ask(post)
    for path in ["../bot.db", tmp_path / "bot.db", "store", "up/bot.db", "../work2/x"]:
        with refused("outside-workspace"):
            turn.import_file(path)
    for path in ["", ".", "out", "pipe", "loop", "absent", "a\0b", "\ud800", "x" * 5_000]:
        with refused("(file-unavailable|invalid-input)"):
            turn.import_file(path)
    paths = ["out/r.csv", workspace / "out/r.csv", "latest.csv"]
    assert [turn.import_file(path).name for path in paths] == ["r.csv", "r.csv", "latest.csv"]
    assert post.outbox() == []


def test_a_workspace_cannot_hold_the_store_or_its_files(post, tmp_path, vault, workspace):
    for folder in (tmp_path, vault, vault / "received"):
        with refused("invalid-input"):
            post.grant_workspace("ada", folder)
    with refused("invalid-input"):
        post.keep_files(workspace / "files")


def test_the_reply_has_the_bytes_that_were_imported(post, provider, workspace):
    turn, _ = ask(post)
    (workspace / "r.csv").write_bytes(DATA)
    selection = turn.import_file("r.csv")
    with (workspace / "r.csv").open("r+b") as file:
        file.write(b"later")
    turn.reply_file(selection.id, to=turn.messages[0].id)
    with refused("reply-exists"):
        turn.reply_file(turn.import_file("r.csv"))
    assert post.dispatch().state == "accepted"
    assert provider.uploaded == [("r.csv", DATA)]


@pytest.mark.parametrize("reason", ["file-changed", "file-unavailable"])
def test_a_damaged_selection_is_not_uploaded(post, provider, vault, workspace, reason):
    turn, _ = ask(post)
    (workspace / "r.csv").write_bytes(DATA)
    send = turn.reply_file(turn.import_file("r.csv")).id
    [kept] = files_in(vault)
    kept.unlink()
    if reason == "file-changed":
        kept.write_bytes(DATA.upper())
    assert post.dispatch().state == "failed"
    assert (post.show_send(send).reason, provider.uploaded, provider.sent) == (reason, [], [])


def test_the_attempt_commits_before_an_upload_that_may_fail(post, provider, workspace, clock):
    def fail():
        seen.append(post.show_send(send).state)
        raise ProviderError("file-upload-failed")

    turn, _ = ask(post)
    (workspace / "r.csv").write_bytes(DATA)
    send, seen = turn.reply_file(turn.import_file("r.csv")).id, []
    provider.on_prepare = fail
    assert (post.dispatch().state, seen, provider.sent) == ("pending", ["in-flight"], [])
    provider.on_prepare = None
    clock.advance(2)
    assert post.dispatch().state == "accepted"


def test_only_results_that_were_sent_outlive_their_turn(post, workspace, vault):
    turn, _ = ask(post)
    for name in ("draft", "final", "next"):
        (workspace / name).write_text(name)
    turn.import_file("draft")
    turn.reply_file(turn.import_file("final"))
    turn.finish()
    ask(post, id="m2")[0].import_file("next")
    assert sorted(path.read_text() for path in files_in(vault)) == ["final", "next"]


def test_a_purge_keeps_nothing_of_a_sent_files_name(post, workspace, tmp_path):
    turn, file_id = ask(post, "payroll-review.csv")
    turn.reply_file(turn.import_file(turn.save(file_id).path))
    turn.finish()
    assert post.dispatch().state == "accepted"
    for _ in range(2):
        post.purge(account="acme", conversation="c1")
    assert "payroll" not in str(dump(tmp_path / "bot.db"))


def test_a_purge_takes_what_a_running_turn_has_imported(post, workspace, tmp_path):
    turn, file_id = ask(post, "payroll-review.csv")
    turn.import_file(turn.save(file_id).path)

    post.purge(account="acme", conversation="c1")

    assert "payroll" not in str(dump(tmp_path / "bot.db"))
    assert list(tmp_path.glob("bot.db.files/results/*")) == []
