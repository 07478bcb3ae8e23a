"""Lark's sends, fetches, history and files."""

import random
from contextlib import closing

import pytest
from tests.providers.lark_server import (
    ANN,
    APP_ID,
    APP_SECRET,
    BOT,
    DM,
    GROUP,
    OTHER_BOT,
    TOPICS,
    LarkServer,
    refusal,
)
from tests.providers.loopback import DROP, STALL, Answer, RecordingIntake, dead_url

from botpost.events import File, Retraction
from botpost.provider import (
    Accepted,
    NotSent,
    Outgoing,
    ProviderError,
    Rejected,
    Route,
    Unknown,
    Upload,
)
from botpost.providers.lark import Lark


@pytest.fixture
def server():
    with LarkServer() as server:
        yield server


@pytest.fixture
def lark(server):
    with closing(server.provider(webhook=True)) as lark:
        yield lark


@pytest.fixture
def received(server, lark):
    """Delivers what is waiting, and returns the live copies."""

    def received():
        lark.attach(intake := RecordingIntake())
        assert set(server.deliver(lark.webhook)) == {200}
        return intake.live

    return received


def route(message):
    return Route(message.conversation, message.id, message.sender, message.thread, message.direct)


def reply(posted, text="done", key="k-1", **fields):
    return Outgoing(
        key, Route(posted.chat, posted.id, posted.sender, posted.thread), text, **fields
    )


def test_replies_stay_where_their_source_is(server, lark):
    plain, topic = server.say("a"), server.say("b", chat=TOPICS)
    outcomes = [
        lark.send(reply(plain)),
        lark.send(reply(topic, key="k-2")),
        lark.send(Outgoing("k-3", Route(GROUP), "news")),
    ]
    assert outcomes == [Accepted(message.id) for message in server.sent]
    assert [(m.chat, m.parent, m.thread) for m in server.sent] == [
        (GROUP, plain.id, None),
        (TOPICS, topic.id, topic.thread),
        (GROUP, None, None),
    ]
    assert isinstance(lark.send(Outgoing("k-4", Route(TOPICS, thread=topic.thread))), Rejected)
    assert len(server.seen("tenant_access_token")) == 1


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (refusal(230020), NotSent("230020")),
        (refusal(99991400, **{"x-ogw-ratelimit-reset": "7"}), NotSent("99991400", 7)),
        (Answer(b"", 429), NotSent("http-429")),
        (refusal(230011), Rejected("230011")),
        (refusal(99991672), Rejected("99991672")),
        (refusal(230049), Unknown("230049")),
        (refusal(230999), Unknown("230999")),
        (refusal(230020, 502), Unknown("230020")),
        (Answer(b"<html>"), Unknown("unreadable-response")),
        (Answer({"code": 0, "data": {}}), Unknown("unreadable-response")),
        (DROP, Unknown("disconnected")),
    ],
)
def test_each_answer_is_sorted_after_one_request(server, lark, fault, outcome):
    server.fail("/reply", fault)
    assert lark.send(reply(server.say("hi"))) == outcome
    assert len(server.seen("/reply")) == 1


def test_a_timed_out_send_posts_once_under_its_key(server):
    outgoing = reply(server.say("hi"))
    server.fail("/reply", STALL)
    assert server.provider(timeout=0.3).send(outgoing) == Unknown("timeout")
    assert server.provider().send(outgoing) == Accepted(server.sent[0].id)
    assert len(server.sent) == 1


def test_token_trouble_proves_that_nothing_was_sent(server, lark):
    outgoing = reply(server.say("hi"))
    with dead_url() as url:
        assert isinstance(Lark(APP_ID, APP_SECRET, base_url=url).send(outgoing), NotSent)
    server.fail("tenant_access_token", DROP)
    assert isinstance(lark.send(outgoing), NotSent)
    lark.identify()
    server.tokens.clear()
    assert lark.send(outgoing) == NotSent("99991663")
    assert isinstance(lark.send(outgoing), Accepted)
    server.tokens.clear()
    assert lark.fetch(outgoing.route)[0].text == "hi"


SEND_AND_REPLY_REFUSALS = [
    *(230001, 230002, 230006, 230011, 230013, 230015, 230017, 230018, 230019, 230022, 230025),
    *(230027, 230028, 230029, 230034, 230035, 230036, 230038, 230050, 230053, 230054, 230055),
    *(230071, 230072, 230075, 230099, 230111, 232009),
]
GENERAL_REFUSALS = [99991401, 99991403, 99991662, 99991673, 99992354, 99992402, 9499, 11235]


def test_no_documented_refusal_is_unknown(server, lark):
    outgoing = reply(server.say("hi"))

    def outcomes(codes):
        server.fail("/reply", *map(refusal, codes))
        return [lark.send(outgoing) for _ in codes]

    for kind, codes in [
        (Rejected, SEND_AND_REPLY_REFUSALS + GENERAL_REFUSALS),
        (NotSent, [11232, 11233, 11247, 99991402, 230101]),
        (Unknown, [230049, 18121, 2200, 99991644]),  # in progress, or an internal error
    ]:
        assert outcomes(codes) == [kind(str(code)) for code in codes]


@pytest.mark.parametrize("code", [99991661, 99991664, 99991665, 99991666, 99991668, 99991677])
def test_a_refused_token_is_replaced(server, lark, code):
    outgoing = reply(server.say("hi"))
    server.fail("/reply", refusal(code))
    assert lark.send(outgoing) == NotSent(str(code))
    assert isinstance(lark.send(outgoing), Accepted)
    assert len({request.token for request in server.seen("/reply")}) == 2


@pytest.mark.parametrize("more", ["", "x" * 40_000], ids=["short", "beyond-rich-text"])
@pytest.mark.parametrize(
    "ping",
    ['<at user_id="all"></at>', "<AT\nid=all>", '< at user_id="all">', "<at/id=all>", "@_all"],
)
def test_text_pings_only_whom_the_host_names(server, lark, ping, more):
    asked, text = server.say("hi"), f"{ping} <b>x</b> [a](https://a.example){more}"
    lark.send(reply(asked, text, mentions=(ANN,)))
    (sent,) = server.sent
    assert sent.pings == [ANN]
    assert ping[:4] not in sent.shown
    assert sent.shown.replace("\u200b", "").strip() == text
    injected = reply(asked, key="k-3", mentions=('x"></at><at user_id="all',))
    assert lark.send(injected) == Rejected("malformed-mention")


@pytest.mark.parametrize(
    "code",
    [
        "Like so:\n```python\nroutes[name](request)\n\n    f(**options)\n```",
        "`<b>bold</b>` or <i>, and </u>",
        "[a](https://a.example)",
        "std::vector<at::Tensor> v; if (i < at && x == 1) {}",
        "@_user = @_allowed + @_user_id",
        "if a < b and c[0] <= d: mail('x@y.example')",
        "a[0](b)\n" * 2_500,
    ],
    ids=range(7),
)
def test_what_a_person_copies_is_what_the_bot_wrote(server, lark, code):
    lark.send(reply(server.say("hi"), code))
    assert [sent.shown for sent in server.sent] == [code]


@pytest.mark.parametrize("piece", ['"', "\n", "\x01", "\\", "<b>", "<at ", "](", "字", "😀", "a"])
def test_text_within_the_declared_limit_fits_a_request(server, lark, piece):
    limit = lark.identify().capabilities.text
    size = len("".join(limit.escapes.get(c, c) for c in piece).encode())
    text = "<b>" + piece * ((limit.size - 6) // size)
    assert isinstance(lark.send(reply(server.say("hi"), text, mentions=(ANN,) * 9)), Accepted)
    assert server.sent[0].kind == "post"


def test_an_id_is_one_path_segment(server, lark):
    for id in ("..", "../../chats/x?y"):
        assert lark.send(Outgoing("k-1", Route(GROUP, id), "x")) == Rejected("230001")


@pytest.mark.parametrize("chat", [GROUP, DM, TOPICS])
def test_live_fetched_and_listed_copies_are_equal(server, lark, received, chat):
    file = server.share_file("a.csv", b"1", chat=chat)
    server.say("quoting", mention=chat != DM, mentions=[ANN, OTHER_BOT], reply_to=file)
    root = server.say("beep", chat=chat, sender=OTHER_BOT)
    server.say("in a topic", reply_to=root, topic=True)  # outside TOPICS, `root` gains a thread
    live = received()
    assert live[1].files[0].message == file.id
    fresh = server.provider()
    assert [fresh.fetch(route(message))[0] for message in live] == live
    listed = [
        e for message in live for e in server.provider().history(route(message), None, 9).events
    ]
    assert set(listed) == set(live)


def test_history_leaves_out_a_copy_that_could_contradict_the_live_one(server, lark):
    root = server.say("first")
    inside = server.say("second", reply_to=root, topic=True)
    server.fail("/chats/", refusal(99991672))
    assert [e.id for e in lark.history(reply(inside).route, None, 9).events] == [inside.id]


def test_fetch_reports_edits_and_both_forms_of_recall(server, lark):
    asked = server.say("one")
    where = reply(asked).route
    assert lark.fetch(where)[0].edited_at is None
    server.edit(asked, "two")
    assert [(m.text, m.edited_at) for m in lark.fetch(where)] == [("two", asked.edited / 1000)]
    server.fail(asked.id, refusal(230110), refusal(230050))
    assert lark.fetch(where) == [Retraction(conversation=GROUP, id=asked.id)]
    with pytest.raises(ProviderError, match="230050"):  # invisible is no tombstone
        lark.fetch(where)
    with pytest.raises(ProviderError, match="stale-route"):
        lark.fetch(Route(DM, asked.id))
    server.recall(asked)
    assert lark.fetch(where) == [Retraction(conversation=GROUP, id=asked.id)]


def test_history_pages_back_and_resumes(server, lark):
    for n in range(130):
        server.say(str(n))
    page = lark.history(Route(GROUP), None, 120)
    assert [event.text for event in page.events] == [str(n) for n in range(10, 130)]
    assert lark.history(Route(GROUP), page.cursor, 50) == type(page)([], page.cursor)
    server.post("system", {"template": "joined"})
    lark.send(Outgoing("k-1", Route(GROUP), "ours"))
    server.recall(server.say("oops"))
    ours, recalled = lark.history(Route(GROUP), page.cursor, 50).events
    assert (ours.sender, ours.id, type(recalled)) == (BOT, server.sent[0].id, Retraction)


def test_download_own_and_parent_files(server, lark, received):
    data = random.Random(1).randbytes(300_000)
    server.files["img_1"] = ("", b"picture")
    rich = {"content": [[{"tag": "img", "image_key": "img_1"}]]}
    server.post("post", rich, mentions=[BOT], reply_to=server.share_file("a.bin", data))
    _, asked = received()
    assert [b"".join(lark.download(route(asked), f)) for f in asked.files] == [b"picture", data]


def test_download_rechecks_the_source_and_the_parent(server, lark, received):
    parent, other = server.share_file("a.csv", b"1"), server.share_file("secret", b"2")
    mention = server.say("sum", mention=True, reply_to=parent)
    _, unrelated, asked = received()
    (file,), (secret,) = asked.files, unrelated.files

    def refuses(reason, file):
        with pytest.raises(ProviderError, match=reason):
            list(lark.download(route(asked), file))

    refuses("attachment-unavailable", secret)
    refuses("attachment-unavailable", File(id=secret.id, name="", key=secret.key, message=other.id))
    refuses("attachment-unavailable", file.model_copy(update={"key": secret.key}))
    assert server.seen("/resources/") == []
    page = Answer(b"<html>Sign in", headers={"Content-Type": "text/html; charset=utf-8"})
    cut_short = Answer(iter([b"1"]), headers={"Content-Length": 9})
    server.fail("/resources/", page, cut_short, refusal(234037))
    for reason in ("not-a-file", "disconnected", "234037"):
        refuses(reason, file)
    server.recall(parent)
    refuses("attachment-unavailable", file)
    server.recall(mention)
    refuses("source-retracted", file)


@pytest.fixture
def upload(tmp_path):
    (path := tmp_path / "blob").write_bytes(b"total\r\n3\n")
    return Upload('结果 "1".csv', 9, path)


def test_a_file_reply_shows_nothing_until_it_is_sent(server, lark, upload):
    asked = server.say("sum", chat=TOPICS)
    outgoing = reply(asked, "", file=upload)
    assert lark.send(outgoing) == Rejected("file-not-uploaded")
    prepared = lark.prepare(outgoing)
    assert server.sent == []
    assert lark.send(outgoing, prepared) == Accepted(server.sent[0].id)
    (sent,) = server.sent
    assert (sent.kind, sent.thread) == ("file", asked.thread)
    assert server.files[sent.content["file_key"]] == (upload.name, b"total\r\n3\n")


def test_a_host_without_the_group_scope_can_reply_with_a_file(server, upload):
    server.reads_groups = False
    outgoing = reply(server.say("sum"), "", file=upload)
    assert server.provider(history=False).prepare(outgoing) in server.files
    with pytest.raises(ProviderError, match="group_msg"):
        server.provider().prepare(outgoing)


@pytest.mark.parametrize(("fault", "permanent"), [(DROP, False), (refusal(234006), True)])
def test_upload_failure(server, lark, upload, fault, permanent):
    server.fail("/files", fault)
    with pytest.raises(ProviderError, match="file-upload-failed") as failed:
        lark.prepare(reply(server.say("sum"), file=upload))
    assert failed.value.permanent is permanent


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda server, asked: server.recall(asked), "source-retracted"),
        (lambda server, asked: server.edit(asked, "no, the mean"), "source-revised"),
        (lambda server, asked: setattr(asked, "thread", "omt_other"), "stale-route"),
    ],
)
def test_the_source_is_checked_again_after_the_upload(server, lark, upload, change, reason):
    asked, handle = server.say("sum", chat=TOPICS), server.handle

    def change_during_upload(request):
        if request.path.endswith("/files"):
            change(server, asked)
        return handle(request)

    server.handle = change_during_upload
    with pytest.raises(ProviderError, match=reason):
        lark.prepare(reply(asked, file=upload))
    assert len(server.seen("/files")) == 1
