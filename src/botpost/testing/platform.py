"""What the contract suite needs from the far side of an adapter: a stand-in for the platform."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, NoReturn

import pytest

from botpost.provider import Provider

Fault = Literal["throttle", "refuse", "server-error", "lose-answer"]


class Posted(NamedTuple):
    """One of the bot's messages, as people on the platform see it."""

    text: str
    answers: str | None
    """The id of the message that it is attached to."""
    pings: bool = False
    file: bytes | None = None


class Platform(ABC):
    """One conversation with one person in it. An optional call that is left out skips its tests."""

    secrets: Sequence[str] = ()
    """Tokens and keys, which must reach neither the store nor a log."""
    ping: str = "@everyone"
    """Text that would notify people if it were sent as markup."""

    @abstractmethod
    def provider(self) -> Provider:
        """A new adapter for the same account, as a restarted host would build it."""

    @abstractmethod
    def say(self, text: str) -> str:
        """The person addresses the bot. Returns the message's id, as the adapter spells it."""

    @abstractmethod
    def posted(self) -> Sequence[Posted]:
        """Everything that the bot has posted, oldest first."""

    @abstractmethod
    def fail_next_send(self, fault: Fault) -> None:
        """`throttle` and `refuse` post nothing, and ask for no real wait. `server-error` answers
        as a 500 does. `lose-answer` posts the message and hangs up."""

    def deliver(self, provider: Provider) -> None:  # noqa: B027
        """Where the platform pushes: offer each unacknowledged event once. Called repeatedly."""

    def repeat(self, id: str) -> None:
        """Deliver this message again."""
        _skip("repeat")

    def chat(self, text: str) -> str:
        """The person says something that does not address the bot."""
        _skip("chat")

    def edit(self, id: str, text: str) -> None:
        """The person edits a message. It still addresses the bot."""
        _skip("edit")

    def retract(self, id: str) -> None:
        _skip("retract")

    def share(self, name: str, content: bytes) -> str:
        """The person addresses the bot with a file, or in reply to one."""
        _skip("share")


def _skip(call: str) -> NoReturn:
    pytest.skip(f"the platform has no {call}()")
