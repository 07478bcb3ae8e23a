"""Steps in which the provider is read, and those that get a message out of a dead end."""

from typing import ClassVar, Literal

from botpost import events
from botpost.conformance.stage import Result, Stage, missing
from botpost.conformance.steps.base import Native, OnAccount, Step, ingested
from botpost.conformance.steps.inbound import Message
from botpost.events import Id


class Present(Message):
    """What a fetch of this id now finds. It delivers nothing."""

    name: ClassVar[str] = "present"
    fetch: Literal["found", "gone", "fails"] = "found"

    def play(self, stage: Stage) -> Result:
        message, present = self.event(stage), stage.account(self.account).provider.present
        gone = events.Retraction(conversation=message.conversation, id=message.id)
        present[message.conversation, message.id] = [gone if self.fetch == "gone" else message]
        if self.fetch == "fails":
            del present[message.conversation, message.id]
        return {}


class Past(Message):
    """Adds a message to what a history read finds. It delivers nothing."""

    name: ClassVar[str] = "past"
    fails: bool = False

    def play(self, stage: Stage) -> Result:
        message, past = self.event(stage), stage.account(self.account).provider.past
        before = past.get(message.conversation) or ()
        past[message.conversation] = None if self.fails else [*before, message]
        return {}


class Refresh(OnAccount):
    name: ClassVar[str] = "refresh"
    id: Native

    def play(self, stage: Stage) -> Result:
        return ingested(stage.account(self.account).handle.refresh(self.conversation, self.id))


class Recover(Step):
    name: ClassVar[str] = "recover"

    def play(self, stage: Stage) -> Result:
        return {"outcome": "recovered" if stage.post.recover() else "idle"}


class OnMessage(OnAccount):
    """Names a provider's message by `id`, or the `nth` local message of the scenario."""

    id: Native = None
    nth: int | None = None

    def message(self, stage: Stage) -> int:
        if self.nth is None:
            found = stage.account(self.account).handle.show(self.conversation, self.id).id
        else:
            found = stage.said[self.nth - 1] if 0 < self.nth <= len(stage.said) else None
        if found is None:
            raise missing("such message")
        return found


class Requeue(OnMessage):
    name: ClassVar[str] = "requeue"
    bot: Id | None = None

    def play(self, stage: Stage) -> Result:
        woke = stage.post.operator("scenario").requeue(self.message(stage), bot=self.bot)
        return {"outcome": "resolved", "woke": list(woke)}


class Dismiss(OnMessage):
    name: ClassVar[str] = "dismiss"
    bot: Id | None = None

    def play(self, stage: Stage) -> Result:
        stage.post.operator("scenario").dismiss(self.message(stage), bot=self.bot)
        return {"outcome": "resolved"}


class NewRoot(OnMessage):
    name: ClassVar[str] = "new_root"

    def play(self, stage: Stage) -> Result:
        woke = stage.post.operator("scenario").new_root(self.message(stage))
        return {"outcome": "resolved", "woke": list(woke)}
