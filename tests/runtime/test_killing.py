import json
from contextlib import closing

import pytest
from tests.runtime import killing
from tests.runtime.chat_platform import ACCOUNTS, Adapter, Platform, event_of

from botpost.provider import Accepted

ENDS = ("answered", "parked", "unknown", "withdrawn")


@pytest.mark.parametrize(
    ("messages", "kills"), [(100, 6), pytest.param(3_000, 120, marks=pytest.mark.slow)]
)
def test_killed_hosts_lose_nothing_and_answer_nothing_twice(tmp_path, messages, kills):
    report = killing.run(tmp_path / "bot.db", tmp_path, messages=messages, kills=kills)
    assert report.faults == []
    assert sum(report.counts[end] for end in ENDS) == messages
    assert report.counts["kills"] == kills
    assert report.counts["answered"] > messages / 2


def test_the_audit_finds_each_kind_of_fault(post, tmp_path):
    with closing(Platform(tmp_path / "platform.db")) as platform:
        platform.create()
        *_, account = (
            post.connect(Adapter(platform, name), bot="ada", conversations="*") for name in ACCOUNTS
        )
        for id in ("sound", "ignored", "twice", "stale", "lost edit", "lost"):
            platform.publish("pushed", "C1", id, "message", "old")
        for id in ("stale", "lost edit"):
            platform.publish("pushed", "C1", id, "edit", "new", version=1)
        rows = platform.run("SELECT * FROM feed")
        platform.acknowledge(rows)
        account.ingest_many(event_of(rows[n]) for n in (0, 1, 2, 3, 4, 6))
        for id in ("sound", "twice", "twice", "stale", "lost", "lost edit"):
            body, mark = json.dumps({"read": {id: "old"}}), 99 * (id == "stale")
            platform.run("INSERT INTO posts VALUES (NULL, 'pushed', 'C1', 'k', ?, ?)", body, mark)
        post.claim().reply("never posted")
        account.record(account.next_attempt(), Accepted("p0"))
        faults = killing.audit(post, platform).faults
    assert [fault.replace("('pushed', 'C1', ", "(") for fault in faults[1:]] == [
        "unaccounted: ('ignored')",
        "answered twice: ('twice')",
        "stale reply: ('stale')",
        "lost after its acknowledgement: ('lost edit')",
        "lost after its acknowledgement: ('lost')",
    ]
    assert faults[0].startswith("misrecorded")
