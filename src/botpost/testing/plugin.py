"""pytest fixtures. Opt in from conftest.py: `pytest_plugins = ["botpost.testing.plugin"]`.

It is no entry point, so installing botpost changes nobody's test run. Override a fixture to change
what the others are built from.
"""

from collections.abc import Iterator

import pytest

import botpost
from botpost.testing.clock import VirtualClock
from botpost.testing.scripted import ScriptedProvider
from botpost.testing.trial_host import TrialHost


@pytest.fixture
def botpost_clock() -> VirtualClock:
    """The store's clock. It moves only by `advance`."""
    return VirtualClock()


@pytest.fixture
def botpost_policy() -> botpost.Policy:
    """The store's policy."""
    return botpost.Policy()


@pytest.fixture
def botpost_provider() -> ScriptedProvider:
    """The provider of `botpost_chat`."""
    return ScriptedProvider()


@pytest.fixture
def botpost_post(
    tmp_path_factory: pytest.TempPathFactory,
    botpost_clock: VirtualClock,
    botpost_policy: botpost.Policy,
) -> Iterator[botpost.Post]:
    """An empty store. After the test, it must still keep the spec's stored invariants."""
    from botpost.conformance.invariants import check_store

    path = tmp_path_factory.mktemp("botpost") / "bot.db"
    with botpost.open(path, clock=botpost_clock, policy=botpost_policy) as post:
        yield post
    with botpost.open(path, clock=botpost_clock, policy=botpost_policy) as post:
        if violations := check_store(post):
            pytest.fail("\n".join(map(str, violations)), pytrace=False)


@pytest.fixture
def botpost_chat(
    botpost_post: botpost.Post, botpost_clock: VirtualClock, botpost_provider: ScriptedProvider
) -> TrialHost:
    """A bot that is connected and granted: `say` something, then `run` a handler."""
    return TrialHost(botpost_post, botpost_clock, botpost_provider)
