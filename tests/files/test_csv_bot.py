"""The example bot under `serve`, against each provider's loopback server."""

import pytest
from examples import csv_bot
from tests.files.rig import files_in
from tests.providers.lark_server import LarkServer
from tests.providers.loopback import Answer, eventually
from tests.providers.slack_server import SELF, SlackServer, envelope, signed

import botpost

TABLE = 'city,amount,note\nZürich,1.5,"a, b"\nOslo,80,\nZürich,3,last\n'
COLUMNS = [("city", 3, 0, 2), ("amount", 3, 0, 3), ("note", 2, 1, 2)]
SUMMARY = "\ufeffcolumn,filled,empty,distinct\r\ncity,3,0,2\r\namount,3,0,3\r\nnote,2,1,2\r\n"


@pytest.fixture
def host(tmp_path):
    with botpost.open(tmp_path / "bot.db") as post:
        yield post


def accepted(post, count=1):
    eventually(lambda: [send.state for send in post.outbox()] == ["accepted"] * count, 60)


def test_lark_answers_a_mention_on_a_file_in_its_topic(host, tmp_path):
    with LarkServer() as lark:
        csv_bot.set_up(host, lark.provider(), tmp_path / "work")
        with host.serving(csv_bot.answer):
            shared = lark.share_file("Q3.csv", TABLE.encode())
            asked = lark.say("sum this up", mention=True, reply_to=shared, topic=True)
            accepted(host)
        [reply] = lark.sent
        assert (reply.kind, reply.thread) == ("file", asked.thread)
        assert lark.files[reply.content["file_key"]] == ("summary.csv", SUMMARY.encode())
        assert len(lark.seen(f"/{asked.id}/reply")) == len(lark.seen("/resources/")) == 1
    assert files_in(tmp_path / "work") == []


def test_lark_caches_no_sign_in_page(host, tmp_path):
    with LarkServer() as lark:
        provider = lark.provider(webhook=True)
        csv_bot.set_up(host, provider, tmp_path / "work")
        lark.say("sum", mention=True, reply_to=lark.share_file("Q3.csv", TABLE.encode()))
        lark.deliver(provider.webhook)
        lark.fail("/resources/", Answer(b"<html>", headers={"Content-Type": "text/html"}))
        turn = host.claim()
        with pytest.raises(botpost.Refused, match="download-failed"):
            turn.save(turn.messages[0].files[0].id)
        assert turn.save(turn.messages[0].files[0].id).path.read_text() == TABLE


def test_slack_answers_with_a_file_or_says_what_is_wrong(host, tmp_path):
    with SlackServer() as slack:
        provider, roots = slack.adapter(), []
        csv_bot.set_up(host, provider, tmp_path / "work")
        with host.serving(csv_bot.answer):
            for data in (TABLE.encode(), TABLE.encode("cp1252")):
                shared = slack.say("", subtype="file_share", files=[slack.host("Q3.csv", data)])
                asked = slack.say(f"<@{SELF}> sum this up", thread_ts=shared["ts"])
                assert provider.webhook(*signed(envelope(asked))).status == 200
                roots.append(shared["ts"])
                accepted(host, len(roots))
        result, complaint = replies = [m for m in slack.channels["C1"] if m["user"] == SELF]
        assert [reply["thread_ts"] for reply in replies] == roots
        assert slack.files[result["files"][0]["id"]][1] == SUMMARY.encode()
        assert "CSV UTF-8" in complaint["text"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        "sep=;\ncity;amount;note\nZürich;1,5;a, b\nOslo;80,0;\nZürich;3,0;last",
        "city\tamount\tnote\nZürich\t1.5\ta, b\nOslo\t80\nZürich\t3\tlast\n",
        "Sales,,\n,,\n" + TABLE + ",,\n\n",
        "Sales, third quarter\n\n" + TABLE.replace("city", " city ").replace("\n", ",\n"),
        f"```csv\n{TABLE}```\n",
    ],
)
def test_a_csv_as_people_save_it_gives_the_clean_result(tmp_path, text):
    (tmp_path / "in.csv").write_bytes(text.encode())
    assert csv_bot.summarise(tmp_path / "in.csv") == COLUMNS


def test_a_columns_name_stays_text(tmp_path):
    csv_bot.write([("=1+1", 1, 0, 1)], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "'=1+1,1,0,1"
