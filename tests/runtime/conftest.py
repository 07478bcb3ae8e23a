"""The runtime keeps real time, so these stores use the real clock and short leases."""

import pytest
from tests.runtime.support import QUICK

import botpost


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bot.db"


@pytest.fixture
def post(path):
    with botpost.open(path, policy=QUICK, synchronous="NORMAL") as post:
        post.add_bot("ada")
        yield post
