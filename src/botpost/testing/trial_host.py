"""A host's handler on a real store, with a scripted provider and a clock that stands still."""

from collections.abc import Callable
from itertools import count
from typing import Any

from botpost import Edit, Ingested, Message, Post, Refused, Retraction, Turn
from botpost.testing.clock import VirtualClock
from botpost.testing.scripted import ScriptedProvider

_CHANGED = ("source-revised", "source-retracted", "revision-conflict")


class TrialHost:
    """One bot, connected to `provider` and granted every conversation."""

    def __init__(
        self, post: Post, clock: VirtualClock, provider: ScriptedProvider, bot: str = "bot"
    ) -> None:
        self.post, self.clock, self.provider, self.bot = post, clock, provider, bot
        post.add_bot(bot)
        self.account = post.connect(provider, bot=bot, conversations="*")
        self._numbers = count(1)

    def say(self, text: str, **fields: Any) -> Message:
        """Deliver a direct message. `fields` replace those of the `Message`."""
        usual = {"conversation": "chat", "sender": "person", "direct": True, "at": self.clock()}
        given: dict[str, Any] = {"id": f"m{next(self._numbers)}", **usual, **fields}
        message = Message(text=text, **given)
        self.account.ingest(message)
        return message

    def edit(self, message: Message, text: str) -> Ingested:
        same = message.model_dump(include={"conversation", "id", "sender", "mentions", "files"})
        number = next(self._numbers)
        edit = Edit(**same, text=text, version=number, at=self.clock(), tiebreak=f"{number:09}")
        return self.account.ingest(edit)

    def retract(self, message: Message) -> Ingested:
        return self.account.ingest(Retraction(conversation=message.conversation, id=message.id))

    def run(self, handler: Callable[[Turn], object]) -> list[str]:
        """Run every turn and send that is due, and return the texts offered to the provider.

        A reply that a changed source refuses is offered again, as under `serve`. Any other
        exception fails its turn and reaches the test.
        """
        before = len(self.provider.sent)
        while (turn := self.post.claim()) or self.post.dispatch():
            if turn:
                _handle(turn, handler)
        return [outgoing.text for outgoing in self.provider.sent[before:]]


def _handle(turn: Turn, handler: Callable[[Turn], object]) -> None:
    try:
        handler(turn)
    except Exception as error:
        if not (isinstance(error, Refused) and error.code in _CHANGED):
            turn.fail(type(error).__name__)
            raise
        turn.release()
    else:
        turn.finish()
