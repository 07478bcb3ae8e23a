from contextlib import ExitStack, closing

import pytest
from tests.postgres.proxy import Proxy
from tests.postgres.server import running

import botpost


@pytest.fixture(scope="session")
def server():
    # The server gets killed but the machine does not, so nothing needs to reach the disk.
    with running(
        fsync="off", autovacuum="off", shared_preload_libraries="pg_stat_statements"
    ) as server:
        yield server


@pytest.fixture
def url(server):
    url = server.store()
    yield url
    server.drop(url)


@pytest.fixture
def host(url):
    """Opens the store as one more host would."""
    with ExitStack() as stack:
        yield lambda at=url, **options: stack.enter_context(botpost.open(at, **options))


@pytest.fixture
def post(host, clock):
    post = host(clock=clock)
    post.add_bot("ada")
    return post


@pytest.fixture
def proxy(url):
    with closing(Proxy(url)) as proxy:
        yield proxy
