"""Ruling 39: whoever writes to a bot cannot have its model fetch what others sent."""

import pytest
from tests.runtime.support import message

import botpost
from botpost.testing import ScriptedProvider
from botpost.tools import Tools


def read(tools, name, **arguments):
    return [item["text"] for item in tools.call(name, arguments)["messages"]]


def test_the_inbox_tool_shows_only_the_turns_conversation(post, acme):
    acme.ingest(message())
    turn = post.claim()
    acme.ingest_many(message(f"x{n}", "theirs", "C2") for n in range(30))
    acme.ingest(message("m2", "mine"))
    post.set_wake_policy("ada", botpost.WakePolicy(direct="never"))
    acme.ingest_many([message("f1", "theirs, filed", "C2"), message("f2", "mine, filed")])
    assert read(Tools(turn), "inbox_read") == ["mine", "mine, filed"]
    assert "theirs" in read(Tools(turn, whole_inbox=True), "inbox_read")


def test_a_channel_does_not_show_other_conversations_that_are_bridged_into_it(post, provider):
    post.add_channel("desk", humans=["ann"], bots=["ada"])
    acme = post.connect(provider, bot="ada", conversations="*", channel="desk")
    acme.ingest_many([message(text="mine"), message("m2", "theirs", "C2")])
    post.human("ann").send("desk", "ann's")
    turn = post.claim()
    assert read(Tools(turn), "channel_read", channel="desk") == ["mine", "ann's"]
    assert len(read(Tools(turn, whole_inbox=True), "channel_read", channel="desk")) == 3


@pytest.fixture
def two_turns(post, tmp_path):
    provider = ScriptedProvider(
        capabilities=botpost.Capabilities(files="supported", send_files="supported")
    )
    provider.files["F1"] = b"a,b"
    account = post.connect(provider, bot="ada", conversations="*")
    post.grant_workspace("ada", tmp_path / "work", write=True)
    account.ingest(message(files=[botpost.File(id="F1", name="payroll.csv")]))
    account.ingest(message(conversation="C2"))
    return post.claim(), post.claim()


def test_a_file_of_another_conversation_cannot_be_imported(two_turns):
    kim, lee = two_turns
    saved, work = kim.save(kim.messages[0].files[0].id).path, kim.workspace()
    saved.with_name("summary.csv").write_text("derived")
    (work / "link.csv").symlink_to(saved)
    (work / "handbook.txt").write_text("for everybody")

    def imported(turn, path):
        result = Tools(turn).call("channel_attachment_import", {"path": str(path)})
        return result["outcome"] == "imported"

    relative = saved.relative_to(work)
    paths = [saved, relative, "payroll.csv", "summary.csv", "link.csv", f"x/../{relative}"]
    assert [imported(lee, path) for path in paths] == [False] * len(paths)
    assert [imported(kim, path) for path in paths] == [True] * len(paths)
    assert imported(lee, "handbook.txt") and imported(kim, "handbook.txt")
    assert lee.import_file(saved).name == "payroll.csv", "the host's own code may"


def test_an_assignment_reads_no_other_conversation_through_a_channel(post):
    post.add_channel("support", bots=["ada"])
    bridge = post.connect(ScriptedProvider("desk"), bot="ada", conversations="*", channel="support")
    for who, text in ("kim", "my salary"), ("lee", "what did others say?"):
        bridge.ingest(botpost.Message(conversation=who, id=1, sender=who, text=text, direct=True))
    post.claim().finish()

    tools = Tools(post.claim().assign(reads=["support"]))
    seen = str(tools.call("channel_read", {"channel": "support"}))

    assert ("others say" in seen, "salary" in seen) == (True, False)
