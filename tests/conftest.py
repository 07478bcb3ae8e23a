import shutil
from pathlib import Path

import pytest

import botpost
from botpost.testing import ScriptedProvider, VirtualClock


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture(scope="session")
def _blank_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("blank") / "bot.db"
    botpost.open(path).close()
    return path


@pytest.fixture
def new_store(tmp_path, _blank_store):
    """A copy costs far less than a migration."""
    return Path(shutil.copy(_blank_store, tmp_path / "bot.db"))


@pytest.fixture
def post(new_store, clock):
    with botpost.open(new_store, clock=clock) as post:
        post.add_bot("ada")
        yield post


@pytest.fixture
def provider():
    return ScriptedProvider("acme", self_id="U_ADA")


@pytest.fixture
def acme(post, provider):
    return post.connect(provider, bot="ada", conversations="*")
