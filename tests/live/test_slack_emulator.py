"""Slack's ordinary path against Crabline, an emulator written by others, with signed webhooks.

`make test-live` installs it in .venv-crabline; BOTPOST_CRABLINE names another such folder.
Both it and the host are kept from connecting to anything but 127.0.0.1.
"""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn
from tests.docs.offline.sitecustomize import confine
from tests.providers.loopback import eventually

import botpost
from botpost.provider import Outgoing, ProviderError, Rejected, Route
from botpost.providers.slack import Slack

pytestmark = pytest.mark.live

HERE = Path(__file__).parent
SELF, CHANNEL, DM = "UCRABBOT", "C0000000001", "D0000000001"


class Emulator:
    def __init__(self, manifest, client, events):
        self.manifest, self.client, self.events = manifest, client, events

    def adapter(self, token=None):
        return Slack(
            token or self.manifest["botToken"],
            signing_secret=self.manifest["signingSecret"],
            base_url=self.manifest["endpoints"]["apiRoot"],
        )

    def say(self, text, channel=CHANNEL, **more):
        """Dated here, because the emulator's own dates are years before the connection."""
        message = {"channel": channel, "text": text, "ts": f"{time.time():.6f}", **more}
        headers = {"X-Crabline-Admin-Token": self.manifest["adminToken"]}
        address = self.manifest["endpoints"]["adminInboundUrl"]
        return self.client.post(address, json=message, headers=headers).json()["message"]["ts"]

    def replies(self, channel, thread=None):
        method = "conversations.replies" if thread else "conversations.history"
        listed = self.client.post(
            self.manifest["endpoints"]["apiRoot"] + method,
            data={"channel": channel} | ({"ts": thread} if thread else {}),
            headers={"Authorization": f"Bearer {self.manifest['botToken']}"},
        ).json()["messages"]
        return [message["text"] for message in listed if message["user"] == SELF]


@pytest.fixture
def emulator(tmp_path, monkeypatch):
    folder = Path(os.environ.get("BOTPOST_CRABLINE", HERE.parents[1] / ".venv-crabline"))
    if not (folder / "node_modules").exists():
        pytest.fail(f"no emulator in {folder}\n{__doc__}", pytrace=False)
    confine(monkeypatch.setattr)
    with ExitStack() as stack:
        events = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        program = (HERE / "crabline/slack.mjs").read_text()
        arguments = [f"http://127.0.0.1:{events.getsockname()[1]}/", tmp_path / "calls.jsonl"]
        process = stack.enter_context(
            subprocess.Popen(
                ["node", "--input-type=module", "--eval", program, *arguments],
                cwd=folder,
                env={"PATH": os.environ["PATH"]},  # no proxy
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        client = stack.enter_context(httpx.Client(trust_env=False))
        yield Emulator(json.loads(process.stdout.readline()), client, events)
    assert process.returncode == 0


@contextmanager
def host(emulator, path):
    def answer(turn):
        turn.reply(f"re: {turn.messages[-1].text}")

    slack = emulator.adapter()
    server = uvicorn.Server(uvicorn.Config(slack.asgi, log_config=None))
    webhook = threading.Thread(target=server.run, args=([emulator.events],))
    with botpost.open(path) as post:
        post.add_bot("ada")
        account = post.connect(slack, bot="ada", conversations="*")
        webhook.start()
        try:
            with post.serving(answer):
                yield post, account
        finally:
            server.should_exit = True
            webhook.join()


def test_a_host_answers_what_addresses_it_once(emulator, tmp_path):
    with host(emulator, tmp_path / "bot.db") as (post, account):
        root = emulator.say("an aside")
        code = emulator.say(f"`<@{SELF}>` is its id")
        asked = emulator.say(f"<@{SELF}> 1 &lt; 2 &lt;!channel&gt;")
        in_thread = emulator.say(f"<@{SELF}> here", threadTs=root)
        emulator.say("", DM, attachments=[{"is_share": True, "text": "héllo"}])
        expected = {
            (CHANNEL, asked): [f"re: &lt;@{SELF}&gt; 1 &lt; 2 &lt;!channel&gt;"],
            (CHANNEL, root): [f"re: &lt;@{SELF}&gt; here"],
            (CHANNEL, code): [],
            (CHANNEL, None): [],
            (DM, None): ["re: [forwarded]\n&gt; héllo"],
        }
        eventually(lambda: {where: emulator.replies(*where) for where in expected} == expected)
        for ts in (root, code, asked, in_thread):
            account.refresh(CHANNEL, ts)
            assert account.show(CHANNEL, ts).state == "current"
        assert not post.status().dead_ends
    assert {where: emulator.replies(*where) for where in expected} == expected


def test_reading_and_refusals(emulator):
    root = emulator.say("root")
    replies = [emulator.say(f"n{n}", threadTs=root) for n in range(3)]
    slack, stranger = emulator.adapter(), emulator.adapter("xoxb-made-up")
    with ExitStack() as stack:
        stack.callback(slack.close)
        stack.callback(stranger.close)
        page = slack.history(Route(CHANNEL, thread=root), None, 2)
        assert [message.text for message in page.events] == ["n1", "n2"]
        assert slack.history(Route(CHANNEL, thread=root), page.cursor, 2).events == []
        assert slack.fetch(Route(CHANNEL, replies[2])) == page.events[-1:]
        assert slack.send(Outgoing("k1", Route(CHANNEL), "")) == Rejected("no_text")
        with pytest.raises(ProviderError, match="invalid_auth"):
            stranger.identify()
