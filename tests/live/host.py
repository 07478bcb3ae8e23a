"""A bot host as its own process, and a proxy that loses responses on their way back to it."""

import json
import logging
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
from tests.providers.loopback import Answer, LoopbackServer, eventually

import botpost
from botpost.providers.matrix import Matrix

POLICY = botpost.Policy(
    consumer_lease_seconds=3,
    turn_lease_seconds=3,
    attempt_seconds=3,
    turn_retry_seconds=0.2,
    backoff_seconds=0.2,
    send_tries=20,
)


class Host:
    """`bots` maps each bot's name to its Matrix user. With `ping`, replies mention those users."""

    def __init__(self, folder, url, bots, ping=()):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self._settings = {
            "folder": str(folder),
            "url": url,
            "tokens": {name: user.token for name, user in bots.items()},
            "ping": [user.id for user in ping],
        }
        self.process = None

    def start(self):
        ready, root = self.folder / "ready", Path(__file__).parents[2]
        ready.unlink(missing_ok=True)
        environment = os.environ | {"HOST_SETTINGS": json.dumps(self._settings)}
        command = [sys.executable, "-m", "tests.live.host"]
        self.process = subprocess.Popen(command, cwd=root, env=environment)
        eventually(lambda: ready.exists() or self.process.poll() is not None, 60)
        assert self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def store(self):
        return botpost.open(self.folder / "bot.db", policy=POLICY, create=False)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, failure, *_):
        self.process.terminate()
        try:
            assert self.process.wait(30) == 0 or failure
        finally:
            self.process.kill()


class LossyProxy(LoopbackServer):
    def __init__(self, upstream):
        super().__init__()
        self.loss = 0
        self.lost_sends = 0
        self.after_send = []
        """Each is called once: after the server has taken a send, and before the host hears."""
        self._random = random.Random(0)
        limits = httpx.Limits(max_keepalive_connections=0)
        self._client = httpx.Client(base_url=upstream, trust_env=False, timeout=90, limits=limits)

    def handle(self, request):
        headers = {
            k: v for k, v in request.headers.items() if k in ("authorization", "content-type")
        }
        try:
            got = self._client.request(
                request.method,
                request.path,
                params=request.query,
                headers=headers,
                content=request.body,
            )
        except httpx.TransportError:
            return Answer(b"", 502)
        sent = "/send/" in request.path and got.is_success
        if sent and self.after_send:
            self.after_send.pop()()
        if self._random.random() < self.loss and (sent or request.path.endswith("/sync")):
            self.lost_sends += sent
            return None
        return Answer(got.content, got.status_code, {"Content-Type": "application/json"})


def main(folder, url, tokens, ping):
    logging.basicConfig(filename=f"{folder}/host.log", format="%(asctime)s %(message)s")

    def answer(turn):
        for source in turn.messages:
            if source.text.startswith("slow"):  # think until the user has had second thoughts
                Path(folder, source.text).touch()
                while post.show(source.id).text == source.text:
                    time.sleep(0.02)
            turn.reply(f"re: {source.text[-40:]}", to=source, mentions=ping)

    with botpost.open(f"{folder}/bot.db", policy=POLICY) as post:
        accounts = []
        for bot, token in tokens.items():
            post.add_bot(bot)
            accounts.append(post.connect(Matrix(url, token), bot=bot, name=bot, conversations="*"))

        def announce():  # what is said before the first sync is history
            eventually(lambda: all(account.cursor() for account in accounts), 60)
            Path(folder, "ready").touch()

        threading.Thread(target=announce, daemon=True).start()
        post.serve(answer)


if __name__ == "__main__":
    main(**json.loads(os.environ["HOST_SETTINGS"]))
