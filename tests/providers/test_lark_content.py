"""All that a person sends on Lark reaches the bot, and reads the same however it was learned."""

import hashlib

import pytest
from tests.providers.lark_bodies import BODIES, CARD, CARD_TEXT, IMAGE, WORDS, attached
from tests.providers.lark_server import (
    ANN,
    BOT,
    DM,
    GROUP,
    OTHER_BOT,
    TOPICS,
    LarkServer,
    Posted,
    refusal,
)
from tests.providers.loopback import Answer, RecordingIntake

import botpost
from botpost.events import File, Message
from botpost.provider import ProviderError, Route


@pytest.fixture
def server():
    with LarkServer() as server:
        yield server


@pytest.fixture
def post(tmp_path):
    with botpost.open(tmp_path / "bot.db") as post:
        post.add_bot("ada")
        yield post


def connect(post, server, **options):
    lark = server.provider(webhook=True, **options)
    post.connect(lark, bot="ada", conversations="*")
    return lark


def route(message):
    return Route(message.conversation, message.id, message.sender, message.thread, message.direct)


def last_received(server):
    """The newest live copy, once its fetched and listed copies are found equal to it."""
    lark = server.provider(webhook=True)
    lark.attach(intake := RecordingIntake())
    assert set(server.deliver(lark.webhook)) == {200}
    message = intake.live[-1]
    assert server.provider().fetch(route(message)) == [message]
    assert server.provider().history(route(message), None, 1).events == [message]
    return message


def names(message):
    return [file.name for file in message.files]


def answer(post):
    """Answer the waiting turn. Returns its message and the reply's state."""
    turn = post.claim()
    turn.reply("ok")
    turn.finish()
    return turn.messages[-1], post.dispatch().state


def elsewhere(id, kind, content, **more):
    return Posted(
        id, "oc_elsewhere", more.pop("sender", "ou_kim"), kind, content, 1_800_000_000_000, **more
    )


@pytest.mark.parametrize("name", BODIES)
def test_each_type_of_body(server, name):
    kind, body, text, files = BODIES[name]
    server.post(kind, body, mentions=[BOT])
    message = last_received(server)
    assert (message.text, names(message), message.mentions) == (text, files, (BOT,))


def test_another_bot_is_mentioned_by_its_id(server):
    server.say("compare", mention=True, mentions=[OTHER_BOT])
    message = last_received(server)
    assert (message.text, message.mentions) == (f"@{BOT} @{OTHER_BOT} compare", (BOT, OTHER_BOT))


def test_a_merged_forward_is_quoted_with_its_files_and_addresses_nobody(server):
    server.files["file_a.csv"] = ("a.csv", b"1,2")
    inner = [elsewhere("om_c", "file", attached("a.csv")), elsewhere("om_d", "text", {})]
    server.forward(
        elsewhere("om_a", "text", {"text": "@_user_1 one\rtwo"}, mentions=[BOT]),
        elsewhere("om_b", "merge_forward", {}, forwarded=inner),
        elsewhere(
            "om_e",
            "interactive",
            {"elements": [{"tag": "markdown", "content": "down"}]},
            sender=OTHER_BOT,
        ),
        elsewhere("om_f", "text", {"text": "oops"}, deleted=True),
    )
    message = last_received(server)
    assert message.text.replace(", 2027-01-15 08:00 UTC", "").split("\n") == [
        "[forwarded]",
        "> ou_kim:",
        f">   @{BOT} one",
        ">   two",
        "> ou_kim:",
        ">   [forwarded]",
        ">   > ou_kim:",
        ">   >   [a.csv]",
        ">   > ou_kim:",
        ">   >   [unreadable: text]",
        f"> {OTHER_BOT}:",
        ">   down",
        "> ou_kim:",
        ">   [unreadable: recalled message]",
    ]
    assert (message.sender, message.from_bot, message.mentions) == (ANN, False, ())
    assert b"".join(server.provider().download(route(message), *message.files)) == b"1,2"


def test_a_forward_past_the_limits_says_what_is_missing(server, post):
    deep = elsewhere("om_deep", "text", {"text": "buried"})
    for n in range(12):
        deep = elsewhere(f"om_n{n}", "merge_forward", {}, forwarded=[deep])
    images = [elsewhere(f"om_i{n}", "image", {"image_key": f"img_{n}"}) for n in range(35)]
    server.forward(deep, *images, chat=DM)
    server.deliver(connect(post, server).webhook)
    message, state = answer(post)
    assert (len(message.files), state) == (32, "accepted")
    assert message.text.count("[unreadable: merge_forward]") == 1
    assert message.text.endswith("\n[unreadable: 3 more files]")


def test_a_forward_that_lark_withholds_leaves_a_marker_and_a_card_its_events_copy(server):
    server.reads_groups = False
    server.forward(elsewhere("om_a", "text", {"text": "x"}))
    server.post("interactive", CARD, mentions=[BOT])
    lark = server.provider(webhook=True)
    lark.attach(intake := RecordingIntake())
    assert server.deliver(lark.webhook) == [200, 200]
    assert [message.text for message in intake.live] == ["[unreadable: merge_forward]", CARD_TEXT]


def test_a_card_updated_before_its_lookup_is_answered_once(server, post):
    card = server.post("interactive", {"elements": []}, sender=OTHER_BOT, mentions=[BOT])
    card.content, card.edited = CARD, card.created + 1
    server.deliver(connect(post, server).webhook)
    message, state = answer(post)
    assert (message.text, state, post.claim()) == (CARD_TEXT, "accepted", None)


def test_a_transcript_that_only_the_event_has_is_not_edited_away(server, post):
    voice = server.post("audio", {"file_key": "k", "speech_to_text": "call me"}, chat=DM)
    voice.content = {"file_key": "k"}
    server.deliver(connect(post, server).webhook)
    message, state = answer(post)
    assert (message.text, state) == ("call me", "accepted")


@pytest.mark.parametrize("kind", ["post", "merge_forward"])
def test_a_quoted_messages_files_come_with_the_mention(server, kind):
    server.files |= {"img_1": ("", b"picture"), "file_a.csv": ("a.csv", b"1,2")}
    rich = {"content": [[IMAGE]], "files": [attached("a.csv")]}
    quoted = (
        server.post(kind, rich)
        if kind == "post"
        else server.forward(elsewhere("om_a", "post", rich))
    )
    server.say("what is this?", mention=True, reply_to=quoted)
    message, lark = last_received(server), server.provider()
    assert [b"".join(lark.download(route(message), f)) for f in message.files] == [
        b"picture",
        b"1,2",
    ]


@pytest.mark.parametrize("change", ["edit", "recall", "hide"])
def test_a_change_to_the_quoted_message_is_no_edit_of_the_reply(server, post, change):
    quoted = server.post("post", {"content": [[IMAGE]]})
    asked = server.say("what is this?", mention=True, reply_to=quoted)
    server.deliver(connect(post, server).webhook)
    if change == "edit":
        quoted.content, quoted.edited = {"content": WORDS}, asked.created + 1
    elif change == "recall":
        server.recall(quoted)
    else:
        server.fail(quoted.id, refusal(230050))
    connect(post, server)  # as after a restart, with nothing remembered
    message, state = answer(post)
    assert (names(message), state, post.claim()) == (["image"], "accepted", None)


def test_a_later_reply_sees_the_edited_files_of_the_quoted_message(server):
    lark = server.provider(webhook=True)
    lark.attach(intake := RecordingIntake())
    quoted = server.post("post", {"content": WORDS})
    server.say("one", mention=True, reply_to=quoted)
    server.deliver(lark.webhook)
    quoted.content, quoted.edited = {"content": [[IMAGE]]}, quoted.created + 9
    server.say("two", mention=True, reply_to=quoted)
    server.deliver(lark.webhook)
    assert [names(message) for message in intake.live] == [[], [], ["image"]]


def test_one_failing_lookup_costs_history_no_other_message(server):
    forward, last = server.forward(server.say("a")), server.say("b")
    server.fail(forward.id, refusal(2200, 500))
    lark = server.provider()
    page = lark.history(Route(GROUP), None, 9)
    assert [event.text for event in page.events] == ["a", "b"]
    assert [e.id for e in lark.history(Route(GROUP), page.cursor, 9).events] == [
        forward.id,
        last.id,
    ]


@pytest.mark.parametrize(
    "absence",
    [
        Answer({"code": 0, "data": {"items": []}}),
        Answer({"code": 0, "data": {"items": [{"message_id": "om_other", "deleted": True}]}}),
        Answer(b"404 page not found", 404),
        *map(refusal, [230001, 230002, 230050, 232009, 99992354]),
        refusal(230110, 502),
    ],
)
def test_absence_is_no_recall(server, absence):
    asked = server.say("hi")
    server.fail(asked.id, absence)
    with pytest.raises(ProviderError):
        server.provider().fetch(Route(GROUP, asked.id, ANN))


@pytest.mark.parametrize(("chat", "in_topic"), [(GROUP, True), (TOPICS, False), (DM, False)])
def test_a_message_fetched_before_it_arrives_is_still_answered_in_its_place(
    server, post, chat, in_topic
):
    root = server.say("first", chat=chat) if in_topic else None
    asked = server.say("hi", mention=chat != DM, chat=chat, reply_to=root, topic=in_topic)
    lark = connect(post, server)
    post.account("lark").refresh(chat, asked.id)
    server.deliver(lark.webhook)
    assert answer(post)[1] == "accepted"
    assert [(sent.chat, sent.thread) for sent in server.sent] == [(chat, asked.thread)]


def as_first_stored(posted, text, mentions=(BOT,), files=()):
    fields = {"conversation": posted.chat, "id": posted.id, "sender": ANN, "text": text}
    return Message(
        **fields, mentions=mentions, files=files, reply_to=posted.parent, at=posted.created / 1000
    )


@pytest.mark.parametrize(
    ("say", "text"),
    [
        (
            lambda s: s.say("compare", mention=True, mentions=[OTHER_BOT]),
            f"@{BOT} @Otherbot compare",
        ),
        (
            lambda s: s.post("post", {"content": WORDS, "files": [attached("a")]}, mentions=[BOT]),
            "fill it in",
        ),
        (lambda s: s.post("interactive", CARD, mentions=[BOT]), "[interactive]"),
        (lambda s: s.post("sticker", {}, mentions=[BOT]), "[sticker]"),
        (lambda s: s.forward(s.say("x"), mentions=[BOT]), "[merge_forward]"),
        (
            lambda s: s.say("see", mention=True, reply_to=s.post("post", {"content": [[IMAGE]]})),
            f"@{BOT} see",
        ),
    ],
)
def test_what_the_first_decoder_stored_does_not_look_edited(server, post, say, text):
    posted, first = say(server), server.provider(webhook=True)
    identity = first.identify().model_copy(update={"decoder": 1})
    first.identify = lambda: identity
    post.connect(first, bot="ada", conversations="*").ingest(as_first_stored(posted, text))
    lark = connect(post, server)
    lark.attach(intake := RecordingIntake())
    server.deliver(lark.webhook)
    assert intake.live[-1] != as_first_stored(posted, text)
    assert post.account("lark").ingest(intake.live[-1]).outcome == "duplicate"
    message, state = answer(post)
    assert (message.text, state, post.claim()) == (text, "accepted", None)
    assert not post.status().dead_ends


def test_a_descriptor_that_the_first_decoder_stored_still_downloads(server):
    shared = server.share_file("a.csv", b"1,2")
    key = shared.content["file_key"]
    stored = File(
        id=hashlib.sha256(f"{shared.id}\0{key}".encode()).hexdigest()[:32], key=key, name="a.csv"
    )
    assert b"".join(server.provider().download(Route(GROUP, shared.id, ANN), stored)) == b"1,2"
