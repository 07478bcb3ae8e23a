import time

import pytest
from tests.postgres.hosts import eventually
from tests.runtime import killing

import botpost
from botpost.conformance.invariants import check_store

pytestmark = pytest.mark.postgres

HOSTS, MESSAGES, KILLS = 4, 300, 9


def test_killed_hosts_and_a_restarted_server_lose_nothing(server, url, tmp_path, monkeypatch):
    restarts = [None, "immediate", None, None, "fast", None, None, "immediate", None]

    class Hosts(killing.Hosts):
        def replace(self, number):
            if mode := restarts.pop():
                server.restart(mode)
            super().replace(number)
            if restarts and restarts[-1]:
                # A host that is still starting when the server goes is refused, and exits.
                eventually(lambda: len(self.serving()) == HOSTS, 60)
                time.sleep(2)

    monkeypatch.setattr(killing, "Hosts", Hosts)
    report = killing.run(
        url, tmp_path, hosts=HOSTS, messages=MESSAGES, kills=KILLS, lease_seconds=2
    )
    assert (report.faults, restarts) == ([], [])
    ends = ("answered", "parked", "unknown", "withdrawn")
    assert sum(report.counts[end] for end in ends) == MESSAGES
    assert report.counts["answered"] > MESSAGES / 2
    with botpost.open(url) as post:
        assert check_store(post) == []
