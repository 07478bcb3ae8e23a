"""Four hosts on one store, killed with SIGKILL, and audited against the platform's own log.

`make soak` sets SOAK_KILLS to 1,000.
"""

import os

import pytest
from tests.runtime import killing

import botpost
from botpost.conformance.invariants import check_store

KILLS = int(os.environ.get("SOAK_KILLS", 40))


@pytest.mark.slow
@pytest.mark.timeout(300 + 3 * KILLS)
def test_no_message_is_lost_answered_twice_or_answered_stale(tmp_path, capsys):
    store, messages = tmp_path / "bot.db", 10 * KILLS
    sizes = {"messages": messages, "kills": KILLS, "conversations": 32}
    report = killing.run(store, tmp_path, hosts=4, per_second=40, settle_seconds=120, **sizes)
    with capsys.disabled():
        print(f"\n{messages} messages: {dict(report.counts)}")
    assert report.faults == []
    assert report.counts["kills"] == KILLS
    assert report.counts["answered"] > messages / 2, "too little was answered to show anything"
    with botpost.open(store, create=False) as post:
        assert post.damage() == check_store(post) == []
