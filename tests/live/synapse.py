"""A real Synapse on loopback, and a plain client for the people in its rooms.

Synapse runs from its own interpreter: BOTPOST_SYNAPSE_PYTHON, by default .venv-synapse/bin/python.

    python -m venv .venv-synapse && .venv-synapse/bin/pip install matrix-synapse==1.163.2
"""

import hmac
import json
import os
import socket
import subprocess
import time
import uuid
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

SERVER_NAME = "hs.test"
PASSWORD = "test-only-password"
_SECRET = "test-only-secret"
_PLENTY = {"per_second": 1000, "burst_count": 1000}


def _python():
    default = Path(__file__).parents[2] / ".venv-synapse/bin/python"
    python = Path(os.environ.get("BOTPOST_SYNAPSE_PYTHON", default)).absolute()
    if not python.exists():
        pytest.fail(f"no Synapse interpreter at {python}\n{__doc__}", pytrace=False)
    return python


def _config(port):
    """No federation, key servers, previews or push: the server talks to nobody else."""
    listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "tls": False}
    return {
        "server_name": SERVER_NAME,
        "report_stats": False,
        "pid_file": "synapse.pid",
        "signing_key_path": "signing.key",
        "media_store_path": "media",
        "database": {"name": "sqlite3", "args": {"database": "hs.db"}},
        "listeners": [listener | {"resources": [{"names": ["client"]}]}],
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "send_federation": False,
        "url_preview_enabled": False,
        "presence": {"enabled": False},
        "push": {"enabled": False},
        "registration_shared_secret": _SECRET,
        "macaroon_secret_key": "test-only-macaroon",
        "form_secret": "test-only-form",
        "bcrypt_rounds": 4,
        "rc_message": _PLENTY,
        "rc_room_creation": _PLENTY,
        "rc_joins_per_room": _PLENTY,
        "rc_joins": {"local": _PLENTY},
        "rc_login": {"address": _PLENTY, "account": _PLENTY},
        "rc_invites": {"per_room": _PLENTY, "per_user": _PLENTY, "per_issuer": _PLENTY},
    }


class Synapse:
    """Keeps its address and data over `stop` and `start`. `settings` override homeserver.yaml."""

    def __init__(self, directory, **settings):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.directory = Path(directory)
        self._command = [_python(), "-m", "synapse.app.homeserver", "-c", "homeserver.yaml"]
        self._process = None
        # No keep-alive, so that a restart leaves no dead connection behind.
        limits = httpx.Limits(max_keepalive_connections=0)
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=60, limits=limits)
        (self.directory / "homeserver.yaml").write_text(json.dumps(_config(self.port) | settings))

    def __enter__(self):
        generate = [*self._command, "--generate-keys"]
        subprocess.run(generate, cwd=self.directory, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        self.client.close()

    def start(self):
        log = self.directory / "synapse.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command, cwd=self.directory, stdout=output, stderr=output
            )
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                if self.client.get("/_matrix/client/versions").is_success:
                    return
            except httpx.TransportError:
                pass
            time.sleep(0.1)
        self.stop(kill=True)
        raise RuntimeError(f"Synapse did not start:\n{log.read_text()[-2000:]}")

    def stop(self, *, kill=False):
        process, self._process = self._process, None
        if process is not None:
            process.kill() if kill else process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()

    def restart(self, *, kill=False):
        self.stop(kill=kill)
        self.start()

    def register(self, name, *, admin=False):
        """A new user, whose name begins with `name`."""
        username, route = f"{name}-{uuid.uuid4().hex[:8]}", "/_synapse/admin/v1/register"
        nonce = self.client.get(route).json()["nonce"]
        signed = "\0".join([nonce, username, PASSWORD, "admin" if admin else "notadmin"]).encode()
        mac = hmac.new(_SECRET.encode(), signed, "sha1").hexdigest()
        form = {"nonce": nonce, "username": username, "password": PASSWORD, "mac": mac}
        form["admin"] = admin
        return User(self, self.client.post(route, json=form).raise_for_status().json())


class User:
    """A Matrix client that shares no code with the adapter."""

    def __init__(self, server, login):
        self.server, self.id, self.token = server, login["user_id"], login["access_token"]

    def request(self, method, route, **options):
        headers = {"Authorization": f"Bearer {self.token}"}
        return self.server.client.request(
            method, route, headers=headers, **options
        ).raise_for_status()

    def call(self, method, *segments, **options):
        route = "/_matrix/client/v3/" + "/".join(quote(part, safe="") for part in segments)
        return self.request(method, route, **options).json()

    def log_in_again(self):
        """The same user on a new device."""
        who = {"type": "m.id.user", "user": self.id}
        form = {"type": "m.login.password", "identifier": who, "password": PASSWORD}
        return User(self.server, self.call("POST", "login", json=form))

    def create_room(self, *invited, **options):
        form = {"preset": "private_chat", "invite": [user.id for user in invited], **options}
        return self.call("POST", "createRoom", json=form)["room_id"]

    def invite(self, room, user):
        self.call("POST", "rooms", room, "invite", json={"user_id": user.id})

    def join(self, room):
        self.call("POST", "rooms", room, "join", json={})

    def membership(self, room, user):
        return self.call("GET", "rooms", room, "state", "m.room.member", user.id)["membership"]

    def send(self, room, content, kind="m.room.message"):
        sent = self.call("PUT", "rooms", room, "send", kind, uuid.uuid4().hex, json=content)
        return sent["event_id"]

    def say(self, room, text, *, mentions=(), reply_to=None, thread=None):
        relation = {"m.in_reply_to": {"event_id": reply_to}} if reply_to else {}
        relation |= {"rel_type": "m.thread", "event_id": thread} if thread else {}
        return self.send(
            room, _text(text, mentions) | ({"m.relates_to": relation} if relation else {})
        )

    def edit(self, room, event_id, text, *, mentions=()):
        relation = {"rel_type": "m.replace", "event_id": event_id}
        change = {"m.new_content": _text(text, mentions), "m.relates_to": relation}
        return self.send(room, _text(f"* {text}", ()) | change)

    def redact(self, room, event_id):
        self.call("PUT", "rooms", room, "redact", event_id, uuid.uuid4().hex, json={})

    def share(self, room, name, data):
        stored = self.request("POST", "/_matrix/media/v3/upload", content=data).json()
        return self.send(room, {"msgtype": "m.file", "body": name, "url": stored["content_uri"]})

    def download(self, content_uri):
        media = content_uri.removeprefix("mxc://")
        return self.request("GET", f"/_matrix/client/v1/media/download/{media}").content

    def messages(self, room):
        """The room's own record of its messages, oldest first."""
        events, query = [], {"dir": "f", "limit": 500}
        while True:
            page = self.call("GET", "rooms", room, "messages", params=query)
            events += [event for event in page["chunk"] if event["type"] == "m.room.message"]
            if "end" not in page:
                return events
            query["from"] = page["end"]


def _text(text, mentions):
    return {"msgtype": "m.text", "body": text, "m.mentions": {"user_ids": [u.id for u in mentions]}}


@pytest.fixture(scope="session")
def synapse(tmp_path_factory):
    with Synapse(tmp_path_factory.mktemp("synapse")) as server:
        yield server
