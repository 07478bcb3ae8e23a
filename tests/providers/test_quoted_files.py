"""A reply is given the files of the message that it answers. A change there is no edit of it."""

import pytest
from tests.providers import lark_server, matrix_server, slack_server
from tests.providers.loopback import Answer
from tests.providers.platforms.lark import LarkGroup
from tests.providers.platforms.matrix import MatrixRoom
from tests.providers.platforms.slack import SlackByWebhook

from botpost.testing.contract_host import ContractHost


def on_slack(server):
    platform, files = SlackByWebhook(server), [server.host("a.csv"), server.host("b.csv")]
    root = platform.chat("data", files=files)
    changes = {
        "recall": lambda: server.delete(root),
        "edit": lambda: files[0].update(mode="tombstone"),
        "failure": lambda: server.fail("conversations.history", *[Answer({}, 500)] * 9),
    }
    return platform, lambda: platform.say("sum <https://a.test>", thread_ts=root), changes


def on_matrix(server):
    file = {"msgtype": "m.file", "body": "a.csv", "url": "mxc://hs.test/a"}
    root = server.add(file)
    parent, reply = server.events[-1], {"m.relates_to": {"m.in_reply_to": {"event_id": root}}}
    edit = {"sender": parent["sender"], "content": {"m.new_content": file | {"url": "mxc://h/b"}}}
    changes = {
        "recall": lambda: parent.update(content={}, unsigned={"redacted_because": {"sender": "@"}}),
        "edit": lambda: parent.update(unsigned={"m.relations": {"m.replace": edit}}),
        "failure": lambda: server.fail(f"/event/%24{root[1:]}", Answer({}, 500)),
    }
    return MatrixRoom(server), lambda: server.mention("sum", **reply), changes


def on_lark(server):
    parent = server.share_file("a.csv", b"1,2")
    changes = {
        "recall": lambda: server.recall(parent),
        "edit": lambda: server.edit(parent, "gone") or setattr(parent, "kind", "text"),
        "failure": lambda: server.fail(parent.id, lark_server.refusal(230050)),
    }
    platform = LarkGroup(server, webhook=True)
    return platform, lambda: server.say("sum", mention=True, reply_to=parent).id, changes


@pytest.mark.parametrize(
    ("change", "upgraded"), [("recall", False), ("edit", False), ("failure", False), ("edit", True)]
)
@pytest.mark.parametrize(
    ("service", "scene"),
    [
        (slack_server.SlackServer, on_slack),
        (matrix_server.MatrixServer, on_matrix),
        (lark_server.LarkServer, on_lark),
    ],
)
def test_a_change_to_the_parent_wakes_nobody(tmp_path, service, scene, change, upgraded):
    with service() as server:
        platform, ask, changes = scene(server)
        rig = ContractHost(platform, tmp_path / "bot.db", 10)
        rig.start(provider=platform.earlier_provider() if upgraded else None)
        try:
            rig.receive(id := ask())
            turn = rig.claim(id)
            assert upgraded or turn.messages[0].files[0].name == "a.csv"
            turn.finish()
            rig.stop()  # so that nothing is remembered
            changes[change]()
            rig.start()
            if scene is on_slack:
                platform.repeat(id)
                platform.unfurl(id)
                rig.receive(id, kind="change")
            assert rig.account.refresh(turn.conversation, id).outcome in ("unchanged", "duplicate")
            assert rig.sources() == {}
            assert not [end for end in rig.post.status().dead_ends if end.kind != "cut-off"]
        finally:
            rig.stop()
