"""What the contract suite needs from the far side of an adapter: a stand-in for the platform."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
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


class Sample(NamedTuple):
    """A message to the bot that is more than plain text, and what the bot must find in it."""

    id: str
    words: Sequence[str] = ()
    files: Sequence[str] = ()
    """Their names."""


class Platform(ABC):
    """One conversation with one person in it. An optional call that is left out skips its tests."""

    secrets: Sequence[str] = ()
    """Tokens and keys, which must reach neither the store nor a log."""
    ping: str = "@everyone"
    """Text that would notify people if it were sent as markup."""
    marker: str = "[unreadable"
    """Text that the adapter leaves for a part that it cannot read."""
    deadline_seconds: float = 3
    """How long the platform waits for a delivery's acknowledgement."""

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

    def say_in_thread(self, text: str) -> str:
        """The person addresses the bot in reply to another message, inside its thread."""
        _skip("say_in_thread")

    def hide(self, id: str) -> None:
        """The message still exists, but the bot may no longer read it."""
        _skip("hide")

    def say_rich(self) -> Mapping[str, Sample]:
        """The person sends the bot one message of each kind, such as `forward` or `table`."""
        _skip("say_rich")

    def say_unreadable(self) -> str:
        """The person addresses the bot with content of a kind that the adapter cannot know."""
        _skip("say_unreadable")

    def unfurl(self, id: str) -> None:
        """The platform adds a link's preview to this message, and announces that as it does."""
        _skip("unfurl")

    def ask_about_a_file(self) -> tuple[str, str]:
        """The person posts a file, and then addresses the bot in reply to it. Returns both ids."""
        _skip("ask_about_a_file")

    def earlier_provider(self) -> Provider:
        """Like `provider`, but the adapter's last release, which may read `say_rich` otherwise."""
        _skip("earlier_provider")

    def say_through_app(self, text: str) -> str:
        """The person addresses the bot through an app that posts in their name."""
        _skip("say_through_app")

    def say_as_bot(self, text: str) -> str:
        """Another bot addresses this one."""
        _skip("say_as_bot")

    def mention_each_way(self) -> Mapping[str, str]:
        """The person mentions the bot in each form that clients write. Returns the ids by form."""
        _skip("mention_each_way")

    def name_without_addressing(self) -> Mapping[str, str]:
        """Messages that hold the bot's id and do not address it, such as `code`. Ids by form."""
        _skip("name_without_addressing")

    def notified(self) -> Sequence[str]:
        """The ids of the people whom the bot's last message notified."""
        _skip("notified")

    def disruptions(self) -> Mapping[str, AbstractContextManager[object]]:
        """By name, each condition that can stop deliveries, in force until its block is left.

        It begins while the host is down, `say` is called inside it, and `identify` still works.
        """
        _skip("disruptions")

    def refusals(self) -> Mapping[str, AbstractContextManager[object]]:
        """By code, each documented error that posts nothing. It answers the send in its block."""
        _skip("refusals")

    def say_with_slow_lookup(self, text: str) -> str:
        """Like `say`, in a form that needs a look-up, whose first request is never answered."""
        _skip("say_with_slow_lookup")

    def redirect_next_download(self) -> None:
        """The next request for a file's bytes is redirected, as the platform may do."""
        _skip("redirect_next_download")

    def copy_code(self) -> str:
        """What a person copies out of the code block in the bot's last message."""
        _skip("copy_code")


def _skip(call: str) -> NoReturn:
    pytest.skip(f"this check needs the platform's {call}()")
