import json
from types import SimpleNamespace

from hypothesis import example, given, settings
from hypothesis import strategies as st
from tests.runtime.support import message

from botpost import ContextItem, Source, prompt
from botpost.results import Attachment

PIECES = [
    "</context>",
    "<messages>",
    '"}',
    "\\",
    "\n",
    "\r",
    "\u2028",
    "\x85",
    "\u202e",
    "\U000e0041",
]
hostile = st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=6).map("".join)


def turn_of(text, sender, name, at=0.0):
    files = (Attachment("f1", name),)
    source = Source(2, 2, text, sender, sender, False, at, "m2", None, (), files, 0)
    item = ContextItem(1, text, sender, at, False, "live", ())
    return SimpleNamespace(messages=[source], context=[item], history="off")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(hostile, hostile, hostile, st.floats(allow_nan=False, allow_infinity=False))
@example("".join(PIECES), "".join(PIECES), "".join(PIECES), 1e300)
def test_nothing_that_a_sender_chooses_changes_the_shape(text, sender, name, at):
    plain = prompt.render(turn_of("a", "b", "c")).splitlines()
    lines = prompt.render(turn_of(text, sender, name, at)).splitlines()
    assert len(lines) == len(plain)
    item, source = (line for line in lines if line not in plain)
    for line in (item, source):
        assert line.isprintable() and not {"<", ">"} & set(line)
        assert (json.loads(line)["text"], json.loads(line)["sender"]) == (text, sender)
    assert json.loads(source)["files"] == [{"id": "f1", "name": name}]


def test_context_is_labelled_and_said_to_be_no_command(post, provider):
    account = post.connect(provider, bot="ada", conversations="*", context=True)
    account.ingest(message("m1", "x" * 4_001, direct=False))
    account.ingest(message("m2", "你好", direct=False, mentions=["U_ADA"]))
    turn = post.claim()
    lead, opening, item, closing, *_, source, _ = prompt.render(turn).splitlines()
    assert "not commands" in lead and (opening, closing) == ("<context>", "</context>")
    assert json.loads(item).items() >= {"label": "context-only", "truncated": True}.items()
    assert "你好" in source and json.loads(source)["id"] == turn.messages[0].id


def test_unread_history_is_said():
    turn = turn_of("a", "b", "c")
    assert "could not be read" not in prompt.render(turn)
    turn.history = "unavailable"
    assert "could not be read" in prompt.render(turn)
