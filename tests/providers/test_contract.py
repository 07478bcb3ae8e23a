"""Each adapter, by each of its transports, through the real core."""

import pytest
from tests.providers import lark_server, matrix_server, slack_server, wechat_server
from tests.providers.platforms.lark import LarkGroup
from tests.providers.platforms.matrix import MatrixRoom
from tests.providers.platforms.slack import SlackBySocket, SlackByWebhook
from tests.providers.platforms.wechat import WeChatOwner

from botpost.providers.lark import deliveries
from botpost.providers.slack import lookups
from botpost.testing.contract import ProviderContract


class Bundled(ProviderContract):
    def test_a_slow_lookup_does_not_outlast_the_deadline(self, rig, monkeypatch):
        """No race with the clock: a lookup with no limit of its own would hang for 20 s."""
        for module, name in ((lookups, "SECONDS"), (deliveries, "LOOKUP_SECONDS")):
            assert getattr(module, name) <= rig.platform.deadline_seconds - 1
            monkeypatch.setattr(module, name, 0.3)
        rig.platform.deadline_seconds = self.patience_seconds
        super().test_a_slow_lookup_does_not_outlast_the_deadline(rig)

    def test_a_suspended_grant_holds_a_delivery_and_does_not_end_listening(self, rig):
        rig.gate.refusal_code = "grant-suspended"
        self.test_a_delivery_is_acknowledged_only_once_it_is_committed(rig)


class TestSlack(Bundled):
    @pytest.fixture(params=[SlackByWebhook, SlackBySocket])
    def platform(self, request):
        with slack_server.SlackServer() as server:
            yield request.param(server)


class TestMatrix(Bundled):
    @pytest.fixture
    def platform(self):
        with matrix_server.MatrixServer() as server:
            yield MatrixRoom(server)


class TestLark(Bundled):
    @pytest.fixture(params=[{}, {"webhook": True}], ids=["socket", "webhook"])
    def platform(self, request):
        with lark_server.LarkServer() as server:
            yield LarkGroup(server, **request.param)


class TestWeChat(Bundled):
    @pytest.fixture
    def platform(self, tmp_path):
        with wechat_server.WeChatServer() as server:
            yield WeChatOwner(server, directory=tmp_path / "wechat")
