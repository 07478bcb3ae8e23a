"""`botpost pair wechat`."""

import pytest
from tests.providers.loopback import Answer
from tests.providers.wechat_server import OWNER, WeChatServer
from typer.testing import CliRunner

from botpost.cli.pair import app
from botpost.providers.wechat import WeChat
from botpost.providers.wechat.state import State


@pytest.fixture
def server():
    with WeChatServer() as server:
        yield server


@pytest.fixture
def run(server, tmp_path):
    arguments = ["wechat", "--state-dir", str(tmp_path), "--base-url", server.url]
    return lambda **options: CliRunner().invoke(app, arguments, **options)


def test_pairing_with_an_expired_code_and_digits(server, run, tmp_path):
    server.fail("get_qrcode_status", Answer(b"", 504))
    server.scans = [{"status": s} for s in ("expired", "need_verifycode", "scaned")]
    result = run(input="4821\n")
    assert result.exit_code == 0, result.output
    assert result.output.count("Scan this") == 2
    assert "▄" in result.output
    assert server.token not in result.output
    polls = server.seen("get_qrcode_status")
    assert [poll.query.get("verify_code") for poll in polls] == [None, None, None, "4821", None]
    assert not any(request.token for request in server.requests)
    assert WeChat(tmp_path).owner == OWNER


def test_an_existing_pairing_is_kept_or_replaced(server, run, tmp_path):
    earlier = server.pair(tmp_path)
    server.scans = [{"status": "binded_redirect"}]
    assert "Already paired" in run().output
    assert server.seen("get_bot_qrcode")[-1].json == {"local_token_list": [earlier.token]}
    assert State(tmp_path).pairing() == earlier
    assert "new identity" in run().output
    assert State(tmp_path).pairing().token == server.token != earlier.token


def test_a_redirect_within_the_service_is_followed(server, run):
    host = server.url.removeprefix("http://")
    server.scans = [{"status": "scaned_but_redirect", "redirect_host": host}]
    assert run().exit_code == 0


@pytest.mark.parametrize(
    ("scans", "cause"),
    [
        (lambda ok: [{"status": "expired"}] * 3, "pairing-expired"),
        (lambda ok: [ok | {"baseurl": "https://weixin.invalid"}], "foreign-host"),
        (lambda ok: [{"status": "scaned_but_redirect", "redirect_host": "a.invalid"}], "foreign"),
        (lambda ok: [ok | {"ilink_user_id": ""}], "unreadable-response"),
    ],
)
def test_a_failed_pairing_leaves_the_earlier_one(server, run, tmp_path, scans, cause):
    earlier = server.pair(tmp_path)
    server.scans = scans(server.confirmation())
    result = run()
    assert (result.exit_code, State(tmp_path).pairing()) == (1, earlier)
    assert cause in result.output


def test_the_servers_text_cannot_steer_the_terminal(server, run):
    server.scans = [server.confirmation() | {"ilink_user_id": "\x1b]0;title\x07"}]
    result = run(color=True)
    assert result.exit_code == 0
    assert "\x1b" not in result.output
