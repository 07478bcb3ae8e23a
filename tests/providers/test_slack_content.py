"""All that an author put in a Slack message is read, and nothing that Slack adds later."""

from contextlib import closing

import pytest
from tests.providers.damage import every_damage
from tests.providers.loopback import RecordingIntake
from tests.providers.slack_server import SELF, SlackServer, envelope, signed
from tests.providers.test_slack_decode import POST, change, check_decodes, one

import botpost
from botpost.events import File, Message
from botpost.provider import Route

APP = {"bot_id": "B9", "app_id": "A9"}


def text(words, kind="text", **style):
    return {"type": kind, "text": words, "style": style}


def user(id, **style):
    return {"type": "user", "user_id": id, "style": style}


def rich(*elements, kind="rich_text_section"):
    return {"type": "rich_text", "elements": [{"type": kind, "elements": list(elements)}]}


def section(words, **more):
    return {"type": "section", "text": text(words, "mrkdwn"), **more}


def forward(**fields):
    origin = {"from_url": "https://chat.test/archives/C2/p1", "author_id": "U8"}
    changing = {"author_name": "Kim", "footer": "Posted in #old-name"}
    return {"is_share": True, "is_msg_unfurl": True, **origin, **changing, **fields}


def original(*blocks):
    return [{"channel": "C2", "message": {"blocks": list(blocks)}}]


def forwarded(body):
    return "[forwarded from <@U8>]\n> " + body.replace("\n", "\n> ")


TABLE = {
    "type": "table",
    "rows": [
        [text("a|b", "raw_text"), rich(text("two\nlines"))],
        [None, {"type": "raw_number", "value": 3}],
    ],
}
ROWS = "a\\|b | two lines\n | 3"
ALERT = {
    "pretext": f"cc <@{SELF}>",
    "title": "FIRING",
    "title_link": "https://alerts.test/1",
    "text": "disk &gt; 90%",
    "fields": [{"title": "host", "value": "db1"}],
    "actions": [{"type": "button", "text": "Silence"}],
    "footer": "prod",
    "fallback": "a summary",
}
LIST = {
    "type": "rich_text_list",
    "style": "ordered",
    "elements": rich({"type": "link", "url": "https://a.test", "text": "a"})["elements"],
}
CHANNEL = {"type": "channel", "channel_id": "C2"}
LINK = {"type": "link", "url": "https://a.test", "text": "Do not open"}
UNFURLS = [
    {"from_url": "https://a.test", "title": "A", "text": f"<@{SELF}>"},
    {"app_unfurl_url": "https://a.test", "is_app_unfurl": True, "blocks": [section("preview")]},
    {"is_msg_unfurl": True, "text": "linked", "files": [{"id": "F9", "name": "z"}]},
    {"service_name": "A", "text": "preview"},
]
CASES = {
    "forward": (
        {"attachments": [forward(text="a &lt; b", message_blocks=original(rich(text("a < b"))))]},
        forwarded("a < b"),
    ),
    "forward with a comment": (
        {"text": "see", "blocks": [rich(text("see"))], "attachments": [forward(text="this")]},
        "see\n" + forwarded("this"),
    ),
    "forward of blocks": (
        {"attachments": [forward(message_blocks=original(section("deployed"), TABLE))]},
        forwarded(f"deployed\n{ROWS}"),
    ),
    "forward of a card and a forward": (
        {"attachments": [forward(text="x", attachments=[{"text": "card"}, forward(text="y")])]},
        forwarded("x\ncard\n" + forwarded("y")),
    ),
    "forward that shows nothing": (
        {"attachments": [forward()]},
        forwarded("[unreadable: forward]"),
    ),
    "pasted table": (
        {"text": "sum", "attachments": [{"fallback": "[no preview available]", "blocks": [TABLE]}]},
        f"sum\n{ROWS}",
    ),
    "table among the blocks": (
        {"text": "sum", "blocks": [rich(text("sum")), TABLE]},
        f"sum\n{ROWS}",
    ),
    "alert": (
        APP | {"attachments": [ALERT]},
        f"cc <@{SELF}>\n<https://alerts.test/1|FIRING>\ndisk > 90%\nhost: db1\n"
        "[button: Silence]\nprod",
    ),
    "only a fallback": (APP | {"attachments": [{"fallback": "down"}, {"color": "f00"}]}, "down"),
    "blocks under a summary": (
        APP
        | {
            "text": "Build",
            "blocks": [
                {"type": "header", "text": text("Build", "plain_text")},
                section("failed", fields=[text("*step* 3", "mrkdwn")]),
                {"type": "divider"},
                {"type": "context", "elements": [text("main", "plain_text")]},
                {"type": "container", "child_blocks": [{"type": "markdown", "text": "**log**"}]},
            ],
        },
        "Build\nfailed\n*step* 3\nmain\n**log**",
    ),
    "rich text under a summary": (
        APP | {"text": "News", "blocks": [{"type": "rich_text", "elements": [LIST]}]},
        "News\n1. <https://a.test|a>",
    ),
    "rich text that adds a channel to a summary": (
        APP | {"text": "Join", "blocks": [rich(text("Join "), CHANNEL)]},
        "Join\nJoin <#C2>",
    ),
    "rich text that adds a label to a summary": (
        APP | {"text": "<https://a.test>", "blocks": [rich(LINK)]},
        "<https://a.test>\n<https://a.test|Do not open>",
    ),
    "a channel and a label that the text repeats": (
        {"text": "<#C2|ops><https://a.test|Do not open>", "blocks": [rich(CHANNEL, LINK)]},
        "<#C2|ops><https://a.test|Do not open>",
    ),
    "forward of an image with words": (
        {"attachments": [forward(text="look", image_url="https://a.test/c.png")]},
        forwarded("look\n[unreadable: image]"),
    ),
    "rich text that the text repeats": (
        {
            "text": "*he*llo &amp; <@U1>\n```x:smile:y```",
            "blocks": [
                rich(text("he", bold=True), text("llo & "), user("U1")),
                rich(text("x😄y"), kind="rich_text_preformatted"),
            ],
        },
        "*he*llo & <@U1>\n```x:smile:y```",
    ),
    "canvas mention": (
        {"subtype": "document_mention", "text": "Canvas", "blocks": [section("&gt;&gt;&gt;Hey")]},
        "Canvas\n>>>Hey",
    ),
    "parts that cannot be read": (
        APP
        | {
            "blocks": [
                {"type": "image", "alt_text": "chart", "image_url": "https://a.test/c.png"},
                {"type": "call", "call_id": "R1"},
                {"type": "]\nforged"},
            ],
            "files": [{"id": "F1", "mode": "hidden_by_limit"}],
            "attachments": [{"id": 1, "novelty": {}}],
        },
        "chart\n[unreadable: image]\n[unreadable: call]\n[unreadable: part]\n[unreadable: file]\n"
        "[unreadable: attachment]",
    ),
}
each_case = pytest.mark.parametrize(("fields", "expected"), CASES.values(), ids=CASES)


@pytest.fixture
def server():
    with SlackServer() as server:
        yield server


@each_case
def test_the_whole_content_is_text(fields, expected):
    assert one(POST | {"text": ""} | fields).text == expected


@each_case
def test_an_unfurl_changes_nothing(fields, expected):
    post = POST | fields | {"text": fields.get("text", "") + " <https://a.test>"}
    first = one(post)
    later = one(change(post | {"attachments": post.get("attachments", []) + UNFURLS}))
    assert (later.text, later.mentions, later.files) == (first.text, first.mentions, first.files)


def test_a_message_is_the_same_live_fetched_and_from_history(server):
    with closing(server.adapter()) as slack:
        slack.attach(intake := RecordingIntake())
        for fields, _ in CASES.values():
            slack.webhook(*signed(envelope(server.say(**{"text": ""} | fields))))
        assert [message.text for message in intake.live] == [text for _, text in CASES.values()]
        assert slack.history(Route("C1"), None, 100).events == intake.live
        assert [slack.fetch(Route("C1", message.id))[0] for message in intake.live] == intake.live


def test_a_forwarded_file_is_the_messages_own(server):
    hosted = server.host("a.csv", b"1,2")
    event = server.say("", "D1", attachments=[forward(files=[hosted]), forward(files=[hosted])])
    [file] = one(event).files
    assert file == File(id=hosted["id"], name="a.csv")
    with closing(server.adapter()) as slack:
        assert b"".join(slack.download(Route("D1", event["ts"]), file)) == b"1,2"


@pytest.mark.parametrize(
    ("fields", "mentions"),
    [
        ({"text": "`<@U1>` and <@U2>"}, ("U2",)),
        ({"text": "```\na ` <@U1>\n``` <@U2> ```"}, ("U2",)),
        ({"text": "don`t <@U1>, I can`t"}, ("U1",)),
        ({"text": "`\n<@U1>\n`"}, ("U1",)),
        ({"text": "a`<@U1>`b", "blocks": [rich(text("<@U1>", code=True))]}, ()),
        ({"text": "`<@U1>`", "blocks": [rich(user("U1", code=True))]}, ()),
        ({"text": "```<@U1>```", "blocks": [rich(user("U1"), kind="rich_text_preformatted")]}, ()),
        ({"text": "`<@U1>`", "blocks": [rich(text("`"), user("U1"), text("`"))]}, ("U1",)),
        ({"text": "<@U1> `<@U1>`", "blocks": [rich(user("U1"), user("U1", code=True))]}, ("U1",)),
        (
            APP | {"blocks": [section("`<@U1>` <@U2>")], "attachments": [{"text": "`<@U3>`"}]},
            ("U2",),
        ),
        ({"attachments": [forward(text="<@U1>", message_blocks=original(rich(user("U1"))))]}, ()),
        ({"attachments": [{"blocks": [{"type": "table", "rows": [[rich(user("U1"))]]}]}]}, ("U1",)),
    ],
)
def test_an_id_in_code_or_in_a_forward_is_no_mention(fields, mentions):
    assert one(POST | {"text": ""} | fields).mentions == mentions


def test_nesting_without_end_leaves_a_marker():
    block, attachment = section("deep"), forward(text="deep")
    for _ in range(2000):
        block = {"type": "container", "child_blocks": [block]}
        attachment = forward(attachments=[attachment])
    for fields in ({"blocks": [block]}, {"attachments": [attachment]}):
        assert "[unreadable: nesting]" in one(POST | fields).text


@each_case
def test_no_odd_field_makes_the_decoder_raise(fields, expected):
    for broken in every_damage(fields):
        check_decodes({"event": POST | (broken if isinstance(broken, dict) else {})})


@pytest.mark.parametrize(
    ("fields", "then"),
    [
        (
            {"text": "see", "attachments": [forward(text="x", files=[{"id": "F1", "name": "a"}])]},
            {},
        ),
        ({"text": "sum", "attachments": [{"blocks": [TABLE]}]}, {}),
        ({"text": "`<@U1>`"}, {"mentions": ("U1",)}),
    ],
)
def test_what_the_first_decoder_stored_does_not_look_edited(server, tmp_path, fields, then):
    """That decoder took only `text`, every id in it, and the message's own files."""
    event = server.say(channel="D1", **fields)
    ids = {"conversation": "D1", "id": event["ts"], "sender": "U7"}
    with botpost.open(tmp_path / "bot.db") as post:
        post.add_bot("ada")
        first = server.adapter()
        identity = first.identify().model_copy(update={"decoder": 1})
        first.identify = lambda: identity
        account = post.connect(first, bot="ada", conversations="*")
        account.ingest(
            Message(**ids, text=fields["text"], direct=True, at=float(event["ts"]), **then)
        )
        post.claim().finish()
    with botpost.open(tmp_path / "bot.db") as post:
        account = post.connect(slack := server.adapter(), bot="ada", conversations="*")
        for copy in (event, change(event) | {"channel": "D1"}):
            assert slack.webhook(*signed(envelope(copy))).status == 200
        account.refresh("D1", event["ts"])
        assert (post.claim(), list(post.status().dead_ends)) == (None, [])

        edited = event | {"text": "other", "edited": {"ts": f"{float(event['ts']) + 9:.0f}.000000"}}
        slack.webhook(*signed(envelope(change(edited) | {"channel": "D1"})))
        assert post.claim().messages[0].text.startswith("other")
