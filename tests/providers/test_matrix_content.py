"""All that a Matrix event's author put in is read, and only a real mention addresses anybody."""

import pytest
from tests.providers.damage import every_damage
from tests.providers.test_matrix_decode import BOT, THREAD, check_decodes, event, one, sync

from botpost.events import Retraction, Unreadable
from botpost.providers.matrix.decode import Decoder, decode

PLAIN = "org.matrix.msc1767.text"
IMAGE = {"itemtype": "m.image", "body": "a.png", "url": "mxc://hs/a"}
SEALED = {"body": "b.pdf", "file": {"url": "mxc://hs/b", "key": {"k": "secret"}}}
PING = {"m.mentions": {"user_ids": [BOT]}}


def html(markup, body="hi"):
    return {"body": body, "format": "org.matrix.custom.html", "formatted_body": markup}


def poll(key, text):
    return {key: {"question": text("Lunch?"), "answers": [text("Yes"), {}]}}


CONTENTS = [
    ("m.sticker", {"body": "A cat", "url": "mxc://hs/c"}, "[sticker] A cat", ["A cat"]),
    ("m.sticker", SEALED, "[sticker] b.pdf\n[unreadable: encrypted file] b.pdf", []),
    (None, SEALED | {"msgtype": "m.file"}, "[unreadable: encrypted file] b.pdf", []),
    (
        None,
        {"msgtype": "m.image", "body": "see", "filename": "a.png", "url": "https://a.example"},
        "see\n[unreadable: file] a.png",
        [],
    ),
    (
        None,
        {"msgtype": "dm.filament.gallery", "body": "trip", "itemtypes": [IMAGE, SEALED]},
        "trip\n[unreadable: encrypted file] b.pdf",
        ["a.png"],
    ),
    (None, {"msgtype": "m.location", "body": "Here", "geo_uri": "geo:1,2"}, "Here\ngeo:1,2", []),
    (None, {"msgtype": "m.location", "body": "At geo:1,2", "geo_uri": "geo:1,2"}, "At geo:1,2", []),
    (None, {"msgtype": "org.example.confetti", "body": "hooray"}, "hooray", []),
    (None, {"msgtype": "org.example.card", "body": ""}, "[unreadable: org.example.card]", []),
    (
        "org.matrix.msc3381.poll.start",
        poll("org.matrix.msc3381.poll.start", lambda text: {PLAIN: text}),
        "[poll] Lunch?\n- Yes\n- [unreadable: answer]",
        [],
    ),
    (
        "m.poll.start",
        poll("m.poll", lambda text: {"m.text": [{"mimetype": "text/html"}, {"body": text}]}),
        "[poll] Lunch?\n- Yes\n- [unreadable: answer]",
        [],
    ),
    ("m.poll.start", {"body": None}, "[unreadable: poll]", []),
    (None, html("<b>a</b>b &amp; <a href='http://c.org/'>c.org</a>", "**a**b & c.org"), None, []),
    (None, html('<a href="matrix:u/bot:hs.test">Ada Lovelace</a>: hi', "ada: hi"), None, []),
    (None, html('hi <img data-mx-emoticon src="mxc://hs/e" alt=":e:">', "hi :e:"), None, []),
    (None, html('<a href="https://a.org/?a&amp;b">hi</a>'), "hi\nhttps://a.org/?a&b", []),
    (None, html('hi <img src="mxc://hs/p" alt="plot">'), "hi", ["plot"]),
    (
        None,
        html("<table><tr><th>Q</th><th>Sum</th></tr><tr><td>3</td><td>1 &lt; 2</td></tr>", "Sales"),
        "Sales\nQ\tSum\n3\t1 < 2",
        [],
    ),
]


@pytest.mark.parametrize(("kind", "content", "text", "files"), CONTENTS)
def test_content_is_the_same_in_a_message_and_in_an_edit(kind, content, text, files):
    relation = {"rel_type": "m.replace", "event_id": "$0"}
    change = {"m.new_content": event(content)["content"], "m.relates_to": relation}
    for each in (content, change):
        decoded = one(each, type=kind or "m.room.message")
        assert decoded.text == (text or content["body"])
        assert [file.name for file in decoded.files] == files


def test_no_odd_field_of_any_content_makes_the_decoder_raise():
    for kind, content, *_ in CONTENTS:
        for broken in every_damage(event(content)["content"]):
            check_decodes(sync(event(type=kind or "m.room.message") | {"content": broken}))


@pytest.mark.parametrize("piece", ["<", "<a ", "<a b='", "<!--", "<a " + "=" * 50, "<code>", "&#9"])
def test_broken_markup_of_the_largest_size_leaves_the_body(piece):
    assert one(html(piece * (65_000 // len(piece)))).text.startswith("hi")


@pytest.mark.parametrize(
    ("markup", "mentioned"),
    [
        ('<a href="matrix:u/bot:hs.test">b</a>', True),
        ("<A class=x HREF='matrix:u/bot%3Ahs.test?action=chat'>b</A>", True),
        ("<a href=matrix:user/bot:hs.test>b</a>", True),
        ('<code>x</code><a href="https://matrix.to/#/@bot:hs.test?via=hs">b</a>', True),
        ('<a href="matrix:r/bot:hs.test">b</a>', False),
        ('<code>&lt;a href="https://matrix.to/#/@bot:hs.test"&gt;</code>', False),
        ('<pre><code>x</code><a href="matrix:u/bot:hs.test">b</a></pre>', False),
        ('write href="https://matrix.to/#/@bot:hs.test" or @bot:hs.test', False),
        ('<a title="href=matrix:u/bot:hs.test">b</a>', False),
        ('<!-- <a href="matrix:u/bot:hs.test">b</a> -->', False),
    ],
)
def test_only_a_link_to_a_user_outside_code_is_a_mention(markup, mentioned):
    assert one(html(markup)).mentions == (BOT,) * mentioned


@pytest.mark.parametrize("msgtype", ["m.notice", "m.server_notice"])
def test_a_foreign_notice_addresses_nobody(msgtype):
    notice = {"msgtype": msgtype, "body": "hi"} | PING
    edit = {"m.new_content": notice, "m.relates_to": {"rel_type": "m.replace", "event_id": "$0"}}
    reply = notice | {"m.relates_to": THREAD}
    events = event(reply), event(edit), event(notice | {"body": 7}), event(reply, sender=BOT)
    message, edited, broken, own = decode(sync(*events), BOT, direct={"!r"})
    assert (message.direct, message.mentions, message.reply_to) == (False, (), None)
    assert (message.text, message.thread, edited.mentions) == ("hi", "$root", ())
    assert (type(broken), broken.direct, broken.mentions) == (Unreadable, False, ())
    assert own.reply_to == "$last"


def test_what_cannot_be_read_still_says_whom_it_was_for():
    no_content = PING | {"m.relates_to": {"rel_type": "m.replace"}}
    for unreadable in (one(PING | {"body": 7}), one(no_content)):
        assert (unreadable.sender, unreadable.mentions) == ("@ann:hs", (BOT,))


@pytest.mark.parametrize(
    ("target", "recalls"),
    [({"type": "m.reaction"}, False), ({"type": "m.sticker"}, True), ({}, True)],
)
def test_taking_back_a_reaction_recalls_nothing(target, recalls):
    decoder = Decoder(BOT, "!r", look_up=lambda id: target)
    decoded = decoder.event(event(type="m.room.redaction", redacts="$0"))
    assert [type(each) for each in decoded] == [Retraction] * recalls
