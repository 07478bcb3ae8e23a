"""The whole hosts, unchanged, each as a process of its own against a loopback server."""

import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from tests.docs.offline.sitecustomize import LeftLoopback, confine
from tests.docs.pages import ROOT, blocks
from tests.providers import lark_server, matrix_server, slack_server, wechat_server
from tests.providers.loopback import eventually

import botpost

GUARD = Path(__file__).with_name("offline")


class Slack(slack_server.SlackServer):
    def variables(self, folder, webhook):
        secret = (
            {"SLACK_SIGNING_SECRET": slack_server.SIGNING_SECRET}
            if webhook
            else {"SLACK_APP_TOKEN": slack_server.APP_TOKEN}
        )
        return {"SLACK_BASE_URL": f"{self.url}/api", "SLACK_BOT_TOKEN": slack_server.TOKEN} | secret

    def ready(self):
        return self.sockets

    def ask(self, text, webhook):
        event = self.say(text, "D1")
        if webhook:
            webhook(*slack_server.signed(slack_server.envelope(event)))
        else:
            self.push(event, "e1")

    def answers(self):
        return [m["text"] for m in self.channels["D1"] if m["user"] == slack_server.SELF]


class Lark(lark_server.LarkServer):
    def variables(self, folder, webhook):
        return {
            "LARK_BASE_URL": self.url,
            "LARK_APP_ID": lark_server.APP_ID,
            "LARK_APP_SECRET": lark_server.APP_SECRET,
        } | ({"LARK_ENCRYPT_KEY": lark_server.ENCRYPT_KEY} if webhook else {})

    def ready(self):
        return self.sockets

    def ask(self, text, webhook):
        message = self.say(text, chat=lark_server.DM)
        if webhook:
            webhook(*lark_server.seal(message.event()))

    def answers(self):
        return [message.text for message in self.sent]


class Matrix(matrix_server.MatrixServer):
    def variables(self, folder, webhook):
        return {"MATRIX_HOMESERVER": self.url, "MATRIX_ACCESS_TOKEN": matrix_server.TOKEN}

    def ready(self):
        return self.seen("/sync")

    def ask(self, text, webhook):
        self.say(text, **{"m.mentions": {"user_ids": [matrix_server.SELF]}})

    def answers(self):
        return [e["content"]["body"] for e in self.events if e["sender"] == matrix_server.SELF]


class WeChat(wechat_server.WeChatServer):
    def variables(self, folder, webhook):
        self.pair(folder / "wechat")
        return {"WECHAT_BASE_URL": self.url, "WECHAT_STATE_DIR": str(folder / "wechat")}

    def ready(self):
        return self.seen("getupdates")

    def ask(self, text, webhook):
        self.say(text)

    def answers(self):
        return [sent.text for sent in self.sent]


PLATFORMS = {platform.__name__: platform for platform in (Slack, Lark, Matrix, WeChat)}


def confined(folder, variables):
    """Nothing is inherited: no real credential, proxy or pairing."""
    return {"cwd": folder, "env": {"PYTHONPATH": str(GUARD), "HOME": str(folder), **variables}}


@contextmanager
def running(arguments, folder, variables):
    """Gives a way to wait while the host lives. On leaving, SIGTERM must end it cleanly."""
    log = folder / "host.log"
    with log.open("wb") as output:
        command = [sys.executable, *arguments]
        host = subprocess.Popen(
            command, stdout=output, stderr=output, **confined(folder, variables)
        )

    def wait_for(condition):
        eventually(lambda: host.poll() is not None or condition(), 60)
        assert host.poll() is None

    try:
        yield wait_for
        host.terminate()
        assert host.wait(60) == 0
        assert "Traceback" not in log.read_text()
    finally:
        host.kill()
        host.wait()
        print(log.read_text())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


def hosts():
    distinct = {block.text: block for block in blocks("python") if block.is_host}
    for text, block in distinct.items():
        yield pytest.param(block, id=str(block), marks=[pytest.mark.slow] * ("uvicorn" in text))


@pytest.mark.parametrize("block", list(hosts()))
def test_a_host_answers_and_stops(block, tmp_path):
    (tmp_path / "host.py").write_text(block.text, encoding="utf-8")
    (platform,) = re.findall(r"(\w+)\.from_env\(", block.text)
    port = free_port() if "uvicorn" in block.text else None

    def webhook(headers, body):
        url = f"http://127.0.0.1:{port}/"
        httpx.post(
            url, headers=headers, content=body, trust_env=False, timeout=60
        ).raise_for_status()

    with PLATFORMS[platform]() as server:
        variables = server.variables(tmp_path, bool(port)) | {"PORT": str(port)}
        with running(["host.py"], tmp_path, variables) as wait_for:
            if port:
                wait_for(lambda: f"127.0.0.1:{port}" in (tmp_path / "host.log").read_text())
            else:
                wait_for(server.ready)
            server.ask("hello", port and webhook)
            wait_for(server.answers)
        assert server.answers() == ["You said: hello"]
    with botpost.open(tmp_path / "bot.db") as post:
        assert [send.state for send in post.outbox()] == ["accepted"]


@pytest.mark.slow
def test_the_csv_bot_starts_as_its_page_says(tmp_path):
    with Lark() as lark:
        command = [ROOT / "examples/csv_bot.py", "lark"]
        with running(command, tmp_path, lark.variables(tmp_path, False)) as wait_for:
            wait_for(lark.ready)
            lark.share_file("table.csv", b"a,b\n1,\n", chat=lark_server.DM)
            wait_for(lambda: lark.sent)
        (reply,) = lark.sent
        _, summary = lark.files[reply.content["file_key"]]
        assert summary.decode().splitlines()[1:] == ["a,1,0,1", "b,0,1,0"]


def test_the_guard_lets_only_loopback_through(tmp_path):
    reached = []
    stand_in = type("socket", (), {"connect": lambda self, address: reached.append(address[0])})
    network = SimpleNamespace(getaddrinfo=reached.append, socket=stand_in)
    confine(setattr, network)
    for reach in network.getaddrinfo, lambda host: stand_in().connect((host, 443)):
        reach("127.0.0.1")
        with pytest.raises(LeftLoopback):
            reach("provider.invalid")
    assert reached == ["127.0.0.1"] * 2

    ask = [sys.executable, "-c", "import socket; print(socket.getaddrinfo.__module__)"]
    assert subprocess.check_output(ask, **confined(tmp_path, {})).strip() == b"sitecustomize"
