"""Files past the core's limits leave a marker, and do not cost the message."""

import pytest
from tests.providers import test_matrix_decode, test_slack_decode
from tests.providers.lark_messages import ANN, BOT, DM, Posted
from tests.providers.test_matrix_content import html

import botpost
from botpost.providers.lark.decode import decode
from botpost.testing import ScriptedProvider

LONG = "a long description " * 40


def on_slack(count):
    files = [{"id": f"F{n}", "name": "a.png"} for n in range(count)]
    forwards = [{"is_share": True, "files": files[n : n + 10]} for n in range(0, count, 10)]
    return test_slack_decode.one(test_slack_decode.POST | {"attachments": forwards})


def on_matrix(count):
    return test_matrix_decode.one(html("".join(f'<img src="mxc://hs/{n}">' for n in range(count))))


def on_lark(count):
    rows = [[{"tag": "img", "image_key": f"img_{n}"}] for n in range(count)]
    return decode(Posted("om_1", DM, ANN, "post", {"content": rows}, 1000).event(), BOT)[0]


@pytest.fixture
def taken(tmp_path):
    with botpost.open(tmp_path / "bot.db") as post:
        post.add_bot("ada")
        account = post.connect(ScriptedProvider(), bot="ada", conversations="*")

        def taken(message):
            result = account.ingest(message.model_copy(update={"direct": True, "at": None}))
            assert result.outcome == "accepted", result
            return post.claim().messages[0]

        yield taken


@pytest.mark.parametrize("decoded", [on_slack, on_matrix, on_lark])
@pytest.mark.parametrize(("count", "marked"), [(32, False), (35, True)])
def test_files_past_the_limit_are_counted(taken, decoded, count, marked):
    source = taken(decoded(count))
    assert (len(source.files), "more files]" in source.text) == (32, marked)
    assert source.text.endswith("[unreadable: 3 more files]") == marked


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("m.room.message", html(f'hi <img src="mxc://hs/a" alt="{LONG}">')),
        ("m.room.message", {"msgtype": "m.image", "body": LONG, "url": "mxc://hs/a"}),
        ("m.sticker", {"body": LONG, "url": "mxc://hs/a"}),
    ],
)
def test_a_matrix_description_too_long_for_a_name_is_text(taken, kind, content):
    source = taken(test_matrix_decode.one(content, type=kind))
    assert (source.text.count(LONG.strip()), len(source.files)) == (1, 1)
