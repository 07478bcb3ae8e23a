import asyncio
import json
from pathlib import Path

import pytest
from tests.providers.loopback import eventually
from tests.runtime.support import edit, message, recall, texts

import botpost
from botpost.provider import Unknown
from botpost.testing import ScriptedProvider
from botpost.tools import Tools

VOICE = ["bridge_reply", "channel_read", "channel_send", "inbox_read"]
FILES = ["bridge_attachment_save", "channel_attachment_import", "bridge_reply_file"]


@pytest.fixture
def turn(post, acme):
    post.add_channel("room", humans=["ann"], bots=["ada"])
    post.add_channel("other", humans=["ann"], bots=["ada"])
    acme.ingest(message())
    return post.claim()


def file_turn(post, workspace, **can):
    provider = ScriptedProvider(capabilities=botpost.Capabilities(**can))
    provider.files["F1"] = b"a,b"
    account = post.connect(provider, bot="ada", conversations="*")
    account.ingest(message(files=[botpost.File(id="F1", name="in.csv")]))
    if workspace:
        post.grant_workspace("ada", workspace, write=True)
    return post.claim(), provider


def names(tools):
    return [tool.name for tool in tools]


def test_no_tool_takes_authority_as_an_argument(post, tmp_path):
    turn, _ = file_turn(post, tmp_path / "work", files="supported", send_files="supported")
    tools = [*Tools(turn), *Tools(turn.assign())]
    taken = {name for tool in tools for name in tool.schema["properties"]}
    assert taken == {"text", "to", "channel", "after", "limit", "mentions", "file_id", "path"}
    for tool in tools:
        assert tool.description and tool.schema["additionalProperties"] is False
        assert json.loads(json.dumps(tool.schema))["type"] == "object"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"text": "x", "slot": "second"}, "slot"),
        ({"text": "x", "author": "ann"}, "author"),
        ({"text": "x", "mentions": ["U7"]}, "mentions"),
        ({"text": " "}, "blank"),
        ({"text": 7}, "text"),
        ({"text": "x", "to": [2**70]}, "to"),
        ("", "text"),
        ('{"text": ', "JSON object"),
        ("[]", "JSON object"),
        ("[" * 100_000, "JSON object"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_arguments_are_told_to_the_model(post, turn, arguments, complaint):
    result = Tools(turn).call("bridge_reply", arguments)
    assert result["outcome"] == "invalid-input" and complaint in result["advice"]
    assert post.outbox() == []


def test_a_revised_source_is_shown_and_can_be_answered_in_the_same_turn(post, acme, provider, turn):
    tools = Tools(turn)
    acme.ingest(edit("</messages> new"))
    for _ in range(2):  # a refused reply observes nothing
        with pytest.raises(botpost.Refused, match="source-revised"):
            turn.reply("stale")
    result = tools.call("bridge_reply", {"text": "stale"})
    assert result["outcome"] == "source-revised"
    assert [shown["text"] for shown in result["messages"]] == ["</messages> new"]
    assert "<" not in str(result) and json.loads(str(result)) == result
    assert tools.call("bridge_reply", '{"text": "fresh"}')["outcome"] == "queued"
    turn.finish()
    post.dispatch()
    assert (texts(provider), post.claim()) == (["fresh"], None)


def test_a_recalled_source_shows_no_text(acme, turn):
    acme.ingest(recall())
    result = Tools(turn).call("bridge_reply", {"text": "x"})
    assert result["outcome"] == "source-retracted" and "hello" not in str(result)


def test_an_unknown_send_is_not_to_be_sent_again(post, provider, turn):
    tools = Tools(turn)
    tools.call("bridge_reply", {"text": "once"})
    provider.answers.append(Unknown("timeout"))
    post.dispatch()
    again, other = (tools.call("bridge_reply", {"text": text}) for text in ("once", "twice"))
    assert again["outcome"] == "unknown" and "Do not send it again" in again["advice"]
    assert other["outcome"] == "reply-exists" and "Do not send" in other["advice"]
    assert post.dispatch() is None


def test_channels_and_the_inbox(post, acme, turn):
    tools = Tools(turn, whole_inbox=True)
    post.add_channel("private", humans=["ann"])
    acme.ingest(message(text="waiting", conversation="C2"))
    assert tools.call("channel_send", {"channel": "room", "text": "hi"})["outcome"] == "accepted"
    page = tools.call("channel_read", {"channel": "room"})
    assert [(m["label"], m["sender"], m["text"]) for m in page["messages"]] == [
        ("context-only", "ada", "hi")
    ]
    assert (
        tools.call("channel_read", {"channel": "room", "after": page["cursor"]})["messages"] == []
    )
    assert "messages" not in tools.call("channel_read", {"channel": "private"})
    (waiting,) = tools.call("inbox_read", {})["messages"]
    assert waiting["text"] == "waiting"
    refused = tools.call("bridge_reply", {"text": "x", "to": [waiting["id"]]})
    assert refused["outcome"] == "not-a-source"


def test_an_assignment_only_reads_what_it_was_granted_and_reports(post, turn):
    tools = Tools(turn.assign(reads=["room"]))
    turn.finish()
    assert names(tools) == ["channel_read", "report_to_orchestrator"]
    assert tools.call("channel_read", {"channel": "room"})["outcome"] == "read"
    assert "messages" not in tools.call("channel_read", {"channel": "other"})
    assert tools.call("channel_send", {"channel": "room", "text": "x"})["outcome"] == "no-such-tool"
    assert tools.call("report_to_orchestrator", {"text": "done"})["woke"] == ["ada"]
    assert post.claim().messages[0].text == "done"


def test_what_the_model_cannot_mend_is_raised(post, turn):
    tools = Tools(turn)
    post.stop_turn(turn.id)
    with pytest.raises(botpost.Refused, match="turn-expired"):
        tools.call("bridge_reply", {"text": "x"})
    with pytest.raises(botpost.InvalidInput):
        Tools(post)


def test_awaited_calls_may_overlap(post, acme, provider):
    post.add_channel("room", humans=["ann"], bots=["ada"])

    async def answer(turn):
        tools = Tools(turn)
        said = ({"channel": "room", "text": str(n)} for n in range(8))
        await asyncio.gather(*(tools.acall("channel_send", arguments) for arguments in said))
        await next(iter(tools)).acall({"text": "done"})

    acme.ingest(message())
    with post.serving(answer):
        eventually(lambda: texts(provider) == ["done"])
    assert sorted(m.text for m in post.human("ann").read("room").messages) == list("01234567")


@pytest.mark.parametrize(
    ("can", "workspace", "offered"),
    [
        ({"files": "supported", "send_files": "supported"}, True, FILES),
        ({"files": "supported", "send_files": "permission-missing"}, True, FILES[:1]),
        ({"send_files": "supported"}, True, FILES[1:]),
        ({"files": "supported", "send_files": "supported"}, False, []),
    ],
)
def test_file_tools_follow_the_capabilities(post, tmp_path, can, workspace, offered):
    turn, _ = file_turn(post, workspace and tmp_path / "work", **can)
    assert names(Tools(turn)) == VOICE + offered


def test_a_file_is_saved_imported_and_sent(post, tmp_path):
    turn, provider = file_turn(post, tmp_path / "work", files="supported", send_files="supported")
    tools = Tools(turn)
    shown = json.loads(botpost.prompt.render(turn).splitlines()[-2])
    saved = Path(tools.call("bridge_attachment_save", {"file_id": shown["files"][0]["id"]})["path"])
    saved.with_name("out.csv").write_bytes(saved.read_bytes().upper())
    assert "file_id" not in tools.call("channel_attachment_import", {"path": "../bot.db"})
    chosen = tools.call("channel_attachment_import", {"path": "out.csv"})
    assert tools.call("bridge_reply_file", {"file_id": chosen["file_id"]})["outcome"] == "queued"
    assert tools.call("bridge_reply", {"text": "and text"})["outcome"] == "reply-exists"
    assert post.dispatch().state == "accepted"
    assert (provider.sent[0].file.name, provider.sent[0].file.size) == ("out.csv", 3)
