"""The example bot against Synapse. The room's own history is the judge."""

import os

import pytest
from examples import csv_bot
from tests.files.test_csv_bot import SUMMARY, TABLE, accepted
from tests.providers.loopback import eventually

import botpost
from botpost.providers.matrix import Matrix

pytestmark = pytest.mark.live


def converse(synapse, tmp_path, handler, data):
    """Share a file, mention the bot in its thread, and return the name and bytes of the answer."""
    ann, bot = synapse.register("ann"), synapse.register("bot")
    room = ann.create_room(bot)
    bot.join(room)
    with botpost.open(tmp_path / "bot.db") as post:
        csv_bot.set_up(post, Matrix(synapse.url, bot.token), tmp_path / "work")
        with post.serving(handler):
            eventually(post.account("matrix").cursor, 60)
            shared = ann.share(room, "Q3.csv", data)
            asked = ann.say(room, "sum this up", mentions=[bot], reply_to=shared, thread=shared)
            accepted(post)
    [reply] = [event["content"] for event in ann.messages(room) if event["sender"] == bot.id]
    relation = reply["m.relates_to"]
    assert (reply["msgtype"], relation["rel_type"]) == ("m.file", "m.thread")
    assert (relation["event_id"], relation["m.in_reply_to"]["event_id"]) == (shared, asked)
    return reply["body"], ann.download(reply["url"])


def test_the_example_answers_a_csv_in_its_thread(synapse, tmp_path):
    answer = converse(synapse, tmp_path, csv_bot.answer, TABLE.encode("utf-8-sig"))
    assert answer == ("summary.csv", SUMMARY.encode())


def test_the_largest_file_goes_there_and_back(synapse, tmp_path):
    def mirror(turn):
        turn.reply_file(turn.import_file(turn.save(turn.messages[-1].files[0].id).path))

    data = os.urandom(25 * 2**20)
    name, returned = converse(synapse, tmp_path, mirror, data)
    assert (name, returned == data) == ("Q3.csv", True)
