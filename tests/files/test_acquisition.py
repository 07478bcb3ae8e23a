import logging
import multiprocessing
import os
import signal
import stat
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from tests.files.rig import DATA, FileProvider, ask, files_in, refused

import botpost
from botpost.provider import ProviderError
from botpost.testing import VirtualClock

LIMIT = 25 * 2**20
pytestmark = pytest.mark.usefixtures("acme", "workspace")


def test_a_model_sees_and_passes_only_opaque_ids(post, provider):
    turn, file_id = ask(post)
    assert "SECRET" not in repr(turn.messages)
    source = turn.messages[0].id
    for other in ["F_SECRET", "KEY_SECRET", "a.csv", "", "\0", f"f{source}-{'0' * 12}"]:
        with refused("attachment-unavailable"):
            turn.save(other)
    with refused("attachment-unavailable"):
        turn.save(file_id.replace(f"f{source}", "f" + "9" * 30, 1))
    assert provider.downloads == 0


def test_another_bot_cannot_use_the_id(post, tmp_path):
    _, file_id = ask(post)
    post.add_bot("bob")
    post.grant_workspace("bob", tmp_path / "bob", write=True)
    post.add_account("other", bot="bob", self_id="U_BOB")
    post.grant("other", conversations="*")
    hello = botpost.Message(conversation="c1", id="m1", sender="u1", direct=True)
    post.account("other").ingest(hello)
    with refused("attachment-unavailable"):
        post.claim("bob").save(file_id)


def test_a_file_and_its_mentions_share_bytes_until_it_is_recalled(post, acme, provider):
    turn, own = ask(post, id="m0")
    turn.save(own)
    turn.finish()
    turn, through_mention = ask(post, holder="m0")
    assert turn.save(through_mention).path.read_bytes() == DATA
    assert provider.downloads == 1
    elsewhere, same_native_ids = ask(post, id="m0", conversation="c2")
    elsewhere.save(same_native_ids)
    assert provider.downloads == 2
    acme.ingest(botpost.Retraction(conversation="c1", id="m0"))
    with refused("source-retracted"):
        turn.save(through_mention)


def test_stored_files_are_owner_only_and_independent_of_copies(post, vault):
    turn, file_id = ask(post)
    copy = turn.save(file_id).path
    turn.import_file(copy)
    with copy.open("r+b") as file:
        file.write(b"changed")
    assert turn.save(file_id).path.read_bytes() == DATA
    assert len(files_in(vault)) == 2
    assert not any(stat.S_IMODE(p.stat().st_mode) & 0o77 for p in [vault, *vault.rglob("*")])


def test_concurrent_requests_share_one_download(post, provider):
    turn, file_id = ask(post)
    provider.flowing.clear()
    with ThreadPoolExecutor(6) as pool:
        saves = [pool.submit(turn.save, file_id) for _ in range(6)]
        provider.started.wait()
        with refused("transfer-busy"):
            turn.save(file_id, wait_seconds=0.02)
        provider.flowing.set()
    paths = {save.result().path for save in saves}
    assert ([path.read_bytes() for path in paths], provider.downloads) == ([DATA] * 6, 1)


def download_elsewhere(folder, file_id, arrived, go_on):
    provider = FileProvider()
    provider.started, provider.flowing = arrived, go_on
    with botpost.open(folder / "bot.db", clock=VirtualClock()) as post:
        post.download(file_id, folder / "elsewhere", provider=provider)


@pytest.mark.parametrize("killed", [False, True])
def test_another_process_shares_its_download_or_dies(
    post, provider, tmp_path, clock, vault, killed
):
    turn, file_id = ask(post)
    spawn = multiprocessing.get_context("spawn")
    arrived, go_on = spawn.Event(), spawn.Event()
    other = spawn.Process(target=download_elsewhere, args=(tmp_path, file_id, arrived, go_on))
    other.start()
    try:
        assert arrived.wait(120)
        with refused("transfer-busy"):
            turn.save(file_id, wait_seconds=0)
        if killed:
            os.kill(other.pid, signal.SIGKILL)
            clock.advance(60)
        else:
            go_on.set()
        assert post.download(file_id, tmp_path / "here").path.read_bytes() == DATA
        assert (provider.downloads, len(files_in(vault))) == (int(killed), 1)
    finally:
        other.kill()
        other.join()


def test_revocation_ends_a_stalled_transfer(post, provider, vault, workspace):
    turn, file_id = ask(post)
    provider.flowing.clear()
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(turn.save, file_id)
        provider.started.wait()
        post.revoke("acme")
        with refused("grant-revoked"):
            saving.result(30)
    assert files_in(vault) + files_in(workspace) == []
    provider.flowing.set()
    assert provider.closed.wait(30)
    assert files_in(vault) == []


def test_an_interrupt_leaves_nothing_and_frees_the_claim(post, vault):
    def interrupt(_size):
        raise KeyboardInterrupt

    turn, file_id = ask(post)
    with pytest.raises(KeyboardInterrupt):
        turn.save(file_id, progress=interrupt)
    assert files_in(vault) == []
    assert turn.save(file_id, wait_seconds=0).size == len(DATA)


def test_the_limit_is_exact_and_memory_is_constant(post, provider, vault):
    turn, file_id = ask(post)
    served = []

    def stream(size):
        for start in range(0, size, 2**16):
            served.append(start)
            yield bytes(min(2**16, size - start))

    for size in (LIMIT + 1, 2**50):
        served.clear()
        provider.download = lambda *_, size=size: stream(size)
        with refused("too-large"):
            turn.save(file_id)
        assert (served[-1], files_in(vault)) == (LIMIT, [])
    provider.download = lambda *_: stream(LIMIT)
    tracemalloc.start()
    try:
        assert turn.import_file(turn.save(file_id).path).size == LIMIT
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "error", [ProviderError("disconnected"), OSError("token SECRET"), SystemExit("SECRET")]
)
def test_a_broken_stream_caches_nothing_and_logs_no_secret(post, provider, vault, caplog, error):
    def broken(*_):
        yield b"SECRET content"
        raise error

    turn, file_id = ask(post, "SECRET.csv")
    provider.download = broken
    with caplog.at_level(logging.DEBUG, "botpost"):
        with refused("download-failed") as failure:
            turn.save(file_id)
        assert files_in(vault) == []
        del provider.download
        assert turn.save(file_id).path.read_bytes() == DATA
    assert caplog.text.count(file_id) == 2
    assert "SECRET" not in caplog.text + str(failure.value)


def test_a_disk_that_fails_is_named_and_keeps_no_receipt(post, vault):
    turn, file_id = ask(post)
    vault.write_text("in the way")
    with refused("disk-error"):
        turn.save(file_id)
    vault.unlink()
    assert turn.save(file_id).size == len(DATA)


def test_a_named_directory_holds_for_every_process(post, tmp_path, vault, clock):
    post.keep_files(tmp_path / "shared")
    turn, file_id = ask(post)
    turn.save(file_id)
    assert (len(files_in(tmp_path / "shared")), vault.exists()) == (1, False)
    with botpost.open(tmp_path / "bot.db", clock=clock) as other:
        other.purge(message=turn.messages[0].id)
    assert files_in(tmp_path / "shared") == []


def test_purging_a_conversation_removes_received_and_sent_files(post, vault):
    turn, file_id = ask(post)
    turn.reply_file(turn.import_file(turn.save(file_id).path))
    turn.finish()
    post.dispatch()
    assert len(files_in(vault)) == 2
    post.purge(account="acme", conversation="c1")
    assert files_in(vault) == []


def test_a_killed_import_is_cleared_away(post, workspace, vault):
    turn, _ = ask(post)
    (workspace / "r.csv").write_bytes(DATA)
    turn.import_file("r.csv")
    for name, age in [("dead", 7_200), ("running", 5)]:
        (vault / "partial" / name).touch()
        os.utime(vault / "partial" / name, (time.time() - age,) * 2)
    turn.import_file("r.csv")
    assert [path.name for path in files_in(vault / "partial")] == ["running"]
