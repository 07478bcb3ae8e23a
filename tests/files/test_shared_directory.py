"""Hosts that share a PostgreSQL store share a directory for its files."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from tests.files.rig import DATA, FileProvider, ask, files_in, refused
from tests.postgres.conftest import host, post, server, url

__all__ = ["host", "post", "server", "url"]
pytestmark = pytest.mark.postgres


def test_one_host_downloads_and_another_sends(
    post, host, acme, provider, workspace, clock, tmp_path
):
    turn, file_id = ask(post)
    with refused("no-file-directory"):
        turn.save(file_id)
    post.keep_files(tmp_path / "shared")
    other, theirs = host(clock=clock), FileProvider()
    other.connect(theirs, bot="ada")

    provider.flowing.clear()
    with ThreadPoolExecutor(2) as pool:
        saving = pool.submit(turn.save, file_id)
        provider.started.wait(60)
        downloading = pool.submit(other.download, file_id, tmp_path / "human")
        provider.flowing.set()
    assert downloading.result().path.read_bytes() == DATA
    assert (provider.downloads, theirs.downloads) == (1, 0)

    turn.reply_file(turn.import_file(saving.result().path))
    assert (other.dispatch().state, theirs.uploaded) == ("accepted", [("a.csv", DATA)])
    other.purge(account="acme")
    assert files_in(tmp_path / "shared") == []
