import pytest

import botpost
from botpost.testing import ScriptedProvider, VirtualClock


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def post(tmp_path, clock):
    with botpost.open(tmp_path / "bot.db", clock=clock) as post:
        post.add_bot("ada")
        yield post


@pytest.fixture
def provider():
    return ScriptedProvider("acme", self_id="U_ADA")


@pytest.fixture
def acme(post, provider):
    return post.connect(provider, bot="ada", conversations="*")
