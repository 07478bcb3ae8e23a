"""The adapter contract, with Synapse as the platform. It cannot be made to fail a send."""

from contextlib import contextmanager

import pytest
from tests.providers.platforms.matrix import MatrixContent

from botpost.providers.matrix import Matrix
from botpost.testing.contract import ProviderContract

pytestmark = pytest.mark.live


class SynapseRoom(MatrixContent):
    def __init__(self, synapse):
        self.synapse = synapse
        self.ann, self.user = synapse.register("ann"), synapse.register("bot")
        self.bot, self.secrets = self.user.id, [self.user.token]
        self.room = self.ann.create_room(self.user)
        self.user.join(self.room)

    def provider(self):
        return Matrix(self.synapse.url, self.user.token, inviters=[self.ann.id])

    def fail_next_send(self, fault):
        pytest.skip("Synapse fails no send on request")

    def write(self, content, kind="m.room.message"):
        return self.ann.send(self.room, content, kind)

    def upload(self, content):
        stored = self.ann.request("POST", "/_matrix/media/v3/upload", content=content)
        return stored.json()["content_uri"]

    def download(self, address):
        return self.ann.download(address)

    def own_contents(self):
        return [e["content"] for e in self.ann.messages(self.room) if e["sender"] == self.bot]

    def retract(self, id):
        self.ann.redact(self.room, id)

    def disruptions(self):
        return {"a kick": self.kicked(), "an upgrade": self.upgraded()}

    @contextmanager
    def kicked(self):
        self.ann.call("POST", "rooms", self.room, "kick", json={"user_id": self.bot})
        yield
        self.ann.invite(self.room, self.user)

    @contextmanager
    def upgraded(self):
        upgrade = self.ann.call("POST", "rooms", self.room, "upgrade", json={"new_version": "12"})
        self.room = upgrade["replacement_room"]
        yield
        self.ann.invite(self.room, self.user)


class TestMatrix(ProviderContract):
    patience_seconds = 30

    @pytest.fixture
    def platform(self, synapse):
        return SynapseRoom(synapse)
